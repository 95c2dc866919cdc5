"""Divide one download into sites by patient, and hold some patients out for a test."""

import json
import logging
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ldct_client.settings import SiteSettings
from ldct_core.atomic_files import write_file
from ldct_core.deterministic import digest
from ldct_core.errors import FedctError
from ldct_core.progress import Progress, silent
from ldct_imaging.archive.patients.spelling import normalise_id
from ldct_imaging.archive.scan import Archive, scan
from ldct_imaging.phantoms.xcat import XcatPhantom, find_xcat
from ldct_models.data.kinds import PAIRED, pools
from ldct_models.evaluate import Evaluation, evaluate
from ldct_models.model_file import load_model
from ldct_models.tasks import TaskName
from ldct_simulation.hospitals.single_energy import design_hospital
from ldct_simulation.hospitals.sinogram import design_sinogram_hospital
from ldct_simulation.runner import MODEL_FILE, name_left_out
from ldct_simulation.site_sources import read_site

log = logging.getLogger(__name__)

TEST = "test"

_TEST_SHARE = 0.2
_XCAT_SLICES = 16


class Split(NamedTuple):
    source: Path
    sites: int
    skew: float = 0
    test_patients: Sequence[str] = ()
    task: TaskName = "hu-image"


class Division(NamedTuple):
    patients: dict[str, list[str]]
    """By site, and under `TEST`."""
    folders: dict[str, Path]
    test_has_pairs: bool


def deal_patients(
    patients: Sequence[str],
    sites: int,
    *,
    skew: float = 0,
    test: Sequence[str] = (),
    prefer: Sequence[str] = (),
) -> dict[str, list[str]]:
    """Site k, from 1, gets a share in proportion to k ** -skew, and at least one patient.

    Unless `test` names them, a fifth are held out: first from `prefer`, and by a hash of their names.
    """
    if unknown := sorted(set(test) - set(patients)):
        raise FedctError(
            f"There is no patient '{unknown[0]}'. The first are: {', '.join(sorted(patients)[:10])}."
        )
    if not 0 <= skew <= 10:
        raise FedctError(f"The skew is {skew:g}, and must be from 0 to 10.")
    if len(patients) < (needed := sites + max(len(set(test)), 1)):
        raise FedctError(
            f"A split into {sites} sites and a test needs {needed} patients, and there are {len(patients)}."
        )
    order = sorted(patients, key=digest)
    pool = [name for name in order if name in prefer] or order
    held_out = set(test or pool[: min(max(1, round(_TEST_SHARE * len(pool))), len(order) - sites)])
    rest = [name for name in order if name not in held_out]
    shares = np.arange(1, sites + 1.0) ** -skew
    counts = np.ones(sites, int)
    for _ in range(len(rest) - sites):
        counts[np.argmax(shares / (counts + 0.5))] += 1
    ends = np.cumsum(counts)
    dealt = {
        f"site-{index + 1:02d}": sorted(rest[end - counts[index] : end]) for index, end in enumerate(ends)
    }
    return dealt | {TEST: sorted(held_out)}


def simulate_split(
    split: Split, run: Callable[[dict[str, SiteSettings]], str], out: Path, progress: Progress = silent
) -> tuple[str, Evaluation | None]:
    """`run` the sites, and only then score the model in `out` on the test patients, if they have pairs."""
    with tempfile.TemporaryDirectory(prefix="fedct-split-") as scratch:
        division = divide(split, Path(scratch), progress)
        write_file(out / "split.json", json.dumps(division.patients, indent=1).encode())
        job_id = run({site: read_site(folder) for site, folder in division.folders.items() if site != TEST})
        if not division.test_has_pairs:
            log.warning("The test patients have no low/full-dose pairs, so they are not scored.")
            return job_id, None
        return job_id, evaluate(load_model(out / MODEL_FILE), division.folders[TEST], progress=progress)


def divide(split: Split, scratch: Path, progress: Progress = silent) -> Division:
    """Lay the sites out under `scratch`: as links to DICOM files, or as scans of XCAT phantoms."""
    source, sites, skew, test, task = split
    if source.is_dir() and (phantoms := find_xcat(source)):
        return _divide_xcat(phantoms, split, scratch, progress)
    archive = scan(source, progress=progress)
    archive.require_series()
    paired = {series.patient for series, _ in pools(archive, task).get(PAIRED[task], [])}
    usable = {series.patient for series in archive.series if series.trainable}
    files: dict[str, set[str]] = defaultdict(set)
    for series in archive.series:
        files[series.patient].update(frame.path for frame in series.frames)
    test = [_resolve_patient_name(archive, name) for name in test]
    dealt = deal_patients(list(usable), sites, skew=skew, test=test, prefer=list(paired))
    folders = {}
    for site, patients in dealt.items():
        folders[site] = scratch / site / archive.root.name  # the names of folders tell the dose
        for path in (Path(path) for patient in patients for path in files[patient]):
            link = folders[site] / path.relative_to(archive.root)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    name_left_out(archive)
    if unusable := sorted(files.keys() - usable):
        log.warning("Left out %d patients with nothing to train on, such as %s.", len(unusable), unusable[0])
    return Division(dealt, folders, not paired.isdisjoint(dealt[TEST]))


def _resolve_patient_name(archive: Archive, name: str) -> str:
    """Return the patient who has `name` as any of their IDs, or `name` itself if nobody has."""
    identities = {series.patient: series.identity for series in archive.series}
    if name in identities:
        return name
    patients = sorted(
        patient
        for patient, identity in identities.items()
        if normalise_id(name)
        in map(
            normalise_id, [*identity.own_names, *(text for kind, text, _ in identity.aliases if kind == "id")]
        )
    )
    if len(patients) > 1:
        raise FedctError(f"--test-patient '{name}' is ambiguous. Give one of: {', '.join(patients[:10])}.")
    return patients[0] if patients else name


def _divide_xcat(phantoms: list[XcatPhantom], split: Split, scratch: Path, progress: Progress) -> Division:
    """Each site scans its phantoms on a scanner of its own, and the test on yet another."""
    by_name = {phantom.name: phantom for phantom in phantoms}
    if len(by_name) < len(phantoms):
        raise FedctError("Two XCAT phantoms have one name, so they may be one patient. Remove or rename one.")
    dealt = deal_patients(list(by_name), split.sites, skew=split.skew, test=split.test_patients)
    for index, (site, names) in enumerate(dealt.items()):
        progress("Scanning XCAT phantoms", index, len(dealt))
        patients = [by_name[name] for name in names]
        if split.task == "dual-energy-sinogram":
            design_sinogram_hospital(index)._replace(patients=patients, slices=_XCAT_SLICES).write(
                scratch / site
            )
        else:
            design_hospital(index)._replace(kind="paired", patients=patients, slices=_XCAT_SLICES).write(
                scratch / site
            )
    return Division(dealt, {site: scratch / site for site in dealt}, test_has_pairs=True)
