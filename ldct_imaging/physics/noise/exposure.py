"""How many photons each ray through a slice has, judged from the image alone."""

import numpy as np
import torch
from scipy import ndimage

from ldct_imaging.image import BODY_HU, Image, Mask, Pixels
from ldct_imaging.physics.geometry import Geometry
from ldct_imaging.physics.projector import projector_for

WATER_PER_MM = 0.0192
"""At the effective energy of a 120 kV beam."""

CELLS = 80
CELL_MM = 7.0
COARSE = Geometry(views=36, detectors=CELLS, detector_mm=CELL_MM)
"""Photon counts vary slowly from ray to ray, so a coarse scan of a 560 mm field tells them well enough."""

_BOWTIE_RADIUS_MM = 220.0
_BOWTIE_STRENGTH = 0.5
_MODULATION = 0.45
_STARVED_ABOVE = 2.5
_MAX_TRUNCATED_MM = 70.0


def outside_field(image: Image) -> Mask:
    """Padding, and corners that a scanner filled with one value of air."""
    outside = image.padding.copy()
    corners = [(row, column) for row in (0, -1) for column in (0, -1)]
    for value in {image.hu[corner] for corner in corners if image.hu[corner] < BODY_HU}:
        # Air that is clipped at the scanner's lowest value looks alike, but only in specks.
        solid = ndimage.minimum_filter(image.hu == value, 3)
        regions, _ = ndimage.label(solid)
        filled = ndimage.maximum_filter(solid & np.isin(regions, [regions[corner] for corner in corners]), 3)
        if filled.any():
            slivers = image.hu == value  # where the circle of the field nearly touches the image's edge
            slivers[2:-2, 2:-2] = False
            outside |= filled | slivers
    return outside


def bowtie(offsets_mm: Pixels) -> Pixels:
    """The attenuation of a body filter, which takes away photons that the patient's thin edges do not need."""
    chord_mm = 2 * np.sqrt(np.maximum(_BOWTIE_RADIUS_MM**2 - offsets_mm**2, 0))
    return np.asarray(_BOWTIE_STRENGTH * WATER_PER_MM * (2 * _BOWTIE_RADIUS_MM - chord_mm), np.float32)


def relative_variance(hu: Pixels, outside: Mask, pixel_mm: float) -> Pixels:
    """One over the photons of each `COARSE` ray, (views, detectors), up to a factor."""
    attenuation = torch.from_numpy(_coarse_attenuation(hu, outside, pixel_mm))
    through_patient = projector_for(COARSE, CELLS, CELL_MM).project(attenuation).numpy()
    # The tube current follows the patient's thickness around the rotation, in part.
    thickest = np.quantile(through_patient, 0.9, axis=1, keepdims=True)
    loss = through_patient + bowtie(COARSE.offsets_mm.float().numpy()) - _MODULATION * thickest
    # Scanners smooth the rays that starve behind shoulders and metal.
    usual = np.quantile(loss, 0.9)
    return np.asarray(np.exp(np.minimum(loss - usual, _STARVED_ABOVE)), np.float32)


def mean_over_views(rays: Pixels, shape: tuple[int, ...], pixel_mm: float) -> Pixels:
    """At each pixel, the mean of the `COARSE` rays through it. Of ray variances, that is the noise's variance."""
    projector = projector_for(COARSE, CELLS, CELL_MM)
    sums, counts = projector.back_project(torch.from_numpy(np.stack([rays, np.ones_like(rays)])))
    scale = pixel_mm / CELL_MM
    offset = [(CELLS - 1) / 2 - (size - 1) / 2 * scale for size in shape]
    coarse = (sums / counts).numpy()
    return np.asarray(
        ndimage.affine_transform(coarse, [scale, scale], offset, shape, order=1, mode="nearest")
    )


def _coarse_attenuation(hu: Pixels, outside: Mask, pixel_mm: float) -> Pixels:
    """Per mm, with the body continued where the field of view cuts it off."""
    step = CELL_MM / pixel_mm
    offset = [(size - 1) / 2 - (CELLS - 1) / 2 * step for size in hu.shape]

    def coarse(values: Pixels) -> Pixels:
        averaged = ndimage.uniform_filter(values, max(1, round(step)), mode="constant")
        return np.asarray(ndimage.affine_transform(averaged, [step, step], offset, (CELLS, CELLS), order=1))

    seen = coarse((~outside).astype(np.float32))
    density = coarse(np.where(outside, 0, np.maximum(1 + hu / 1000, 0))) / np.maximum(seen, 1e-3)
    known = seen > 0.5
    if known.any():
        cells_away, nearest = ndimage.distance_transform_edt(~known, return_indices=True)
        at_edge = np.minimum(density[*nearest], 1)
        # The longer the cut through the body, the more of it lies beyond.
        reach_mm = _MAX_TRUNCATED_MM * ndimage.gaussian_filter(at_edge, 60 / CELL_MM) ** 2
        density = np.where(known, density, at_edge * (cells_away * CELL_MM < reach_mm))
    return np.asarray(density * WATER_PER_MM, np.float32)
