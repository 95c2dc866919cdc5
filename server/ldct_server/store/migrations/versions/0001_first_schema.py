"""Sites, invitations, jobs, participants, rounds and metrics."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _job_key() -> sa.Column[str]:
    return sa.Column("job_id", sa.String, sa.ForeignKey("jobs.id"), primary_key=True)


def upgrade() -> None:
    op.create_table(
        "sites",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("public_key_pem", sa.String, unique=True),
        sa.Column("joined_at", sa.Double, nullable=False),
        sa.Column("seen_at", sa.Double),
        sa.Column("connected", sa.Boolean, nullable=False),
    )
    op.create_table(
        "invitations",
        sa.Column("secret_sha256", sa.String, primary_key=True),
        sa.Column("site", sa.String, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("used_at", sa.Double),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("reason", sa.String, nullable=False),
        sa.Column("round", sa.Integer, nullable=False),
        sa.Column("best_round", sa.Integer),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("finished_at", sa.Double),
    )
    op.create_table(
        "participants",
        _job_key(),
        sa.Column("site", sa.String, primary_key=True),
        sa.Column("profile", sa.JSON),
        sa.Column("absence", sa.String),
        sa.Column("contributed", sa.Boolean, nullable=False),
        sa.Column("has_model", sa.Boolean, nullable=False),
    )
    op.create_table(
        "rounds",
        _job_key(),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("sites", sa.Integer, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("finished_at", sa.Double, nullable=False),
    )
    op.create_table(
        "metrics",
        _job_key(),
        sa.Column("round", sa.Integer, primary_key=True),
        sa.Column("site", sa.String, primary_key=True),
        sa.Column("absence", sa.String),
        *(
            sa.Column(name, sa.Double)
            for name in (
                "loss",
                "seconds",
                "psnr",
                "ssim",
                "rmse_hu",
                "input_psnr",
                "input_ssim",
                "input_rmse_hu",
            )
        ),
    )
