"""The verdict of each job's report."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("report", sa.JSON(none_as_null=True)))
