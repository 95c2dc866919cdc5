"""Pairs whose headers or z positions disagree, as in TCIA's LDCT-and-Projection-data."""

from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from ldct_client.data.example_ref import Entry
from ldct_core.progress import silent
from ldct_imaging.archive.pairs.alignment import Neighbours
from ldct_imaging.archive.pairs.validation import check_slice_pair
from ldct_imaging.archive.scan import organise, read_headers, scan
from ldct_imaging.archive.selection import Selection
from ldct_imaging.archive.slice_loading import CachingReader, read_pair
from ldct_imaging.dicom.frames import Skipped
from ldct_imaging.image import Image
from ldct_models.data.examples import PADDING
from ldct_models.data.kinds import pools
from ldct_models.evaluation.paired_slices import map_pairs
from tests.support.scans import (
    create_body_slice,
    create_ct_noise,
    create_exposure,
    plain_hu,
    write_stack,
    write_tcia_patient,
)


def create_image(hu):
    return Image(hu.astype(np.float32), np.zeros(hu.shape, bool))


def list_file_names(archive):
    return [(Path(pair.low.path).name, Path(pair.full.path).name) for pair in archive.slice_pairs]


def check_offset_slice(offset_mm, neighbour_positions_mm=(-3, 3)):
    low = create_image(create_body_slice(30 + offset_mm) + create_ct_noise(25, 0))
    full, *others = (
        create_image(create_body_slice(30 + position) + create_ct_noise(10, 10 + position))
        for position in (0, *neighbour_positions_mm)
    )
    return check_slice_pair(low, full, Neighbours(others, [0, *neighbour_positions_mm], 5))


@pytest.mark.parametrize("shift_mm", [0, 3, -3, 9, -9, 500])
def test_tcia_headers_give_every_slice_its_true_partner(tmp_path, shift_mm):
    archive = scan(write_tcia_patient(tmp_path, shift_mm=shift_mm))
    assert list_file_names(archive) == [(f"{index:02d}.dcm",) * 2 for index in range(12)]
    assert len({series.patient for series in archive.series}) == 1
    assert archive.pairs[0].moved_slice_count == (12 if shift_mm else 0)


@pytest.mark.parametrize("shift_mm", [3, -9])
def test_moved_slices_without_a_true_partner_stay_unpaired(tmp_path, shift_mm):
    write_tcia_patient(tmp_path, shift_mm=shift_mm)
    for index in (0, 11):
        (tmp_path / f"L001/Full Dose Images/{index:02d}.dcm").unlink()
    assert list_file_names(scan(tmp_path)) == [(f"{index:02d}.dcm",) * 2 for index in range(1, 11)]


def test_interleaved_slices_are_no_pair(tmp_path):
    write_tcia_patient(tmp_path, max_offset_mm=0, shift_mm=3)
    for index in range(12):
        (
            tmp_path
            / "L001"
            / ("Full Dose Images" if index % 2 == 0 else "Low Dose Images")
            / f"{index:02d}.dcm"
        ).unlink()
    archive = scan(tmp_path)
    assert not archive.pairs
    assert "anatomy" in next(iter(archive.pairing.unpaired_reasons.values()))


def test_uniform_phantom_keeps_its_stated_positions(tmp_path):
    for name, sigma_hu in (("low", 20), ("full", 16)):
        slices = [create_body_slice(0) + create_ct_noise(sigma_hu, [sigma_hu, index]) for index in range(9)]
        write_stack(tmp_path / name, slices)
    (pair,) = scan(tmp_path).pairs
    assert (len(pair.slices), pair.moved_slice_count, pair.max_offset_mm) == (9, 0, 0)


@pytest.mark.parametrize("neighbour_positions_mm", [(-3, 3), (3, 6), (-6, -3)])
@pytest.mark.parametrize("offset_mm", [-1.0, 0.0, 0.4, 1.2])
def test_check_slice_pair_measures_sub_slice_offset(offset_mm, neighbour_positions_mm):
    check = check_offset_slice(offset_mm, neighbour_positions_mm)
    assert check.error == ""
    assert check.offset_mm == pytest.approx(offset_mm, abs=0.25)


@pytest.mark.parametrize("offset_mm", [-3, 3, 9])
def test_check_slice_pair_refuses_whole_slice_offset(offset_mm):
    assert "anatomy" in check_offset_slice(offset_mm).error


def test_check_slice_pair_refuses_whole_slice_offset_under_heavy_noise():
    low = create_image(create_body_slice(33, 256) + create_ct_noise(250, 0, 256))
    full, *others = (
        create_image(create_body_slice(z_mm, 256) + create_ct_noise(10, z_mm, 256)) for z_mm in (30, 27, 33)
    )
    assert "z positions" in check_slice_pair(low, full, Neighbours(others, [0, -3, 3], 5)).error


@pytest.mark.parametrize(("radius_px", "enhancement_hu"), [(14, 120), (50, 30)])
def test_contrast_phases_are_no_pair(radius_px, enhancement_hu):
    full_hu = create_body_slice(0, 256) + create_ct_noise(10, 1, 256)
    low_hu = full_hu + create_ct_noise(20, 2, 256)
    rows, columns = np.indices(low_hu.shape)
    enhancement = enhancement_hu * gaussian_filter(1.0 * (np.hypot(rows - 90, columns - 128) < radius_px), 1)
    assert check_slice_pair(create_image(low_hu), create_image(full_hu)).error == ""
    assert "contrast" in check_slice_pair(create_image(low_hu + enhancement), create_image(full_hu)).error


def test_training_target_shows_the_low_dose_position_without_the_rim(tmp_path):
    ((series, examples),) = pools(scan(write_tcia_patient(tmp_path)), "hu-image")["pairs"]
    entry = Entry(series.patient, examples[10], "pair")
    with CachingReader() as reader:
        low_plane, target = entry.decode(reader).planes()
    is_valid = target != PADDING
    radius = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 128)] * 2))
    assert entry.planes == 2
    assert is_valid[radius < 1].all()
    assert not is_valid[radius > 1.15].any()
    assert (low_plane[~is_valid] == PADDING).all()
    expected_hu = create_body_slice(30 + 10 / 11)
    assert (plain_hu(examples[10][1].path) - expected_hu)[is_valid].std() > 16
    assert (target - expected_hu)[is_valid].std() < 13


def test_scores_use_the_untouched_full_dose_image(tmp_path):
    def is_untouched(pair):
        expected_hu = plain_hu(pair.frame.path.replace("Low Dose Images", "Full Dose Images"))
        return pair.measured.all() and np.array_equal(pair.full[0], expected_hu)

    results, skipped = map_pairs(is_untouched, write_tcia_patient(tmp_path), "hu-image", None, None, silent)
    assert results == [True] * 12
    assert not skipped


def test_aligned_pair_needs_no_neighbours(tmp_path):
    write_stack(tmp_path / "low", create_exposure(25, 1))
    write_stack(tmp_path / "full", create_exposure(10, 2))
    assert [len(frames) for frames in scan(tmp_path).pairs[0].get_example_frames()] == [2] * 6


def test_real_tcia_gives_six_patients_and_all_pairs(real_data):
    archive = scan(real_data / "tcia")
    assert len({series.patient for series in archive.series}) == 6
    assert len(archive.slice_pairs) == 288
    assert all(pair.low.position_mm[2] == pair.full.position_mm[2] for pair in archive.slice_pairs)
    with CachingReader() as reader:
        for pair in archive.pairs:
            for frames in pair.get_example_frames()[::23]:
                assert not isinstance(read_pair(frames, reader), Skipped)


@pytest.mark.parametrize(("patient", "shift_mm"), [("L019", 3), ("L077", -9)])
def test_real_tcia_with_moved_positions_gives_no_wrong_partner(real_data, patient, shift_mm):
    directory = (real_data / "tcia" / patient).resolve()
    frames = sorted(read_headers(directory)[0], key=lambda frame: frame.position_mm[2])[:20]
    true_z_mm = {frame.path: frame.position_mm[2] for frame in frames}
    moved_frames = [
        frame._replace(
            position_mm=(*frame.position_mm[:2], frame.position_mm[2] + shift_mm * ("Low" in frame.path))
        )
        for frame in frames
    ]
    pairs = organise(directory, moved_frames, [], Selection(), {}).slice_pairs
    assert len(pairs) == 10
    assert all(true_z_mm[pair.low.path] == true_z_mm[pair.full.path] for pair in pairs)
