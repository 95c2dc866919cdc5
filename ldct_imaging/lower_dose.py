"""Write CT files as they would have been at a fraction of their dose."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from ldct_core.deterministic import digest, evenly_spaced
from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_imaging.archive.series import Series
from ldct_imaging.conversion.convert import Conversion, convert
from ldct_imaging.dicom.derived import Derivation, compute_series_number_offset
from ldct_imaging.dicom.frames import LOWER_DOSE, Frame
from ldct_imaging.dicom.pixels import Source
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Pixels
from ldct_imaging.physics.noise.insertion import NoiseReading, Region, make_noise, noise_model, read_noise
from ldct_imaging.physics.noise.texture import Texture, fit_texture

MIN_DOSE = 0.01

_SERIES_NUMBER_BASE = 200
_SAMPLED_SLICES = 8
_PIXELS_AT_ONCE = 32 * 512**2


def lower_dose(
    source: str | Path, output: str | Path, dose: float, *, seed: int = 0, progress: Progress = silent
) -> Conversion:
    """Mirror a file or a tree under `output`, with the missing noise added. Run again to resume."""
    if not MIN_DOSE <= dose < 1:
        raise FedctError(
            f"The dose is {dose:g}, and must be a fraction from {MIN_DOSE} to below 1, such as 0.25."
        )
    derivation = Derivation(
        LOWER_DOSE,
        f"noise inserted for dose fraction {float(dose)}, seed {seed}",
        f"FedCT {100 * dose:.5g}% dose, research use",
        series_number_offset=compute_series_number_offset(_SERIES_NUMBER_BASE, dose),
    )
    with Reader() as reader:

        @lru_cache(maxsize=4)
        def survey(series: Series) -> tuple[Texture, NoiseReading] | None:
            return _survey(series, reader)

        def transform(series: Series, sources: list[Source]) -> list[Pixels]:
            if not series.acquisition.is_axial:
                raise UnusableFileError("a reformat, whose plane the rays did not run in")
            if not series.acquisition.has_square_pixels:
                row_mm, column_mm = series.acquisition.spacing_mm
                raise UnusableFileError(
                    f"its pixels are {row_mm:.3g} x {column_mm:.3g} mm, so it was resampled, and its noise is not "
                    "that of a reconstruction; use the scanner's own series"
                )
            if (surveyed := survey(series)) is None:
                raise UnusableFileError(
                    "its series shows too little noisy soft tissue to measure the noise in"
                )
            texture, typical = surveyed
            images = [source.image for source in sources]
            pixel_mm = series.acquisition.pixel_mm
            readings = list(reader.map(lambda image: read_noise(image, pixel_mm), images))
            # A slice with no soft tissue of its own, such as one beyond the body, takes a typical slice's noise.
            models = [
                noise_model(typical if one.bands is None else one, pixel_mm, texture) for one in readings
            ]
            regions = [Region(model.missing_variance(dose), texture, pixel_mm) for model in models]
            rows, columns = images[0].hu.shape
            size = max(rows, columns)
            top, left = (size - rows) // 2, (size - columns) // 2
            noise = make_noise(regions, size, [_rng(one, seed) for one in sources])[
                :, top : top + rows, left : left + columns
            ]
            return [
                image.hu + np.where(reading.outside, 0, added)
                for image, reading, added in zip(images, readings, noise, strict=True)
            ]

        return convert(
            Path(source),
            Path(output),
            derivation,
            transform,
            workers=1,
            pixels_at_once=_PIXELS_AT_ONCE,
            progress=progress,
        )


def _survey(series: Series, reader: Reader) -> tuple[Texture, NoiseReading] | None:
    """A series has one kernel, and a few slices tell its texture better than one."""

    def reading_of(frame: Frame) -> NoiseReading | None:
        try:
            return read_noise(reader.read(frame).image, series.acquisition.pixel_mm)
        except UnusableFileError:
            return None  # it is named when its turn comes

    sample = evenly_spaced(series.frames, _SAMPLED_SLICES)
    readings = [one for one in reader.map(reading_of, sample) if one and one.bands is not None]
    if not readings:
        return None
    measurements = [reading.bands for reading in readings if reading.bands is not None]
    return fit_texture(measurements, series.acquisition.pixel_mm), readings[len(readings) // 2]


def _rng(source: Source, seed: int) -> np.random.Generator:
    frame = source.frame
    return np.random.default_rng(
        int.from_bytes(digest((seed, frame.sop_uid, frame.number, frame.position_mm)))
    )
