"""From the images of each phantom to their figures."""

from collections.abc import Mapping

import numpy as np
from scipy import fft, ndimage, optimize

from ldct_imaging.image import Mask, Pixels
from ldct_imaging.metrics.contrast_recovery import count_specks, count_spots, speck_pixels
from ldct_imaging.metrics.model_observer import detectability
from ldct_imaging.metrics.noise_power_spectrum import Floats, noise_spectrum
from ldct_imaging.metrics.task_transfer_function import edge_transfer
from ldct_models.report import phantoms
from ldct_models.report.phantoms import INNER, INSERT_RADIUS, PIXEL_MM, SIZE, distance_from, regions, ring
from ldct_models.report.schema import Edge, Estimate, Figures

WATER, NUMBERS, EDGES, FAINT = "water", "CT numbers", "edges", "faint lesions"
FALSE_LESION_HU = 20
INVENTED_HU = 50

Images = Mapping[str, Pixels]
"""(repeats, size, size) by the phantom's name."""

_EDGE_OF_THE_WATER_MM = 72
_LESION_SIDE = 7
_NEARLY = 0.7
"""What reaches this share of a threshold in the input was already there."""
_MOST_BLUR = 12


def truths() -> dict[str, tuple[Pixels, float]]:
    """Each phantom, and the share of the repeats that it needs."""
    return {
        WATER: (phantoms.water(), 1),
        FAINT: (phantoms.with_faint_lesions(), 1),
        NUMBERS: (phantoms.with_inserts(list(phantoms.INSERTS_HU.values())), 1 / 2),
        EDGES: (phantoms.with_inserts(list(phantoms.EDGES_HU)), 1 / 2),
    } | {name: (phantoms.findings(name).added_to(phantoms.water()), 1 / 12) for name in phantoms.FINDINGS}


def figures_of(images: Images, untouched: Images, full_dose: Images) -> Figures:
    spectrum = noise_spectrum(regions(images[WATER], phantoms.SPECTRUM_SIDE), PIXEL_MM)
    numbers, edges, found = images[NUMBERS].mean(0), _change(images, EDGES), _detectability(images)
    places = [((SIZE - 1) / 2,) * 2, *ring(4, _EDGE_OF_THE_WATER_MM)]
    middle, *around = (_mean_at(images[WATER].mean(0), centre) for centre in places)
    transfers = [
        edge_transfer(edges, centre, INSERT_RADIUS, PIXEL_MM) for centre in ring(len(phantoms.EDGES_HU))
    ]
    specks, lesions, invented_specks, invented_lesions = _spots(images, untouched)
    return Figures(
        bias_hu={
            name: _mean_at(numbers, centre) - true
            for (name, true), centre in zip(
                phantoms.INSERTS_HU.items(), ring(len(phantoms.INSERTS_HU)), strict=True
            )
        },
        uniformity_hu=max(abs(one - middle) for one in around),
        noise_hu=spectrum.sigma_hu,
        noise_power=spectrum.power.round(3).tolist(),
        mean_frequency_per_mm=spectrum.mean_frequency,
        edges=[
            Edge(contrast_hu=contrast, f50_per_mm=one.half_frequency, transfer=one.values.round(4).tolist())
            for contrast, one in zip(phantoms.EDGES_HU, transfers, strict=True)
        ],
        detectability=_estimate(found),
        detectability_ratio=_estimate(found / _detectability(untouched)),
        kept={name: _contrast(images, name) / _contrast(full_dose, name) for name in phantoms.FINDINGS},
        specks=specks,
        false_lesions=lesions,
        invented_specks=invented_specks,
        invented_lesions=invented_lesions,
    )


def blur_of_equal_noise(untouched: Images, denoised: Images) -> float:
    """Its sigma in pixels; 0 where the model removes no noise."""
    own, left = (regions(one[WATER], phantoms.SPECTRUM_SIDE) for one in (untouched, denoised))
    power, wanted = np.square(np.abs(fft.fft2(own - own.mean(0)))).mean((0, 1)), (left - left.mean(0)).var()
    squared = np.square(fft.fftfreq(len(power)))

    def excess(sigma: float) -> float:
        passed = np.exp(-4 * np.pi**2 * sigma**2 * (squared[:, None] + squared))
        return float((power * passed).sum() / power.size**2 - wanted)

    return (
        0.0
        if excess(0) <= 0
        else _MOST_BLUR
        if excess(_MOST_BLUR) >= 0
        else optimize.brentq(excess, 0, _MOST_BLUR)
    )


def blurred(images: Pixels, sigma: float) -> Pixels:
    spectrum = ndimage.fourier_gaussian(fft.rfft2(images), (0, sigma, sigma), SIZE)
    return np.asarray(fft.irfft2(spectrum), np.float32)


def _change(images: Images, name: str) -> Pixels:
    """What the inserts add, on average. The same scans without them take out nearly all of the noise."""
    return np.asarray((images[name] - images[WATER][: len(images[name])]).mean(0))


def _contrast(images: Images, name: str) -> float:
    return float(np.mean(phantoms.findings(name).shown_in(_change(images, name))))


def _mean_at(image: Pixels, centre: tuple[float, float]) -> float:
    return float(image[distance_from(centre) < 0.7 * INSERT_RADIUS].mean())


def _detectability(images: Images) -> Floats:
    """The observer knows each place, and so whatever all scans of it share."""
    absent, present = (regions(images[name], phantoms.FAINT_SIDE) for name in (WATER, FAINT))
    noise = (absent - absent.mean(0)) * np.float32((len(absent) / (len(absent) - 1)) ** 0.5)
    return detectability(
        np.concatenate(noise), np.concatenate(noise + present - absent), phantoms.FAINT_MM / PIXEL_MM
    )


def _estimate(resampled: Floats) -> Estimate:
    """The basic bootstrap interval."""
    value, (low, high) = resampled[0], np.quantile(resampled[1:], (0.025, 0.975))
    return Estimate(value=value, low=max(2 * value - high, 0), high=2 * value - low)


def _false_lesions(image: Pixels, share: float = 1) -> Mask:
    means = ndimage.uniform_filter(image - image[INNER].mean(), _LESION_SIDE)
    return np.asarray(INNER & (np.abs(means) > share * FALSE_LESION_HU))


def _spots(images: Images, untouched: Images) -> Floats:
    """In 1,000 square centimetres of water: specks, false lesions, and those of each that are invented."""
    counts = np.zeros(4)
    for image, before in zip(images[WATER], untouched[WATER], strict=True):
        counts[:2] += count_specks(image, INNER), count_spots(lesions := _false_lesions(image))
        if images is not untouched:
            for sign in (1, -1):
                faint = speck_pixels(sign * image, INNER, INVENTED_HU)
                counts[2] += count_spots(faint, speck_pixels(sign * before, faint, _NEARLY * INVENTED_HU))
            counts[3] += count_spots(lesions, _false_lesions(before, _NEARLY))
    if images is not untouched and counts[:2].any():
        earlier = np.sum(
            [(count_specks(one, INNER), count_spots(_false_lesions(one))) for one in untouched[WATER]], 0
        )
        counts[2:] = np.maximum(counts[2:], counts[:2] - earlier)
    return counts / (len(images[WATER]) * int(INNER.sum()) * PIXEL_MM**2 / 1e5)
