"""The part of a report that a site measures on its own scans, and keeps."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ldct_core.deterministic import digest, evenly_spaced
from ldct_core.errors import FedctError
from ldct_core.progress import Progress
from ldct_imaging.archive.scan import scan
from ldct_imaging.archive.selection import Selection
from ldct_imaging.archive.slice_loading import read_images, read_pair
from ldct_imaging.dicom.frames import Frame, Skipped
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.image import BODY_HU, Pixels
from ldct_imaging.metrics.contrast_recovery import Insertions, soft_tissue
from ldct_imaging.metrics.full_reference import SOFT_TISSUE, Window, psnr_of
from ldct_imaging.montage import Panel, sheet
from ldct_models.denoise import unlike_training
from ldct_models.inference.slice_pool import measure_each
from ldct_models.model_file import Model
from ldct_models.report.phantoms import FINDINGS
from ldct_models.report.schema import SiteFigures, SiteSlice

SLICES, SHOWN = 24, 4

_EACH_FINDING = 6
_LEAST_TISSUE = 200
_CLEARANCE = 25
_BLUR = 0.5
"""In pixels, as a kernel would."""


class _Measured(NamedTuple):
    figures: SiteSlice
    contrasts: dict[str, list[tuple[float, float]]]
    """By finding: as the model shows each, and as it was inserted."""
    images: list[Pixels]


def measure_own_scans(
    model: Model, folder: Path, selection: Selection | None, progress: Progress
) -> tuple[SiteFigures, list[bytes]]:
    """On evenly spaced slices, of the low-dose series if there are any. With a PNG of each of the worst."""
    if model.card.task != "hu-image":
        raise FedctError(
            f"--data is for models that denoise CT images, and this one is for {model.card.task}."
        )
    archive = scan(folder, selection=selection, progress=progress)
    archive.require_series()
    usable = [series for series in archive.usable if not series.acquisition.sinogram]
    chosen = [series for series in usable if series.label.dose == "low"] or usable
    frames = evenly_spaced([frame for series in chosen for frame in series.frames], SLICES)
    references = {example[0]: example[1:] for pair in archive.pairs for example in pair.get_example_frames()}
    results, skipped = measure_each(
        lambda frame, reader: _measure(model, frame, references.get(frame, ()), reader),
        frames,
        progress,
        "Measuring the site's scans",
    )
    if not results:
        raise FedctError(f"{archive.root} holds no slice that can be measured. See 'fedct scan'.")
    results.sort(key=lambda one: -one.figures.structure)
    contrasts = defaultdict[str, list[tuple[float, float]]](list)
    for name, found in (item for one in results for item in one.contrasts.items()):
        contrasts[name] += found
    kept = {
        name: fmean(one[0] for one in found) / fmean(one[1] for one in found)
        for name, found in contrasts.items()
        if found
    }
    figures = SiteFigures(
        slices=[one.figures for one in results],
        kept=kept,
        skipped=archive.left_out + skipped,
        warnings=unlike_training(model.card, chosen),
    )
    return figures, [_drawn(one) for one in results[:SHOWN]]


def _measure(
    model: Model, frame: Frame, reference_frames: Sequence[Frame], reader: Reader
) -> _Measured | Skipped:
    found = (
        read_pair([frame, *reference_frames], reader) if reference_frames else read_images([frame], reader)
    )
    if isinstance(found, Skipped):
        return found
    image, *full = [*found[0], *found[1]] if isinstance(found, tuple) else found
    output = model.denoise(image.hu)
    removed, tissue = image.hu - output, soft_tissue(image.hu) & ~image.padding
    if tissue.sum() < _LEAST_TISSUE:
        return Skipped(frame.path, "it shows too little soft tissue to measure in")
    sigma, body = float(removed[tissue].std()), (image.hu > BODY_HU) & ~image.padding
    worst = float(np.quantile(np.abs(ndimage.uniform_filter(removed, 5))[body], 0.999))
    gains = [
        psnr_of(output, one.hu, ~image.padding, SOFT_TISSUE)[0]
        - psnr_of(image.hu, one.hu, ~image.padding, SOFT_TISSUE)[0]
        for one in full
    ]
    rng, added, inserted = np.random.default_rng(list(digest(frame.sop_uid))), np.zeros_like(image.hu), {}
    for name, (diameter_mm, contrast) in reversed(FINDINGS.items()):
        free = tissue & ~ndimage.maximum_filter(np.abs(added) > 1, _CLEARANCE)
        diameter = diameter_mm / frame.acquisition.pixel_mm
        inserted[name] = Insertions.scattered(
            free, diameter, (contrast, contrast), _EACH_FINDING, rng, blur=_BLUR
        )
        added = inserted[name].added_to(added)
    with_findings = model.denoise(image.hu + added)
    return _Measured(
        SiteSlice(
            path=frame.path,
            removed_hu=sigma,
            structure=worst / sigma if sigma else 0,
            gain_db=gains[0] if gains else None,
        ),
        {
            name: list(
                zip(
                    inserted[name].shown_in(with_findings - output),
                    inserted[name].shown_in(added),
                    strict=True,
                )
            )
            for name in FINDINGS
        },
        [image.hu, output, removed, image.hu + added, with_findings, added],
    )


def _drawn(measured: _Measured) -> bytes:
    reach = max(round(3 * measured.figures.removed_hu), 1)
    captions = [
        "Input",
        "Denoised",
        f"Removed, -{reach}..{reach} HU",
        "With inserted findings",
        "Denoised",
        "The findings alone",
    ]
    windows = [SOFT_TISSUE, SOFT_TISSUE, Window(-reach, reach), SOFT_TISSUE, SOFT_TISSUE, Window(-60, 120)]
    panels = list(map(Panel, captions, measured.images, windows, strict=True))
    return sheet([panels[:3], panels[3:]])
