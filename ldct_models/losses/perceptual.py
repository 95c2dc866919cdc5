"""Pretrained VGG features for a perceptual loss. Only `install` ever fetches them."""

import os
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional

from ldct_core.atomic_files import write_file
from ldct_core.errors import FedctError
from ldct_models.training.settings import VggName

_BLOCKS: dict[VggName, tuple[int, ...]] = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}
_FILE = "model.safetensors"
_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class NoVggError(FedctError):
    pass


def weights_path(name: VggName) -> Path:
    return Path(
        os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "fedct", f"{name}.safetensors"
    )


def install(name: VggName, source: Path | None = None) -> Path:
    """Keep the convolutions of timm's weights, from Hugging Face or from a file or folder that holds them."""
    path = _download(name) if source is None else source / _FILE if source.is_dir() else source
    kept = Vgg.read(name, path).state_dict()
    write_file(weights_path(name), safetensors.torch.save(kept))
    return weights_path(name)


def _download(name: VggName) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise FedctError("Downloading needs an extra: run pip install '.[hub]' in FedCT's source.") from None
    repository = f"timm/{name}.tv_in1k"
    try:
        return Path(hf_hub_download(repository, _FILE, token=False))
    except Exception as error:  # the hub's client lets its transport's errors through
        raise FedctError(
            f"{repository} could not be downloaded ({type(error).__name__}). "
            f"Copy its {_FILE} here by other means, and give that with --from."
        ) from None


class Vgg(nn.Module):
    """Frozen, and up to its last convolution."""

    colours: Tensor

    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.features = nn.Sequential(*layers)
        self.register_buffer("colours", torch.tensor(_IMAGENET)[..., None, None], persistent=False)

    @classmethod
    def installed(cls, name: VggName) -> Vgg:
        if not weights_path(name).exists():
            raise NoVggError(
                f"The job's second stage needs the weights of {name}. Run 'fedct fetch-vgg {name}'."
            )
        return cls.read(name, weights_path(name))

    @classmethod
    def read(cls, name: VggName, path: Path) -> Vgg:
        layers: list[nn.Module] = []
        try:
            with safe_open(path, "pt") as file:
                for count in _BLOCKS[name]:
                    for _ in range(count):
                        state = {
                            part: file.get_tensor(f"features.{len(layers)}.{part}")
                            for part in ("weight", "bias")
                        }
                        layer = nn.Conv2d(
                            state["weight"].shape[1], len(state["weight"]), 3, padding=1, device="meta"
                        )
                        layer.load_state_dict({part: one.float() for part, one in state.items()}, assign=True)
                        layers += [layer, nn.ReLU(True)]
                    layers.append(nn.MaxPool2d(2))
        except (SafetensorError, RuntimeError, IndexError, OSError) as error:
            raise NoVggError(f"{path} does not hold the weights of {name} as safetensors: {error}") from None
        return cls(layers[:-1]).requires_grad_(False)

    def distance(self, grey: Tensor, reference: Tensor) -> Tensor:
        """The mean squared difference in the features of images from 0 to 1."""
        mean, deviation = self.colours
        first, second = (
            self.features(((one - mean) / deviation).contiguous(memory_format=torch.channels_last))
            for one in (grey, reference)
        )
        return functional.mse_loss(first.float(), second.float())
