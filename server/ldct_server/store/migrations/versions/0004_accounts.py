"""The dashboard's users, sessions and API tokens."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("role", sa.String, nullable=False),
        sa.Column("password_hash", sa.String, nullable=False),
    )
    op.create_table(
        "credentials",
        sa.Column("secret_sha256", sa.String, primary_key=True),
        sa.Column("token_name", sa.String, unique=True),
        sa.Column("owner", sa.String, sa.ForeignKey("users.name", ondelete="CASCADE")),
        sa.Column("role", sa.String, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_index("metrics_by_absence", "metrics", ["job_id", "absence"])
