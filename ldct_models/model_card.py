"""The JSON header of a model file. Loads without torch."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field
from safetensors import SafetensorError, deserialize

from ldct_core import __version__
from ldct_core.errors import FedctError
from ldct_core.settings import Settings, require_format
from ldct_imaging.acquisition.scan_range import ScanRange
from ldct_imaging.metrics.full_reference import Scores
from ldct_models.data.kinds import Reference
from ldct_models.report.thresholds import Thresholds
from ldct_models.tasks import TASKS, TaskName
from ldct_models.training.settings import VIEWS, NetworkSettings

CARD_KEY = "fedct"
FORMAT_VERSION = 3
SHA256_PATTERN = r"^[0-9a-f]{64}$"
MAX_MODEL_BYTES = 2**30

_INTENDED_USE = (
    "Research on scans like its training data. Not a medical device: not for diagnosis or treatment."
)


class Protections(Settings):
    secure_aggregation: bool
    """Whether every round's updates were masked."""
    epsilon: float | None = Field(None, gt=0)
    """Of differential privacy for each patient, in this job."""
    delta: float | None = Field(None, gt=0)


class CardScores(Settings):
    """The mean over the sites that scored it, on regions of their validation slices."""

    reference: Reference
    sites: int = Field(ge=1)
    input: Scores
    output: Scores


class Provenance(Settings):
    job: str = Field(max_length=64)
    name: str = Field("", max_length=100)
    method: str = Field(max_length=64)
    objectives: tuple[Annotated[str, Field(max_length=64)], ...] = Field((), max_length=32)
    round: int = Field(ge=0)
    rounds: int = Field(ge=0)
    sites: int = Field(ge=0)
    seed: int
    started_from: str | None = Field(None, pattern=SHA256_PATTERN)
    """The SHA-256 of the model file that the job began with."""
    personalised: bool = False
    """Whether one site went on to adapt it to its own scans."""
    software: str = Field(__version__, max_length=64)


class ModelCard(Settings):
    format_version: Literal[1, 2, 3] = 3
    task: TaskName = "hu-image"
    network: NetworkSettings = NetworkSettings()
    views: int | None = Field(None, ge=VIEWS[0], le=VIEWS[-1])
    """Of the sparse-view scans that it is for."""
    provenance: Provenance | None = None
    scans: ScanRange = ScanRange()
    """The kinds of scan that it was trained on."""
    protections: Protections | None = None
    scores: CardScores | None = None
    thresholds: Thresholds = Thresholds()
    """What its job asked of its report."""
    intended_use: str = Field(_INTENDED_USE, max_length=1000)

    @property
    def in_words(self) -> dict[str, str]:
        network, views = self.network.spelt_out(), f", from {self.views} views" if self.views else ""
        without = f", without {' or '.join(network.without)}" if network.without else ""
        facts = {
            "Network": f"{network.name} of width {network.width}{without}, for the task {self.task}{views}"
        }
        if made := self.provenance:
            facts["Job"] = (
                f"{made.name} {made.job}, round {made.round} of {made.rounds}, FedCT {made.software}".strip()
            )
            facts["Method"] = (
                f"{made.method} ({', '.join(made.objectives)})" if made.objectives else made.method
            )
            facts["Sites"] = f"{made.sites}{', and then personalised by one' if made.personalised else ''}"
            if made.started_from:
                facts["Started from"] = made.started_from
        facts["Scans"] = self.scans.in_words
        if kept := self.protections:
            privacy = f"epsilon {kept.epsilon}, delta {kept.delta}" if kept.epsilon else "off"
            masking = "on" if kept.secure_aggregation else "off"
            facts["Protections"] = f"Secure aggregation {masking}; differential privacy {privacy}"
            if self.provenance and self.provenance.started_from:
                facts["Protections"] += ". This does not cover the model that the job started from"
        if scored := self.scores:
            facts["Scores"] = (
                f"PSNR from {scored.input.psnr:.2f} to {scored.output.psnr:.2f} dB and SSIM from "
                f"{scored.input.ssim:.3f} to {scored.output.ssim:.3f}, on {TASKS[self.task].window_in_words} against "
                f"{scored.reference}. Sites that scored it on their validation slices: {scored.sites}"
            )
        return facts | {"Intended use": self.intended_use}


def read_card(path: Path) -> ModelCard:
    return card_in(read_model_file(path), source=path)


def read_model_file(path: Path) -> bytes:
    if not path.is_file():
        raise FedctError(
            f"{path} {'is not a file' if path.exists() else 'does not exist'}. Give a model file."
        )
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise FedctError(f"{path} is over the limit of 1 GiB for a model file.")
    return path.read_bytes()


def card_in(content: bytes, *, source: object) -> ModelCard:
    advice = "Use one from 'fedct simulate', 'fedct server export' or 'fedct site export'."
    try:
        deserialize(content)
        # The library gives the metadata of files only. The format starts with the length of its JSON header.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        values = dict(json.loads(header["__metadata__"][CARD_KEY]))
    except SafetensorError:
        raise FedctError(
            f"{source} is not a FedCT model: it is not a whole safetensors file. {advice}"
        ) from None
    except KeyError, ValueError, TypeError, RecursionError:
        raise FedctError(f"{source} is not a FedCT model: it has no FedCT header. {advice}") from None
    require_format(values, FORMAT_VERSION, source=source)
    return ModelCard.checked(values, source=f"The header of {source}")
