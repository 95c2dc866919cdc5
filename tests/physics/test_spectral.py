import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import xraydb

from ldct_core.errors import FedctError
from ldct_imaging.physics.fbp import fbp
from ldct_imaging.physics.geometry import Geometry, centres
from ldct_imaging.physics.materials import MATERIALS, attenuation_per_mm, mixture
from ldct_imaging.physics.noise.photon_counting import measured_integrals
from ldct_imaging.physics.presets import SDN_GMM, SLMD
from ldct_imaging.physics.projector import projector_for
from ldct_imaging.physics.spectral import (
    Spectrum,
    invert_materials,
    mixing_matrix,
    scan_spectral,
    tube_spectrum,
)

PROJECTOR = projector_for(Geometry(180, 140, 2.5, source_mm=540), 96, 2.5)
ALONG = centres(96, 2.5).float()
RADIUS, FROM_INSERT = ALONG.hypot(ALONG[:, None]), (ALONG - 50).hypot(ALONG[:, None])


def disc(tissue, distance, radius_mm):
    return torch.from_numpy(tissue)[:, None, None] * ((radius_mm - distance) / 2.5 + 0.5).clamp(0, 1)


@pytest.mark.parametrize(
    ("material", "kev", "cm2_per_g"),
    [("water", 60, 0.2059), ("water", 100, 0.1707), ("bone", 60, 0.3148), ("fat", 60, 0.1974)],
)
def test_coefficients_match_the_nist_tables(material, kev, cm2_per_g):
    assert 10 * attenuation_per_mm(material, kev).item() / MATERIALS[material].density == pytest.approx(
        cm2_per_g, rel=0.005
    )


def test_a_filter_hardens_the_spectrum():
    soft, hard = (tube_spectrum(140, aluminium_mm) for aluminium_mm in (1.6, 10))
    assert soft.shares.sum() == pytest.approx(1) and soft.energies_kev.max() < 140
    assert 50 < soft.energies_kev @ soft.shares < hard.energies_kev @ hard.shares < 75
    with pytest.raises(FedctError, match="no photons"):
        soft.bins([150, 160])


def test_a_polychromatic_beam_cups_water_unless_corrected():
    spectrum, water = tube_spectrum(120, 2.5), disc(mixture(water=1), RADIUS, 110)

    def centre_and_rim(correct):
        image = fbp(
            scan_spectral(water, PROJECTOR, [spectrum], correct_hardening=correct), PROJECTOR, "hann"
        )[0]
        hu = 1000 * (image / spectrum.effective_attenuation("water") - 1)
        return hu[RADIUS < 20].mean().item(), hu[(RADIUS > 85) & (RADIUS < 95)].mean().item()

    centre, rim = centre_and_rim(False)
    assert rim - centre > 30
    assert centre_and_rim(True) == pytest.approx((0, 0), abs=2)


@pytest.mark.parametrize("preset", [SLMD, SDN_GMM])
def test_direct_inversion_recovers_the_materials_and_amplifies_noise(preset):
    """Little bone, since dense bone hardens each bin further, which direct inversion cannot undo."""
    maps = disc(mixture(soft_tissue=1), RADIUS, 100) + disc(
        mixture(bone=0.05, soft_tissue=-0.05), FROM_INSERT, 18
    )
    bins = preset.bins()

    def materials(**noise):
        return invert_materials(
            fbp(scan_spectral(maps, PROJECTOR, bins, **noise), PROJECTOR), mixing_matrix(bins)
        )

    clean, noisy = materials(), materials(photons=preset.photons, rng=np.random.default_rng(0))
    assert clean[:, FROM_INSERT < 10].mean(1).tolist() == pytest.approx([0.05, 0.95], abs=0.01)
    assert clean[:, RADIUS < 20].mean(1).tolist() == pytest.approx([0, 1], abs=0.02)
    assert np.corrcoef((noisy - clean)[:, RADIUS < 90])[0, 1] < -0.9
    assert preset.geometry.rays()[1].max() > preset.size * preset.pixel_mm / 2


def test_two_single_energies_invert_dense_bone_exactly():
    maps = disc(mixture(soft_tissue=1), RADIUS, 100) + disc(
        mixture(bone=0.8, soft_tissue=-0.8), FROM_INSERT, 18
    )
    bins = Spectrum(np.array([50.0, 90.0]), np.array([0.5, 0.5])).bins([20, 70, 140])
    found = invert_materials(fbp(scan_spectral(maps, PROJECTOR, bins), PROJECTOR), mixing_matrix(bins))
    assert found[:, FROM_INSERT < 10].mean(1).tolist() == pytest.approx([0.8, 0.2], abs=0.005)


def test_counts_have_poisson_and_electronic_variance():
    measured = measured_integrals(
        np.full(50_000, np.log(10), np.float32), 1e4, np.random.default_rng(0), electronic_sigma=30
    )
    assert measured.var() == pytest.approx((1000 + 900) / 1000**2, rel=0.03)


def test_threads_take_turns_at_the_attenuation_tables(monkeypatch):
    look_up, inside, crowds = xraydb.mu_elam, [], []

    def slowly(*arguments):
        inside.append(arguments)
        time.sleep(0.01)
        crowds.append(len(inside))
        return look_up(*inside.pop())

    monkeypatch.setattr(xraydb, "mu_elam", slowly)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(attenuation_per_mm, ["water"] * 4, 61.234 + np.arange(4)))
    assert set(crowds) == {1}
