"""What goes into a network and what comes out. Sites that share a task train one network."""

from dataclasses import dataclass, replace
from typing import Literal

from ldct_imaging.dual_energy import MATERIALS
from ldct_imaging.metrics.full_reference import SOFT_TISSUE, Window

TaskName = Literal["hu-image", "sparse-view", "material-pair", "dual-energy-sinogram"]


@dataclass(frozen=True)
class Task:
    channels: tuple[str, ...]
    """The same in and out."""
    unit: str
    scale: float
    """A network sees its input divided by this. It is the one normalisation."""
    limits: tuple[float, float]
    """A network sees its input clipped to these, so that metal cannot disturb the pixels around it."""
    window: Window
    """The convention of its scores."""
    transposes: bool = True
    """Whether an example with its rows and columns swapped is as likely as the example."""

    @property
    def is_projections(self) -> bool:
        return self.unit == "line integral"

    @property
    def pictured(self) -> Task:
        """The unit and the window of what a person looks at. Sinograms are reconstructed first."""
        return replace(self, unit="HU", window=SOFT_TISSUE) if self.is_projections else self

    @property
    def window_in_words(self) -> str:
        return f"{self.window.low:g}..{self.window.high:g} {self.unit}"

    @property
    def is_hu_image(self) -> bool:
        return self == TASKS["hu-image"]


_CT_NUMBERS = (-1100.0, 3071.0)

TASKS: dict[TaskName, Task] = {
    "hu-image": Task(("image",), "HU", 200.0, _CT_NUMBERS, SOFT_TISSUE),
    "sparse-view": Task(("image",), "HU", 200.0, (-3071.0, 3071.0), SOFT_TISSUE, transposes=False),
    "material-pair": Task(MATERIALS, "volume fraction", 0.25, (-4.0, 4.0), Window(0, 1.25)),
    "dual-energy-sinogram": Task(
        ("low energy", "high energy"), "line integral", 0.02, (-1.0, 13.0), Window(0, 10), transposes=False
    ),
}
