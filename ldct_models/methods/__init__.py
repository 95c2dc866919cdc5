"""The installed methods and their objectives. Loads without torch: an objective is imported only to train."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ldct_models.data.kinds import IN_WORDS, DataKind

if TYPE_CHECKING:
    from ldct_models.tasks import TaskName

WEAK = 0.15
"""The trust in an objective that has only indirect evidence of what a clean image is."""


@dataclass(frozen=True)
class ObjectiveEntry:
    name: str
    needs: tuple[DataKind, ...]
    implementation: str
    """`module:class` of an `Objective`."""
    trust: float
    """How much its updates count beside those of true pairs."""
    keeps_state: bool = False
    """Whether it learns anything for itself, such as a discriminator."""

    @property
    def is_by_patient(self) -> bool:
        """Whether one patient's scans give a gradient by themselves, as differential privacy needs."""
        return len(self.needs) == 1 and not self.keeps_state

    @property
    def needs_in_words(self) -> str:
        return " and ".join(IN_WORDS[kind] for kind in self.needs)


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    task: TaskName
    objectives: tuple[ObjectiveEntry, ...]
    """The strongest first."""
    network: str = "compact"
    mixes: bool = False
    """Whether a site goes on past the first objective that its data allows, while some scans are unused."""
    recipe: Mapping[str, object] = field(default_factory=dict)
    """Where its defaults differ from those of `Recipe`."""

    @property
    def needs_in_words(self) -> str:
        least = (
            one
            for one in self.objectives
            if not any(set(other.needs) < set(one.needs) for other in self.objectives)
        )
        return ", or ".join(one.needs_in_words for one in least)

    def allowed_by(self, held: Collection[DataKind]) -> list[ObjectiveEntry]:
        return [objective for objective in self.objectives if set(objective.needs) <= set(held)]


def _objective(
    name: str,
    needs: tuple[DataKind, ...],
    implementation: str,
    trust: float = 1.0,
    *,
    keeps_state: bool = False,
) -> ObjectiveEntry:
    return ObjectiveEntry(name, needs, f"ldct_models.methods.{implementation}", trust, keeps_state)


SLMD = _objective("slmd", ("pairs", "unlabelled"), "slmd:Slmd")
PAIRS = _objective("pairs", ("pairs",), "supervised:Supervised")
INSERTED_NOISE = _objective("inserted-noise", ("routine",), "inserted_noise:InsertedNoise", 0.5)
NEIGHBOURS = _objective("neighbours", ("volumes",), "neighbours:Neighbours", WEAK)
CYCLEGAN = _objective("cyclegan", ("low", "routine"), "cyclegan:CycleGan", WEAK, keeps_state=True)
UNLABELLED = _objective("unlabelled", ("unlabelled",), "slmd:Unlabelled", WEAK)

METHODS = {
    method.name: method
    for method in (
        Method(
            "auto",
            "Each site uses the strongest objectives that its data allows.",
            "hu-image",
            (SLMD, PAIRS, INSERTED_NOISE, NEIGHBOURS, CYCLEGAN, UNLABELLED),
            mixes=True,
        ),
        Method(
            "supervised",
            "Learns from low/full-dose pairs, or else from routine scans with noise inserted.",
            "hu-image",
            (PAIRS, INSERTED_NOISE),
        ),
        Method(
            "slmd",
            "Learns from a few pairs and many low-dose slices without a partner.",
            "hu-image",
            (SLMD, PAIRS, UNLABELLED),
        ),
        Method(
            "slmd-spectral",
            "The same for dual-energy scans, which it takes to bone and soft-tissue maps.",
            "material-pair",
            (SLMD, PAIRS, UNLABELLED),
            network="slmd-unet",
        ),
        Method(
            "cyclegan",
            "Learns from low-dose and routine-dose scans of different patients.",
            "hu-image",
            (CYCLEGAN,),
        ),
        Method("self-supervised", "Learns from low-dose volumes alone.", "hu-image", (NEIGHBOURS,)),
        Method(
            "calcification",
            "Learns from pairs with calcifications pasted in, so as to keep small ones.",
            "hu-image",
            (_objective("calcification", ("pairs",), "calcification:Calcification"),),
            network="red-16",
        ),
        Method(
            "artifact-gan",
            "Learns from pairs, with an artifact mask and a discriminator.",
            "hu-image",
            (_objective("artifact-gan", ("pairs",), "artifact_gan:ArtifactGan", keeps_state=True),),
            network="artifact-unet",
        ),
        Method(
            "mr-unet",
            "Removes the streaks of sparse-view scans, which each site simulates from its routine ones.",
            "sparse-view",
            (_objective("sparse-view", ("sparse",), "supervised:SparseView"),),
            network="mr-unet",
            recipe={"batch_size": 2, "patch_size": 96},
        ),
        Method(
            "sdn-gmm",
            "Denoises dual-energy sinograms, and reconstructs them.",
            "dual-energy-sinogram",
            (_objective("sdn-gmm", ("sinograms",), "sdn_gmm:SdnGmm", keeps_state=True),),
            network="sdn",
        ),
    )
}
OBJECTIVES = {objective.name: objective for method in METHODS.values() for objective in method.objectives}
