"""Secure aggregation, rounds that change nothing, and the audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("masked", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("jobs", sa.Column("masked_round", sa.Integer, nullable=False, server_default="0"))
    op.add_column("rounds", sa.Column("masked", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("rounds", sa.Column("void", sa.String))
    op.add_column("metrics", sa.Column("replied_s", sa.Double))
    op.create_table(
        "audit",
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("line", sa.String, nullable=False),
    )
    head = op.create_table(
        "audit_head",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("entries", sa.Integer, nullable=False),
        sa.Column("sha256", sa.String, nullable=False),
    )
    op.bulk_insert(head, [{"id": 1, "entries": 0, "sha256": "0" * 64}])
