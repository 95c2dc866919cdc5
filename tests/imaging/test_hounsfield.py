"""Stored values that the header does not map to HU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from ldct_core.errors import FedctError
from ldct_imaging.archive.scan import scan
from ldct_imaging.dicom.header import read_header
from ldct_imaging.dicom.hounsfield import require_hounsfield_units
from ldct_imaging.dicom.pixel_format import PixelFormat
from ldct_models.denoise import denoise_files
from tests.support.scans import anatomy, ct, image_of, noisy, save, with_stored

HU = noisy(anatomy(), 10, 0).astype(int)
TISSUE_HU = noisy(np.full(HU.shape, 60), 10, 1).astype(int)
RADIUS = np.hypot(*np.mgrid[-32:32, -32:32])
UNSIGNED_12 = {"PixelRepresentation": 0, "BitsStored": 12, "HighBit": 11}
UNSIGNED_16 = {"PixelRepresentation": 0}
NO_INTERCEPT = {"RescaleIntercept": 0}

DAMAGED = {
    "signed in 12 unsigned bits": (HU % 4096, UNSIGNED_12 | NO_INTERCEPT, "PixelRepresentation is 0"),
    "signed in 16 unsigned bits": (HU % 65536, UNSIGNED_16 | NO_INTERCEPT, "PixelRepresentation is 0"),
    "only air wraps": ((HU + 1000) % 4096, UNSIGNED_12 | {"RescaleIntercept": -1000}, "PixelRepresentation"),
    "unsigned in signed bits": (HU % 65536 - 32768, {"RescaleIntercept": -32768}, "PixelRepresentation"),
    "intercept lost, unsigned": ((HU + 1024).clip(0), UNSIGNED_12 | NO_INTERCEPT, "seems to be lost"),
    "intercept lost, with padding": (np.where(RADIUS > 31, -2000, HU + 1024), NO_INTERCEPT, "to be lost"),
    "intercept lost, no air": (TISSUE_HU + 1024, NO_INTERCEPT, "seems to be lost"),
    "intercept -8192 lost": (HU + 8192, UNSIGNED_16 | NO_INTERCEPT, "dense bone"),
    "intercept applied twice": (HU, {}, "applied twice"),
    "slope lost": ((HU + 1024).clip(0) * 10, {}, "metal"),
    "lung window": (((HU + 1350) * 255 // 1500).clip(0, 255), NO_INTERCEPT, "window"),
    "windowed, intercept kept": (((HU + 160) * 255 // 400).clip(0, 255), {}, "window"),
    "windowed": (((HU + 160) * 255 // 400).clip(0, 255), UNSIGNED_16 | NO_INTERCEPT, "window"),
}
UNUSUAL = {
    "saturated metal": (np.where(RADIUS < 12, 3071, HU.clip(-1024)), UNSIGNED_12),
    "metal beside air": (np.where(abs(RADIUS - 28) < 3, 3071, HU.clip(-1024)), UNSIGNED_12),
    "extended scale": (np.where(RADIUS < 12, 30000, HU), UNSIGNED_16 | {"RescaleIntercept": -8192}),
    "metal without air": (np.where(RADIUS < 16, 9000, TISSUE_HU), NO_INTERCEPT),
    "soft tissue only": (TISSUE_HU, NO_INTERCEPT),
    "soft tissue only, unsigned": (TISSUE_HU, UNSIGNED_12 | NO_INTERCEPT),
    "water only": (TISSUE_HU - 60, NO_INTERCEPT),
    "bone without air": (TISSUE_HU + (60 * (24 - RADIUS)).clip(0).astype(int), NO_INTERCEPT),
    "air only": (TISSUE_HU - 1060, {}),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_header_reading_skips_damaged_values_with_the_cause(tmp_path, name):
    stored, tags, expected_cause = DAMAGED[name]
    reason = read_header(str(save(with_stored(ct(**tags), stored), tmp_path / "a"))).reason
    assert reason.startswith("values are not HU")
    assert expected_cause in reason


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_values_are_read(tmp_path, name):
    hu, tags = UNUSUAL[name]
    dataset = ct(**tags)
    with_stored(dataset, hu - dataset.RescaleIntercept)
    assert (image_of(save(dataset, tmp_path / "a")).hu == hu).all()


def test_compressed_series_is_not_written_even_where_a_slice_shows_no_error(identity, tmp_path):
    for index, stored in enumerate([TISSUE_HU - 36, HU + 1024, HU + 1024]):
        dataset = with_stored(ct(index=index, **NO_INTERCEPT), stored)
        dataset.compress(uid.RLELossless, encoding_plugin="pydicom", generate_instance_uid=False)
        save(dataset, tmp_path / "in" / str(index))
    with pytest.raises(FedctError, match="3 x values are not HU"):
        denoise_files(identity, tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert "not HU" in scan(tmp_path / "in", pixels=True).skipped[0].reason


@given(
    seed=st.integers(0, 1000),
    sigma=st.integers(0, 200),
    size=st.integers(32, 128),
    offset=st.integers(0, 96),
    intercept=st.sampled_from([0, -1000, -1024, -8192]),
)
def test_no_crop_of_a_correct_slice_is_refused(seed, sigma, size, offset, intercept):
    hu = noisy(anatomy(seed, (128, 128)), sigma, seed)[offset : offset + size, offset : offset + size]
    require_hounsfield_units((hu - intercept).astype(np.int32), PixelFormat(1, intercept, 16, 16, True, ()))
