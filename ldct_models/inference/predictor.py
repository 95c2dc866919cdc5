"""Apply a network to batches of slices, in bfloat16 wherever that leaves the result practically unchanged."""

import math
import threading
from contextlib import nullcontext
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ldct_core.errors import FedctError
from ldct_core.prefetch import map_ahead
from ldct_imaging.image import Pixels
from ldct_models.device import has_bfloat16
from ldct_models.networks.denoiser import Denoiser

MAX_ROUNDING_ERROR_HU = 0.45
"""As a root mean square."""

_PROBE_SIZE = 96
_PROBE_HU = (-1000, -100, 50, 1000)
_PROBE_NOISE_HU = 70
_GPU_BATCH_PIXELS = 8 * 512**2
_GPU_THREAD_COUNT = 4


class Predictor:
    """Thread-safe. On a GPU, one thread's copies on the host overlap with another's computation."""

    def __init__(self, denoiser: Denoiser) -> None:
        self._denoiser = denoiser
        self._device = denoiser.device
        self._is_cuda = self._device.type == "cuda"
        # Launching one batch at a time bounds GPU memory to the activations of one batch.
        self._launch_lock = threading.Lock() if self._is_cuda else nullcontext()
        self.batch_pixels = _GPU_BATCH_PIXELS if self._is_cuda else 0
        """The most efficient size of a batch; 0 where that is a single slice."""

    @cached_property
    def uses_bfloat16(self) -> bool:
        """Whether bfloat16 is supported and accurate on a probe image of noisy bands from air to bone."""
        if not (self._denoiser.task.is_hu_image and has_bfloat16(self._device)):
            return False
        noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(_PROBE_SIZE, _PROBE_SIZE)), 0.5)
        bands = np.repeat(_PROBE_HU, _PROBE_SIZE // len(_PROBE_HU))
        probe = (bands + _PROBE_NOISE_HU * noise / noise.std()).astype(np.float32)[None, None]
        error = self._denoiser.predict(probe, bfloat16=True) - self._denoiser.predict(probe)
        return math.sqrt(np.square(error, dtype=np.float64).mean()) <= MAX_ROUNDING_ERROR_HU

    def predict(self, slices: Pixels) -> Pixels:
        """Return the network's output for `slices`, (slices, channels, rows, columns) in the task's unit.

        Raises:
            FedctError: If an input or an output value is not finite.
        """
        outputs = np.empty(slices.shape, np.float32)
        batch_size = max(1, self.batch_pixels // math.prod(slices.shape[2:]))

        def predict_batch(start: int) -> None:
            batch = np.s_[start : start + batch_size]
            self._predict_checked(slices[batch], outputs[batch], bfloat16=self.uses_bfloat16)

        starts = range(0, len(slices), batch_size)
        is_overlapped = self._is_cuda and len(starts) > 1
        list(
            map_ahead(predict_batch, starts, _GPU_THREAD_COUNT)
            if is_overlapped
            else map(predict_batch, starts)
        )
        return outputs

    def _predict_checked(self, batch: Pixels, outputs: Pixels, *, bfloat16: bool) -> None:
        """The rounding error grows with the correction, so a slice with a larger one than the probe's is repeated."""
        results, corrections_rms = self._run_network(batch, bfloat16=bfloat16)
        outputs[:] = results.numpy()
        for index, correction_rms in enumerate(corrections_rms.tolist()):
            single = np.s_[index : index + 1]
            if bfloat16 and not correction_rms <= _PROBE_NOISE_HU:
                self._predict_checked(batch[single], outputs[single], bfloat16=False)
            elif not math.isfinite(correction_rms):
                if not np.isfinite(batch[single]).all():
                    raise FedctError("The input holds NaN or infinite values; expected finite values.")
                if not np.isfinite(outputs[single]).all():
                    raise FedctError("The model is damaged: its output is not finite.")

    def _run_network(self, batch: Pixels, *, bfloat16: bool) -> tuple[Tensor, Tensor]:
        """Return the output and the root mean square of each slice's correction, both on the host."""
        staged = torch.empty(batch.shape, dtype=torch.float32, pin_memory=self._is_cuda)
        staged.numpy()[:] = batch
        with self._launch_lock:
            inputs = staged.to(self._device, non_blocking=self._is_cuda)
            outputs = self._denoiser.infer(inputs, bfloat16=bfloat16)
            corrections_rms = (outputs - inputs).square_().mean((1, 2, 3)).sqrt_()
            outputs = outputs.to("cpu", non_blocking=self._is_cuda)
            corrections_rms = corrections_rms.to("cpu", non_blocking=self._is_cuda)
            copied = torch.cuda.current_stream(self._device).record_event() if self._is_cuda else None
        if copied:
            copied.synchronize()
        return outputs, corrections_rms
