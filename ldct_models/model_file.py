"""A trained model on disk: safetensors, with a `ModelCard` in its header. Nothing is unpickled."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.torch

from ldct_core.errors import FedctError
from ldct_imaging.image import Pixels, circle
from ldct_models.device import choose_device
from ldct_models.inference.predictor import Predictor
from ldct_models.inference.restorer import Scan, blended
from ldct_models.model_card import CARD_KEY, ModelCard, card_in, read_model_file
from ldct_models.networks.denoiser import Denoiser


@dataclass(frozen=True)
class Model:
    denoiser: Denoiser
    card: ModelCard
    sha256: str
    """Of the file."""

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.denoiser)

    @property
    def identity(self) -> str:
        return f"model sha256 {self.sha256}"

    def restore(self, scan: Scan) -> Pixels:
        """`scan.planes` may have a leading axis of slices."""
        planes = scan.planes
        channels = self.denoiser.task.channels
        if planes.ndim not in (3, 4) or planes.shape[-3] != len(channels) or not planes.size:
            raise FedctError(
                f"Expected an array of shape ([slices,] {len(channels)}, rows, columns) that holds "
                f"{' and '.join(channels)}; got the shape {planes.shape}."
            )
        result = self.predictor.predict(planes.reshape(-1, *planes.shape[-3:])).reshape(planes.shape)
        if self.card.task == "sparse-view":
            # It has learnt nothing about what lies outside the detectors' circle.
            return np.where(circle(result.shape[-2:], max(result.shape[-2:]) / 2), result, planes)
        return result

    def denoise(self, image_hu: Pixels, *, strength: float = 1.0) -> Pixels:
        """Denoise a slice, (rows, columns), or each slice of a volume, (slices, rows, columns).

        `strength`, from 0 to 1, scales what is removed: 0 returns the input.
        """
        self.require_hu_images()
        if np.ndim(image_hu) not in (2, 3):
            raise FedctError(
                f"Expected image_hu of shape ([slices,] rows, columns); got the shape {np.shape(image_hu)}."
            )
        return self.apply(np.expand_dims(image_hu, -3), strength=strength).squeeze(-3)

    def apply(self, planes: Pixels, *, strength: float = 1.0) -> Pixels:
        """`denoise` for any task: `planes` is ([slices,] channels, rows, columns) in the task's unit."""
        return blended(self, Scan(np.asarray(planes, np.float32)), strength)

    def require_hu_images(self) -> None:
        if not self.denoiser.task.is_hu_image:
            raise FedctError(
                f"This model's task is {self.card.task}, so it does not take ordinary CT images."
            )


def encode_model(denoiser: Denoiser, card: ModelCard) -> bytes:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in denoiser.network.state_dict().items()}
    return safetensors.torch.save(tensors, {CARD_KEY: card.model_dump_json()})


def load_model(path: str | Path) -> Model:
    """Load a model onto the best device that this machine has."""
    return decode_model(read_model_file(Path(path)), source=path)


def decode_model(content: bytes, *, source: object) -> Model:
    card = card_in(content, source=source)
    denoiser = Denoiser(card.task, card.network)
    try:
        denoiser.network.load_state_dict(safetensors.torch.load(content))
    except RuntimeError:
        raise FedctError(
            f"{source} is damaged: its weights do not fit a {card.network.name} network."
        ) from None
    if not np.isfinite(denoiser.weights()).all():
        raise FedctError(f"{source} is damaged: some weights are not finite.")
    # Threads share a loaded model, so none may ever find it in training mode.
    return Model(denoiser.to(choose_device()).eval(), card, hashlib.sha256(content).hexdigest())
