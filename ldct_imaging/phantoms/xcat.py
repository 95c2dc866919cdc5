"""Read XCAT phantoms: XCIST's voxelised form, and the XCAT program's own attenuation volumes."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError
from scipy import ndimage

from ldct_core.errors import FedctError
from ldct_imaging.image import Pixels
from ldct_imaging.physics.materials import MATERIALS, basis_at, mixture

MAX_SIDE = 8192
MAX_TEXT_BYTES = 4 * 2**20

_DATA_TYPES = {"int8": "i1", "uint8": "u1", "float": "<f4", "float32": "<f4", "single": "<f4"}
_SOFT_DENSITIES = {
    "muscle": 1.05, "lung": 0.3, "blood": 1.06, "heart": 1.05, "kidney": 1.05, "liver": 1.06, "lymph": 1.03,
    "pancreas": 1.04, "intestine": 1.03, "cartilage": 1.1, "brain": 1.04, "spleen": 1.06, "skin": 1.09,
    "breast_mammary": 1.02, "eye_lens": 1.07, "ovary": 1.05, "red_marrow": 1.03, "testis": 1.04, "thyroid": 1.05,
    "bladder": 1.04,
}  # fmt: skip
_BONE_DENSITIES = {"dry_spine": 1.42, "dry_rib": 1.92, "skull": 1.61, "bone": 1.92}
# XCIST's materials, as mixtures of ours with the same density.
_XCIST_MATERIALS = {
    "air": mixture(),
    "water": mixture(water=1),
    "adipose": mixture(fat=0.92 / 0.95),
    "yellow_marrow": mixture(fat=0.98 / 0.95),
    **{name: mixture(soft_tissue=density / 1.05) for name, density in _SOFT_DENSITIES.items()},
    **{
        name: mixture(bone=(share := (density - 1.05) / (1.92 - 1.05)), soft_tissue=1 - share)
        for name, density in _BONE_DENSITIES.items()
    },
}
_DECOMPOSITION_KEV = 70.0


class _Volume(NamedTuple):
    """Voxels on disk as (slices, rows, columns)."""

    path: Path
    data_type: str
    shape: tuple[int, int, int]
    voxel_mm: tuple[float, float, float]
    origin: tuple[float, float, float]
    """The index, from 0, of the voxel at the centre of the scan."""

    def checked(self) -> _Volume:
        if min(self.shape) < 1 or max(self.shape) > MAX_SIDE or not min(self.voxel_mm) > 0:
            raise FedctError(
                f"{self.path} claims {self.shape} voxels of {self.voxel_mm} mm; the limit is {MAX_SIDE} a side."
            )
        expected = int(np.prod(self.shape)) * np.dtype(self.data_type).itemsize
        if (found := self.path.stat().st_size) != expected:
            raise FedctError(f"{self.path} has {found} bytes, where its description calls for {expected}.")
        return self

    def extent_mm(self, axis: int) -> list[float]:
        return [(end - self.origin[axis]) * self.voxel_mm[axis] for end in (-0.5, self.shape[axis] - 0.5)]

    def slab(self, z_mm: float, thickness_mm: float) -> Pixels:
        """The mean of the slices within the slab, or the nearest one."""
        middle, half = (
            z_mm / self.voxel_mm[0] + self.origin[0],
            max(thickness_mm / self.voxel_mm[0] - 1, 0) / 2,
        )
        first, last = round(middle - half), round(middle + half)
        voxels: NDArray[Any] = np.memmap(self.path, self.data_type, "r", shape=self.shape)[
            max(first, 0) : max(last + 1, 0)
        ]
        slab = np.asarray(voxels.sum(0, dtype=np.float32) / (last - first + 1), np.float32)
        if not np.isfinite(slab).all():
            raise FedctError(f"{self.path} holds values that are not numbers.")
        return slab

    def resampled(self, plane: Pixels, size: int, pixel_mm: float) -> Pixels:
        steps = [pixel_mm / voxel_mm for voxel_mm in self.voxel_mm[1:]]
        margins = [max(1, round(step)) | 1 for step in steps]
        averaged = ndimage.uniform_filter(np.pad(plane, [(margin, margin) for margin in margins]), margins)
        offsets = [
            centre + margin - (size - 1) / 2 * step
            for centre, margin, step in zip(self.origin[1:], margins, steps, strict=True)
        ]
        return np.asarray(ndimage.affine_transform(averaged, steps, offsets, (size, size), order=1))


@dataclass(frozen=True, eq=False)
class XcatPhantom:
    """A `Phantom`."""

    name: str
    volumes: list[tuple[_Volume, Pixels | float]]
    """Each with the mixture that it gives the share of or, for attenuation, the value that means water."""
    body_part: str = "WHOLEBODY"

    @property
    def field_mm(self) -> float:
        return 2 * max(
            abs(end) for volume, _ in self.volumes for axis in (1, 2) for end in volume.extent_mm(axis)
        )

    def heights_mm(self, count: int) -> list[float]:
        ends = [end for volume, _ in self.volumes for end in volume.extent_mm(0)]
        count = min(count, max(volume.shape[0] for volume, _ in self.volumes))
        return [
            round(min(ends) + (max(ends) - min(ends)) * (index + 0.5) / count, 2) for index in range(count)
        ]

    def maps(self, z_mm: float, size: int, pixel_mm: float, thickness_mm: float) -> Pixels:
        maps = np.zeros((len(MATERIALS), size, size), np.float32)
        for volume, meaning in self.volumes:
            plane = volume.resampled(volume.slab(z_mm, thickness_mm), size, pixel_mm)
            maps += (
                _water_and_bone(plane / meaning)
                if isinstance(meaning, float)
                else meaning[:, None, None] * plane
            )
        return maps


def find_xcat(folder: Path) -> list[XcatPhantom]:
    """Every phantom under `folder`. Of a phantom's time frames, the first is taken."""
    phantoms = [
        read_xcist(path)
        for path in sorted(folder.rglob("*.json"))
        if "volumefractionmap_filename" in _text(path)
    ]
    first_frames: dict[Path, Path] = {}
    for path in sorted(folder.rglob("*_atn_*.bin"), key=lambda path: (len(path.name), path)):
        first_frames.setdefault(path.with_name(path.name.rpartition("_atn_")[0]), path)
    return phantoms + [read_attenuation(path) for path in sorted(first_frames.values())]


class _XcistHeader(BaseModel):
    mat_name: list[str] = Field(min_length=1, max_length=256)
    volumefractionmap_filename: list[str]
    volumefractionmap_datatype: list[str]
    slices: list[int]
    rows: list[int]
    cols: list[int]
    z_size: list[float]
    y_size: list[float]
    x_size: list[float]
    z_offset: list[float]
    y_offset: list[float]
    x_offset: list[float]


def read_xcist(path: Path) -> XcatPhantom:
    """A JSON file beside one cropped map of volume fractions for each material."""
    try:
        values = json.loads(_text(path))
        header = _XcistHeader.model_validate(values)
        scales = values.get("density_scale") or [1] * len(header.mat_name)
        rows = list(zip(scales, *header.model_dump().values(), strict=True))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise FedctError(f"{path} is not an XCIST phantom: '{key}' is missing or invalid.") from None
    except ValueError, TypeError, RecursionError:
        raise FedctError(
            f"{path} is not an XCIST phantom: it must be JSON whose lists are equally long."
        ) from None
    volumes: list[tuple[_Volume, Pixels | float]] = []
    for scale, material, file_name, data_type, slices, height, width, dz, dy, dx, z, y, x in rows:
        tissue = _XCIST_MATERIALS.get(material.lower().removeprefix("ncat_"))
        if tissue is None or data_type not in _DATA_TYPES:
            unknown = f"material '{material}'" if tissue is None else f"data type '{data_type}'"
            raise FedctError(f"{path} uses the {unknown}, which FedCT does not know.")
        beside = path.parent / re.split(r"[/\\]", file_name)[-1]
        # Its offsets count from 1, and that of y from the last row up.
        origin = (z - 1, height - y, x - 1)
        volume = _Volume(beside, _DATA_TYPES[data_type], (slices, height, width), (dz, dy, dx), origin)
        volumes.append((volume.checked(), tissue * np.float32(scale)))
    return XcatPhantom(path.stem, volumes)


def read_attenuation(path: Path) -> XcatPhantom:
    """`NAME_atn_FRAME.bin`, which `NAME_log` beside it describes."""
    name, found, _ = path.name.rpartition("_atn_")
    if not found:
        raise FedctError(f"{path} is not an attenuation volume, whose name ends in _atn_FRAME.bin.")
    log_path = path.with_name(f"{name}_log")
    if not log_path.is_file():
        raise FedctError(f"{path} needs {log_path.name} beside it, which gives its size and units.")
    log = _text(log_path)

    def value(key: str, text: str = log) -> float:
        # Whole keys only: the line for the voxel's volume repeats "pixel width" and "slice width".
        line = re.search(
            rf"^[ \t]*{re.escape(key)}[ \t]*=[ \t]*(\d+(\.\d*)?([eE][-+]?\d+)?)", text, re.MULTILINE
        )
        if line is None or float(line[1]) <= 0:
            raise FedctError(f"{log_path} gives no positive '{key}'{'' if text is log else ' in 1/pixel'}.")
        return float(line[1])

    side, slices = (
        int(value("array_size")),
        int(value("ending slice number") - value("starting slice number")) + 1,
    )
    pixel_mm, slice_mm = 10 * value("pixel width"), 10 * value("slice width")
    water = value("Body (water)", log.partition("(1/pixel)")[2].partition("(1/cm)")[0])
    middle = ((slices - 1) / 2, (side - 1) / 2, (side - 1) / 2)
    volume = _Volume(path, "<f4", (slices, side, side), (slice_mm, pixel_mm, pixel_mm), middle)
    return XcatPhantom(name, [(volume.checked(), water)])


def _water_and_bone(relative: Pixels) -> Pixels:
    """Material maps for an attenuation relative to water's: thinner water below 1, and bone in water above."""
    attenuation = dict(zip(MATERIALS, basis_at(_DECOMPOSITION_KEV)[:, 0], strict=True))
    bone = np.maximum(relative - 1, 0) / (attenuation["bone"] / attenuation["water"] - 1)
    water = np.minimum(relative, 1) - bone
    return np.asarray(
        mixture(water=1)[:, None, None] * water + mixture(bone=1)[:, None, None] * bone, np.float32
    )


def _text(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(MAX_TEXT_BYTES).decode("utf-8-sig", errors="replace")
