"""The site's optimiser: Muon for the inner convolutions, Adam for the rest."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from ldct_models.networks import Architecture
from ldct_models.training.settings import Recipe

_MOMENTUM = 0.9
_SECOND_MOMENT_DECAY = 0.99
_WEIGHT_DECAY = 0.05
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ROWS_FOR_BFLOAT16 = 64
"""From here on a step takes longer than the layer's gradient, and bfloat16 pays."""


class Adam:
    """Unlike torch's class, it has all of its state from the start, so there is one layout to save and restore."""

    def __init__(self, parameters: Sequence[Tensor], rate: float, momentum: float = _MOMENTUM) -> None:
        self._parameters, self._rate, self._momentum = list(parameters), rate, momentum
        self._moments = {
            "first": [torch.zeros_like(parameter) for parameter in parameters],
            "second": [torch.zeros_like(parameter) for parameter in parameters],
            "steps": [parameter.new_zeros(()) for parameter in parameters],
        }

    @property
    def state(self) -> dict[str, Tensor]:
        """The live tensors: copy into them to restore."""
        return {
            f"{kind}.{index}": tensor
            for kind, group in self._moments.items()
            for index, tensor in enumerate(group)
        }

    @torch.no_grad()
    def step(self, schedule: Tensor) -> None:
        adam(
            self._parameters,
            [_gradient(parameter) for parameter in self._parameters],
            self._moments["first"],
            self._moments["second"],
            [],
            self._moments["steps"],
            fused=True,
            capturable=schedule.is_cuda,
            amsgrad=False,
            beta1=self._momentum,
            beta2=_SECOND_MOMENT_DECAY,
            lr=schedule * self._rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )


class Optimiser:
    """Muon (Jordan et al. 2024) makes each layer's step orthogonal, so weak directions learn as fast as strong.

    torch's own Muon takes only matrices and always computes in bfloat16, which most CPUs emulate.
    """

    def __init__(
        self,
        named: Iterable[tuple[str, Tensor]],
        architecture: Architecture,
        recipe: Recipe,
        *,
        bfloat16: bool = False,
    ) -> None:
        self._bfloat16 = bfloat16
        muon = recipe.optimiser == "muon"
        usual_rate = architecture.muon_rate if muon else architecture.adam_rate
        factor = (recipe.learning_rate or usual_rate) / usual_rate
        self._muon_rate = factor * architecture.muon_rate
        self._inner: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in named:
            inner = muon and parameter.ndim == 4 and not name.startswith(("head.", "tail."))
            (self._inner if inner else others).append(parameter)
        by_shape = defaultdict(list)
        for parameter in self._inner:
            by_shape[_matrix(parameter).shape].append(parameter)
        # Layers of one shape step as one, which takes few kernels however deep the network is.
        self._groups = [(group, group[0].new_zeros(len(group), *shape)) for shape, group in by_shape.items()]
        self._adam = Adam(others, factor * architecture.adam_rate)

    @property
    def state(self) -> dict[str, Tensor]:
        """The live tensors: copy into them to restore."""
        momenta = {
            id(one): own for group, stacked in self._groups for one, own in zip(group, stacked, strict=True)
        }
        return {f"muon.{index}": momenta[id(one)] for index, one in enumerate(self._inner)} | self._adam.state

    @torch.no_grad()
    def step(self, schedule: Tensor) -> None:
        """Step at the fraction `schedule` of the peak rates."""
        self._adam.step(schedule)
        rate = schedule * self._muon_rate
        kept = 1 - rate * _WEIGHT_DECAY
        for group, momenta in self._groups:
            gradients = torch.stack([_matrix(_gradient(parameter)) for parameter in group])
            directions = gradients.lerp_(momenta.lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM)
            is_wide = self._bfloat16 and directions.shape[1] >= _ROWS_FOR_BFLOAT16
            steps = _orthogonalise(directions.bfloat16() if is_wide else directions).float() * rate
            matrices = list(map(_matrix, group))
            torch._foreach_mul_(matrices, kept)
            torch._foreach_sub_(matrices, steps.unbind())


def _gradient(parameter: Tensor) -> Tensor:
    """In the parameter's own memory layout, which the fused kernels assume."""
    gradient = parameter.grad
    if gradient is None:
        return torch.zeros_like(parameter)
    return (
        gradient if gradient.stride() == parameter.stride() else torch.empty_like(parameter).copy_(gradient)
    )


def _matrix(kernel: Tensor) -> Tensor:
    """Of a channels-last kernel."""
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value of (count, rows, columns) towards 1 by five Newton-Schulz steps."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear
        )
    return matrices
