"""Turn the dual-energy series of a tree into series of material maps."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_imaging.archive.energy_matching import match_energies
from ldct_imaging.archive.selection import Selection
from ldct_imaging.conversion.channels import by_channel, write_channels
from ldct_imaging.conversion.convert import Conversion, encode_derived, survey
from ldct_imaging.dicom.derived import Derivation
from ldct_imaging.dicom.element_parser import text
from ldct_imaging.dicom.encoding import EncodedDataset
from ldct_imaging.dicom.frames import Frame, Skipped
from ldct_imaging.dicom.image_type import MULTI_ENERGY_TERMS
from ldct_imaging.dicom.pixels import Source
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.dual_energy import MATERIALS, DualEnergy
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Pixels

_STEPS_A_PERCENT = 100


def write_material_maps(
    source: Path,
    output: Path,
    dual_energy: DualEnergy,
    derivation: Derivation,
    denoise: Callable[[Pixels], Pixels],
    *,
    workers: int | None = None,
    progress: Progress = silent,
) -> Conversion:
    """Mirror the low-energy series under a folder for each material. `denoise` takes and gives (2, rows, columns)."""
    source, output, mixing = source.resolve(), output.resolve(), dual_energy.mixing
    conversion = survey(source, output, derivation, Selection(dual_energy=dual_energy), progress)
    partners, unmatched = match_energies(conversion.series)
    if not partners:
        raise FedctError(
            f"{source} holds no series '{dual_energy.low_energy}' with a partner '{dual_energy.high_energy}'"
            + (f": {unmatched[0].reason}." if unmatched else ". The patterns match descriptions and folders.")
        )
    conversion.failed = len(unmatched)
    conversion.skipped += unmatched
    conversion.keep_only(lambda series: series.energy, "not in a dual-energy series")
    conversion.series = [series for series in conversion.series if series.energy == "low"]
    derivations = by_channel(
        replace(derivation, settings=f"{derivation.settings}, {mixing}"), output, MATERIALS
    )
    with Reader(workers=workers) as reader:

        def make(frame: Frame) -> list[bytes] | Skipped:
            current = partners[frame]
            try:
                high = reader.read(current).image
                low = reader.read(current := frame)
                image = low.image
                maps = denoise(mixing.materials(np.stack([image.hu, high.hu]))) * ~(
                    image.padding | high.padding
                )
                return [
                    encode_derived(low, fractions, step, _set_fractions)
                    for step, fractions in zip(derivations.values(), maps, strict=True)
                ]
            except UnusableFileError as error:
                return Skipped(current.path, str(error))

        return write_channels(conversion, source, list(partners), derivations, make, reader, progress)


def _set_fractions(image: EncodedDataset, _source: Source, fractions: Pixels) -> None:
    """In percent of the voxel. Noise takes a fraction below 0, and clipping that would bias its mean."""
    image_type = [
        term for term in text(image.get_value("ImageType")).split("\\") if term not in MULTI_ENERGY_TERMS
    ]
    image_type.insert(3, "MAT_FRACTIONAL")
    image.update(
        ImageType="\\".join(image_type),
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=1,
        RescaleIntercept="0",
        RescaleSlope=str(1 / _STEPS_A_PERCENT),
        RescaleType="PCT",
        WindowCenter="60",
        WindowWidth="120",
    )
    image.remove("WindowCenterWidthExplanation")
    stored = np.rint(fractions * (100 * _STEPS_A_PERCENT)).clip(-(2**15), 2**15 - 1)
    image.set_value("PixelData", stored.astype("<i2").tobytes(), "OW")
