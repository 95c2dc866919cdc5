"""Apply a model or a baseline to files."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from ldct_core.progress import Progress, silent
from ldct_imaging.acquisition.classification import find_departures
from ldct_imaging.archive.selection import Selection
from ldct_imaging.archive.series import Series
from ldct_imaging.conversion.convert import Conversion, convert, survey
from ldct_imaging.conversion.material_maps import write_material_maps
from ldct_imaging.conversion.reconstructions import write_reconstructions
from ldct_imaging.dicom.derived import DENOISED_LABEL, Derivation, compute_series_number_offset
from ldct_imaging.dicom.frames import DENOISE
from ldct_imaging.dicom.pixels import Source
from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Pixels
from ldct_imaging.physics.reconstruction import LOWEST_HU, reconstruct
from ldct_imaging.sinogram import Sinogram
from ldct_models.inference.restorer import Restorer, Scan, dual_energy_for, require_strength, restored
from ldct_models.inference.slice_pool import slices_side_by_side
from ldct_models.model_card import ModelCard
from ldct_models.model_file import Model
from ldct_models.tasks import TASKS

_SERIES_NUMBER_BASE = 100


def derivation_of(restorer: Restorer, strength: float) -> Derivation:
    require_strength(strength)
    settings = f"{restorer.identity}, strength {float(strength)}"
    if strength == 1:
        return Derivation(DENOISE, settings, DENOISED_LABEL)
    return Derivation(
        DENOISE,
        settings,
        DENOISED_LABEL,
        label_prefix=f"x{strength:.7g} ",
        series_number_offset=compute_series_number_offset(_SERIES_NUMBER_BASE, strength),
    )


def denoise_files(
    restorer: Restorer,
    source: str | Path,
    output: str | Path,
    *,
    strength: float = 1.0,
    selection: Selection | None = None,
    progress: Progress = silent,
) -> Conversion:
    """Write derived images under `output` for each slice in a file or tree. Run again to resume.

    A spectral model writes two material maps for each dual-energy slice that `selection` declares.
    Sinograms are reconstructed.
    """
    card, derivation = restorer.card, derivation_of(restorer, strength)
    task, paths = TASKS[card.task], (Path(source).resolve(), Path(output).resolve())
    restore = partial(restored, restorer, strength=strength)

    def from_images(_series: Series, sources: list[Source]) -> list[Pixels]:
        batch = np.stack([source.image.hu for source in sources])[:, None]
        if isinstance(restorer, Model):
            return list(restorer.apply(batch, strength=strength)[:, 0])
        return [restore(Scan(planes))[0] for planes in batch]

    def write(workers: int) -> Conversion:
        if dual_energy := dual_energy_for(card.task, selection):
            return write_material_maps(
                *paths,
                dual_energy,
                derivation,
                lambda maps: restore(Scan(maps, dual_energy)),
                workers=workers,
                progress=progress,
            )
        found = survey(*paths, derivation, Selection(), progress)
        if not (task.is_projections or (card.task == "sparse-view" and any(map(_is_sinogram, found.series)))):
            return convert(
                *paths,
                derivation,
                from_images,
                workers=workers,
                pixels_at_once=restorer.predictor.batch_pixels if isinstance(restorer, Model) else 0,
                surveyed=found,
                progress=progress,
            )
        found.keep_only(_is_sinogram, "a CT image, not a sinogram")
        write_reconstructions(
            found,
            *paths,
            derivation,
            task.channels,
            lambda one: restore(_scan_of(one, card)),
            workers=workers,
            progress=progress,
        )
        return found

    with slices_side_by_side() as workers:
        conversion = write(workers)
    conversion.warnings += unlike_training(card, conversion.series)
    if card.views and not all(
        _is_sinogram(series) or f" {card.views} views" in series.acquisition.description
        for series in conversion.series
    ):
        conversion.warnings.append(
            f"The model is for images from {card.views} views, and may harm any others."
        )
    return conversion


def _is_sinogram(series: Series) -> bool:
    return bool(series.acquisition.sinogram)


def _scan_of(sinogram: Sinogram, card: ModelCard) -> Scan:
    if TASKS[card.task].is_projections:
        return Scan(sinogram.integrals, sinogram=sinogram)
    if card.views and sinogram.header.source_mm:
        raise UnusableFileError("a fan-beam scan, and the model is for parallel beams")
    if (views := sinogram.integrals.shape[1]) != (card.views or views):
        raise UnusableFileError(f"it has {views} views, and the model is for {card.views}")
    return Scan(reconstruct(sinogram).clip(LOWEST_HU), sinogram=sinogram)


def unlike_training(card: ModelCard, all_series: Iterable[Series]) -> list[str]:
    return [
        f"The series of {series.frames[0].path} is unlike the training data: {'; '.join(departures)}."
        for series in all_series
        if (departures := find_departures(card.scans, series.frames))
    ]
