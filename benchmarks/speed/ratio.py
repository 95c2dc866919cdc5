"""Time two things in turn."""

import time
from collections.abc import Callable
from statistics import median

import torch

Timed = Callable[[], float]
"""Does the work, and returns its seconds."""


def timed(work: Callable[[], object], per: float = 1) -> Timed:
    def run() -> float:
        began = time.perf_counter()
        work()
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        return (time.perf_counter() - began) / per

    return run


def print_ratio(title: str, first: Timed, second: Timed, repeats: int = 3) -> None:
    """The time of the first over that of the second."""
    seconds = [(first(), second()) for _ in range(repeats)]
    ratios, (one, other) = [one / other for one, other in seconds], map(median, zip(*seconds, strict=True))
    print(
        f"{title}: {one:.3g} s over {other:.3g} s is {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        flush=True,
    )
