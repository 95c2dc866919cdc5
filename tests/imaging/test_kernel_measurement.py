import pytest

from ldct_imaging.acquisition.classification import compute_scan_range, find_departures
from ldct_imaging.acquisition.scan_range import ScanRange
from ldct_imaging.archive.scan import read_headers
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.physics.noise.texture import Texture
from tests.support.dicom_factories import create_textured_noise
from tests.support.scans import anatomy, ct, save


def write_frames(directory, images, pixel_mm=0.7, **tags):
    for index, hu in enumerate(images):
        dataset = ct(hu, index=index, ConvolutionKernel="B_VSOFT_A", PixelSpacing=[pixel_mm] * 2, **tags)
        save(dataset, directory / f"{index:02d}")
    return read_headers(directory)[0]


@pytest.mark.parametrize("pixel_mm", [0.35, 0.6])
@pytest.mark.parametrize(
    ("cutoff_per_mm", "expected"),
    [(0.24, "smooth"), (0.42, "standard"), (0.75, "sharp"), (1.2, "very sharp")],
)
def test_unknown_kernel_is_classified_by_its_noise_in_mm(tmp_path, pixel_mm, cutoff_per_mm, expected):
    hu = create_textured_noise(Texture(cutoff_per_mm * pixel_mm, 2.5), size=192)
    assert compute_scan_range(write_frames(tmp_path, [hu], pixel_mm)).kernels == (expected,)


def test_unknown_does_not_match_unknown(tmp_path):
    frames = write_frames(tmp_path, [anatomy()], SliceThickness=None)
    scan_range = compute_scan_range(frames)
    assert (scan_range.kernels, scan_range.thickness_mm) == (("unknown",), ("unknown",))
    assert len(find_departures(scan_range, frames)) == 2


def test_checking_each_instance_decodes_only_the_first_few(tmp_path, monkeypatch):
    images = [anatomy(shape=(128, 128)), *[create_textured_noise(Texture(0.55, 2.5))] * 9]
    frames = write_frames(tmp_path, images)
    decoded_frames = []
    read = Reader.read
    monkeypatch.setattr(Reader, "read", lambda self, frame: decoded_frames.append(frame) or read(self, frame))
    departures = [find_departures(ScanRange(kernels=("standard",)), [frame]) for frame in frames]
    assert decoded_frames == frames[:4]
    assert "B_VSOFT_A is sharp by its noise" in departures[-1][0]


@pytest.mark.parametrize(
    ("directory", "expected"),
    [
        ("mayo/L143/quarter_3mm", "standard"),
        ("mayo/L143/full_3mm_sharp", "sharp"),
        ("routine/ge-chest", "standard"),
        ("routine/toshiba-abdomen", "standard"),
    ],
)
def test_real_kernels_keep_their_class_without_their_name(real_data, directory, expected):
    frames = [
        frame._replace(acquisition=frame.acquisition._replace(kernel=""))
        for frame in read_headers(real_data / directory)[0]
    ]
    assert compute_scan_range(frames).kernels == (expected,)
