"""Parts of DICOM data sets, including those that pydicom would not create."""

import io

import numpy as np
from PIL import Image
from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate
from pydicom.tag import Tag


def compress_as_htj2k(dataset, syntax):
    """Compress the unsigned `dataset` under `syntax`. No installed codec encodes high-throughput code blocks,
    so the stream has ordinary ones."""
    stream = io.BytesIO()
    Image.fromarray(dataset.pixel_array).save(stream, "JPEG2000", no_jp2=True)
    dataset.PixelData = encapsulate([stream.getvalue()])
    dataset["PixelData"].VR = "OB"
    dataset["PixelData"].is_undefined_length = True
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def create_item(**values):
    """Return a sequence of one item with the attributes `values`."""
    item = Dataset()
    item.update(values)
    return [item]


def create_textured_noise(texture, *, sigma_hu=20, size=128, seed=0):
    """Return uniform soft tissue with stationary FBP noise of `texture`, in whole HU."""
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size))
    spectrum = np.fft.rfft2(np.random.default_rng(seed).standard_normal((size, size)))
    noise = np.fft.irfft2(spectrum * np.sqrt(frequency) * texture.transfer(frequency))
    return np.rint(40 + sigma_hu * noise / noise.std()).astype(np.float32)


def set_raw_value(dataset, keyword, value):
    """Make `dataset` write the bytes `value` for `keyword`, without validation or character set conversion."""
    value += b" " * (len(value) % 2)
    dataset[keyword] = RawDataElement(Tag(keyword), dictionary_VR(keyword), len(value), value, 0, False, True)
    dataset.set_original_encoding(False, True, dataset._character_set)
    return dataset
