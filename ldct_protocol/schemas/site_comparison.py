"""A site's answer to "was it worth joining?"."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal, Self

from pydantic import Field

from ldct_core.settings import Settings
from ldct_imaging.metrics.paired_statistics import Interval
from ldct_models.data.kinds import Reference

Contender = Literal["alone", "federated", "personalised", "pooled"]
Split = Literal["test", "validation"]


class Comparison(Settings):
    """PSNR in dB. Every interval is over paired differences."""

    reference: Reference
    split: Split
    """A site with no test patients falls back on its validation data, which also chose the models."""
    units: Literal["patients", "slices"]
    """What the intervals count as independent. Slices of one patient are not, so theirs are too narrow."""
    count: int = Field(ge=1, le=10**6)
    input_psnr: float = Field(ge=-100, le=100)
    gains: dict[Contender, Interval]
    """Over the input."""
    lead: Interval | None
    """Of the site's final model, personalised where that was kept, over the one that it trained alone."""

    @classmethod
    def of(
        cls,
        reference: Reference,
        split: Split,
        patients: Sequence[str],
        inputs: Sequence[float],
        outputs: Mapping[Contender, Sequence[float]],
    ) -> Self:
        """The sequences have one entry for each slice."""
        by_patient = len(set(patients)) > 1
        groups: dict[object, list[int]] = defaultdict(list)
        for index, patient in enumerate(patients):
            groups[patient if by_patient else index].append(index)

        def difference(these: Sequence[float], those: Sequence[float]) -> Interval:
            return Interval.of(
                [fmean(these[index] - those[index] for index in group) for group in groups.values()]
            )

        final = outputs.get("personalised", outputs["federated"])
        return cls(
            reference=reference,
            split=split,
            units="patients" if by_patient else "slices",
            count=len(groups),
            input_psnr=difference(inputs, [0] * len(inputs)).mean,
            gains={name: difference(scores, inputs) for name, scores in outputs.items()},
            lead=difference(final, outputs["alone"]) if "alone" in outputs else None,
        )

    @property
    def basis(self) -> str:
        return f"{self.count} {self.split} {self.units if self.count > 1 else self.units[:-1]}"
