"""Catalogued frames without files, for tests that need headers alone."""

from pathlib import Path

from pydicom.uid import generate_uid

from ldct_imaging.archive.selection import Selection
from ldct_imaging.archive.series import build_series
from ldct_imaging.dicom.frames import Acquisition, Frame

ROOT = Path("/data")
_TEXT_FIELDS = (
    "issuer patient_id patient_name description body_part manufacturer scanner_model kernel derived_by"
)


def create_uid(*parts):
    return str(generate_uid(entropy_srcs=list(map(str, parts))))


def create_frames(directory, count=2, **header):
    """Return a series in `directory` under `ROOT`. `header` overrides fields of its `Acquisition`."""
    acquisition = Acquisition(
        series_uid=create_uid("series", directory),
        study_uid=create_uid("study", directory),
        thickness_mm=3,
        kvp=120,
        rows=64,
        columns=64,
        spacing_mm=(0.7, 0.7),
        orientation=(1, 0, 0, 0, 1, 0),
        lossy=False,
        **dict.fromkeys(_TEXT_FIELDS.split(), ""),
    )._replace(**header)
    return [
        Frame(
            path=str(ROOT / directory / str(index)),
            stamp="0:0",
            number=0,
            sop_uid=create_uid(directory, index),
            position_mm=(0, 0, 3 * index),
            instance_number=index + 1,
            acquisition_number=1,
            compressed=False,
            checksum=None,
            acquisition=acquisition,
        )
        for index in range(count)
    ]


def build_test_series(frame_lists, opt_out=()):
    frames = [frame for frames in frame_lists for frame in frames]
    return build_series(ROOT, frames, Selection(opt_out=tuple(opt_out)))[0]
