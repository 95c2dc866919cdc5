import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from ldct_imaging.acquisition.classification import classify_kernel_name, compute_scan_range, find_departures
from ldct_imaging.dicom.header import read_header
from ldct_imaging.metrics.full_reference import MAX_PSNR_DB, score
from tests.support.scans import anatomy, ct, noisy, save


def test_scores_agree_with_scikit_image():
    reference = anatomy()
    image = noisy(reference, 20, 0)
    scores = score(image, reference, np.ones(image.shape, bool))
    clipped = reference.clip(-160, 240), image.clip(-160, 240)
    assert scores.psnr == pytest.approx(peak_signal_noise_ratio(*clipped, data_range=400))
    assert scores.ssim == pytest.approx(structural_similarity(*clipped, data_range=400))


def test_padding_is_left_out():
    reference, measured = np.zeros((16, 16), np.float32), np.tri(16, dtype=bool)
    assert score(np.where(measured, 4, 200).astype(np.float32), reference, measured).psnr == pytest.approx(40)


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (6, 6), (7, 8)])
def test_equal_images_of_any_size_score_finite(shape):
    image = np.zeros(shape, np.float32)
    scores = score(image, image, np.ones(shape, bool))
    assert (scores.psnr, scores.ssim) == (MAX_PSNR_DB, 1)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [("B30f", "standard"), ("D45f", "sharp"), ("Br64d\\3", "very sharp"), ("B10s", "smooth"), ("FC13", "standard"),
     ("LUNG", "very sharp"), ("", "unknown"), ("Phantom^One", "unknown")],
)  # fmt: skip
def test_kernel_classes(kernel, expected):
    assert classify_kernel_name(kernel) == expected


def test_departures_name_each_aspect(tmp_path):
    usual, other = (
        read_header(str(save(dataset, tmp_path / "a")))
        for dataset in (ct(), ct(ConvolutionKernel="LUNG", SliceThickness=0.5, PixelSpacing=[0.3, 0.3]))
    )
    assert not find_departures(compute_scan_range(usual), usual)
    assert len(find_departures(compute_scan_range(usual), other)) == 3
    assert not find_departures(compute_scan_range(usual + other), other)
