"""Layers that a site keeps for itself."""

import copy
from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import Tensor

from ldct_core.errors import FedctError
from ldct_models.networks.denoiser import Denoiser


def layer_names(denoiser: Denoiser) -> list[str]:
    return list(dict.fromkeys(name.rpartition(".")[0] for name in denoiser.network.state_dict()))


def require_layers(denoiser: Denoiser, patterns: Sequence[str]) -> None:
    names = layer_names(denoiser)
    for pattern in patterns:
        if not any(_is_named(name, [pattern]) for name in names):
            raise FedctError(
                f"The {denoiser.settings.name} network has no layer '{pattern}'. It has {', '.join(names)}."
            )


class PersonalTwin:
    """The shared denoiser with the site's own copies of some layers. All other layers are the very same tensors.

    The shared copies are trained too, so the federation's model is whole whatever the sites keep.
    """

    def __init__(self, shared: Denoiser, patterns: Sequence[str]) -> None:
        require_layers(shared, patterns)
        tensors = shared.network.state_dict(keep_vars=True)
        self._shared = {
            name: one for name, one in tensors.items() if _is_named(name.rpartition(".")[0], patterns)
        }
        tied = {id(one): one for name, one in tensors.items() if name not in self._shared}
        self.denoiser = copy.deepcopy(shared, tied)
        self.tensors: dict[str, Tensor] = {
            name: one
            for name, one in self.denoiser.network.state_dict(keep_vars=True).items()
            if name in self._shared
        }

    def start_from_shared(self) -> None:
        for name, tensor in self.tensors.items():
            tensor.detach().copy_(self._shared[name].detach())


def _is_named(layer: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(layer, pattern) or fnmatchcase(layer, f"{pattern}.*") for pattern in patterns)
