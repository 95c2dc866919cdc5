"""Choose the hardware and the precision."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ldct_core.errors import FedctError


def choose_devices() -> tuple[torch.device, ...]:
    """One of CUDA, MPS and the CPU, in that order, unless `FEDCT_DEVICE` names one or several."""
    if not (named := os.environ.get("FEDCT_DEVICE")):
        kind = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        return (torch.device(kind),)
    try:
        devices = tuple(torch.zeros(1, device=name.strip()).device for name in named.split(","))
    except RuntimeError, AssertionError:
        raise FedctError(f"FEDCT_DEVICE is '{named}', which this machine does not have.") from None
    kinds = {device.type for device in devices}
    if len(devices) > 1 and not (
        kinds == {"cpu"} or (kinds == {"cuda"} and len(set(devices)) == len(devices))
    ):
        raise FedctError(
            f"FEDCT_DEVICE is '{named}'. Several must be different GPUs, such as 'cuda:0,cuda:1'."
        )
    return devices


def choose_device() -> torch.device:
    """For all but training, which may use several."""
    return choose_devices()[0]


def has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is several times slower than float32, so only the real thing counts."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def release_gpu_memory() -> None:
    """Return to the driver the GPU memory that no tensor uses. The CUDA context itself stays."""
    if torch.cuda.is_initialized():
        gc.collect()  # a trainer is in reference cycles
        torch.cuda.empty_cache()


@contextmanager
def cores_shared_between(threads: int) -> Iterator[None]:
    """Give each of `threads` new threads its share of the cores.

    Whole slices or sites side by side use cores better than one small convolution spread over them.
    """
    cores = torch.get_num_threads()
    torch.set_num_threads(max(1, cores // threads))
    try:
        yield
    finally:
        torch.set_num_threads(cores)
