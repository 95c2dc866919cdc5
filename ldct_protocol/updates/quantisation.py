"""An update at a quarter of its size: a byte for each parameter, and a scale for each block of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldct_imaging.image import Pixels
from ldct_models.networks.weight_layout import Layout

Octets = NDArray[np.uint8]

_BLOCK = 512
_LEVELS = 127


class _Parts(NamedTuple):
    scales: Pixels
    statistics: Pixels
    """These stay exact, since rounding could take a variance below zero."""
    codes: NDArray[np.int8]


def compressed_bytes(layout: Layout) -> int:
    return 4 * (_blocks(layout) + layout.statistics) + layout.parameters


def compress(update: Pixels, layout: Layout) -> Octets:
    blocks = _in_blocks(update[: layout.parameters], layout)
    scales, statistics, codes = _parts(packed := np.empty(compressed_bytes(layout), np.uint8), layout)
    scales[:] = np.maximum(blocks.max(1), -blocks.min(1)) / _LEVELS
    blocks /= np.maximum(scales, np.finfo(np.float32).tiny)[:, None]
    codes[:] = np.rint(blocks, out=blocks).ravel()[: layout.parameters]
    statistics[:] = update[layout.parameters :]
    return packed


def expand(packed: Octets, layout: Layout) -> Pixels:
    """Of `compressed_bytes`. A stranger's may give values that are not finite."""
    scales, statistics, codes = _parts(packed, layout)
    update = np.zeros(len(scales) * _BLOCK + layout.statistics, np.float32)
    update[: layout.parameters] = codes
    with np.errstate(all="ignore"):
        update[: len(scales) * _BLOCK].reshape(-1, _BLOCK)[:] *= scales[:, None]
    update[layout.parameters : layout.size] = statistics
    return update[: layout.size]


def _blocks(layout: Layout) -> int:
    return -(-layout.parameters // _BLOCK)


def _in_blocks(values: Pixels, layout: Layout) -> Pixels:
    return np.pad(values, (0, _blocks(layout) * _BLOCK - len(values))).reshape(-1, _BLOCK)


def _parts(packed: Octets, layout: Layout) -> _Parts:
    blocks = _blocks(layout)
    floats, codes = np.split(packed, [4 * (blocks + layout.statistics)])
    return _Parts(floats.view("<f4")[:blocks], floats.view("<f4")[blocks:], codes.view(np.int8))
