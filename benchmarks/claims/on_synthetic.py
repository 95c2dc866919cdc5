"""The dual-energy claims. Recipes were tuned on other synthetic patients."""

from pathlib import Path

import numpy as np

from benchmarks.claims.runs import Runs, print_comparison
from benchmarks.measure import real_data
from ldct_imaging.metrics.full_reference import Window, score
from ldct_imaging.phantoms.xcat import find_xcat
from ldct_imaging.physics.reconstruction import reconstruct
from ldct_imaging.sinogram import read_sinogram
from ldct_models.baselines import load_restorer
from ldct_models.inference.restorer import Scan, restored
from ldct_simulation.hospitals.dual_energy import SETTINGS_FILE, design_spectral_hospital
from ldct_simulation.hospitals.sinogram import design_sinogram_hospital

_TEST_SEED = 1


def sdn_gmm(runs: Runs) -> None:
    sites, test = [runs.folder / "north", runs.folder / "south"], design_sinogram_hospital(0, _TEST_SEED)
    for index, site in enumerate(sites):
        design_sinogram_hospital(index).write(site)
    test.write(runs.folder / "procedural" / "scans")
    test._replace(patients=find_xcat(real_data() / "xcat"), slices=1).write(runs.folder / "xcat" / "scans")
    contenders = {
        name: runs.trained(name, {"method": "sdn-gmm", "training": {"sdn_gmm": settings}}, sites)
        for name, settings in {
            "default": {},
            "alpha 0.1": {"mixture_weight": 0.1},
            "no mixture": {"mixture_weight": 0},
        }.items()
    } | {"PWLS": "pwls-sinogram"}
    for bodies in (runs.folder / "procedural", runs.folder / "xcat"):
        print_comparison(bodies, contenders, bodies / "scans")
        _print_in_attenuation(contenders["default"], bodies / "scans")


def _print_in_attenuation(model: str, scans: Path) -> None:
    """As the paper may have scored: per cm, and with the reference's highest value as the peak."""
    restorer, scores = load_restorer(model), []
    for one in (read_sinogram(str(path)) for path in sorted(scans.rglob("*.npz"))):
        images = (
            restored(restorer, Scan(one.integrals, sinogram=one)),
            reconstruct(one),
            reconstruct(one, one.reference),
        )
        for water, *planes in zip(one.header.water_per_mm, *images, strict=True):
            *tried, reference = ((plane + 1000) * water / 100 for plane in planes)
            window = Window(0, float(reference.max()))
            scores.append(
                [
                    [*score(plane, reference, one.in_view, window).model_dump().values(), window.high]
                    for plane in tried
                ]
            )
    for index, energy in enumerate(("low", "high")):
        output, untouched = np.mean(scores[index::2], 0).round(4)
        print(f"  Per cm at the {energy} energy, as PSNR, SSIM, RMSE and peak: {untouched} to {output}")


def slmd(runs: Runs) -> None:
    for index, name in enumerate(("north", "south")):
        design_spectral_hospital(index).write(runs.folder / name)
    design_spectral_hospital(0, _TEST_SEED)._replace(unlabelled=()).write(runs.folder / "test")
    sites = [runs.folder / name / SETTINGS_FILE for name in ("north", "south")]
    model = runs.trained("slmd", {"method": "slmd-spectral"}, sites)
    print_comparison(
        runs.folder, {"SLMD-Net": model, "PWLS": "pwls-materials"}, runs.folder / "test" / SETTINGS_FILE
    )
