"""Measure a model, and write its report."""

import json
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from ldct_core import __version__
from ldct_core.atomic_files import write_file
from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_imaging.archive.selection import Selection
from ldct_imaging.image import Pixels
from ldct_models.inference.restorer import Restorer, Scan
from ldct_models.inference.slice_pool import slices_side_by_side
from ldct_models.model_file import Model
from ldct_models.report.checks import checks_of
from ldct_models.report.html import report_page
from ldct_models.report.phantom_metrics import Images, blur_of_equal_noise, blurred, figures_of, truths
from ldct_models.report.phantoms import PIXEL_MM, SPECTRUM_SIDE
from ldct_models.report.scanners import REPEATS, ImageScanner, scanner_for, usual_kernel
from ldct_models.report.schema import FIGURES_FILE, PAGE_FILE, Dose, Kernel, Report, Version
from ldct_models.report.site_metrics import measure_own_scans
from ldct_models.report.thresholds import Thresholds

_WILD_HU = 10**6
_OTHER_REPEATS = 10
"""At the doses that are not checked."""

Examples = dict[Version, dict[str, Pixels]]
"""The first scan of each phantom."""


def write_report(
    model: Model,
    out: Path,
    *,
    thresholds: Thresholds | None = None,
    kernel: Kernel | None = None,
    data: Path | None = None,
    selection: Selection | None = None,
    progress: Progress = silent,
) -> Report:
    """With `data`, both files hold patients' images or paths, and only their owner can read them."""
    site, sheets = measure_own_scans(model, data, selection, progress) if data else (None, [])
    report, examples = measure(model, model.sha256, thresholds=thresholds, kernel=kernel, progress=progress)
    report = report.model_copy(update={"site": site})
    write_file(out / PAGE_FILE, report_page(report, model, examples, sheets), private=bool(data))
    write_file(out / FIGURES_FILE, json.dumps(report.as_document()).encode(), private=bool(data))
    return report


def measure(
    restorer: Restorer,
    sha256: str = "",
    *,
    thresholds: Thresholds | None = None,
    kernel: Kernel | None = None,
    every_dose: bool = True,
    progress: Progress = silent,
) -> tuple[Report, Examples]:
    """The thresholds default to those of the model's job. The same model always gives the same figures."""
    card = restorer.card
    scanner = scanner_for(card, kernel := kernel or usual_kernel(card))
    doses, examples = zip(
        *_doses(restorer, scanner, scanner.doses[: None if every_dose else 1], progress), strict=True
    )
    report = Report(
        model_sha256=sha256,
        checks=checks_of(doses[0], thresholds or card.thresholds),
        software=__version__,
        card=card,
        kernel=kernel,
        acquisition=str(scanner),
        frequencies_per_mm=np.fft.rfftfreq(SPECTRUM_SIDE, PIXEL_MM).round(5).tolist(),
        doses=list(doses),
    )
    return report, examples[0]


def _doses(
    restorer: Restorer, scanner: ImageScanner, doses: tuple[float, ...], progress: Progress
) -> Iterator[tuple[Dose, Examples]]:
    phantoms = truths()
    full_dose = {
        name: scanner.pictures(scanner.scan(truth, 1, math.ceil(share * REPEATS)))
        for name, (truth, share) in phantoms.items()
    }
    with slices_side_by_side() as workers, ThreadPoolExecutor(workers) as pool:
        for index, dose in enumerate(doses):
            untouched, denoised = {}, {}
            for done, (name, (truth, share)) in enumerate(phantoms.items()):
                progress("Scanning phantoms", index * len(phantoms) + done, len(doses) * len(phantoms))
                scans = scanner.scan(truth, dose, math.ceil(share * (_OTHER_REPEATS if index else REPEATS)))
                untouched[name] = scanner.pictures(scans)
                denoised[name] = scanner.pictures(
                    np.array(list(pool.map(restorer.restore, map(Scan, scans))))
                )
                if not np.abs(denoised[name]).max() < _WILD_HU:
                    raise FedctError(f"The model is damaged: it gives values beyond {_WILD_HU:,} HU.")
            blur = blur_of_equal_noise(untouched, denoised)
            versions: dict[Version, Images] = {
                "input": untouched,
                "model": denoised,
                "blur": {name: blurred(one, blur) for name, one in untouched.items()},
                "full_dose": {name: full_dose[name][: len(one)] for name, one in untouched.items()},
            }
            each = partial(figures_of, untouched=untouched, full_dose=versions["full_dose"])
            figures = dict(zip(versions, pool.map(each, versions.values()), strict=True))
            # Without denoising, detectability grows as the root of the dose.
            # What a plain blur seems to gain, by reaching beyond the observer's region, is no gain.
            ratio = figures["model"].detectability_ratio.low / max(
                figures["blur"].detectability_ratio.value, 1
            )
            saving = 1 - max(ratio, 1) ** -2
            yield (
                Dose(
                    name=scanner.name_of(dose),
                    dose=dose,
                    blur_mm=blur * PIXEL_MM,
                    dose_saving=math.floor(100 * saving) / 100,
                    versions=figures,
                ),
                {
                    version: {name: one[0].copy() for name, one in images.items()}
                    for version, images in versions.items()
                },
            )
