"""What every region of the body has: vessel trees, lesions and calcifications."""

import numpy as np

from ldct_imaging.image import Pixels
from ldct_imaging.phantoms.canvas import Canvas, Point
from ldct_imaging.phantoms.tissues import calcified

_FINEST_MM = 0.6


def vessel_tree(
    canvas: Canvas,
    rng: np.random.Generator,
    tissue: Pixels,
    root: Point,
    heading: Point,
    radius_mm: float,
    within: Pixels,
    *,
    generations: int = 6,
) -> None:
    """Each vessel forks in two, ever thinner and shorter. The draws from `rng` do not depend on the slice."""
    starts, headings = np.array([root], float), np.array([heading], float)
    for generation in range(generations):
        radius = max(radius_mm * 0.74**generation, _FINEST_MM)
        headings = headings + rng.normal(0, 0.55, headings.shape)
        headings /= np.linalg.norm(headings, axis=1, keepdims=True)
        ends = starts + headings * rng.uniform(0.6, 1.3, (len(starts), 1)) * 22 * 0.86**generation
        heights = np.array([starts[:, 2], ends[:, 2]]) - canvas.z_mm
        near = (heights.min(0) < radius) & (heights.max(0) > -radius)
        for start, end in zip(starts[near].tolist(), ends[near].tolist(), strict=True):
            canvas.tube(tissue, start, end, radius, within=within)
        starts, headings = ends.repeat(2, 0), headings.repeat(2, 0)


def lesions(
    canvas: Canvas,
    rng: np.random.Generator,
    tissue: Pixels,
    centre: Point,
    spread: Point,
    within: Pixels,
    count: int,
) -> None:
    for _ in range(count):
        place, radii = (
            centre + rng.uniform(-1, 1, 3) * spread,
            rng.uniform(2.5, 11) * rng.uniform(0.8, 1.2, 3),
        )
        canvas.blob(tissue, place, radii, turn=rng.uniform(0, 3), within=within)


def calcifications(
    canvas: Canvas, rng: np.random.Generator, centre: Point, spread: Point, within: Pixels, count: int
) -> None:
    for _ in range(count):
        place = centre + rng.uniform(-1, 1, 3) * spread
        canvas.tube(
            calcified(rng), place, place + rng.normal(0, 1.5, 3), rng.uniform(0.5, 1.6), within=within
        )
