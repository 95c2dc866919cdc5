"""A sparse-view model whose result is then made to agree with the measured rays."""

from typing import NamedTuple

from ldct_imaging.errors import UnusableFileError
from ldct_imaging.image import Pixels
from ldct_imaging.physics.art import Rays
from ldct_imaging.physics.reconstruction import to_attenuation, to_hu
from ldct_models.inference.restorer import Scan
from ldct_models.model_card import ModelCard
from ldct_models.model_file import Model

SUFFIX = "+art"

_PASSES = 5


class Refined(NamedTuple):
    """A `Restorer`."""

    model: Model

    @property
    def card(self) -> ModelCard:
        return self.model.card

    @property
    def identity(self) -> str:
        return f"{self.model.identity}, {_PASSES} passes of ART"

    def restore(self, scan: Scan) -> Pixels:
        if (sinogram := scan.sinogram) is None:
            raise UnusableFileError(f"an image, and {SUFFIX} needs a sinogram")
        rays, image = Rays.of(sinogram), to_attenuation(sinogram, self.model.restore(scan))[0]
        for _ in range(_PASSES):
            image = rays.fit(image, sinogram.integrals[0])
        return to_hu(sinogram, image[None])
