"""The claims on real scans. The test patient is read only to score finished models."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.claims.runs import Runs, print_comparison
from benchmarks.held_out_patient import TEST_PATIENT
from benchmarks.mayo import TRAINING
from benchmarks.measure import real_data
from ldct_core.atomic_files import write_file
from ldct_imaging.archive.scan import scan
from ldct_imaging.dicom.derived import encode
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.dicom.synthetic import SyntheticSeries, synthetic_slice
from ldct_imaging.metrics.contrast_recovery import Insertions, count_specks, soft_tissue
from ldct_models.model_file import Model, load_model

_INSERTIONS = 200
_CONTRASTS_HU = (150, 400)
_SQUARED_ERROR = {"method": "supervised", "training": {"spot_weight": 0, "augment": False}}


def _mayo(patients: Iterable[str] = TRAINING) -> list[Path]:
    return [real_data() / "mayo" / name for name in patients]


def calcification(runs: Runs) -> None:
    models = {
        "calcification": runs.trained("calcification", {"method": "calcification"}, _mayo()),
        "squared error": runs.trained("squared error", _SQUARED_ERROR, _mayo()),
    }
    print_comparison(runs.folder, models | {"NLM": "nlm", "TV": "tv"}, *_mayo([TEST_PATIENT]))
    for name, path in models.items():
        print(f"  {name}:")
        print_calcifications(load_model(path))


def print_calcifications(model: Model) -> None:
    pairs, rng = scan(*_mayo([TEST_PATIENT])).slice_pairs, np.random.default_rng(0)
    with Reader() as reader:
        slices = [
            (reader.read(low).image.hu, reader.read(full).image.hu, low.acquisition) for low, full in pairs
        ]
    counts = np.bincount(np.arange(_INSERTIONS) % len(slices))
    for diameter_mm in (1, 2, 3):
        shown: list[tuple[float, float]] = []
        for (low, full, acquisition), count in zip(slices, counts, strict=True):
            spots = Insertions.scattered(
                soft_tissue(full), diameter_mm / acquisition.pixel_mm, _CONTRASTS_HU, int(count), rng
            )
            shown += zip(
                spots.shown_in(model.denoise(spots.added_to(low))),
                spots.shown_in(spots.added_to(full)),
                strict=True,
            )
        kept, there = np.mean(shown, 0)
        print(f"    {len(shown)} of {diameter_mm} mm keep {kept / there:.1%}")
    for kernel in sorted({acquisition.kernel for *_, acquisition in slices}):
        specks = [
            [count_specks(image, soft_tissue(full)) for image in (low, model.denoise(low), full)]
            for low, full, acquisition in slices
            if acquisition.kernel == kernel
        ]
        print(
            f"    Specks at {kernel} in the input, the output and full dose: {np.sum(specks, 0)}", flush=True
        )


def two_stages(runs: Runs) -> None:
    """Needs 'fedct fetch-vgg'. It takes the last round, since the best may be one of the first stage."""
    stages = {
        "two stages": {"vgg": "vgg16"},
        "one stage": {"vgg": "vgg16", "first_stage": 0},
        "no perceptual loss": {},
    }
    job = {"method": "calcification", "rounds": 40}
    models = {
        name: runs.trained(name, job | {"training": {"calcification": one}}, _mayo(["L143"]), last=True)
        for name, one in stages.items()
    }
    print_comparison(runs.folder, models, *_mayo([TEST_PATIENT]))


def artifact_gan(runs: Runs) -> None:
    plain = {"method": "artifact-gan", "training": {"artifact_gan": {"attention": False}}}
    jobs: dict[str, dict[str, object]] = {
        "whole": {"method": "artifact-gan"},
        "no AttD": {**plain},
        "nor residual blocks": {**plain, "network": {"without": ["residual-blocks"]}},
        "nor ADSS": {**plain, "network": {"without": ["residual-blocks", "direction-sensing"]}},
        "RED-CNN": {**_SQUARED_ERROR, "network": {"name": "red-cnn", "width": 32}},
    }
    models = {name: runs.trained(name, job | {"rounds": 40}, _mayo()) for name, job in jobs.items()}
    print_comparison(runs.folder, models | {"NLM": "nlm"}, *_mayo([TEST_PATIENT]))


def mr_unet(runs: Runs, views: int) -> None:
    site, test = (
        _halved([real_data() / "routine", *_mayo()], runs.folder / "site"),
        _halved(_mayo([TEST_PATIENT]), runs.folder / "test"),
    )
    job = {
        "method": "mr-unet",
        "rounds": 50,
        "local_steps": 100,
        "aggregation": {"strategy": "fedavg"},
        "training": {"sparse_view": {"views": views}},
    }
    models = {
        name: runs.trained(name, job | {"network": {"name": name}}, [site]) for name in ("mr-unet", "unet")
    }
    print_comparison(
        runs.folder, models | {"mr-unet+art": f"{models['mr-unet']}+art", "ASD-POCS": "asd-pocs"}, test
    )


def _halved(sources: Iterable[Path], folder: Path) -> Path:
    """Their routine-dose slices at the paper's 256 x 256, each pixel the mean of four."""
    with Reader() as reader:
        for number, series in enumerate(one for source in sources for one in scan(source).routine_series):
            acquisition = series.acquisition
            described = SyntheticSeries(
                series.patient, "full dose", number, 2 * acquisition.pixel_mm, acquisition.thickness_mm or 3
            )
            for index, frame in enumerate(series.frames):
                hu = reader.read(frame).image.hu.reshape(256, 2, 256, 2).mean((1, 3))
                content = encode(synthetic_slice(described, index, frame.position_mm[2], hu))
                write_file(folder / str(number) / f"{index}.dcm", content, durable=False)
    return folder
