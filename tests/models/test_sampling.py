"""The sampling pipeline: patches, augmentation, pasted findings and inserted noise."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from ldct_imaging.image import Image
from ldct_imaging.physics.noise.exposure import COARSE
from ldct_imaging.physics.noise.insertion import NoiseModel, Region, make_noise
from ldct_imaging.physics.noise.texture import Texture
from ldct_models.data import augmentation
from ldct_models.data.augmentation import apply_smoother_kernels, augment_pairs
from ldct_models.data.examples import PADDING, HeldExample, Notes, pair_example
from ldct_models.data.lesion_insertion import CALCIFICATIONS, FAINT_LESIONS, insert_lesions
from ldct_models.data.noise_sampling import PatchNoiseModel, compute_noise_gains
from ldct_models.data.patches import SupervisedBatch, apply_random_orientation
from tests.support.scans import anatomy
from tests.support.training import DATA, NOWHERE, create_random_source, create_working_set

PIXEL_MM = 0.7


def create_random_example(shape, seed):
    pixels = np.random.default_rng(seed).integers(-1000, 1000, (2, *shape), np.int16)
    pixels[:, :3] = PADDING
    return HeldExample(pixels, Notes((1.0,), np.array([[0, 0], [1, 1]], np.int16)))


def test_patches_stay_aligned_and_may_be_larger_than_the_slice():
    example = pair_example([Image(anatomy() + 5, NOWHERE)], [Image(anatomy(), NOWHERE)])
    patches = create_working_set([example]).sample_patches(20, 80, create_random_source())
    parts = [*patches.hu.chunk(2, 1), patches.valid_mask]
    low, full, valid_mask = apply_random_orientation(parts, 80, create_random_source())
    assert (low - full == 5 * valid_mask).all()
    assert (valid_mask != patches.valid_mask).any()
    assert (patches.valid_mask.sum((1, 2, 3)) == 64 * 64).all()


@pytest.mark.parametrize(("transposes", "expected_count"), [(True, 8), (False, 4)])
def test_every_permitted_orientation_occurs(transposes, expected_count):
    patches = torch.arange(4.0).view(1, 1, 2, 2).expand(200, -1, -1, -1)
    (oriented,) = apply_random_orientation([patches], 2, create_random_source(), transposes=transposes)
    assert len(oriented.unique(dim=0)) == expected_count


@given(st.lists(st.tuples(st.integers(16, 70), st.integers(16, 70)), min_size=2, max_size=5))
def test_resident_patches_equal_mapped_patches_after_the_window_slides(shapes):
    examples = [create_random_example(shape, seed) for seed, shape in enumerate(shapes)]
    previous = create_working_set(examples[:-1])
    previous.load_pixels()
    resident = create_working_set(examples[1:])
    resident.load_pixels(previous)
    actual = resident.sample_patches(30, 32, create_random_source())
    expected = create_working_set(examples[1:]).sample_patches(30, 32, create_random_source())
    assert actual.hu.equal(expected.hu)
    assert actual.valid_mask.equal(expected.valid_mask)


def test_load_pixels_reads_only_new_examples(monkeypatch):
    examples = [create_random_example((32, 32), seed) for seed in range(3)]
    previous = create_working_set(examples[:2])
    previous.load_pixels()
    read_keys = []
    monkeypatch.setattr(HeldExample, "planes", lambda self: read_keys.append(self.key) or self.pixels)
    create_working_set(examples[1:]).load_pixels(previous)
    assert read_keys == [examples[2].key]


def test_augmented_pairs_stay_pairs_and_report_their_variance(monkeypatch):
    monkeypatch.setattr(augmentation, "_MAX_REMAINING_VARIANCE", 0)
    patches = create_working_set(DATA["pairs"][:1]).get_fixed_patches(200, 32)
    low, full, variances = (part.numpy() for part in augment_pairs(patches, create_random_source()))
    source_low, source_full = np.split(patches.hu.numpy(), 2, 1)
    noise = low - full
    source_noise = source_low - source_full
    assert (noise - source_noise)[source_full < -600] == pytest.approx(0, abs=1e-3)
    assert full.min() >= -1000
    offset = source_noise.mean((2, 3), keepdims=True)
    noise -= offset
    source_noise -= offset
    tissue = source_full > -300
    levels = (noise * source_noise * tissue).sum((1, 2, 3)) / (source_noise**2 * tissue).sum((1, 2, 3))
    assert np.allclose((noise - levels.reshape(-1, 1, 1, 1) * source_noise)[tissue], 0, atol=0.01)
    assert (variances / patches.variances.numpy()).ravel() == pytest.approx(levels**2, rel=1e-3)
    assert 0.4 < levels.min() < 0.6
    assert levels.max() > 1.7


def test_some_augmented_pairs_get_a_wide_dense_region_in_both_images():
    hu = np.zeros((64, 64), np.float32)
    example = pair_example([Image(hu + 3, NOWHERE)], [Image(hu, NOWHERE)])
    low, full, _ = augment_pairs(
        create_working_set([example]).get_fixed_patches(400, 48), create_random_source()
    )
    dense_pixel_counts = (full > 130).sum((1, 2, 3))
    assert (dense_pixel_counts > 0).float().mean() == pytest.approx(0.1, abs=0.04)
    assert dense_pixel_counts[dense_pixel_counts > 0].min() > 250
    assert (low - full).numpy() == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize(("blur", "expected_fraction"), [(0, 0.3), (1.5, 0)])
def test_only_sharp_pairs_get_a_smoother_kernel(blur, expected_fraction):
    white = np.random.default_rng(0).normal(0, 100, (300, 2, 32, 32)).astype(np.float32)
    planes = 40 + ndimage.gaussian_filter(white, blur, axes=(2, 3))
    smoothed, remaining = map(
        np.asarray, apply_smoother_kernels(torch.tensor(planes), create_random_source())
    )
    assert (remaining < 1).mean() == pytest.approx(expected_fraction, abs=0.07)
    assert smoothed.mean((2, 3)) == pytest.approx(planes.mean((2, 3)), abs=1e-3)
    ratios = np.diff(smoothed, axis=1).var((1, 2, 3)) / np.diff(planes, axis=1).var((1, 2, 3))
    assert ratios == pytest.approx(remaining.ravel(), abs=0.01)


def test_lesions_go_into_both_images_and_only_into_soft_tissue():
    random_source = create_random_source()
    targets = torch.zeros(8, 1, 64, 64)
    targets[4:] = -1000
    noise = 20 * random_source.sample_normal(targets.shape)
    batch = SupervisedBatch(targets + noise, targets, torch.ones_like(noise))
    low, full, weights = insert_lesions(batch, 30, random_source, [CALCIFICATIONS])
    assert torch.allclose(low - full, noise, atol=1e-3)
    assert (full[4:] == -1000).all()
    assert all(patch.max() > 100 for patch in full[:4])
    assert weights[full > 100].mean() > 3
    assert weights[full.abs() < 0.01].max() < 1.001
    faint = insert_lesions(batch, 3, random_source, [FAINT_LESIONS]).targets
    assert -130 < faint[:4].min() < -20
    assert 20 < faint.max() < 130


def compute_autocorrelation(noise):
    """Normalised, at the lags 1 and 2 along rows, columns and both diagonals."""
    centre = noise[:, 2:-2, 2:-2]
    lags = [(k * row, k * column) for k in (1, 2) for row, column in ((0, 1), (1, 0), (1, 1), (1, -1))]
    covariances = [(centre * np.roll(noise, lag, (1, 2))[:, 2:-2, 2:-2]).mean() for lag in lags]
    return np.array(covariances) / centre.var()


@pytest.mark.parametrize("texture", [Texture(0.25, 3), Texture(0.55, 2, 0.7)])
@pytest.mark.parametrize("size", [47, 64])
def test_fft_noise_matches_back_projected_noise(texture, size):
    """The variance depends on the view and the detector, so the noise is directional and not stationary."""
    directional = 1 + 0.9 * np.sin(2 * COARSE.angles.numpy() + 0.5)[:, None]
    lateral = np.exp(-np.square(COARSE.offsets_mm.numpy() / 100))
    model = NoiseModel((400 * directional * lateral).astype(np.float32), texture, PIXEL_MM)
    pixels = np.zeros((1, 512, 512), np.int16)
    example = HeldExample(pixels, Notes((1.0,), np.array([[20, 45]], np.int16), (model,)))
    patches = create_working_set([example]).get_fixed_patches(100, size)
    missing = PatchNoiseModel.from_patches(patches).compute_missing_noise(0.25)
    actual = missing.sample_noise(patches, create_random_source())[:, 0].numpy()
    variance = model.missing_variance(0.25)
    regions = [Region(variance, texture, PIXEL_MM, centre) for centre in patches.centres.tolist()]
    expected = make_noise(regions, size, np.random.default_rng(0).spawn(len(regions)))
    assert compute_autocorrelation(actual) == pytest.approx(compute_autocorrelation(expected), abs=0.04)
    for corner in (np.s_[:, :16, :16], np.s_[:, :16, -16:], np.s_[:, -16:, :16]):
        assert actual[corner].std() == pytest.approx(expected[corner].std(), rel=0.06)
    assert compute_noise_gains(torch.tensor([texture])).item() == pytest.approx(texture.noise_gain, rel=0.01)
