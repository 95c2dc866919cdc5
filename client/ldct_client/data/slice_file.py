"""One decoded example on disk, mapped into memory only while a patch is cut from it."""

import json
import math
import mmap
import os
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldct_core.atomic_files import write_file
from ldct_imaging.dual_energy import Mixing
from ldct_imaging.physics.noise.exposure import COARSE
from ldct_imaging.physics.noise.insertion import NoiseModel
from ldct_imaging.physics.noise.texture import Texture
from ldct_models.data.examples import HeldExample, Notes

# The magic, then the size of a JSON head. Ray variances, body cells and planes follow it.
_START = struct.Struct("<4sI")
_MAGIC = b"FCS3"
_HEAD_BYTES = 512
_RAYS = (COARSE.views, COARSE.detectors)


class SliceFile(NamedTuple):
    """An `Example`."""

    path: Path
    size_bytes: int
    shape: tuple[int, int, int]
    notes: Notes

    @property
    def key(self) -> Path:
        return self.path

    def planes(self) -> NDArray[np.int16]:
        with open(self.path, "rb", buffering=0) as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, "<i2", offset=self.size_bytes - 2 * math.prod(self.shape)).reshape(
            self.shape
        )


def most_bytes(planes: int, noise_models: int, rows: int, columns: int) -> int:
    cells = (rows + 8) * (columns + 8) // 64
    return (
        _START.size
        + _HEAD_BYTES
        + 4 * (noise_models * math.prod(_RAYS) + cells)
        + 2 * planes * rows * columns
    )


def write_slice_file(path: Path, example: HeldExample) -> SliceFile:
    pixels, notes = example
    models = [(model.texture, model.pixel_mm) for model in notes.noise]
    head = (
        json.dumps([pixels.shape, len(notes.body_cells), notes.variances, models, notes.step])
        .ljust(_HEAD_BYTES)
        .encode()
    )
    rays = np.array([model.ray_variance for model in notes.noise], "<f4")
    arrays = b"".join(part.tobytes() for part in (rays, notes.body_cells.astype("<i2"), pixels.astype("<i2")))
    write_file(path, _START.pack(_MAGIC, len(head)) + head + arrays, durable=False)
    if (written := open_slice_file(path, notes.mixing)) is None:
        raise FileNotFoundError(f"{path} was purged")
    return written


def open_slice_file(path: Path, mixing: Mixing | None) -> SliceFile | None:
    """None unless the file is whole: a power cut may have left part of it."""
    try:
        with path.open("rb") as file:
            magic, head_bytes = _START.unpack(file.read(_START.size))
            if magic != _MAGIC:
                return None
            shape, cells, variances, models, step = json.loads(file.read(head_bytes))
            rays = np.frombuffer(file.read(4 * len(models) * math.prod(_RAYS)), "<f4").reshape(
                len(models), *_RAYS
            )
            body_cells = np.frombuffer(file.read(4 * cells), "<i2").reshape(cells, 2)
            size = os.fstat(file.fileno()).st_size
            if size != file.tell() + 2 * math.prod(shape):
                return None
    except FileNotFoundError, struct.error, ValueError:
        return None
    noise = tuple(
        NoiseModel(variance, Texture(*texture), pixel_mm)
        for variance, (texture, pixel_mm) in zip(rays, models, strict=True)
    )
    return SliceFile(path, size, tuple(shape), Notes(tuple(variances), body_cells, noise, mixing, step))
