"""The comparison as pictures."""

import secrets
from collections.abc import Mapping
from string import ascii_uppercase

import numpy as np
from scipy import ndimage

from ldct_imaging.image import Pixels
from ldct_imaging.metrics.full_reference import Window
from ldct_imaging.montage import Panel, sheet

REFERENCE = "Reference"

_ZOOM = 4


def paper_sheet(
    images: Mapping[str, Pixels], captions: Mapping[str, str], window: Window, unit: str
) -> bytes:
    """A column for each image: whole, zoomed, and minus the reference."""
    reference, reach = images[REFERENCE], (window.high - window.low) / 4
    top, left, side = _busiest_region(reference, window)
    region = slice(top, top + side), slice(left, left + side)
    return sheet(
        [
            [
                Panel(captions.get(name, name), image, window, (left, top, side))
                for name, image in images.items()
            ],
            [Panel(f"Zoom, {_ZOOM} x", image[region], window) for image in images.values()],
            [
                Panel(
                    f"Minus reference, -{reach:g}..{reach:g} {unit}", image - reference, Window(-reach, reach)
                )
                for name, image in images.items()
                if name != REFERENCE
            ],
        ]
    )


def blinded_sheet(images: Mapping[str, Pixels], window: Window) -> tuple[bytes, dict[str, str]]:
    """The images in a random order under letters, and which is which. No seed gives the order away."""
    key = dict(zip(ascii_uppercase, secrets.SystemRandom().sample(list(images), len(images)), strict=False))
    panels = [Panel(letter, images[name], window) for letter, name in key.items()]
    columns = -(-len(panels) // -(-len(panels) // 3))
    return sheet([panels[first : first + columns] for first in range(0, len(panels), columns)]), key


def _busiest_region(reference: Pixels, window: Window) -> tuple[int, int, int]:
    """The top, left and side of the square with the most structure that the window shows."""
    side = max(1, min(reference.shape) // _ZOOM)
    smooth = ndimage.gaussian_filter(reference, 2)
    is_shown = ndimage.minimum_filter((smooth > window.low) & (smooth < window.high), 9)
    structure = ndimage.uniform_filter(
        ndimage.gaussian_gradient_magnitude(smooth, 1) * is_shown, side, mode="constant"
    )
    top, left = np.clip(
        np.array(np.unravel_index(structure.argmax(), structure.shape)) - side // 2,
        0,
        np.array(structure.shape) - side,
    )
    return int(top), int(left), side
