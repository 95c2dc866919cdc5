"""Complete the card of a job's model with what is known only once the sites have scored it."""

import hashlib

from ldct_core.atomic_files import write_file
from ldct_imaging.metrics.full_reference import Scores
from ldct_models.model_card import CardScores, Protections
from ldct_models.model_file import encode_model, load_model
from ldct_server.store import Store
from ldct_server.workspace import Workspace


def complete_card(workspace: Workspace, job_id: str) -> None:
    """Once only, so that the sites, the report and every export have one file. Round 0 is another job's model."""
    store, (number, path) = workspace.store, workspace.kept_checkpoint(job_id)
    row, model = store.jobs.get(job_id), load_model(path)
    if not number or model.card.protections:
        return
    privacy = row.job.protection.privacy
    protections = Protections(
        secure_aggregation=row.masked and not store.history.bare_rounds(job_id),
        epsilon=privacy.epsilon if privacy else None,
        delta=privacy.delta if privacy else None,
    )
    card = model.card.model_copy(
        update={"protections": protections, "scores": _scores(store, job_id, number)}
    )
    content = encode_model(model.denoiser, card)
    store.audit.record(
        "card completed", job=job_id, round=number, model_sha256=hashlib.sha256(content).hexdigest()
    )
    write_file(path, content)


def _scores(store: Store, job_id: str, number: int) -> CardScores | None:
    validation_sites, names = store.jobs.get_validation_sites(job_id), list(Scores.model_fields)
    columns = ["site", *names, *(f"input_{name}" for name in names)]
    rows = [
        row[1:]
        for row in store.history.metrics(job_id, columns, [number])
        if row[0] in validation_sites and row[1] is not None
    ]
    if not rows:
        return None
    output, untouched = (
        Scores.mean([Scores(**dict(zip(names, row[first:], strict=False))) for row in rows])
        for first in (0, len(names))
    )
    return CardScores(
        reference=next(iter(validation_sites.values())), sites=len(rows), input=untouched, output=output
    )
