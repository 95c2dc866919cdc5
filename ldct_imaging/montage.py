"""Slices side by side as a PNG."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ldct_imaging.image import Pixels
from ldct_imaging.metrics.full_reference import SOFT_TISSUE, Window

_PANEL = 512
_CAPTION = 36
_MOST_LETTERS = 50


class Panel(NamedTuple):
    caption: str
    hu: Pixels
    window: Window
    box: tuple[int, int, int] | None = None
    """The left, top and side of a square to outline."""


def side_by_side(panels: Mapping[str, Pixels]) -> bytes:
    """`panels` holds slices in HU by their captions."""
    return sheet([[Panel(caption, hu, SOFT_TISSUE) for caption, hu in panels.items()]])


def sheet(rows: Sequence[Sequence[Panel]], side: int = _PANEL) -> bytes:
    whole = Image.new("L", (side * max(map(len, rows)), (side + _CAPTION) * len(rows)))
    for down, row in enumerate(rows):
        for across, panel in enumerate(row):
            whole.paste(_drawn(panel, side), (across * side, down * (side + _CAPTION)))
    whole.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def _drawn(panel: Panel, side: int) -> Image.Image:
    grey, scale = (
        np.rint(np.interp(panel.hu, panel.window, (0, 255))).astype(np.uint8),
        side / max(panel.hu.shape),
    )
    size = [max(1, round(length * scale)) for length in reversed(grey.shape)]
    drawn = Image.new("L", (side, side + _CAPTION))
    drawn.paste(Image.fromarray(grey).resize(size, Image.Resampling.BICUBIC), (0, _CAPTION))
    pen = ImageDraw.Draw(drawn)
    pen.text(
        (side / 2, _CAPTION / 2),
        panel.caption[-_MOST_LETTERS:],
        fill=255,
        font=ImageFont.load_default(18),
        anchor="mm",
    )
    if panel.box:
        left, top, edge = (scale * one for one in panel.box)
        pen.rectangle((left, top + _CAPTION, left + edge, top + _CAPTION + edge), outline=255)
    return drawn
