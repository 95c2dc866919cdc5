"""The texture of CT noise, as set by the reconstruction kernel, and how to read it from an image."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ldct_imaging.image import Mask, Pixels, robust_sigma

if TYPE_CHECKING:
    from torch import Tensor

Floats = NDArray[np.float64]

# In cycles a pixel. Below the first band there is more anatomy than noise.
_BANDS = (0.12, 0.18, 0.25, 0.32, 0.40, 0.48, 0.58)
_BAND_WIDTH = 0.05
_MIN_UNSCALED_PIXEL_MM = 0.65
_MAX_HALF_OCTAVES = 4
_TISSUE_HU = (-200, 300)
_FLATTEST_FRACTION = 0.25
_ROUGHNESS_MARGIN = 1.3
"""In uniform tissue the flattest pixels are those with the least low-frequency noise, so nearly as flat ones count."""
_MIN_PIXEL_COUNT = 64
_ROUNDING_VARIANCE = 1 / 12
_NOISELESS_HU = 0.2
_GRID_SIZE = 48
_FREQUENCIES = np.linspace(0, 1, 128)
_ANATOMY_FRACTIONS = np.array([0, 0.02, 0.04, 0.07])


class Texture(NamedTuple):
    """A kernel's transfer function: exp(-(f / cutoff) ** steepness) * (1 + boost * (f / cutoff) ** 2)."""

    cutoff: float
    """In cycles a pixel."""
    steepness: float
    boost: float = 0.0

    def transfer(self, frequency: Floats) -> Floats:
        return compute_transfer(frequency, *self)

    def compute_noise_power(self, frequency: Floats) -> Floats:
        """Return the power spectrum of FBP noise at `frequency`, up to a factor."""
        return frequency * self.transfer(frequency) ** 2

    @property
    def mean_frequency(self) -> float:
        """The centroid of the radial noise power spectrum, in cycles a pixel."""
        return float(np.average(_FREQUENCIES, weights=self.compute_noise_power(_FREQUENCIES)))

    @property
    def noise_gain(self) -> float:
        """The integral of (f * transfer) ** 2 over all f, to which the noise's variance is proportional."""
        return _noise_gain(self)


def compute_transfer[Values: (Floats, Tensor)](
    frequency: Values, cutoff: Values | float, steepness: Values | float, boost: Values | float
) -> Values:
    """Evaluate the transfer function of a `Texture` at `frequency`, in cycles per pixel. Arguments broadcast."""
    relative = frequency / cutoff
    transfer: Values = math.e ** -(relative**steepness) * (1 + boost * relative**2)
    return transfer


@lru_cache(maxsize=1024)
def _noise_gain(texture: Texture) -> float:
    passed = _FREQUENCIES * texture.transfer(_FREQUENCIES)
    return float(2 * (passed @ passed) / len(passed))


def band_variances(hu: Pixels, valid_mask: Mask, expected_sigma: Pixels, pixel_mm: float) -> Floats | None:
    """Return the noise variance of `hu` in each frequency band, or None if no tissue in `valid_mask` shows noise.

    It is relative to `expected_sigma`, and the bands depend on `pixel_mm`. It is read where the anatomy is
    flattest, from medians, so that edges and vessels do not count as noise.
    """
    scale = _get_scale(pixel_mm)

    def smooth(values: Pixels, size: int) -> Pixels:
        return np.asarray(ndimage.uniform_filter(values, _scale_size(size, scale)))

    smoothed = smooth(smooth(hu, 5), 3)
    is_tissue = valid_mask & (smoothed > _TISSUE_HU[0]) & (smoothed < _TISSUE_HU[1])
    tissue = ndimage.minimum_filter(is_tissue, _scale_size(7, scale), mode="constant")
    if tissue.sum() * _FLATTEST_FRACTION < _MIN_PIXEL_COUNT:
        return None
    tissue_density = np.maximum(smooth(tissue.astype(np.float32), 25), 1e-3)
    high_pass = np.abs(hu - smooth(hu, 3))
    # Slopes are judged against the noise around them, or the quietest regions would pass for the flattest.
    local_noise = smooth(np.where(tissue, high_pass, 0), 25) / tissue_density
    row_gradient, column_gradient = np.gradient(smoothed)
    roughness = smooth(np.asarray(row_gradient**2 + column_gradient**2), 11) / (
        local_noise**2 + _ROUNDING_VARIANCE
    )
    flat = tissue & (roughness <= _ROUGHNESS_MARGIN * np.quantile(roughness[tissue], _FLATTEST_FRACTION))
    # In an image without noise, the bands would hold nothing but the ringing of its edges.
    if np.median(high_pass[flat]) < _NOISELESS_HU:
        return None
    # Bone and air are removed, since their edges would ring into the tissue beside them.
    spectrum = fft.rfft2((hu - smooth(np.where(tissue, hu, 0), 25) / tissue_density) * tissue)
    sigma = expected_sigma[flat]
    variances = np.array(
        [
            robust_sigma(fft.irfft2(spectrum * band, hu.shape)[flat] / sigma) ** 2
            for band in _get_band_filters(hu.shape, scale)
        ]
    )
    rounding = _ROUNDING_VARIANCE * _get_frequency_plane(scale).white_fractions / np.median(sigma) ** 2
    return np.asarray(np.maximum(variances - rounding, variances / 10))


def fit_texture(measurements: Sequence[Floats], pixel_mm: float) -> Texture:
    """Return the texture that best explains `measurements`, the `band_variances` of slices with `pixel_mm`."""
    scale = _get_scale(pixel_mm)
    textures, fractions = _get_candidates(scale)
    observed = np.median([variances / variances.sum() for variances in measurements], axis=0)
    # Some fine anatomy is always left, with a spectrum that falls steeply. It gets a term of its own.
    anatomy = _get_frequency_plane(scale).anatomy_fractions
    weights = _ANATOMY_FRACTIONS[:, None, None]
    mixed = (1 - weights) * fractions / fractions.sum(1, keepdims=True) + weights * anatomy
    misfit = np.square(np.sqrt(mixed) - np.sqrt(observed)).sum(2).min(0)
    return textures[int(np.argmin(misfit))]


def noise_level(variances: Floats, texture: Texture, pixel_mm: float) -> float:
    """Return the standard deviation over all frequencies of noise with `texture`, from its band `variances`."""
    return float(np.sqrt(variances.sum() / _compute_band_fractions(texture, _get_scale(pixel_mm)).sum()))


def _get_scale(pixel_mm: float) -> float:
    """Return by how much `pixel_mm` is finer than the pixels that the bands and filter sizes are given for.

    A kernel's noise has a fixed size in mm, so in finer pixels it lies below the unscaled bands. The scale is
    a power of the square root of 2, so that few tables are computed.
    """
    half_octaves = math.ceil(2 * math.log2(_MIN_UNSCALED_PIXEL_MM / pixel_mm))
    return float(2 ** (min(max(half_octaves, 0), _MAX_HALF_OCTAVES) / 2))


def _scale_size(size: int, scale: float) -> int:
    """Return the odd filter size nearest to `size` times `scale`."""
    return 2 * int(size * scale / 2) + 1


def _compute_band_gains(frequency: Floats, scale: float) -> Floats:
    """Return each band's gain at `frequency`: the scaled bands, and the unscaled ones above those."""
    bands = [(centre / scale, _BAND_WIDTH / scale) for centre in _BANDS]
    bands += [(centre, _BAND_WIDTH) for centre in _BANDS if centre > (_BANDS[-1] + _BAND_WIDTH) / scale]
    gains = np.array([np.exp(-0.5 * ((frequency - centre) / width) ** 2) for centre, width in bands])
    return np.asarray(gains * (1 - np.exp(-((frequency * scale / (_BANDS[0] / 1.5)) ** 4))))


@lru_cache(maxsize=4)
def _get_band_filters(shape: tuple[int, ...], scale: float) -> Pixels:
    frequency = np.hypot(fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1]))
    return _compute_band_gains(frequency, scale).astype(np.float32)


class _FrequencyPlane(NamedTuple):
    """How the bands respond to the frequencies of an image, and to all that alias onto those."""

    frequencies: Floats
    """The distinct radial frequencies, in cycles a pixel."""
    counts: Floats
    """How often each occurs."""
    band_powers: Floats
    """(bands, frequencies), summed over the occurrences."""
    white_fractions: Floats
    """The fraction of white noise that each band passes."""
    anatomy_fractions: Floats
    """How the variance of anatomy divides between the bands."""


@cache
def _get_frequency_plane(scale: float) -> _FrequencyPlane:
    axis = fft.fftfreq(round(_GRID_SIZE * scale))
    aliases = [
        np.hypot(axis[:, None] + row_shift, axis + column_shift).ravel()
        for row_shift, column_shift in product((0, -1, 1), repeat=2)
    ]
    powers = _compute_band_gains(aliases[0], scale) ** 2
    frequencies, indices, counts = np.unique(
        np.ravel(aliases).round(3), return_inverse=True, return_counts=True
    )
    band_powers = np.array([np.bincount(indices, np.tile(power, len(aliases))) for power in powers])
    anatomy = powers @ np.maximum(aliases[0], _BANDS[0] / 2 / scale) ** -3
    return _FrequencyPlane(
        frequencies, counts.astype(np.float64), band_powers, powers.mean(1), anatomy / anatomy.sum()
    )


def _compute_band_fractions(texture: Texture, scale: float) -> Floats:
    """Return the fraction of the variance of noise with `texture` that each band passes."""
    plane = _get_frequency_plane(scale)
    spectrum = texture.compute_noise_power(plane.frequencies)
    return np.asarray(plane.band_powers @ spectrum / (plane.counts @ spectrum))


@cache
def _get_candidates(scale: float) -> tuple[list[Texture], Floats]:
    cutoffs = np.geomspace(0.1 / scale, 0.7, 40 + round(14 * math.log2(scale)))
    grid = product(cutoffs, (2, 2.5, 3, 4, 6), (0, 0.7))
    textures = [Texture(float(cutoff), steepness, boost) for cutoff, steepness, boost in grid]
    return textures, np.array([_compute_band_fractions(texture, scale) for texture in textures])
