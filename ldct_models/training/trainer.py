"""The one trainer, for every method."""

import os
import pkgutil
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ldct_core.deterministic import GOLDEN
from ldct_models.data.batch_loader import BatchLoader
from ldct_models.data.examples import Data
from ldct_models.device import has_bfloat16
from ldct_models.methods import OBJECTIVES
from ldct_models.methods.base import Objective
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.cuda_graphs import Graphs
from ldct_models.training.local_layers import PersonalTwin
from ldct_models.training.optimiser import Adam, Optimiser
from ldct_models.training.settings import Recipe

_WARM_UP_STEPS = 30
_MAX_GRADIENT_NORM = 1.0
_OWN_MOMENTUM = 0.5
_BATCH_STATISTICS_SHARE = 0.1
"""After this share of a job, batch norms use their running statistics, as they will on whole slices."""


class StepKind(NamedTuple):
    """All that decides which kernels a step runs."""

    objective: str
    stage: int
    personal: bool
    """Local layers take every second step."""
    batch_statistics: bool


def schedule(step: int, total_steps: int) -> float:
    """The fraction of the peak rate at a step of the whole job: a short warm-up, then a line to zero."""
    warm_up = min(_WARM_UP_STEPS, total_steps / 4)
    return min(1, (step + 1) / warm_up) * (1 - step / total_steps)


class Trainer:
    def __init__(
        self,
        denoiser: Denoiser,
        shares: Mapping[str, float],
        recipe: Recipe,
        *,
        local_layers: Sequence[str] = (),
        rate_factor: float = 1,
        bfloat16: bool | None = None,
    ) -> None:
        """Objectives take turns, each by its name in `shares` as often as its share says.

        Adam and Muon cancel a weight on a loss, but not the number of its steps.
        """
        self.denoiser, self._recipe, self._rate_factor = denoiser, recipe, rate_factor
        self._shares, self._local_layers = dict(shares), tuple(local_layers)
        self._objectives: dict[str, Objective] = {
            name: pkgutil.resolve_name(OBJECTIVES[name].implementation)(recipe, denoiser).to(denoiser.device)
            for name in shares
        }
        self._batch_loader = BatchLoader(self._objectives, denoiser.device)
        self.twin = PersonalTwin(denoiser, local_layers) if local_layers else None
        if os.environ.get("FEDCT_COMPILE") == "1":
            denoiser.network.compile(dynamic=False)
        named = list(denoiser.network.named_parameters())
        own = self.twin.tensors if self.twin else {}
        named += [(name, tensor) for name, tensor in own.items() if tensor.requires_grad]
        self._parameters = [tensor for _, tensor in named]
        self._bfloat16 = has_bfloat16(denoiser.device) if bfloat16 is None else bfloat16
        self._optimiser = Optimiser(named, denoiser.architecture, recipe, bfloat16=self._bfloat16)
        self._own = {
            name: [
                (group, Adam(group.tensors, group.rate, _OWN_MOMENTUM))
                for group in objective.own_parameters()
            ]
            for name, objective in self._objectives.items()
        }
        # FedProx pulls each parameter to its anchor.
        self._anchors = [(one, torch.empty_like(one)) for one in denoiser.parameters() if recipe.proximal_mu]
        self._schedule, self._summed_loss = (torch.zeros((), device=denoiser.device) for _ in range(2))
        replays = denoiser.device.type == "cuda" and os.environ.get("FEDCT_CUDA_GRAPHS") != "0"
        self._graphs = Graphs(denoiser.device) if replays else None

    def train(self, data: Data, steps: range, total_steps: int, seed: Sequence[int]) -> float:
        """Take these `steps` of a job and return their mean loss."""
        self._anchor()
        self._summed_loss.zero_()
        usable = self.usable(data)
        ends = np.cumsum([self._shares[name] for name in usable])
        turns = {step: usable[np.searchsorted(ends, step * GOLDEN % 1 * ends[-1], "right")] for step in steps}
        for step, batch in zip(steps, self._batch_loader.iterate_batches(turns, data, seed), strict=True):
            self._step(self._begin(turns[step], step, total_steps), batch)
        return self._summed_loss.item() / len(steps)

    def _begin(self, objective: str, step: int, total_steps: int) -> StepKind:
        """Sets the schedule for this step."""
        self._schedule.fill_(schedule(step, total_steps))
        return StepKind(
            objective,
            self._objectives[objective].stage(step / total_steps),
            personal=bool(self.twin and step % 2),
            batch_statistics=self.denoiser.architecture.batch_norm
            and step < _BATCH_STATISTICS_SHARE * total_steps,
        )

    def _step(self, kind: StepKind, batch: Sequence[Tensor]) -> None:
        if self._graphs:
            self._graphs.run(kind, partial(self._compute_step, kind), batch)
        else:
            self._compute_step(kind, batch)

    def _compute_step(self, kind: StepKind, batch: Sequence[Tensor]) -> None:
        own, loss = self._own[kind.objective], self._loss(kind, batch)
        helpers = [one for group, _ in own if not group.adversary for one in group.tensors]
        loss.backward(inputs=[*self._parameters, *helpers])
        self._descend(kind)
        for _, optimiser in own:
            optimiser.step(self._schedule)
        self._summed_loss += loss.detach()
        for parameter in (*self._parameters, *(one for group, _ in own for one in group.tensors)):
            parameter.grad = None

    def _anchor(self) -> None:
        for parameter, anchor in self._anchors:
            anchor.copy_(parameter.detach())

    def _loss(self, kind: StepKind, batch: Sequence[Tensor]) -> Tensor:
        denoiser = self.twin.denoiser if self.twin and kind.personal else self.denoiser
        denoiser.train(kind.batch_statistics)
        # Cached casts from a pass without gradients would cut the weights off from the next pass.
        with torch.autocast(
            denoiser.device.type, torch.bfloat16, enabled=self._bfloat16, cache_enabled=False
        ):
            return self._objectives[kind.objective].loss(denoiser, batch, kind.stage)

    def _descend(self, kind: StepKind) -> None:
        for parameter, anchor in self._anchors:
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - anchor, alpha=self._recipe.proximal_mu)
        foreach = self.denoiser.device.type != "mps"
        torch.nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=foreach)
        factor = self._objectives[kind.objective].rate_factor(kind.stage) * self._rate_factor
        self._optimiser.step(self._schedule * factor)

    def usable(self, data: Data) -> list[str]:
        """The objectives that have examples of each kind that they need."""
        return [name for name in self._shares if all(data.get(kind) for kind in OBJECTIVES[name].needs)]

    def state(self) -> dict[str, Tensor]:
        """A copy of all that the site keeps between rounds. The denoiser's weights are not part of it."""
        return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in self._live_state().items()}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self._live_state().items():
            tensor.copy_(state[name])

    def _live_state(self) -> dict[str, Tensor]:
        state = {f"optimiser.{name}": tensor for name, tensor in self._optimiser.state.items()}
        for name, objective in self._objectives.items():
            state |= objective.state_dict(prefix=f"{name}.")
            for index, (_, optimiser) in enumerate(self._own[name]):
                state |= {f"{name}.optimiser.{index}.{key}": one for key, one in optimiser.state.items()}
        if self.twin:
            state |= {f"personal.{name}": tensor.detach() for name, tensor in self.twin.tensors.items()}
        return state
