"""Commands, from start to exit."""

import secrets
from collections.abc import Iterable
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
import pydicom
from pydicom.uid import generate_uid

from benchmarks.measure import fedct, hu_of, real_data
from benchmarks.ports import free_port
from benchmarks.speed.plain import Peer, PlainRedCnn
from benchmarks.speed.ratio import print_ratio, timed
from ldct_models.device import choose_device

_SLICES, _PEER_SLICES = 300, 10
_MANY_PAIRS = 100


def start_up(folder: Path) -> None:
    home = ["--home", folder / "home"]
    fedct(
        "server", "init", *home, "--host", "localhost", "--port", free_port(), "--dashboard-port", free_port()
    )
    for command in (["--help"], ["server", "status", *home]):
        print(
            f"fedct {' '.join(map(str, command[:2]))}: {median(fedct(*command).seconds for _ in range(7)):.2f} s"
        )


def _repeat(paths: Iterable[Path], count: int, folder: Path) -> None:
    """As one series of `count` slices."""
    folder.mkdir(parents=True)
    for number, path in zip(range(count), cycle(sorted(paths)), strict=False):
        dataset = pydicom.dcmread(path)
        dataset.SOPInstanceUID, dataset.ImagePositionPatient = generate_uid(), [0, 0, 2 * number]
        dataset.save_as(folder / f"{number:03d}.dcm")


def _train(folder: Path) -> Path:
    fedct(
        "simulate", "--site", real_data() / "mayo/L143", "--rounds", 5, "--no-report", "--out", folder / "run"
    )
    return folder / "run/model.safetensors"


def small_and_large(folder: Path) -> None:
    model = _train(folder)
    for pairs in (1, _MANY_PAIRS):
        data = folder / str(pairs)
        for dose in ("full", "quarter"):
            _repeat(real_data().glob(f"mayo/L096/{dose}*/*"), pairs, data / dose)
        commands: list[list[object]] = [
            ["scan", data],
            ["denoise", model, data / "quarter", "OUT"],
            ["evaluate", model, data],
            ["lower-dose", data / "full", "OUT"],
            ["sparse-view", data / "full", "OUT"],
            ["compare", data, model, "--out", "OUT"],
        ]
        for command in commands:
            run = fedct(*(folder / secrets.token_hex(4) if part == "OUT" else part for part in command))
            print(f"{command[0]}, {pairs} slices: {run.seconds:.1f} s, {run.peak_mb:.0f} MB", flush=True)


def measure_denoise_throughput(directory: Path) -> None:
    """Print the slices per second of `denoise` with the default network, with and without the command's start."""
    model_path = _train(directory)
    slice_count = _SLICES if choose_device().type == "cpu" else 10 * _SLICES
    durations_s = []
    for count in (1, slice_count):
        _repeat(real_data().glob("mayo-low-only/**/*.IMA"), count, directory / f"input-{count}")
        run = fedct("denoise", model_path, directory / f"input-{count}", directory / f"output-{count}")
        durations_s.append(run.seconds)
    start_s, total_s = durations_s
    print(
        f"denoise, {slice_count} slices: {slice_count / total_s:.0f} a second, "
        f"or {(slice_count - 1) / (total_s - start_s):.0f} after its start of {start_s:.1f} s"
    )


def denoise(folder: Path) -> None:
    """The peer's time leaves out its start, and ours does not."""
    _repeat(real_data().glob("mayo-low-only/**/*.IMA"), _SLICES, folder / "in")
    _train(folder)
    peer = Peer(PlainRedCnn())

    def plain_loop() -> None:
        for path in sorted((folder / "in").iterdir())[:_PEER_SLICES]:
            dataset = pydicom.dcmread(path)
            stored = peer.denoise(hu_of(path).astype(np.float32)) - float(dataset.RescaleIntercept)
            dataset.PixelData = stored.round().clip(0, 4095).astype("<u2").tobytes()
            dataset.save_as(folder / path.name)

    def ours() -> float:
        return (
            fedct(
                "denoise", folder / "run/model.safetensors", folder / "in", folder / secrets.token_hex(4)
            ).seconds
            / _SLICES
        )

    print_ratio("A slice from file to file, plain over ours", timed(plain_loop, _PEER_SLICES), ours)
