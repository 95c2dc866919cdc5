"""Polychromatic and energy-resolved scans of material maps, and their direct inversion."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ldct_core.errors import FedctError
from ldct_imaging.dual_energy import MATERIALS
from ldct_imaging.physics.materials import attenuation_per_mm, basis_at
from ldct_imaging.physics.noise.photon_counting import measured_integrals
from ldct_imaging.physics.projector import Projector

Floats = NDArray[np.float64]

_RAYS_AT_ONCE = 2**12
_WATER_TABLE_MM = np.linspace(-20, 800, 411)
_PATIENT_MM = 200.0


class Spectrum(NamedTuple):
    energies_kev: Floats
    shares: Floats
    """Of the tube's photons. Those of an energy bin sum to less than 1."""

    def bins(self, edges_kev: Sequence[float]) -> list[Spectrum]:
        parts = []
        for low, high in pairwise(edges_kev):
            inside = (self.energies_kev >= low) & (self.energies_kev < high)
            if not self.shares[inside].sum() > 0:
                raise FedctError(f"The spectrum has no photons from {low:g} to {high:g} keV.")
            parts.append(Spectrum(self.energies_kev[inside], self.shares[inside]))
        return parts

    def effective_attenuation(self, material: str) -> float:
        """Per mm, for the beam as it is after 20 cm of water."""
        hardened = self.shares * np.exp(-_PATIENT_MM * attenuation_per_mm("water", self.energies_kev))
        return float(np.average(attenuation_per_mm(material, self.energies_kev), weights=hardened))


def tube_spectrum(kvp: float, aluminium_mm: float) -> Spectrum:
    """A tungsten tube's spectrum in steps of 1 keV, from SpekPy."""
    try:
        import spekpy
    except ImportError:
        raise FedctError(
            "Tube spectra need an extra: run pip install '.[spectra]' in FedCT's source."
        ) from None
    if not (20 <= kvp <= 300 and aluminium_mm >= 0):
        raise FedctError(
            f"Give 20 to 300 kVp and a filter of 0 mm or more, not {kvp:g} kVp and {aluminium_mm:g} mm."
        )
    energies_kev, fluence = spekpy.Spek(kvp=kvp, th=12, dk=1).filter("Al", aluminium_mm).get_spectrum()
    present = fluence > 1e-9 * fluence.max()
    return Spectrum(energies_kev[present], fluence[present] / fluence[present].sum())


def scan_spectral(
    maps: Tensor,
    projector: Projector,
    bins: Sequence[Spectrum],
    *,
    photons: float | None = None,
    rng: np.random.Generator | None = None,
    correct_hardening: bool = True,
) -> Tensor:
    """Sinograms (..., bins, views, detectors) of material maps (..., materials, size, size).

    One bin is an ordinary polychromatic scan. `photons` leave the tube in each ray, and None means no noise.
    With `correct_hardening`, each bin is linear in water, as a scanner makes it.
    """
    lengths_mm = projector.project(maps).movedim(-3, -1)
    rays = lengths_mm.reshape(-1, lengths_mm.shape[-1]).split(_RAYS_AT_ONCE)
    sinograms = []
    for spectrum in bins:
        basis = torch.from_numpy(basis_at(spectrum.energies_kev)).to(maps)
        log_shares = torch.from_numpy(np.log(spectrum.shares / spectrum.shares.sum())).to(maps)
        integrals = (
            torch.cat([-torch.addmm(log_shares, part, basis, alpha=-1).logsumexp(1) for part in rays])
            .cpu()
            .numpy()
        )
        if photons is not None:
            integrals = measured_integrals(
                integrals, photons * spectrum.shares.sum(), rng or np.random.default_rng()
            )
        if correct_hardening:
            integrals = _linear_in_water(integrals, spectrum)
        sinograms.append(torch.from_numpy(integrals).to(maps).view(lengths_mm.shape[:-1]))
    return torch.stack(sinograms, -3)


def mixing_matrix(bins: Sequence[Spectrum]) -> Floats:
    """(bins, materials): the attenuation per mm that each bin's image shows for a whole voxel of each."""
    return np.array(
        [[spectrum.effective_attenuation(material) for material in MATERIALS] for spectrum in bins]
    )


def invert_materials(images: Tensor, mixing: Floats) -> Tensor:
    """Amounts (..., materials, size, size) from the bins' images (..., bins, size, size), pixel by pixel."""
    if mixing.shape != (images.shape[-3],) * 2 or np.linalg.cond(mixing) > 1e4:
        raise FedctError("Direct inversion needs as many distinct energy bins as materials.")
    return torch.einsum("mb,...byx->...myx", torch.from_numpy(np.linalg.inv(mixing)).to(images), images)


def _linear_in_water(integrals: NDArray[np.float32], spectrum: Spectrum) -> NDArray[np.float32]:
    water = attenuation_per_mm("water", spectrum.energies_kev)
    useful = water < 1  # the rest is gone within millimetres, and would overflow below zero thickness
    passing = (
        np.exp(-np.outer(_WATER_TABLE_MM, water[useful])) @ spectrum.shares[useful] / spectrum.shares.sum()
    )
    thickness_mm = np.interp(integrals, -np.log(passing), _WATER_TABLE_MM)
    return np.asarray(thickness_mm * spectrum.effective_attenuation("water"), np.float32)
