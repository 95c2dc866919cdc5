"""Synthetic hospitals for a task, each made once and kept in the user's cache folder."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from ldct_client.settings import SiteSettings
from ldct_core import __version__
from ldct_core.progress import Progress, silent
from ldct_models.tasks import TaskName
from ldct_simulation.hospitals.dual_energy import SETTINGS_FILE, SpectralHospital, design_spectral_hospital
from ldct_simulation.hospitals.single_energy import Hospital, design_hospital
from ldct_simulation.hospitals.sinogram import SinogramHospital, design_sinogram_hospital
from ldct_simulation.site_sources import read_site

AnyHospital = Hospital | SpectralHospital | SinogramHospital

_DESIGNS: dict[TaskName, Callable[[int, int], AnyHospital]] = {
    "hu-image": design_hospital,
    "sparse-view": lambda index, seed: design_hospital(index, seed, matrix=256)._replace(kind="routine"),
    "material-pair": design_spectral_hospital,
    "dual-energy-sinogram": design_sinogram_hospital,
}


def design_hospitals(task: TaskName, count: int, seed: int) -> list[AnyHospital]:
    return [_DESIGNS[task](index, seed) for index in range(count)]


def cached_folder(hospital: AnyHospital) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedct" / "synthetic"
    folder = cache / hashlib.sha256(repr((__version__, hospital)).encode()).hexdigest()[:16]
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            hospital.write(Path(scratch, "hospital"))
            try:
                Path(scratch, "hospital").rename(folder)
            except OSError:
                if not folder.is_dir():  # else another process has just made it
                    raise
    return folder


def synthetic_sites(
    task: TaskName, count: int, seed: int = 0, progress: Progress = silent
) -> dict[str, SiteSettings]:
    sites = {}
    for done, hospital in enumerate(design_hospitals(task, count, seed)):
        progress("Scanning synthetic patients", done, count)
        folder = cached_folder(hospital)
        sites[hospital.name] = read_site(folder / SETTINGS_FILE if task == "material-pair" else folder)
    return sites


def export_hospitals(
    task: TaskName, count: int, seed: int, folder: Path, progress: Progress = silent
) -> None:
    for done, hospital in enumerate(design_hospitals(task, count, seed)):
        progress("Scanning synthetic patients", done, count)
        shutil.copytree(cached_folder(hospital), folder / hospital.name)
