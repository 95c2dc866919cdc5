"""Filtered back-projection."""

import math
from collections.abc import Callable

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from ldct_core.errors import FedctError
from ldct_imaging.physics.geometry import Geometry
from ldct_imaging.physics.projector import Projector

Apodisation = Callable[[Tensor], Tensor]
"""The factor on the ramp, by frequency in cycles a detector, from 0 to 0.5."""

FILTERS: dict[str, Apodisation] = {
    "ramp": torch.ones_like,
    "shepp-logan": torch.sinc,
    "cosine": lambda frequency: torch.cos(math.pi * frequency),
    "hamming": lambda frequency: 0.54 + 0.46 * torch.cos(2 * math.pi * frequency),
    "hann": lambda frequency: 0.5 + 0.5 * torch.cos(2 * math.pi * frequency),
}

_ROWS_AT_ONCE = 2048


def fbp(sinograms: Tensor, projector: Projector, apodisation: str | Apodisation = "ramp") -> Tensor:
    """Images (..., size, size) per mm, from line integrals (..., views, detectors)."""
    if isinstance(apodisation, str):
        if apodisation not in FILTERS:
            raise FedctError(f"There is no filter '{apodisation}'; choose from {', '.join(FILTERS)}.")
        apodisation = FILTERS[apodisation]
    geometry = projector.geometry
    if geometry.source_mm is not None:
        sinograms = sinograms * (geometry.offsets_mm / geometry.source_mm).cos().to(sinograms)
    length = padded_length(2 * geometry.detectors)
    response = _ramp(geometry, length) * apodisation(torch.fft.rfftfreq(length, dtype=torch.float64))
    return projector.back_project(filter_views(sinograms, response * (math.pi / geometry.views)))


def padded_length(at_least: int) -> int:
    return 2 * int(next_fast_len(math.ceil(at_least / 2), real=True))


def filter_views(sinograms: Tensor, response: Tensor) -> Tensor:
    """Filter along the detectors. `response` is an rfft of even length, or one for each sinogram."""
    length, detectors = 2 * (response.shape[-1] - 1), sinograms.shape[-1]
    stack = sinograms.reshape(-1, *sinograms.shape[-2:])
    responses = response.to(sinograms).reshape(-1, 1, response.shape[-1]).expand(len(stack), -1, -1)
    result = torch.empty_like(stack)
    step = max(1, _ROWS_AT_ONCE // stack.shape[1])
    for first in range(0, len(stack), step):
        part = slice(first, first + step)
        result[part] = torch.fft.irfft(torch.fft.rfft(stack[part], length) * responses[part], length)[
            ..., :detectors
        ]
    return result.view(sinograms.shape)


def _ramp(geometry: Geometry, length: int) -> Tensor:
    """Built from its samples in space (Kak and Slaney, chapter 3): sampled in frequency, it shifts CT numbers."""
    steps = torch.fft.fftfreq(length, 1 / length, dtype=torch.float64).round()
    distance_mm = steps * geometry.detector_mm
    if geometry.source_mm is not None:
        distance_mm = geometry.source_mm * torch.sin(distance_mm / geometry.source_mm)
    kernel = torch.where(
        (steps % 2 == 1) & (steps.abs() < geometry.detectors), -1 / (math.pi * distance_mm) ** 2, 0
    )
    kernel[0] = 1 / (2 * geometry.detector_mm) ** 2
    spectrum: Tensor = torch.fft.rfft(kernel * geometry.detector_mm).real
    return spectrum
