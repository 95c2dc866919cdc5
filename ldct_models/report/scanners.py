"""Repeated scans of a phantom, in the form that each task takes. Repeat k has the same noise for every phantom."""

from functools import cache

import numpy as np
import torch
from scipy import fft

from ldct_imaging.dual_energy import Mixing
from ldct_imaging.image import AIR_HU, Image, Pixels
from ldct_imaging.physics.noise.exposure import relative_variance
from ldct_imaging.physics.noise.insertion import Region, make_noise
from ldct_imaging.physics.noise.texture import Texture
from ldct_imaging.physics.reconstruction import (
    LOWEST_HU,
    few_views,
    projector_of,
    reconstruct,
    to_attenuation,
)
from ldct_imaging.sinogram import Sinogram, SinogramHeader
from ldct_models.model_card import ModelCard
from ldct_models.report.phantoms import PIXEL_MM, SIZE, SPECTRUM_SIDE, regions, water
from ldct_models.report.schema import Kernel
from ldct_models.training.settings import USUAL_VIEWS

REPEATS = 32

_KERNELS: dict[Kernel, tuple[Texture, float]] = {
    "smooth": (Texture(0.23, 2.7, 0.45), 8),
    "standard": (Texture(0.3, 2.7, 0.45), 12),
    "sharp": (Texture(0.5, 2.7, 0.45), 26),
}
"""With the noise at full dose, in HU."""


class ImageScanner:
    doses: tuple[float, ...] = (0.25, 0.5, 0.1)

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, (self._texture, self._noise_hu) = kernel, _KERNELS[kernel]

    def __str__(self) -> str:
        return f"a {self._kernel} kernel, with {self._noise_hu} HU of noise at full dose"

    def name_of(self, dose: float) -> str:
        return f"{dose:.0%} dose"

    def scan(self, truth_hu: Pixels, dose: float, repeats: int) -> Pixels:
        """(repeats, channels, rows, columns) in the task's unit."""
        return self._images(truth_hu, dose, _noise(self._texture)[:repeats])[:, None]

    def pictures(self, scans: Pixels) -> Pixels:
        """(repeats, size, size) in HU."""
        return scans[:, 0]

    def _images(self, truth_hu: Pixels, dose: float, noise: Pixels) -> Pixels:
        transfer = self._texture.transfer(np.hypot(fft.fftfreq(SIZE)[:, None], fft.rfftfreq(SIZE)))
        seen = fft.irfft2(fft.rfft2(truth_hu) * transfer).astype(np.float32)
        return np.asarray((seen + noise * np.float32(self._noise_hu / dose**0.5)).clip(LOWEST_HU))


class SparseViewScanner(ImageScanner):
    """Any dose below the full one stands for the model's own views, taken of the full-dose image."""

    def __init__(self, kernel: Kernel, views: int) -> None:
        super().__init__(kernel)
        self._views, self.doses = views, (views / 720,)

    def name_of(self, dose: float) -> str:
        return f"{self._views} views"

    def scan(self, truth_hu: Pixels, dose: float, repeats: int) -> Pixels:
        whole, nowhere = super().scan(truth_hu, 1, repeats), np.zeros((SIZE, SIZE), bool)
        return (
            whole
            if dose == 1
            else np.array([[few_views(Image(hu, nowhere), self._views)[1].hu] for (hu,) in whole])
        )


class MaterialScanner(ImageScanner):
    _MIXING = Mixing(bone_hu=(2500, 1100), soft_tissue_hu=(50, 40))

    def __str__(self) -> str:
        return (
            f"{super().__str__()} in each of two energies. The maps are mixed back into the low-energy image"
        )

    def scan(self, truth_hu: Pixels, dose: float, repeats: int) -> Pixels:
        matrix, noise = self._MIXING.matrix, _noise(self._texture)
        bone = ((truth_hu - AIR_HU - matrix[0, 1]) / (matrix[0, 0] - matrix[0, 1])).clip(0)
        high = (
            matrix[1, 0] * bone
            + matrix[1, 1] * (truth_hu - AIR_HU - matrix[0, 0] * bone) / matrix[0, 1]
            + AIR_HU
        )
        energies = (
            self._images(truth_hu, dose, noise[:repeats]),
            self._images(high, dose, noise[:repeats, ::-1]),
        )
        return self._MIXING.materials(np.array(energies)).swapaxes(0, 1)

    def pictures(self, scans: Pixels) -> Pixels:
        return np.asarray(np.tensordot(self._MIXING.matrix[0], scans, (0, 1)) + AIR_HU, np.float32)


class ProjectionScanner(ImageScanner):
    _PHOTONS = 2e5
    _HEADER = SinogramHeader(
        patient="-", z_mm=0, detector_mm=0.5, matrix=SIZE, pixel_mm=PIXEL_MM, water_per_mm=(0.02,)
    )
    _SHAPE = Sinogram(_HEADER, np.empty((1, 360, 448), np.float32))
    _HIGH_ENERGY = 0.82

    def __str__(self) -> str:
        return f"360 parallel views at two energies, of {self._PHOTONS:g} photons at full dose. The lower is measured"

    def scan(self, truth_hu: Pixels, dose: float, repeats: int) -> Pixels:
        low = (
            projector_of(self._SHAPE).project(torch.from_numpy(to_attenuation(self._SHAPE, truth_hu))).numpy()
        )
        exact = np.concatenate([low, self._HIGH_ENERGY * low])
        noise = np.random.default_rng(0).standard_normal((repeats, *exact.shape), np.float32)
        return np.asarray(exact + noise * np.sqrt(np.exp(exact) / (dose * self._PHOTONS)), np.float32)

    def pictures(self, scans: Pixels) -> Pixels:
        return reconstruct(self._SHAPE, scans[:, 0])


def scanner_for(card: ModelCard, kernel: Kernel) -> ImageScanner:
    if card.task == "sparse-view":
        return SparseViewScanner(kernel, card.views or USUAL_VIEWS)
    return {"material-pair": MaterialScanner, "dual-energy-sinogram": ProjectionScanner}.get(
        card.task, ImageScanner
    )(kernel)


def usual_kernel(card: ModelCard) -> Kernel:
    """Standard, unless the model was trained on other kernels alone."""
    trained = {name.removeprefix("very ") for name in card.scans.kernels}
    return "sharp" if trained == {"sharp"} else "smooth" if trained == {"smooth"} else "standard"


@cache
def _noise(texture: Texture) -> Pixels:
    """Of 1 HU where the spectrum is measured."""
    region = Region(relative_variance(water(), np.zeros((SIZE, SIZE), bool), PIXEL_MM), texture, PIXEL_MM)
    noise = make_noise([region] * REPEATS, SIZE, np.random.default_rng(0).spawn(REPEATS))
    return np.asarray(noise / regions(noise, SPECTRUM_SIDE).std())
