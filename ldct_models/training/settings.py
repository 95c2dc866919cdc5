"""The bounded settings of a network and of its training. Loads without torch."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic.config import JsonDict

from ldct_core.settings import JobSettings
from ldct_models.networks import NETWORKS

VggName = Literal["vgg16", "vgg19"]

USUAL_VIEWS = 60
VIEWS = range(8, 361)

_VARIES: JsonDict = {"x-default-varies": True}


class NetworkSettings(JobSettings):
    name: str = Field("compact", json_schema_extra={"enum": list(NETWORKS), **_VARIES})
    """The default is the method's own."""
    width: int | None = Field(None, ge=4, le=256)
    """Channels in the first layer. The default is the network's own."""
    without: tuple[Literal["residual-blocks", "direction-sensing"], ...] = Field((), max_length=2)
    """For an ablation of artifact-unet."""

    @field_validator("name")
    @classmethod
    def _is_installed(cls, name: str) -> str:
        if name not in NETWORKS:
            raise ValueError(f"no such network; choose from {', '.join(NETWORKS)}")
        return name

    @model_validator(mode="after")
    def _has_those_parts(self) -> Self:
        if lacking := set(self.without) - set(NETWORKS[self.name].optional_parts):
            raise ValueError(f"the network {self.name} has no {min(lacking)} to leave out")
        return self

    def spelt_out(self) -> Self:
        """With its width, so that what is stored outlives a change of default."""
        return self.model_copy(update={"width": self.width or NETWORKS[self.name].width})


class SlmdSettings(JobSettings):
    loss: Literal["renoise", "wls-tv"] = "renoise"
    """On the unlabelled slices. The second is the paper's."""
    weight: float = Field(1, gt=0, le=100)
    """Of that loss, beside the labelled one."""
    variation: float = Field(1.5, ge=0, le=100)
    """For wls-tv: the weight of total variation beside least squares, both in units of the noise."""


class CycleGanSettings(JobSettings):
    form: Literal["noise", "paper"] = "noise"
    """The paper's reverse generator is a second network, and its discriminators are large."""


class CalcificationSettings(JobSettings):
    spot_weight: float = Field(20, ge=0, le=1000)
    """For how many pixels each pasted calcification counts. More keeps smaller ones, and makes more specks."""
    first_stage: float = Field(0.8, ge=0, le=1)
    """Its share of the steps. With 0 there is one stage, which has the whole loss."""
    vgg: VggName | None = None
    """Whose features give the second stage a perceptual loss. Each site runs 'fedct fetch-vgg' first."""
    perceptual_weight: float = Field(0.1, gt=0, le=100)


class ArtifactGanSettings(JobSettings):
    attention: bool = True
    """Whether the discriminator weights its features by an artifact map."""
    judge_width: int = Field(8, ge=2, le=128)
    """Channels in the discriminator's first layers."""
    adversarial_weight: float = Field(0.003, ge=0, le=100)
    mask_weight: float = Field(0.3, ge=0, le=100)
    mask_threshold: float = Field(1, gt=0, le=10)
    """The mask marks where low and full dose differ by this many standard deviations of the noise."""


class SparseViewSettings(JobSettings):
    views: int = Field(USUAL_VIEWS, ge=VIEWS[0], le=VIEWS[-1])
    """Over 180 degrees. The paper has 15, 30, 60 and 90."""


class SdnGmmSettings(JobSettings):
    mixture_weight: float = Field(0.01, ge=0, le=10)
    """The paper has 0.1, and 0 leaves the mixture out."""
    components: int = Field(2, ge=1, le=8)
    variation: float = Field(1e-3, ge=0, le=10)
    """The weight of total variation."""


class Recipe(JobSettings):
    batch_size: int = Field(4, ge=1, le=1024, json_schema_extra=_VARIES)
    """Patches in each step. The default is the method's own."""
    patch_size: int = Field(48, ge=32, le=512, json_schema_extra=_VARIES)
    """In pixels. The default is the method's own."""
    optimiser: Literal["muon", "adam"] = "muon"
    learning_rate: float | None = Field(None, gt=0, le=1)
    """The peak of the schedule. The default suits the network and the optimiser."""
    proximal_mu: float = Field(0, ge=0, le=100)
    """Above 0 this is FedProx: the weight of a pull towards the model that the round started from."""
    spot_weight: float = Field(3, ge=0, le=1000)
    """How much the calcifications and lesions that are pasted into training images count. 0 pastes none."""
    augment: bool = True
    """Vary the noise, the kernel, the contrast and the level of CT pairs."""
    slmd: SlmdSettings = SlmdSettings()
    cyclegan: CycleGanSettings = CycleGanSettings()
    calcification: CalcificationSettings = CalcificationSettings()
    artifact_gan: ArtifactGanSettings = ArtifactGanSettings()
    sparse_view: SparseViewSettings = SparseViewSettings()
    sdn_gmm: SdnGmmSettings = SdnGmmSettings()
