"""What `denoise`, `evaluate` and `compare` apply: a model, or a classical baseline."""

from typing import NamedTuple, Protocol

import numpy as np

from ldct_core.errors import FedctError
from ldct_imaging.archive.selection import Selection
from ldct_imaging.dual_energy import DualEnergy, Mixing
from ldct_imaging.image import Pixels
from ldct_imaging.physics.reconstruction import reconstruct
from ldct_imaging.sinogram import Sinogram
from ldct_models.model_card import ModelCard
from ldct_models.tasks import TASKS, TaskName


class Scan(NamedTuple):
    """One slice, with all that is known of how it was measured."""

    planes: Pixels
    """(channels, rows, columns) in the task's unit."""
    mixing: Mixing | None = None
    sinogram: Sinogram | None = None

    def pictures(self, task: TaskName, planes: Pixels) -> Pixels:
        """Planes like its own, as a person would look at them."""
        return reconstruct(self.sinogram, planes) if self.sinogram and TASKS[task].is_projections else planes


class Restorer(Protocol):
    @property
    def card(self) -> ModelCard: ...

    @property
    def identity(self) -> str:
        """All that decides its results, in words."""

    def restore(self, scan: Scan) -> Pixels:
        """Planes like the scan's own."""


def blended(restorer: Restorer, scan: Scan, strength: float) -> Pixels:
    """`strength` scales what is removed: 0 leaves the scan as it is."""
    require_strength(strength)
    result = restorer.restore(scan)
    return result if strength == 1 else scan.planes + np.float32(strength) * (result - scan.planes)


def restored(restorer: Restorer, scan: Scan, strength: float = 1.0) -> Pixels:
    """As pictures."""
    return scan.pictures(restorer.card.task, blended(restorer, scan, strength))


def require_strength(strength: float) -> None:
    if not 0 <= strength <= 1:
        raise FedctError(f"The strength is {strength}, and must be from 0 to 1.")


def dual_energy_for(task: TaskName, selection: Selection | None) -> DualEnergy | None:
    """What the task needs to know of its input. None for a task other than material maps."""
    if task != "material-pair":
        return None
    if not (selection and selection.dual_energy):
        raise FedctError(
            "This model takes dual-energy scans. Give --settings, a TOML file whose [dual_energy] table "
            "names the two series and their mixing matrix."
        )
    return selection.dual_energy
