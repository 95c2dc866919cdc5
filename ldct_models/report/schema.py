"""`report.json`. Loads without torch."""

from typing import Literal

from pydantic import BaseModel, computed_field

from ldct_imaging.dicom.frames import Skipped
from ldct_models.model_card import ModelCard

PAGE_FILE, FIGURES_FILE = "report.html", "report.json"

Kernel = Literal["smooth", "standard", "sharp"]
Version = Literal["input", "model", "blur", "full_dose"]


class Estimate(BaseModel):
    value: float
    low: float
    """Of its 95% interval."""
    high: float


class Edge(BaseModel):
    contrast_hu: float
    f50_per_mm: float
    transfer: list[float]
    """At each of the report's `frequencies_per_mm`."""


class Figures(BaseModel):
    """Of one version of the images."""

    bias_hu: dict[str, float]
    """By insert: its mean minus its true CT number."""
    uniformity_hu: float
    noise_hu: float
    noise_power: list[float]
    """In HU^2 mm^2, at each of the report's `frequencies_per_mm`."""
    mean_frequency_per_mm: float
    edges: list[Edge]
    detectability: Estimate
    detectability_ratio: Estimate
    """To the input's."""
    kept: dict[str, float]
    """By finding: its contrast as a share of that at full dose."""
    specks: float
    """In 1,000 square centimetres of water, as are the next three."""
    false_lesions: float
    invented_specks: float
    """Those where the input has nothing like one; or, if that is more, those beyond the input's number."""
    invented_lesions: float

    def edge(self, contrast_hu: float) -> Edge:
        return next(one for one in self.edges if one.contrast_hu == contrast_hu)


class Dose(BaseModel):
    name: str
    dose: float
    blur_mm: float
    """The sigma of the Gaussian that leaves as much noise as the model."""
    dose_saving: float
    """The share of the dose that the lower end of the detectability's interval supports; 0 for none."""
    versions: dict[Version, Figures]


class Check(BaseModel):
    name: str
    """That of its threshold."""
    title: str
    value: float
    limit: float
    at_most: bool
    """Otherwise the limit is the least."""
    unit: str

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.value <= self.limit if self.at_most else self.value >= self.limit

    @computed_field  # type: ignore[prop-decorator]
    @property
    def measured(self) -> str:
        return f"{self.value:.2f}{self.unit}" if self.at_most else f"{self.value:.1f}{self.unit}"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def required(self) -> str:
        return f"at {'most' if self.at_most else 'least'} {self.limit:g}{self.unit}"


class Verdict(BaseModel):
    format_version: Literal[1] = 1
    model_sha256: str = ""
    checks: list[Check] = []
    fault: str = ""
    """Why the model could not be measured."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not self.fault and all(check.passed for check in self.checks)

    @property
    def in_words(self) -> str:
        failures = [
            f"{one.title}: {one.measured}, and must be {one.required}"
            for one in self.checks
            if not one.passed
        ]
        return self.fault or "; ".join(failures) or f"All {len(self.checks)} checks pass"


class SiteSlice(BaseModel):
    path: str
    removed_hu: float
    """The standard deviation of what the model removed from soft tissue."""
    structure: float
    """How much of that is anatomy: the worst thousandth of its 5 x 5 means in the body, over `removed_hu`."""
    gain_db: float | None
    """Where the slice has a full-dose partner."""


class SiteFigures(BaseModel):
    slices: list[SiteSlice]
    """The worst first."""
    kept: dict[str, float]
    """By inserted finding: the share of its contrast."""
    skipped: list[Skipped]
    warnings: list[str]


class Report(Verdict):
    software: str
    card: ModelCard
    kernel: Kernel
    acquisition: str
    """How the phantoms were scanned, in words."""
    frequencies_per_mm: list[float]
    doses: list[Dose]
    """The checks are of the first."""
    site: SiteFigures | None = None

    def as_document(self) -> dict[str, object]:
        site = self.site and self.site.model_dump() | {
            "skipped": [one._asdict() for one in self.site.skipped]
        }
        return self.model_dump() | {"site": site}
