"""Training and inference, against plain PyTorch."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from benchmarks.measure import hu_of, quarter_dose_partner, real_data
from benchmarks.speed.plain import Peer, PlainRedCnn, create_plain_compact
from benchmarks.speed.ratio import Timed, print_ratio, timed
from ldct_imaging.image import Image, Pixels
from ldct_imaging.metrics.full_reference import SOFT_TISSUE, psnr_of
from ldct_models.data.examples import Data, pair_example, single_example
from ldct_models.device import choose_device
from ldct_models.model_card import ModelCard
from ldct_models.model_file import Model
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.settings import NetworkSettings, Recipe
from ldct_models.training.trainer import Trainer
from ldct_protocol.schemas.job import Job

_STEPS = 5 if choose_device().type == "cpu" else 200
_RED_CNN_SLICE_COUNT = 1 if choose_device().type == "cpu" else 96
_ROUND_COUNT = 10
_MAYO_PIXEL_MM = 0.7
_PEER_S = 600
_PRECISION_STEPS = 2000


def mayo_pairs(*patients: str) -> list[Pixels]:
    paths = (path for name in patients for path in sorted((real_data() / "mayo" / name).glob("full*/*")))
    return [np.array([hu_of(quarter_dose_partner(path)), hu_of(path)], np.float32) for path in paths]


def as_data(pairs: Iterable[Pixels]) -> Data:
    return {"pairs": [pair_example([_image(low)], [_image(full)]) for low, full in pairs]}


def _image(hu: Pixels) -> Image:
    return Image(hu, np.zeros(hu.shape, bool))


def compare_red_cnn(_directory: Path) -> None:
    _compare_with_plain("red-cnn", Peer(PlainRedCnn()), slice_count=_RED_CNN_SLICE_COUNT)


def compare_compact(_directory: Path) -> None:
    _compare_with_plain("compact", Peer(create_plain_compact()), slice_count=10 * _RED_CNN_SLICE_COUNT)


def _compare_with_plain(name: str, peer: Peer, slice_count: int) -> None:
    """Both sides have the same layers, batch and optimiser. Each slice goes from an array to an array."""
    pairs = mayo_pairs("L286")
    data = as_data(pairs)
    denoiser = Denoiser("hu-image", NetworkSettings(name=name)).to(choose_device())
    assert denoiser.layout.parameters == sum(map(torch.numel, peer.network.parameters()))
    recipe = Recipe(batch_size=peer.batch_size, patch_size=peer.patch_size, optimiser="adam")
    trainer = Trainer(denoiser, {"pairs": 1}, recipe)
    _print_warm_ratio(
        f"A step of {name}, plain over ours",
        timed(lambda: peer.train(pairs, _STEPS), _STEPS),
        timed(lambda: trainer.train(data, range(_STEPS), _STEPS, [0]), _STEPS),
    )
    model = Model(denoiser.eval(), ModelCard(), "")
    series = np.stack([pairs[index % len(pairs)][0] for index in range(slice_count)])
    _print_warm_ratio(
        f"{name} on each of {slice_count} slices, plain over ours",
        timed(lambda: [peer.denoise(image) for image in series], slice_count),
        timed(lambda: model.denoise(series), slice_count),
    )


def compare_routine_with_pairs(_directory: Path) -> None:
    """The default network and recipe, in calls of one round's steps. A ratio of 1 means equal speed."""
    pairs = mayo_pairs("L286")
    data = {
        **as_data(pairs),
        "routine": [single_example([_image(full)], _MAYO_PIXEL_MM) for _, full in pairs],
    }
    step_count = Job().local_steps

    def time_rounds(objective: str) -> Timed:
        trainer = Trainer(
            Denoiser("hu-image", NetworkSettings()).to(choose_device()), {objective: 1}, Recipe()
        )
        return timed(
            lambda: [
                trainer.train(data, range(step_count), step_count, [seed]) for seed in range(_ROUND_COUNT)
            ],
            _ROUND_COUNT * step_count,
        )

    _print_warm_ratio(
        "A step from pairs over one from routine scans", *map(time_rounds, ("pairs", "inserted-noise"))
    )


def _print_warm_ratio(title: str, *contenders: Timed) -> None:
    for run in contenders:
        run()
    first, second = contenders
    print_ratio(title, first, second)


def _psnr(denoise: Callable[[Pixels], Pixels], pairs: Iterable[Pixels]) -> float:
    return fmean(psnr_of(denoise(low), full, np.ones(low.shape, bool), SOFT_TISSUE)[0] for low, full in pairs)


def precision(_folder: Path) -> None:
    """The default network as `denoise` runs it on this device, against float32 on the CPU."""
    ours, exact = (Denoiser("hu-image", NetworkSettings()) for _ in range(2))
    trainer = Trainer(ours.to(choose_device()), {"pairs": 1}, Recipe())
    trainer.train(as_data(mayo_pairs("L096", "L143")), range(_PRECISION_STEPS), _PRECISION_STEPS, [0])
    exact.load_weights(ours.weights())
    quick, validation = Model(ours.eval(), ModelCard(), "").denoise, mayo_pairs("L286")

    def in_float32(low: Pixels) -> Pixels:
        return np.asarray(exact.predict(low[None, None])[0, 0])

    moved = max(np.sqrt(np.square(quick(low) - in_float32(low)).mean()) for low, _ in validation)
    cost = _psnr(in_float32, validation) - _psnr(quick, validation)
    print(f"Reduced precision moves a slice by at most {moved:.2f} HU RMS, and costs {cost:+.4f} dB.")


def time_to_quality(_folder: Path) -> None:
    """Both train on two patients, and are scored on a third. Ours gets ever longer schedules, each from nothing."""
    training, validation, peer = mayo_pairs("L096", "L143"), mayo_pairs("L286"), Peer(PlainRedCnn())
    psnr = partial(_psnr, pairs=validation)
    until = time.perf_counter() + _PEER_S
    while time.perf_counter() < until:
        peer.train(training, 1)
    wanted, data = psnr(peer.denoise), as_data(training)
    print(f"The input has {psnr(lambda low: low):.2f} dB, and plain RED-CNN {wanted:.2f} after {_PEER_S} s.")
    warming_up = Denoiser("hu-image", NetworkSettings()).to(choose_device())
    Trainer(warming_up, {"pairs": 1}, Recipe()).train(data, range(1), 1, [0])
    for seed in range(3):
        for steps in (round(50 * 2 ** (third / 3)) for third in range(24)):
            ours, began = (
                Denoiser("hu-image", NetworkSettings(), seed=seed).to(choose_device()),
                time.perf_counter(),
            )
            Trainer(ours, {"pairs": 1}, Recipe()).train(data, range(steps), steps, [seed])
            seconds = time.perf_counter() - began
            if (reached := psnr(Model(ours.eval(), ModelCard(), "").denoise)) >= wanted:
                break
        print(
            f"Ours has {reached:.2f} after {steps} steps: {seconds:.1f} s, {_PEER_S / seconds:.0f} times as fast.",
            flush=True,
        )
