"""Each measure recovers an answer that is known without it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, ndimage, special

from ldct_imaging.metrics.model_observer import detectability
from ldct_imaging.metrics.noise_power_spectrum import noise_spectrum
from ldct_imaging.metrics.task_transfer_function import edge_transfer
from ldct_imaging.phantoms.lesion_shapes import spot_shapes


def gaussian(per_mm, sigma_mm):
    return np.exp(-2 * (np.pi * sigma_mm * per_mm) ** 2)


def filtered(images, sigma):
    return fft.ifft2(ndimage.fourier_gaussian(fft.fft2(images), [0] * (images.ndim - 2) + [sigma] * 2)).real


@pytest.mark.parametrize(("pixel_mm", "sigma_mm"), [(0.7, 0.6), (0.4, 0.5)])
def test_the_spectrum_of_filtered_white_noise(pixel_mm, sigma_mm):
    rng = np.random.default_rng(0)
    noise = filtered(rng.normal(0, 20, (500, 6, 64, 64)), sigma_mm / pixel_mm)
    found = noise_spectrum(noise + rng.normal(0, 50, (6, 64, 64)), pixel_mm)  # what repeats is not noise
    expected = (20 * pixel_mm * gaussian(found.per_mm, sigma_mm)) ** 2
    visible = expected > 0.02 * expected[0]
    assert found.power[visible] == pytest.approx(expected[visible], rel=0.05)
    assert found.sigma_hu == pytest.approx(20 * pixel_mm / (2 * np.pi**0.5 * sigma_mm), rel=0.02)
    assert found.mean_frequency == pytest.approx(1 / (2 * np.pi**1.5 * sigma_mm), rel=0.05)


@given(st.floats(0.7, 1.8), st.floats(-0.5, 0.5), st.sampled_from([10, -100, 1000]))
def test_the_transfer_of_a_gaussian(sigma, offset, contrast):
    """The image is made from the disc's own Fourier transform."""
    pixel_mm, radius, (down, across) = 0.7, 18, np.meshgrid(*[fft.fftfreq(256, 0.5)] * 2, indexing="ij")
    frequency = np.hypot(down, across).clip(1e-9)
    disc = radius * special.j1(2 * np.pi * radius * frequency) / frequency * gaussian(frequency, sigma)
    image = 4 * fft.ifft2(disc * np.exp(-2j * np.pi * (down * (64 + offset) + across * 60))).real[::2, ::2]
    found = edge_transfer(40 + contrast * image, (64 + offset, 60), radius, pixel_mm)
    expected = gaussian(found.per_mm, sigma * pixel_mm)
    assert found.values[expected > 0.1] == pytest.approx(expected[expected > 0.1], rel=0.05)
    assert found.half_frequency == pytest.approx(
        (np.log(2) / 2) ** 0.5 / (np.pi * sigma * pixel_mm), rel=0.02
    )


@pytest.mark.parametrize(("diameter", "contrast"), [(8.6, -10), (5, 8), (12, 4)])
def test_the_detectability_of_a_disc_in_white_noise(diameter, contrast):
    signal = contrast * spot_shapes(28, diameter)
    noise = np.random.default_rng(0).normal(0, 25, (3000, 28, 28))
    found = detectability(noise, noise + signal, diameter)
    assert found[0] == pytest.approx(np.linalg.norm(signal) / 25, rel=0.05)
    assert found[1:].std() / found[0] == pytest.approx((2 * len(noise)) ** -0.5, rel=0.2)
    # Halving the image gains nothing, and halving its noise alone gains twofold.
    assert detectability(noise / 2, (noise + signal) / 2, diameter) == pytest.approx(found, rel=1e-4)
    assert detectability(noise / 2, noise / 2 + signal, diameter) == pytest.approx(2 * found, rel=1e-4)
