"""Inserted noise, against a simulated scanner that really counts fewer photons, and against real pairs."""

import numpy as np
import pydicom
import pytest

from benchmarks.dose import mean_frequency, noise_ratios
from ldct_core.errors import FedctError
from ldct_imaging.archive.scan import scan
from ldct_imaging.image import Image
from ldct_imaging.lower_dose import lower_dose
from ldct_imaging.physics.noise.exposure import mean_over_views
from ldct_imaging.physics.noise.insertion import Region, make_noise, noise_model, read_noise
from ldct_imaging.physics.noise.texture import Texture
from ldct_imaging.physics.scanners.single_energy import Scanner
from ldct_models.denoise import denoise_files
from tests.support.dicom_factories import create_textured_noise
from tests.support.scans import anatomy, ct, files_in, noisy, plain_hu, save, with_stored

PIXEL_MM = 1.5
Y, X = PIXEL_MM * (np.mgrid[:256, :256] - 127.5)
LEVEL = np.hypot(X / 165, Y / 110)
BODY = LEVEL < 0.92


def scanned(cutoff=0.35):
    water = 0.0193 * ((1 - LEVEL) * 80).clip(0, 1).astype(np.float32)
    scanner = Scanner(256, 70, 2.5e6, Texture(cutoff, 2.5, 0.4))
    return scanner.scan(water[None], [PIXEL_MM], 0.25, [np.random.default_rng(0)], [1])[0]


def added(tmp_path, hu, dose=0.25, **tags):
    source = save(ct(hu, PixelSpacing=[PIXEL_MM] * 2, **tags), tmp_path / "in" / "a")
    lower_dose(source, tmp_path / str(dose), dose)
    return plain_hu(tmp_path / str(dose) / "a") - plain_hu(source)


@pytest.mark.parametrize("cutoff", [0.22, 0.35, 0.55])
def test_level_texture_and_streaks_match_a_real_quarter_dose(tmp_path, cutoff):
    low, full = scanned(cutoff)
    ours, real = added(tmp_path, full, XRayTubeCurrent=9999, CTDIvol=0.01), low - full
    assert ours[BODY].std() == pytest.approx(real[BODY].std(), rel=0.15) and abs(ours[BODY].mean()) < 0.5
    assert mean_frequency(ours, BODY) == pytest.approx(mean_frequency(real, BODY), rel=0.15)
    for noise in (ours, real):  # the long rays across the body are the noisy ones
        assert np.diff(noise, axis=0)[BODY[1:]].std() > 1.1 * np.diff(noise, axis=1)[BODY[:, 1:]].std()
        assert noise[LEVEL < 0.3].std() > noise[BODY & (LEVEL > 0.8)].std()


def test_only_the_missing_variance_is_added(tmp_path):
    hu = noisy(np.where(LEVEL < 1, 40, -1000), 10, 0)
    for dose in (0.9, 0.5, 0.25):
        assert added(tmp_path, hu, dose)[BODY].var() == pytest.approx(100 * (1 / dose - 1), rel=0.25)


def test_a_truncated_field_of_view_keeps_its_level(tmp_path):
    low, full = (image[58:198, 58:198] for image in scanned())
    ours = added(tmp_path, full)
    for part in (np.s_[40:100, 40:100], np.s_[40:100, :20]):
        assert ours[part].std() == pytest.approx((low - full)[part].std(), rel=0.2)


@pytest.mark.parametrize("filling", [-1024, -3024])
def test_nothing_is_added_outside_the_field_of_view(tmp_path, filling):
    outside = np.hypot(X, Y) > 190
    noise = added(tmp_path, np.where(outside, filling, scanned()[1] + 20))
    assert not noise[outside].any() and noise[BODY].std() > 10


def test_a_reformat_is_refused_by_name(tmp_path):
    with pytest.raises(FedctError, match="a reformat"):
        added(tmp_path, scanned()[1], ImageOrientationPatient=[1, 0, 0, 0, 0, -1])


def test_non_square_pixels_are_refused_by_name(tmp_path):
    source = save(ct(noisy(anatomy(), 10, 0), PixelSpacing=[0.8, 1.6]), tmp_path / "a")
    with pytest.raises(FedctError, match=r"0\.8 x 1\.6 mm, so it was resampled"):
        lower_dose(source, tmp_path / "out", 0.25)


@pytest.mark.parametrize("pixel_mm", [0.8, 0.4, 0.25])
def test_noise_level_does_not_depend_on_the_pixel_size(pixel_mm):
    hu = create_textured_noise(Texture(0.37 * pixel_mm, 2), sigma_hu=12, size=384)
    model = noise_model(read_noise(Image(hu, np.zeros(hu.shape, bool)), pixel_mm), pixel_mm)
    assert np.sqrt(mean_over_views(model.ray_variance, hu.shape, pixel_mm).mean()) == pytest.approx(
        12, rel=0.08
    )


def test_edges_of_small_objects_do_not_count_as_noise():
    is_object = np.abs(np.mgrid[:256, :256] % 128 - 64).max(0) < 22
    hu = create_textured_noise(Texture(0.2, 2), sigma_hu=3, size=256) - np.float32(1040) * ~is_object
    model = noise_model(read_noise(Image(hu, np.zeros(hu.shape, bool)), 0.45), 0.45)
    sigma_hu = np.sqrt(mean_over_views(model.ray_variance, hu.shape, 0.45)[is_object].mean())
    assert sigma_hu == pytest.approx(3, rel=0.2)


def test_a_patch_gets_the_noise_of_its_place():
    model = noise_model(read_noise(Image(scanned()[1], np.zeros(X.shape, bool)), PIXEL_MM), PIXEL_MM)
    # Lopsided, so that a mirrored or turned patch would show.
    rays = model.ray_variance * np.linspace(0.1, 3, model.ray_variance.shape[1], dtype=np.float32) ** 2
    expected = mean_over_views(rays, X.shape, PIXEL_MM)
    for down, across in ((0, 0), (-50, 0), (50, 0), (20, 80), (20, -80)):
        regions = [Region(rays, model.texture, PIXEL_MM, (down, across))] * 30
        noise = make_noise(regions, 16, np.random.default_rng(0).spawn(30))
        assert noise.var() == pytest.approx(
            expected[120 + down : 136 + down, 120 + across : 136 + across].mean(), rel=0.15
        )


def test_the_output_is_repeatable_labelled_and_pairs_with_its_source(tmp_path, identity):
    for index in range(3):
        hu = noisy(anatomy(index, (90, 121)), 12, index)
        save(
            ct(hu, index=index, description="Full Dose Images", PixelSpacing=[3, 3]),
            tmp_path / "data/source" / str(index),
        )
    air = ct(
        noisy(np.full((90, 121), -1000), 5, 0), index=3, description="Full Dose Images", PixelSpacing=[3, 3]
    )
    save(with_stored(air, air.pixel_array), tmp_path / "data/source/3")
    for name, seed in (("data/made", 0), ("again", 0), ("other", 1)):
        assert lower_dose(tmp_path / "data/source", tmp_path / name, 0.25, seed=seed).written == 4
    made, again, other = (
        [plain_hu(path) for path in files_in(tmp_path / name)] for name in ("data/made", "again", "other")
    )
    assert np.array_equal(made, again) and not np.array_equal(made, other)
    first, second = (made[index] - plain_hu(tmp_path / "data/source" / str(index)) for index in (0, 1))
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.1
    assert "25% dose" in pydicom.dcmread(tmp_path / "again/0").SeriesDescription
    (pair,) = scan(tmp_path / "data").pairs
    assert pair.low.label == ("low", "lower-dose") and len(pair.slices) == 4

    denoise_files(identity, tmp_path / "again", tmp_path / "denoised")
    for name in ("again", "denoised"):
        with pytest.raises(FedctError, match="already the result"):
            lower_dose(tmp_path / name, tmp_path / "twice", 0.5)


@pytest.mark.parametrize("series", ["L143/full_3mm", "L286/full_3mm_sharp"])
def test_real_quarter_dose_noise_is_matched(real_data, tmp_path, series):
    lower_dose(real_data / "mayo" / series, tmp_path, 0.25)
    assert noise_ratios(real_data / "mayo" / series, tmp_path) == pytest.approx((1, 1), abs=0.15)
