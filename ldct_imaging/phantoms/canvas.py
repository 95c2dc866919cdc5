"""Paint 3D shapes of tissue into one axial plane. x runs to the patient's left and y towards the table."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_imaging.image import Pixels
from ldct_imaging.physics.materials import MATERIALS

Box = tuple[slice, slice]
Point = Sequence[float] | NDArray[np.float64]

_WARP_MM = 9.0
_SPLINE_SPREAD = 4.15
"""The root of the summed squares of the spline's four weights."""


class Canvas:
    """Later shapes cover earlier ones. The plane is gently warped, so that no outline is a perfect curve."""

    def __init__(self, seed: int, z_mm: float, size: int, pixel_mm: float) -> None:
        self._seed, self.z_mm, self._size, self._pixel_mm = seed, z_mm, size, pixel_mm
        self.maps = np.zeros((len(MATERIALS), size, size), np.float32)
        along = (np.arange(size, dtype=np.float32) - (size - 1) / 2) * np.float32(pixel_mm)
        self.x, self.y = (
            straight + (3 * self.field(key, 45) + 0.8 * self.field(key + 1, 11)).clip(-_WARP_MM, _WARP_MM)
            for key, straight in ((0, along[None]), (2, along[:, None]))
        )

    def field(self, key: int, grain_mm: float) -> Pixels:
        """Smooth random values of about unit spread, which vary over `grain_mm` in all three directions."""
        cells = 2 * int(350 / grain_mm) + 1
        layer, share = divmod(self.z_mm / max(grain_mm, 3) + 1000, 1)
        below, above = (
            np.random.default_rng([self._seed, key, int(layer) + step]).standard_normal(
                (cells, cells), np.float32
            )
            for step in (0, 1)
        )
        plane = ((1 - share) * below + share * above) / np.float32(np.hypot(1 - share, share))
        # A cubic B-spline through the cells, applied down and then across.
        position = (np.arange(self._size) - (self._size - 1) / 2) * self._pixel_mm / grain_mm + cells // 2
        first, t = np.floor(position).astype(int), (position % 1).astype(np.float32)[:, None]
        weights = ((1 - t) ** 3, 3 * t**3 - 6 * t**2 + 4, -3 * t**3 + 3 * t**2 + 3 * t + 1, t**3)
        for _ in range(2):
            taps = [weight * plane[(first + tap - 1) % cells] for tap, weight in enumerate(weights)]
            plane = np.ascontiguousarray((taps[0] + taps[1] + taps[2] + taps[3]).T) / _SPLINE_SPREAD
        return np.ascontiguousarray(plane, np.float32)

    def blob(
        self,
        tissue: Pixels | None,
        centre: Point,
        radii: Point,
        *,
        turn: float = 0.0,
        power: float = 2.0,
        within: Pixels | None = None,
    ) -> Pixels:
        """Paint an ellipsoid, which a `power` above 2 squares off. Returns how much of each pixel it covers."""
        cover = np.zeros(self.maps.shape[1:], np.float32)
        left = 1 - abs((self.z_mm - centre[2]) / radii[2]) ** power
        if left > 1e-3:
            half_x, half_y = (float(radius * left ** (1 / power)) for radius in radii[:2])
            reach = max(half_x, half_y) * (1.2 if power > 2 else 1)
            box = self._box(centre[0] - reach, centre[0] + reach, centre[1] - reach, centre[1] + reach)
            x, y = self.x[box] - np.float32(centre[0]), self.y[box] - np.float32(centre[1])
            cos, sin = float(np.cos(turn)), float(np.sin(turn))
            u, v = (x * cos + y * sin) / half_x, (y * cos - x * sin) / half_y
            level = (np.abs(u) ** power + np.abs(v) ** power) ** (1 / power)
            # Along the ray from the centre, the outline is this far away.
            inside_mm = (1 - level) * (np.hypot(x, y) + 1e-3) / (level + 1e-3 / min(half_x, half_y))
            cover[box] = self._cover(inside_mm) if within is None else self._cover(inside_mm) * within[box]
            if tissue is not None:
                self._paint(tissue, cover[box], box)
        return cover

    def tube(
        self, tissue: Pixels, start: Point, end: Point, radius_mm: float, *, within: Pixels | None = None
    ) -> None:
        """Paint a straight vessel with round ends."""
        (x0, y0, z0), (x1, y1, z1) = map(float, start), map(float, end)
        if not min(z0, z1) - radius_mm < self.z_mm < max(z0, z1) + radius_mm:
            return
        box = self._box(
            min(x0, x1) - radius_mm, max(x0, x1) + radius_mm, min(y0, y1) - radius_mm, max(y0, y1) + radius_mm
        )
        x, y, z = self.x[box] - x0, self.y[box] - y0, self.z_mm - z0
        dx, dy, dz = x1 - x0, y1 - y0, z1 - z0
        along = ((x * dx + y * dy + z * dz) / (dx**2 + dy**2 + dz**2 + 1e-6)).clip(0, 1)
        cover = self._cover(
            radius_mm - np.sqrt((x - along * dx) ** 2 + (y - along * dy) ** 2 + (z - along * dz) ** 2)
        )
        self._paint(tissue, cover if within is None else cover * within[box], box)

    def fill(self, tissue: Pixels, cover: Pixels) -> None:
        self._paint(tissue, cover.clip(0, 1), (slice(None), slice(None)))

    def strands(self, key: int, grain_mm: float, width: float) -> Pixels:
        """Thin winding sheets, such as fascia and septa: where a random field passes through zero."""
        return np.asarray((1 - np.abs(self.field(key, grain_mm)) / width).clip(0, 1), np.float32)

    def shrunk(self, cover: Pixels, by_mm: float) -> Pixels:
        blurred = ndimage.uniform_filter(cover, max(3, round(4 * by_mm / self._pixel_mm) | 1))
        return np.asarray(
            ((blurred - 0.75) * 4 * max(by_mm / self._pixel_mm, 1) + 0.5).clip(0, 1) * cover, np.float32
        )

    def _cover(self, inside_mm: Pixels) -> Pixels:
        return np.asarray((inside_mm / self._pixel_mm + 0.5).clip(0, 1), np.float32)

    def _box(self, left: float, right: float, top: float, bottom: float) -> Box:
        def span(low: float, high: float) -> slice:
            ends = (
                np.array([low - _WARP_MM, high + _WARP_MM]) / self._pixel_mm + self._size / 2 + [-1, 2]
            ).clip(0, self._size)
            return slice(int(ends[0]), int(ends[1]))

        return span(top, bottom), span(left, right)

    def _paint(self, tissue: Pixels, cover: Pixels, box: Box) -> None:
        part = self.maps[:, box[0], box[1]]
        part += cover * (tissue[:, None, None] - part)
