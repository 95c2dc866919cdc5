"""How much of a small finding an image shows, and how many specks it has."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_imaging.image import Mask, Pixels
from ldct_imaging.phantoms.lesion_shapes import spot_shapes

SPECK_HU = 100

_SOFT_TISSUE_HU = (-150, 200)
_MEDIAN_SIDE = 7
_RING = (2, 5)
"""The background lies this many pixels beyond a finding's edge."""


class Insertions(NamedTuple):
    """Discs of one size, far enough apart to be measured in one image."""

    corners: NDArray[np.intp]
    shapes: Pixels
    contrasts_hu: Pixels
    diameter: float

    @classmethod
    def scattered(
        cls,
        where: Mask,
        diameter: float,
        contrasts_hu: tuple[float, float],
        count: int,
        rng: np.random.Generator,
        *,
        blur: float = 0,
    ) -> Self:
        """Up to `count`, each wholly inside `where`. `diameter` and the Gaussian `blur` are in pixels."""
        side = 2 * int(diameter / 2 + _RING[1] + 1) + 1
        step, inside = side + 4, ndimage.minimum_filter(where, int(diameter) + 2 * _RING[0] + 1)
        first = rng.integers(step, size=2) + side // 2
        grid = inside[first[0] : -side // 2 : step, first[1] : -side // 2 : step]
        corners = rng.permutation(np.argwhere(grid))[:count] * step + first - side // 2
        offsets = rng.uniform(-0.5, 0.5, (len(corners), 2))
        shapes = (
            spot_shapes(side, diameter, offsets=offsets, blur=blur)
            if len(corners)
            else np.empty((0, side, side), np.float32)
        )
        return cls(corners, shapes, rng.uniform(*contrasts_hu, len(corners)).astype(np.float32), diameter)

    def added_to(self, hu: Pixels) -> Pixels:
        result = hu.copy()
        for place, shape, contrast in zip(self._places(), self.shapes, self.contrasts_hu, strict=True):
            result[place] += contrast * shape
        return result

    def shown_in(self, hu: Pixels) -> list[float]:
        """For each: its pixels above half of its peak minus the ring around it, over the contrast that it was given."""
        offsets = np.arange(side := self.shapes.shape[-1]) - side // 2
        beyond = np.hypot(offsets[:, None], offsets) - self.diameter / 2
        ring = (beyond >= _RING[0]) & (beyond <= _RING[1])
        return [
            float((hu[place][shape >= shape.max() / 2].mean() - hu[place][ring].mean()) / contrast)
            for place, shape, contrast in zip(self._places(), self.shapes, self.contrasts_hu, strict=True)
        ]

    def _places(self) -> list[tuple[slice, slice]]:
        side = self.shapes.shape[-1]
        return [(slice(top, top + side), slice(left, left + side)) for top, left in self.corners]


def soft_tissue(full_dose_hu: Pixels) -> Mask:
    """Clear of bone, air and their edges."""
    smooth = ndimage.uniform_filter(full_dose_hu, 5)
    clear: Mask = ndimage.minimum_filter((smooth > _SOFT_TISSUE_HU[0]) & (smooth < _SOFT_TISSUE_HU[1]), 5)
    return clear


def count_specks(hu: Pixels, where: Mask) -> int:
    return count_spots(speck_pixels(hu, where))


def count_spots(pixels: Mask, apart_from: Mask | None = None) -> int:
    """Connected ones; of those that share no pixel with `apart_from`."""
    labels, count = ndimage.label(pixels, np.ones((3, 3)))
    return int(count - (0 if apart_from is None else len(np.unique(labels[pixels & apart_from]))))


def speck_pixels(hu: Pixels, where: Mask, above_hu: float = SPECK_HU) -> Mask:
    """Those that stand this far above the median of the 7 x 7 around them."""
    # The median is slow, and only a pixel that far above the least of its neighbours can be a speck.
    padded = np.pad(hu, _MEDIAN_SIDE // 2, "reflect")
    candidates = where & (hu - ndimage.minimum_filter(hu, _MEDIAN_SIDE, mode="mirror") > above_hu)
    around = np.lib.stride_tricks.sliding_window_view(padded, (_MEDIAN_SIDE, _MEDIAN_SIDE))[candidates]
    above = np.zeros_like(where)
    above[candidates] = (hu[candidates, None, None] - around > above_hu).sum((1, 2)) > _MEDIAN_SIDE**2 // 2
    return above
