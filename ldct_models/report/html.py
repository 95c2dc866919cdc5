"""The report as one HTML file that needs nothing else, and may fetch nothing."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ldct_imaging.image import Pixels
from ldct_imaging.metrics.full_reference import SOFT_TISSUE, Window
from ldct_imaging.montage import Panel, sheet
from ldct_models.model_file import Model
from ldct_models.report import phantom_metrics as measuring
from ldct_models.report import phantoms
from ldct_models.report.plots import Plot, plot
from ldct_models.report.schema import Dose, Report, Version
from ldct_models.viewer.page import viewer_markup
from ldct_models.viewer.phantoms import phantom_slices

VERSIONS: dict[Version, str] = {
    "input": "Input",
    "model": "Model",
    "blur": "Gaussian blur",
    "full_dose": "Full dose",
}

_PICTURES = {
    measuring.EDGES: Window(-80, 120),
    measuring.FAINT: Window(-50, 50),
    phantoms.CALCIFICATION: SOFT_TISSUE,
}
_SHOWN_EDGES_HU = (10, 100, 1000)


def report_page(
    report: Report,
    model: Model,
    examples: Mapping[Version, Mapping[str, Pixels]],
    site_sheets: Sequence[bytes],
) -> bytes:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["png"] = lambda content: f"data:image/png;base64,{base64.b64encode(content).decode()}"
    pictures = {
        name: sheet(
            [
                [
                    Panel(label, np.asarray(examples[version][name]), window)
                    for version, label in VERSIONS.items()
                ]
            ],
            side=phantoms.SIZE,
        )
        for name, window in _PICTURES.items()
    }
    page = templates.get_template("report.html").render(
        report=report,
        card=report.card,
        versions=VERSIONS,
        phantoms=phantoms,
        measuring=measuring,
        plots=[_plots(dose, report.frequencies_per_mm) for dose in report.doses],
        pictures=pictures,
        site_sheets=site_sheets,
        viewer=viewer_markup(phantom_slices(report.card.task, report.card.views), {"Model": model.denoiser}),
    )
    return page.encode(errors="replace")


def _plots(dose: Dose, frequencies: Sequence[float]) -> dict[str, list[Plot]]:
    versions, per_mm = dose.versions.items(), "Cycles per mm"
    resolution = {str(name): [edge.f50_per_mm for edge in one.edges] for name, one in versions}
    return {
        "noise": [
            plot(
                "Noise power, HU² mm²", per_mm, frequencies, {name: one.noise_power for name, one in versions}
            ),
            plot(
                "The same, each over its peak",
                per_mm,
                frequencies,
                {
                    name: [power / (max(one.noise_power) or 1) for power in one.noise_power]
                    for name, one in versions
                },
            ),
        ],
        "edges": [
            plot("Half transfer, cycles per mm", "Contrast, HU", phantoms.EDGES_HU, resolution, log_x=True),
            *(
                plot(
                    f"Transfer at {hu} HU",
                    per_mm,
                    frequencies,
                    {name: one.edge(hu).transfer for name, one in versions},
                )
                for hu in _SHOWN_EDGES_HU
            ),
        ],
    }
