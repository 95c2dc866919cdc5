"""DP-SGD (Abadi et al. 2016) with a patient as the unit of privacy."""

import os
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ldct_models.data.batch_loader import sample_batches
from ldct_models.data.examples import Data
from ldct_models.data.random_source import RandomSource
from ldct_models.data.working_set import WorkingSet
from ldct_models.training.trainer import Trainer

CLIP = 0.05
"""Below nearly every patient's gradient norm, so that each uses all the room that the noise pays for."""

_DRAWS = 4


def secure_uniform(count: int) -> NDArray[np.float64]:
    """Strictly between 0 and 1, from the system's generator."""
    return ((np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)) + 0.5) / 2.0**52


def secure_normal(count: int) -> Tensor:
    """A sum of draws, since the low bits of one can give it away (Holohan and Braghin 2021)."""
    draws: Tensor = torch.special.ndtri(torch.from_numpy(secure_uniform(_DRAWS * count)))
    return draws.view(_DRAWS, count).sum(0).div(_DRAWS**0.5)


class PrivateTrainer(Trainer):
    """The optimiser sees nothing but noisy sums. It ignores their scale, so no count of patients enters."""

    def train_privately(
        self,
        patients: Sequence[Callable[[], Data]],
        steps: range,
        total_steps: int,
        *,
        sample_rate: float,
        noise_multiplier: float,
    ) -> None:
        self._anchor()
        sizes = [parameter.numel() for parameter in self._parameters]
        for step in steps:
            total = noise_multiplier * CLIP * secure_normal(sum(sizes))
            for patient in compress(patients, secure_uniform(len(patients)) < sample_rate):
                total += self.clipped_gradient(patient(), step, total_steps)
            for parameter, part in zip(self._parameters, total.float().split(sizes), strict=True):
                parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))
            self._descend(self._begin(next(iter(self._shares)), step, total_steps))

    def clipped_gradient(self, patient: Data, step: int, total_steps: int) -> Tensor:
        """By the strongest objective that the patient's own scans allow; zero where there is none."""
        if usable := self.usable(patient):
            device = self.denoiser.device
            working_sets = {
                kind: WorkingSet(examples, device) for kind, examples in patient.items() if examples
            }
            (batch,) = sample_batches(
                self._objectives[usable[0]], working_sets, 1, RandomSource(None, device)
            )
            loss = self._loss(self._begin(usable[0], step, total_steps), batch)
            parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
            gradient = torch.cat([part.reshape(-1) for part in parts]).cpu().double()
            if (norm := gradient.norm()).isfinite():
                return gradient * (CLIP / max(float(norm), CLIP))
        return torch.zeros(self.denoiser.layout.parameters, dtype=torch.float64)
