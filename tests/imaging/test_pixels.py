import os
import signal

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

from ldct_imaging.dicom.decoder_process import DecoderProcess
from ldct_imaging.dicom.header import read_header
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.errors import UnusableFileError
from tests.support.scans import anatomy, ct, enhanced, image_of, plain_hu, save, with_stored

HU = anatomy()


def rle(path):
    dataset = ct(HU)
    dataset.compress(uid.RLELossless, encoding_plugin="pydicom", generate_instance_uid=False)
    return read_header(str(save(dataset, path)))[0]


@pytest.mark.parametrize(("slope", "intercept"), [(1, -1000), (1, 0), (1, -8192), (0.5, -1024)])
def test_each_slice_has_its_own_rescale(tmp_path, slope, intercept):
    dataset = with_stored(ct(RescaleSlope=slope, RescaleIntercept=intercept), (HU - intercept) / slope)
    assert (image_of(save(dataset, tmp_path / "a")).hu == HU).all()


def test_enhanced_rescale_is_per_frame_and_then_shared(tmp_path):
    slices = [anatomy(seed) for seed in range(3)]
    path = save(enhanced(slices, [0, None, -2000]), tmp_path / "a")
    assert all((image_of(path, index).hu == hu).all() for index, hu in enumerate(slices))


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_native_syntaxes(tmp_path, syntax):
    assert (image_of(save(ct(HU), tmp_path / "a", syntax)).hu == HU).all()


@pytest.mark.parametrize("implicit", [True, False])
def test_no_preamble_and_no_meta_header(tmp_path, implicit):
    dataset = ct(HU)
    del dataset.file_meta
    pydicom.dcmwrite(tmp_path / "a", dataset, implicit_vr=implicit, little_endian=True)
    assert b"DICM" not in (tmp_path / "a").read_bytes()
    assert (image_of(tmp_path / "a").hu == HU).all()


@pytest.mark.parametrize("bits", [12, 13])
def test_signed_values_whose_high_bits_are_clear(tmp_path, bits):
    dataset = with_stored(ct(BitsStored=bits, HighBit=bits - 1, RescaleIntercept=0), HU.astype(int) % 2**bits)
    assert (image_of(save(dataset, tmp_path / "a")).hu == HU).all()


@pytest.mark.parametrize(
    ("stored", "declared"),
    [
        (-2000, ("SS", -2000)),
        (-1500, ("SS", -1500)),
        (-2000, ("US", 63536)),
        (-2000, None),
        (-2048, None),
        (-3024, None),
    ],
)
def test_padding_reads_as_air_and_is_restored(tmp_path, stored, declared):
    outside = np.hypot(*np.mgrid[-32:32, -32:32]) > 31
    dataset = with_stored(ct(RescaleIntercept=0), np.where(outside, stored, HU))
    if declared:
        dataset.add_new("PixelPaddingValue", *declared)
    with Reader() as reader:
        source = reader.read(read_header(str(save(dataset, tmp_path / "a")))[0])
    assert (source.image.padding == outside).all() and (source.image.hu[outside] == -1000).all()
    assert (source.to_stored(source.image.hu + 7) == np.where(outside, stored, HU + 7)).all()


def test_a_dark_streak_is_not_padding(tmp_path):
    hu = HU.copy()
    hu[30:34, 20:40] = -2000
    assert not image_of(save(ct(hu), tmp_path / "a")).padding.any()


def test_a_file_that_changed_after_cataloguing_is_not_read(tmp_path):
    (frame,) = read_header(str(save(ct(), tmp_path / "a")))
    save(ct(patient="somebody else"), tmp_path / "a")
    with Reader() as reader, pytest.raises(UnusableFileError, match="changed"):
        reader.read(frame)


def test_an_undecodable_file_does_not_harm_the_next(tmp_path):
    good = rle(tmp_path / "good")
    dataset = pydicom.dcmread(good.path)
    dataset.PixelData = encapsulate([bytes(100)])
    (bad,) = read_header(str(save(dataset, tmp_path / "bad")))
    with Reader(workers=1) as reader:
        with pytest.raises(UnusableFileError, match="undecodable"):
            reader.read(bad)
        assert (reader.read(good).image.hu == HU).all()


def test_a_decoder_that_dies_or_hangs_loses_one_file(tmp_path):
    frame, decoder = rle(tmp_path / "a"), DecoderProcess()
    try:
        expected = decoder.decode(frame, deadline_s=60)
        os.kill(decoder._process.pid, signal.SIGSTOP)  # so it is killed with a frame in hand
        with pytest.raises(UnusableFileError, match="crashed"):
            decoder.decode(frame, deadline_s=0.2)
        assert (decoder.decode(frame, deadline_s=60) == expected).all()
        decoder._process.send_signal(signal.SIGSEGV)
        decoder._process.wait()
        assert (decoder.decode(frame, deadline_s=60) == expected).all()
    finally:
        decoder.close()


@pytest.mark.parametrize("suffix", ["4.70", "4.80", "4.90"])
def test_a_cut_jpeg_stream_is_refused(real_data, tmp_path, suffix):
    dataset = pydicom.dcmread(next(real_data.glob(f"formats/cornerstone/*{suffix}.dcm")))
    stream = get_frame(dataset.PixelData, 0, number_of_frames=1)
    dataset.PixelData = encapsulate([stream[: len(stream) // 4 * 2]])
    dataset.save_as(tmp_path / "a")
    assert "truncated" in read_header(str(tmp_path / "a")).reason


@pytest.mark.parametrize(("suffix", "error_hu"), [("4.51", 10), ("4.81", 3), ("4.91", 3), ("4.50", 40)])
def test_lossy_files_decode_close_to_the_original(real_data, suffix, error_hu):
    folder = real_data / "formats/cornerstone"
    difference = image_of(next(folder.glob(f"*{suffix}.dcm"))).hu - plain_hu(next(folder.glob("*1.2.1.dcm")))
    assert np.sqrt(np.mean(difference[150:350, 150:350] ** 2)) < error_hu
