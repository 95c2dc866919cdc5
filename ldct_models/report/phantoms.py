"""The report's phantoms: a cylinder of water, by itself and with each set of inserts."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from ldct_imaging.image import AIR_HU, Pixels, circle
from ldct_imaging.metrics.contrast_recovery import Insertions
from ldct_imaging.phantoms.lesion_shapes import spot_shapes

SIZE, PIXEL_MM, DIAMETER_MM = 320, 0.7, 200
INSERTS_HU = {
    "lung": -800,
    "fat": -100,
    "water": 0,
    "soft tissue": 45,
    "iodine": 150,
    "spongy bone": 300,
    "bone": 950,
}
EDGES_HU = (10, 30, 100, 300, 1000)
INSERT_RADIUS = 12.5 / PIXEL_MM
FAINT_MM, FAINT_HU = 6, -10
CALCIFICATION, SMALL_LESION, LESION = "2 mm calcification", "5 mm lesion", "10 mm lesion"
FINDINGS = {
    "1 mm calcification": (1, 250),
    CALCIFICATION: (2, 250),
    "3 mm calcification": (3, 250),
    SMALL_LESION: (5, -30),
    LESION: (10, -30),
}
"""Each one's diameter in mm, and its contrast in HU."""
FAINT_SIDE, SPECTRUM_SIDE = 28, 64

_RING_MM = 58
_INNER_MM = 90


def distance_from(centre: tuple[float, float]) -> NDArray[np.float64]:
    return np.asarray(np.hypot(np.arange(SIZE)[:, None] - centre[0], np.arange(SIZE) - centre[1]))


INNER = circle((SIZE, SIZE), _INNER_MM / PIXEL_MM)
"""Water that is clear of the cylinder's edge."""


def ring(count: int, radius_mm: float = _RING_MM) -> list[tuple[float, float]]:
    turns, middle = 2 * np.pi * np.arange(count) / count, (SIZE - 1) / 2
    return [
        (middle - np.cos(turn) * radius_mm / PIXEL_MM, middle + np.sin(turn) * radius_mm / PIXEL_MM)
        for turn in turns
    ]


def water() -> Pixels:
    return AIR_HU * (1 - _disc(((SIZE - 1) / 2,) * 2, DIAMETER_MM / 2 / PIXEL_MM))


def with_inserts(contrasts_hu: list[int]) -> Pixels:
    image = water()
    for centre, contrast in zip(ring(len(contrasts_hu)), contrasts_hu, strict=True):
        image += contrast * _disc(centre, INSERT_RADIUS)
    return image


def with_faint_lesions() -> Pixels:
    """One in the middle of each of `regions(images, FAINT_SIDE)`."""
    image, (shape,) = water(), spot_shapes(FAINT_SIDE, FAINT_MM / PIXEL_MM)
    for top, left in _corners(FAINT_SIDE):
        image[top : top + FAINT_SIDE, left : left + FAINT_SIDE] += FAINT_HU * shape
    return image


@cache
def findings(name: str) -> Insertions:
    diameter_mm, contrast = FINDINGS[name]
    return Insertions.scattered(
        INNER, diameter_mm / PIXEL_MM, (contrast, contrast), 200, np.random.default_rng(0)
    )


def regions(images: Pixels, side: int) -> Pixels:
    """(images, places, side, side): squares of water that do not overlap."""
    return np.stack([images[:, top : top + side, left : left + side] for top, left in _corners(side)], 1)


def _corners(side: int) -> list[tuple[int, int]]:
    starts = range((SIZE - side) // 2 % side, SIZE - side, side)
    return [
        (top, left) for top in starts for left in starts if INNER[top : top + side, left : left + side].all()
    ]


def _disc(centre: tuple[float, float], radius: float) -> Pixels:
    return (radius - distance_from(centre) + 0.5).clip(0, 1).astype(np.float32)
