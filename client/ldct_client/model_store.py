"""The models that a site helped to train."""

import hashlib
from pathlib import Path

from ldct_client.federation.job_store import JobFolder
from ldct_client.home import SiteHome
from ldct_core.atomic_files import require_new, write_file
from ldct_core.errors import FedctError
from ldct_core.settings import Settings
from ldct_imaging.image import Pixels
from ldct_models.model_card import ModelCard, read_card
from ldct_protocol.schemas.site_comparison import Comparison


class KeptModel(Settings):
    job: str
    sha256: str
    card: ModelCard
    personalised: bool
    """Whether the site also has a personalised model from this job."""
    comparison: Comparison | None


def model_path(home: SiteHome, job_id: str, *, personalised: bool = False) -> Path:
    return (
        home.models_folder / "personalised" if personalised else home.models_folder
    ) / f"{job_id}.safetensors"


def keep_model(
    home: SiteHome, job_id: str, card: ModelCard, weights: Pixels, *, personalised: bool = False
) -> None:
    from ldct_models.model_file import encode_model
    from ldct_models.networks.denoiser import Denoiser  # listing and exporting do without torch

    if not (path := model_path(home, job_id, personalised=personalised)).exists():
        if personalised and card.provenance:
            card = card.model_copy(
                update={
                    "provenance": card.provenance.model_copy(update={"personalised": True}),
                    "scores": None,
                }
            )
        denoiser = Denoiser(card.task, card.network)
        denoiser.load_weights(weights)
        write_file(path, encode_model(denoiser, card))


def list_models(home: SiteHome) -> list[KeptModel]:
    return [
        KeptModel(
            job=path.stem,
            sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
            card=read_card(path),
            personalised=model_path(home, path.stem, personalised=True).exists(),
            comparison=JobFolder(home, path.stem).comparison(),
        )
        for path in sorted(home.models_folder.glob("*.safetensors"), key=lambda path: path.stat().st_mtime)
    ]


def export_model(home: SiteHome, job_id: str, target: Path, *, personalised: bool = False) -> None:
    if not (job_id.isalnum() and model_path(home, job_id).is_file()):
        raise FedctError(
            f"This site has no model from job '{job_id}'. 'fedct site models' lists those it has."
        )
    if not (path := model_path(home, job_id, personalised=personalised)).is_file():
        raise FedctError(
            f"This site has no personalised model from job {job_id}: one is kept only where it beats the "
            "federated model on the site's validation data."
        )
    require_new(target)
    write_file(target, path.read_bytes())
