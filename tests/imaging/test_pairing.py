import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid

from ldct_cli.commands.scan import say_scan
from ldct_client.data.catalogue import update_catalogue
from ldct_client.data.catalogue_summary import summarise
from ldct_client.home import SiteHome
from ldct_client.settings import SiteSettings
from ldct_imaging.archive.pairs.validation import check_slice_pair
from ldct_imaging.archive.scan import scan
from ldct_imaging.archive.selection import Selection
from ldct_imaging.archive.slice_loading import read_pair
from ldct_imaging.dicom.reader import Reader
from tests.support.scans import (
    anatomy,
    create_body_slice,
    create_ct_noise,
    ct,
    files_in,
    noisy,
    plain_hu,
    save,
    with_stored,
    write_alone,
    write_pair,
    write_tcia_patient,
)


@pytest.fixture
def decoded_paths(monkeypatch):
    """The path of every slice that is decoded during the test."""
    paths = []
    read = Reader.read

    def record_read(reader, frame):
        paths.append(frame.path)
        return read(reader, frame)

    monkeypatch.setattr(Reader, "read", record_read)
    return paths


def edit(folder, change):
    for path in files_in(folder):
        dataset = pydicom.dcmread(path)
        change(dataset)
        save(dataset, path)


@pytest.mark.parametrize("layout", ["{patient}/{dose}_3mm", "3mm B30/{dose}_3mm/{patient}/{dose}_3mm"])
@pytest.mark.parametrize("named", [True, False])
def test_mayo_layouts(tmp_path, layout, named):
    """Every patient is Anonymous and lies at the same positions, and partners share no UID or file name."""
    for seed, patient in enumerate(("L067", "L096")):
        low, full = (layout.format(patient=patient, dose=dose) for dose in ("quarter", "full"))
        write_pair(tmp_path, patient, 3, low=low, full=full, seed=seed, PatientID="Anonymous")
        for folder, half in ((low, "QD"), (full, "FD")):
            name = f"{patient}_{half}_3" if named else "Anonymous"
            tags = {"PatientName": name, "StudyInstanceUID": uid.generate_uid()}
            edit(tmp_path / folder, lambda dataset, tags=tags: dataset.update(tags))
        (tmp_path / low / "0.dcm").rename(tmp_path / low / "9.IMA")
    archive = scan(tmp_path)
    assert [(pair.low.patient, pair.full.patient, len(pair.slices)) for pair in archive.pairs] == [
        ("L067", "L067", 3),
        ("L096", "L096", 3),
    ]
    assert all(pair.low.position_mm == pair.full.position_mm for pair in archive.slice_pairs)


def test_tcia_layout(tmp_path):
    root = tmp_path / "LDCT-and-Projection-data"
    write_pair(
        root / "C121", "C121", low="s1/1.000000-Low Dose Images-00959", full="s2/2.000000-full dose images-1"
    )
    save(ct(SOPClassUID=uid.RawDataStorage), root / "C121/s1/3.000000-Low dose projections-2/1-001.dcm")
    save(ct(patient="N005"), root / "N005/s1/1.000000-Full Dose Images-3/1-001.dcm")
    archive = scan(root)
    assert (len(archive.slice_pairs), len(archive.series), len(archive.skipped)) == (4, 3, 1)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"ConvolutionKernel": "LUNG"}, "kernels differ: 'LUNG' and 'STANDARD'"),
        ({"SliceThickness": 1}, "thicknesses differ: 1 and 3 mm"),
        ({"PixelSpacing": [0.8, 0.8]}, "spacings differ: 0.8 and 0.7 mm"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.98, 0.199]}, "orientations differ"),
        ({"SeriesDescription": "low dose ASIR 40"}, "reconstructions differ"),
    ],
)
def test_unpaired_series_names_the_setting_that_differs(tmp_path, tags, expected):
    write_pair(tmp_path, SeriesDescription="FBP")
    edit(tmp_path / "low", lambda dataset: dataset.update(tags))
    archive = scan(tmp_path)
    (reason,) = archive.pairing.unpaired_reasons.values()
    assert not archive.pairs
    assert expected in reason


def test_scan_output_gives_a_reason_for_every_unpaired_low_dose_series(tmp_path, capsys):
    write_alone(tmp_path, "P2", "low", seed=5)
    write_pair(tmp_path / "P3", "P3", seed=3)
    write_pair(tmp_path / "P4", "P4", seed=4)
    edit(tmp_path / "P4/full", lambda dataset: dataset.update({"LossyImageCompression": "01"}))
    summary = summarise(scan(tmp_path), {}, Selection())
    reasons = {
        series["patient"]: series["unpaired_reason"]
        for series in summary["series"]
        if series["dose"] == "low"
    }
    assert reasons == {
        "P2": "the patient has no full-dose series",
        "P3": None,
        "P4": f"compared with {tmp_path / 'P4/full'}, that series is excluded: lossy compression",
    }
    say_scan(summary)
    output = capsys.readouterr().out
    assert reasons["P2"] in output
    assert reasons["P4"] in output


def test_rounded_pixel_spacing_still_pairs(tmp_path):
    write_pair(tmp_path, PixelSpacing=[0.7425, 0.7425])
    edit(tmp_path / "low", lambda dataset: dataset.update({"PixelSpacing": [0.742, 0.742]}))
    assert len(scan(tmp_path).slice_pairs) == 4


@pytest.mark.parametrize("is_anonymous", [False, True])
def test_halves_with_no_common_name_pair_among_many_equal_geometries(tmp_path, is_anonymous):
    for index in range(40):
        full_hu = noisy(anatomy(index), 10, [index, 1])
        for number, hu in ((index, full_hu), (99 - index, noisy(full_hu, 30, [index, 2]))):
            dataset = ct(hu, patient="Anonymous" if is_anonymous else f"ID{number}", series=number)
            save(dataset, tmp_path / "data" / f"{number}.dcm")
    archive = scan(tmp_path / "data")
    numbers = [
        (int(Path(pair.low.path).stem), int(Path(pair.full.path).stem)) for pair in archive.slice_pairs
    ]
    assert sorted(numbers) == [(number, 99 - number) for number in range(60, 100)]
    assert all(pair.low.patient == pair.full.patient for pair in archive.pairs)


@pytest.mark.parametrize("is_anonymous", [False, True])
def test_lone_series_with_equal_geometry_cost_a_bounded_number_of_decodes(
    tmp_path, decoded_paths, is_anonymous
):
    for index in range(100):
        dose, sigma_hu = ("low", 30) if index % 2 else ("full", 10)
        patient = "Anonymous" if is_anonymous else f"ID{index}"
        dataset = ct(
            noisy(anatomy(index), sigma_hu, index), patient=patient, series=index, description=f"{dose} dose"
        )
        save(dataset, tmp_path / "data" / f"{index}.dcm")
    assert not scan(tmp_path / "data").pairs
    assert len(decoded_paths) <= 10 * 100


def test_compressed_series_that_is_not_hounsfield_is_skipped(tmp_path):
    for index in range(3):
        dataset = ct(
            create_body_slice(index, 256) + create_ct_noise(8, index, 256), index=index, RescaleIntercept=0
        )
        dataset.PixelSpacing = [1.5, 1.5]
        dataset.compress(uid.RLELossless)
        dataset.save_as(tmp_path / f"{index}.dcm", enforce_file_format=True)
    archive = scan(tmp_path)
    assert not archive.series
    assert ["not HU" in skipped.reason for skipped in archive.skipped] == [True] * 3


def test_rescan_decodes_only_changed_series(tmp_path, decoded_paths):
    settings = SiteSettings(data=write_tcia_patient(tmp_path / "data", shift_mm=3))
    write_alone(settings.data, "P2", "full")
    home = SiteHome.create(tmp_path / "home", settings)
    expected_pairs = update_catalogue(home, settings).archive.slice_pairs
    assert len(expected_pairs) == 12
    decoded_paths.clear()
    modified_ns = home.catalogue_path.stat().st_mtime_ns
    update_catalogue(home, settings)
    assert not decoded_paths
    assert home.catalogue_path.stat().st_mtime_ns == modified_ns
    write_alone(settings.data, "P3", "full", seed=1)
    assert update_catalogue(home, settings).archive.slice_pairs == expected_pairs
    assert {Path(path).parts[-3] for path in decoded_paths} == {"P3"}


def test_a_missing_slice_loses_only_its_own_pair(tmp_path):
    (write_pair(tmp_path) / "full" / "1.dcm").unlink()
    assert [pair.low.position_mm[2] for pair in scan(tmp_path).slice_pairs] == [0, 20, 30]


@pytest.mark.parametrize(
    ("change", "expected"),
    [(lambda stored: np.roll(stored, 2, 0), "anatomy"), (lambda stored: stored + 30, "means differ")],
)
def test_pixels_that_differ_by_more_than_noise_are_refused(tmp_path, change, expected):
    edit(
        write_pair(tmp_path, size=128) / "low",
        lambda dataset: with_stored(dataset, change(dataset.pixel_array)),
    )
    archive = scan(tmp_path)
    assert not archive.pairs and expected in archive.pairing.refused_pairs[0].reason
    assert all(series.trainable for series in archive.series)


def test_pixels_override_swapped_labels(tmp_path):
    (pair,) = scan(write_pair(tmp_path, low="full", full="low")).pairs
    assert Path(pair.low.frames[0].path).parent.name == "full"


def test_new_pixels_under_the_old_header_pair_up_but_a_copy_does_not(tmp_path):
    shutil.rmtree(write_pair(tmp_path) / "low")
    shutil.copytree(tmp_path / "full", tmp_path / "low")
    assert "identical" in scan(tmp_path).pairing.refused_pairs[0].reason
    edit(tmp_path / "low", lambda dataset: with_stored(dataset, noisy(dataset.pixel_array, 30, 0)))
    assert len(scan(tmp_path).slice_pairs) == 4


def test_halves_with_different_ids_become_one_patient_who_can_opt_out_by_either(tmp_path):
    edit(
        write_pair(tmp_path) / "low", lambda dataset: dataset.update({"PatientID": "Z9", "PatientName": "Z9"})
    )
    assert [series.patient for series in scan(tmp_path).series] == ["P1", "P1"]
    for name in ("P1", "Z9"):
        archive = scan(tmp_path, selection=Selection(opt_out=(name,)))
        assert not archive.pairs and not any(series.trainable for series in archive.series)


def test_one_bad_slice_is_caught_when_it_is_read(tmp_path):
    write_pair(tmp_path, count=8)
    save(ct(noisy(anatomy(77), 30, 0), series=1, index=0, z=0), tmp_path / "low" / "0.dcm")
    with Reader() as reader:
        outcomes = [read_pair(pair, reader) for pair in scan(tmp_path).slice_pairs]
    assert "not a pair" in outcomes[0].reason and not any(
        hasattr(outcome, "reason") for outcome in outcomes[1:]
    )


def test_real_mayo_pairs_pass_and_fail_when_moved_by_a_pixel(real_data):
    archive = scan(real_data / "mayo")
    assert len(archive.slice_pairs) == 36
    assert {series.patient for series in archive.series} == {"L096", "L143", "L192", "L286"}
    with Reader() as reader:
        for pair in archive.slice_pairs:
            (low,), (full,) = read_pair(pair, reader)
            assert (low.hu == plain_hu(pair.low.path)).all()
            assert "anatomy" in check_slice_pair(low._replace(hu=np.roll(low.hu, 1, 0)), full).error
