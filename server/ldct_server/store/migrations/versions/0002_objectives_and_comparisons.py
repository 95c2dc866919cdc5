"""A site may have several objectives or none, and reports whether joining was worth it."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("participants", sa.Column("comparison", sa.JSON))
    participants = sa.table(
        "participants", sa.column("job_id"), sa.column("site"), sa.column("profile", sa.JSON)
    )
    connection = op.get_bind()
    for job_id, site, profile in connection.execute(sa.select(participants)).all():
        if profile:
            objective = profile.pop("objective")
            profile["objectives"] = {objective: profile.pop("slices")}
            profile["reference"] = "full dose" if objective == "pairs" else "inserted noise"
            connection.execute(
                sa.update(participants).filter_by(job_id=job_id, site=site).values(profile=profile)
            )
