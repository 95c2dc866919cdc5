"""Small CT files for tests."""

import io
import zlib
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid
from scipy.ndimage import gaussian_filter

from ldct_imaging.dicom.derived import encode
from ldct_imaging.dicom.header import read_header
from ldct_imaging.dicom.reader import Reader
from ldct_imaging.dicom.synthetic import SyntheticSeries, synthetic_slice

SIZE = 64


def anatomy(seed=0, shape=(SIZE, SIZE)):
    """A body with a few organs, in whole HU."""
    rng = np.random.default_rng(seed)
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    hu = np.where(x**2 + y**2 < 0.8, 40.0, -1000.0)
    for contrast in (600, 120, -120):
        centre_x, centre_y = rng.uniform(-0.45, 0.45, 2)
        hu += contrast * ((x - centre_x) ** 2 + (y - centre_y) ** 2 < 0.04)
    return np.rint(gaussian_filter(hu, 0.6)).astype(np.float32)


def noisy(hu, sigma, seed):
    return np.rint(hu + np.random.default_rng(seed).normal(0, sigma, hu.shape)).astype(np.float32)


def ct(hu=None, *, patient="P1", description="", series=1, index=0, z=None, **tags):
    """A tag set to None is removed."""
    hu = anatomy() if hu is None else hu
    dataset = synthetic_slice(
        SyntheticSeries(patient, description, series, 0.7), index, 3 * index if z is None else z, hu
    )
    for keyword, value in tags.items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value)
    return dataset


def with_stored(dataset, stored):
    dataset.PixelData = np.asarray(stored).astype("<i2" if dataset.PixelRepresentation else "<u2").tobytes()
    return dataset


def save(dataset, path, syntax=None):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    path.write_bytes(encode(dataset))
    return path


def write_series(folder, count=4, **options):
    return [
        save(ct(anatomy(index), index=index, **options), folder / f"{index}.dcm") for index in range(count)
    ]


def write_pair(
    folder, patient="P1", count=4, *, low="low", full="full", seed=0, step_mm=10, size=SIZE, **tags
):
    for index in range(count):
        number = 1000 * seed + index
        full_hu = noisy(anatomy(number, (size, size)), 10, [number, 1])
        for series, (name, hu) in enumerate(
            ((full, full_hu), (low, noisy(full_hu, 30, [number, 2]))), 2 * seed
        ):
            image = ct(hu, patient=patient, series=series, index=index, z=step_mm * index, **tags)
            save(image, folder / name / f"{index}.dcm")
    return folder


def write_site(folder, patients=2, count=3, seed=0):
    for number in range(patients):
        write_pair(folder / f"P{seed}-{number}", f"P{seed}-{number}", count, seed=100 * seed + number)
    return folder


def write_alone(folder, patient, dose, count=3, *, step_mm=3, size=SIZE, seed=0):
    """A series with no partner, whose 3 mm slices show one anatomy."""
    for index in range(count):
        hu = noisy(anatomy(seed, (size, size)), 30 if dose == "low" else 10, [seed, index])
        image = ct(hu, patient=patient, series=seed, index=index, z=step_mm * index, SliceThickness=3)
        save(image, folder / patient / dose / f"{index}.dcm")
    return folder


def enhanced(slices, intercepts):
    """Enhanced CT whose frames each have their own intercept, and share the rest."""

    def item(**values):
        dataset = Dataset()
        dataset.update(values)
        return [dataset]

    classic_only = "ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness RescaleIntercept"
    dataset = ct(
        slices[0], **dict.fromkeys([*classic_only.split(), "RescaleSlope", "ConvolutionKernel", "KVP"])
    )
    dataset.SOPClassUID, dataset.NumberOfFrames = uid.EnhancedCTImageStorage, len(slices)
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
    dataset.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=[0.7, 0.7], SliceThickness=2),
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        CTReconstructionSequence=item(ConvolutionKernel="B30f"),
        PixelValueTransformationSequence=item(RescaleIntercept=-1024, RescaleSlope=1, RescaleType="HU"),
    )
    dataset.PerFrameFunctionalGroupsSequence = []
    for index, intercept in enumerate(intercepts):
        (groups,) = item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, 2 * index]))
        if intercept is not None:
            groups.PixelValueTransformationSequence = item(
                RescaleIntercept=intercept, RescaleSlope=1, RescaleType="HU"
            )
        dataset.PerFrameFunctionalGroupsSequence.append(groups)
    return with_stored(
        dataset, [hu - (-1024 if at is None else at) for hu, at in zip(slices, intercepts, strict=True)]
    )


def image_of(path, frame=0):
    with Reader() as reader:
        return reader.read(read_header(str(path))[frame]).image


def plain_hu(source):
    """HU by pydicom alone, as a check that shares no code with the product."""
    dataset = pydicom.dcmread(io.BytesIO(source) if isinstance(source, bytes) else source, force=True)
    return dataset.pixel_array * float(dataset.RescaleSlope) + float(dataset.RescaleIntercept)


def files_in(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def create_body_slice(z_mm, size=128):
    """Return a noise-free slice whose outline, bone and gas move with `z_mm`, in HU."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, size)] * 2, indexing="ij")

    def create_disc(centre_x, centre_y, radius):
        return 1 / (1 + np.exp(np.clip((np.hypot(x - centre_x, y - centre_y) - radius) / 0.02, -50, 50)))

    hu = -1000 + 1040 * create_disc(0, 0, 0.8 + 0.05 * np.sin(z_mm / 15))
    hu += 700 * create_disc(0.4 * np.cos(z_mm / 30), 0.4 * np.sin(z_mm / 30), 0.15)
    hu -= 900 * create_disc(-0.4 * np.cos(z_mm / 40), -0.4 * np.sin(z_mm / 40), 0.12)
    return hu.astype(np.float32)


def create_ct_noise(sigma_hu, seed, size=128):
    """Return spatially correlated noise with the standard deviation `sigma_hu`."""
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(size, size)), 0.6)
    return (sigma_hu / noise.std() * noise).astype(np.float32)


def create_exposure(sigma_hu, seed, *, count=6, size=128):
    """Return `count` slices, 3 mm apart, with noise that is independent of any other `seed`'s."""
    return [
        create_body_slice(3 * index, size) + create_ct_noise(sigma_hu, [seed, index], size)
        for index in range(count)
    ]


def write_stack(directory, slices, *, origin_mm=(0, 0, 0), **tags):
    """Write `slices` as one series of 5 mm slices every 3 mm. Its UIDs follow from `directory`."""
    x_mm, y_mm, z_mm = origin_mm
    for index, hu in enumerate(slices):
        position_mm = [x_mm, y_mm, z_mm + 3 * index]
        dataset = ct(
            hu,
            series=zlib.crc32(bytes(directory)) >> 1,
            index=index,
            **({"ImagePositionPatient": position_mm, "SliceThickness": 5} | tags),
        )
        save(dataset, directory / f"{index:02d}.dcm")
    return directory


def write_tcia_patient(directory, patient="L001", *, count=12, max_offset_mm=1.0, shift_mm=0):
    """Write a pair with the differences between the halves of TCIA's LDCT-and-Projection-data.

    The low dose shows anatomy up to `max_offset_mm` from its stated position, which is wrong by `shift_mm`.
    """
    radius = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 128)] * 2))
    full_slices = []
    low_slices = []
    for index in range(count):
        full_noise = create_ct_noise(12, [1, index])
        full_slices.append(np.where(radius > 1.2, -1024, create_body_slice(3 * index) + full_noise))
        low_hu = create_body_slice(3 * index + max_offset_mm * index / (count - 1))
        low_hu += full_noise + create_ct_noise(20, [2, index]) + 500 * (radius > 1.15)
        low_slices.append(np.where(radius > 1.19, -1000, low_hu))
    write_stack(
        directory / patient / "Full Dose Images",
        full_slices,
        origin_mm=(-203.609375, -408.609375, -254),
        patient=patient,
        description="Full dose images",
        Manufacturer="SIEMENS",
        IssuerOfPatientID="MCR",
    )
    write_stack(
        directory / patient / "Low Dose Images",
        low_slices,
        origin_mm=(-195.6, -408.6, -254 + shift_mm),
        patient=patient,
        description="Low Dose Images",
        Manufacturer="Siemens Healthcare",
        FrameOfReferenceUID=uid.generate_uid(entropy_srcs=[patient]),
    )
    return directory
