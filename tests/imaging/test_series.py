import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ldct_core.errors import FedctError
from ldct_imaging.archive.scan import scan
from ldct_imaging.archive.selection import Rule, Selection
from ldct_imaging.archive.series import build_series
from ldct_imaging.dicom.header import read_header
from tests.support.headers import create_uid
from tests.support.scans import anatomy, ct, noisy, save, write_series


def heights(series):
    return [frame.position_mm[2] for frame in series.frames]


def stack(folder, positions, tags=lambda index: {}):
    for index, z in enumerate(positions):
        save(ct(index=index, z=z, **tags(index)), folder / f"{index}.dcm")
    return scan(folder).series


def test_files_are_found_by_content_and_the_rest_is_named(tmp_path):
    folder = tmp_path / "Hôpital St. Étienne [2]"
    for index, name in enumerate(["IM1", "a.IMA", "b.DCM", "c.091", "d é.txt", os.fsdecode(b"\xff.dcm")]):
        save(ct(index=index), folder / name)
    others = {".DS_Store": bytes(300), "LICENSE": b"text", "Thumbs.db": b"\xd0\xcf" * 200, "empty.dcm": b""}
    for name, content in others.items():
        (folder / name).write_bytes(content)
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to(tmp_path)
    (folder / "dangling").symlink_to(tmp_path / "gone")
    archive = scan(tmp_path)
    assert [len(series.frames) for series in archive.series] == [6]
    assert {os.path.basename(one.path) for one in archive.skipped} == {*others, "pipe", "loop", "dangling"}
    assert all(one.reason for one in archive.skipped)


def test_a_missing_or_empty_folder_is_an_error(tmp_path):
    with pytest.raises(FedctError, match="does not exist"):
        scan(tmp_path / "gone")
    with pytest.raises(FedctError, match="is empty"):
        scan(tmp_path).require_series()


def test_order_is_by_position_whatever_the_instance_numbers(tmp_path):
    (series,) = stack(tmp_path, [6, 0, 9, 3], lambda index: {"InstanceNumber": [1, 1, "", 0][index]})
    assert heights(series) == [0, 3, 6, 9]


@pytest.mark.parametrize("tags", [lambda index: {}, lambda index: {"AcquisitionNumber": index // 3}])
def test_two_passes_are_two_stacks(tmp_path, tags):
    found = stack(tmp_path, [0, 3, 6, 6, 3, 0], tags)
    assert [[frame.instance_number for frame in series.frames] for series in found] == [[1, 2, 3], [6, 5, 4]]


@pytest.mark.parametrize(
    ("positions", "acquisition_numbers", "expected"),
    [
        ([0, 3, 6, 9, 4.5, 7.5, 10.5, 13.5], [1] * 4 + [2] * 4, [[0, 3, 6, 9], [4.5, 7.5, 10.5, 13.5]]),
        ([0, 3, 6, 9, 13.5, 10.5, 7.5, 4.5], [1] * 8, [[0, 3, 6, 9], [4.5, 7.5, 10.5, 13.5]]),
        ([0, 3, 6, 1.5, 4.5, 7.5], [1, 1, 1, 2, 2, 2], [[0, 3, 6], [1.5, 4.5, 7.5]]),
        ([6, 9, 0, 3, 12, 15], [1, 1, 2, 2, 3, 3], [[0, 3, 6, 9, 12, 15]]),
        ([0, 3, 6, 9, 12, 15], [1, 2, 1, 2, 1, 2], [[0, 3, 6, 9, 12, 15]]),
        ([0, 6, 12, 3, 9, 15], [1] * 6, [[0, 3, 6, 9, 12, 15]]),
    ],
)
def test_only_overlapping_passes_are_separated(tmp_path, positions, acquisition_numbers, expected):
    series = stack(tmp_path, positions, lambda index: {"AcquisitionNumber": acquisition_numbers[index]})
    assert list(map(heights, series)) == expected


@pytest.mark.parametrize("path_format", ["{kernel}/{index}", "{kernel}{index}/image", "{kernel}{index}"])
def test_series_uid_for_each_slice_gives_one_stack(tmp_path, path_format):
    for kernel in ("B30f", "B70f"):
        for index in range(3):
            image = ct(index=index, ConvolutionKernel=kernel, SeriesInstanceUID=create_uid(kernel, index))
            save(image, tmp_path / path_format.format(kernel=kernel, index=index))
    assert list(map(heights, scan(tmp_path).series)) == [[0, 3, 6]] * 2


def test_changing_exposure_and_rescale_leave_one_stack(tmp_path):
    def tags(index):
        return {
            "XRayTubeCurrent": 100 + index,
            "Exposure": index,
            "AcquisitionNumber": index,
            "RescaleIntercept": -1024 - index,
        }

    assert len(stack(tmp_path, [0, 3, 6, 9], tags)) == 1


@pytest.mark.parametrize(
    ("positions", "runs"),
    [
        ([0, 3.02, 5.99, 9.01, 12], [5]),
        ([0, 3, 6, 60, 63, 66], [3, 3]),
        ([0, 3, 6, 12, 15, 18], [3, 3]),
        ([0, 1, 2, 3, 6, 9, 12], [7]),
        ([0, 90], [1, 1]),
        ([5], [1]),
    ],
)
def test_uneven_positions_are_kept_and_gaps_part_neighbours(tmp_path, positions, runs):
    (series,) = stack(tmp_path, positions)
    assert heights(series) == positions and list(map(len, series.runs())) == runs


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=1, max_size=12))
def test_every_frame_lands_in_one_stack_that_never_repeats_a_position(tmp_path_factory, slices):
    root = tmp_path_factory.getbasetemp()
    (frame,) = read_header(str(save(ct(), root / "one")))
    frames = [
        frame._replace(
            path=f"{frame.path}{index}", sop_uid=str(index), position_mm=(0, 0, z), acquisition_number=number
        )
        for index, (z, number) in enumerate(slices)
    ]
    found, _ = build_series(root, frames, Selection())
    assert sorted(frame for series in found for frame in series.frames) == sorted(frames)
    assert all((np.diff(heights(series)) > 0).all() for series in found)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "reformat"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "reformat"),
        ({"LossyImageCompression": "01"}, "lossy"),
    ],
)
def test_what_is_left_out_of_training_says_why(tmp_path, tags, expected):
    save(ct(**tags), tmp_path / "a")
    (series,) = scan(tmp_path).series
    assert not series.trainable and expected in series.excluded


def test_other_pixels_under_the_same_uid_are_no_copy(tmp_path):
    for seed in range(2):
        save(ct(noisy(anatomy(), 10, seed)), tmp_path / f"realisation {seed}" / "a")
    archive = scan(tmp_path)
    assert (len(archive.series), archive.skipped) == (2, [])


def test_a_copy_counts_once_and_the_labelled_one_wins(tmp_path):
    write_series(tmp_path / "low")
    shutil.copytree(tmp_path / "low", tmp_path / "backup")
    archive = scan(tmp_path)
    assert [(len(series.frames), series.label.dose) for series in archive.series] == [(4, "low")]
    assert [one.reason.startswith("a duplicate of") for one in archive.skipped] == [True] * 4


@pytest.mark.parametrize(
    ("folder", "tags", "expected"),
    [
        ("x", {"PatientID": "7", "IssuerOfPatientID": "A"}, ("7", "id")),
        ("x", {"PatientID": "TRIAL-LDCT-0042"}, ("TRIAL-LDCT-0042", "id")),
        ("x", {"PatientID": "L067_QD"}, ("L067", "id")),
        ("x", {"PatientID": "Anonymous", "PatientName": "L067_QD_3_SHARP"}, ("L067", "name")),
        ("3mm B30/full_3mm/L067/full_3mm", {"PatientID": "", "PatientName": "ANON"}, ("L067", "folder")),
        ("low/17/study2", {"PatientID": "0000", "PatientName": "Anonymized^Patient"}, ("17", "folder")),
        ("low", {"PatientID": "Anonymous", "PatientName": ""}, ("site", "ambiguous")),
    ],
)
def test_patients(tmp_path, folder, tags, expected):
    save(ct(**tags), tmp_path / "site" / folder / "a")
    identity = scan(tmp_path / "site").series[0].identity
    assert (identity.patient, identity.source) == expected


def test_rules_select_and_label(tmp_path):
    write_series(tmp_path / "a", 1, series=1, BodyPartExamined="HEAD")
    write_series(tmp_path / "b", 1, series=2, description="Screening [2]")
    write_series(tmp_path / "c", 1, series=3, ConvolutionKernel="B70f")
    write_series(tmp_path / "d", 1, series=4, SliceThickness=10)
    write_series(tmp_path / "low", 1, series=5)
    rules = (
        Rule(body_part="head", use=False),
        Rule(description="screening [2]", dose="low"),
        Rule(folder="low", dose="full"),
        Rule(kernel="B7?f", use=False),
        Rule(max_thickness_mm=5, use=True),
        Rule(use=False),
    )
    found = scan(tmp_path, selection=Selection(rules=rules)).series
    assert [series.trainable for series in found] == [False, True, False, False, True]
    assert (found[1].label, found[4].label) == (("low", "rule"), ("full", "rule"))


@pytest.mark.parametrize("entry", ["00123", "123", " phantom one ", "PHANTOM^ONE", "Phantom, One"])
def test_an_opt_out_matches_as_people_type_it_and_covers_the_whole_patient(tmp_path, entry):
    write_series(tmp_path / "a", 1, patient="00123", PatientName="Phantom^One")
    write_series(tmp_path / "b", 1, patient="00123", series=2, PatientName="Renamed")
    write_series(tmp_path / "c", 1, patient="1234")
    found = scan(tmp_path, selection=Selection(opt_out=(entry,))).series
    assert [series.trainable for series in found] == [False, False, True]


def test_a_tilted_head_is_one_trainable_stack(real_data):
    (series,) = scan(real_data / "formats/tilted-head").series
    assert series.trainable and len(series.frames) == 6
    assert len({round(step, 1) for step in np.diff(series.offsets_mm)}) > 1
