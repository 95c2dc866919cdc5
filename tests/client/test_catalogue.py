import shutil
from collections import Counter

import pytest

from ldct_client.data import catalogue
from ldct_client.data.catalogue import update_catalogue
from ldct_client.data.snapshot import Snapshot
from ldct_core.errors import FedctError
from ldct_imaging.archive.scan import scan
from ldct_imaging.dicom.reader import Reader
from ldct_protocol.schemas.job import Role
from tests.support.federation import site_home, tiny_job
from tests.support.scans import anatomy, ct, enhanced, files_in, save, write_pair, write_series, write_site


@pytest.fixture
def home(tmp_path):
    (tmp_path / "data").mkdir()
    return site_home(tmp_path / "home", tmp_path / "data")


def update(home):
    return update_catalogue(home, home.settings())


def contents(archive):
    return [series.frames for series in archive.series], archive.slice_pairs, archive.skipped


def test_a_rescan_opens_only_what_changed_and_equals_a_fresh_scan(home, tmp_path, monkeypatch):
    data = write_site(tmp_path / "data")
    save(enhanced([anatomy()] * 2, [None, 0]), data / "caf\udce9" / "enhanced")
    (data / "notes.txt").write_text("notes")
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files_in(data)}
    first = update(home).archive

    opened, frames_in = [], catalogue.frames_in
    monkeypatch.setattr(catalogue, "frames_in", lambda path: opened.append(path) or frames_in(path))
    with monkeypatch.context() as patch:
        patch.setattr(Reader, "read", lambda self, frame: opened.append(frame.path))
        assert contents(update(home).archive) == contents(first) and not opened
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files_in(data)} == before

    changed = [save(ct(patient="new"), data / "new.dcm"), save(ct(patient="other"), data / "P0-0/low/0.dcm")]
    shutil.rmtree(data / "P0-1")
    assert contents(update(home).archive) == contents(scan(data))
    assert sorted(opened) == sorted(map(str, changed))
    assert b"P0-1/" not in home.catalogue_path.read_bytes()


def test_splits_are_by_patient_and_never_change_as_data_is_added(home, tmp_path):
    earlier = {}
    for number in range(20):
        write_series(tmp_path / "data" / str(number), 1, patient=f"P{number}")
        splits = update(home).splits
        assert splits.items() >= earlier.items()
        earlier = splits
    assert Counter(earlier.values()) == {"train": 16, "validation": 2, "test": 2}


def test_the_few_patients_with_pairs_get_their_own_validation_patient(home, tmp_path):
    for number in range(10):
        write_series(tmp_path / "data" / str(number), 1, patient=f"routine {number}")
    write_site(tmp_path / "data", patients=2)
    snapshot = Snapshot.take(update(home), tiny_job(), Role())
    assert snapshot.held_out == "patients" and len(snapshot.train["pairs"]) == len(snapshot.validation) == 3
    assert {entry.patient for entry in snapshot.train["pairs"]}.isdisjoint(
        entry.patient for entry in snapshot.validation
    )


def test_a_test_patient_is_neither_trained_nor_validated_on(home, tmp_path):
    write_site(tmp_path / "data", patients=5, count=1)
    found = update(home)
    (tested,) = (patient for patient, split in found.splits.items() if split == "test")
    snapshot = Snapshot.take(found, tiny_job(), Role())
    assert {entry.patient for entry in snapshot.train["pairs"] + snapshot.validation} == set(found.splits) - {
        tested
    }


def test_one_patient_holds_out_positions_across_kernels_with_a_margin(home, tmp_path):
    for seed, kernel in enumerate(("B30f", "D45f")):
        write_pair(tmp_path / "data" / kernel, count=20, seed=seed, step_mm=2, ConvolutionKernel=kernel)
    snapshot = Snapshot.take(update(home), tiny_job(), Role())
    trained, held = (
        {entry.frames[0].position_mm[2] for entry in part}
        for part in (snapshot.train["pairs"], snapshot.validation)
    )
    assert snapshot.held_out == "slices" and len(snapshot.validation) == 2 * len(held) == 4
    assert min(abs(one - other) for one in trained for other in held) >= 3


def test_two_adjoining_slices_do_not_cost_a_paired_site_its_validation(home, tmp_path):
    for seed, (count, step_mm) in enumerate(((2, 3), (2, 50))):
        write_pair(
            tmp_path / "data" / str(seed),
            count=count,
            seed=seed,
            step_mm=step_mm,
            ConvolutionKernel=f"B{seed}",
        )
    assert Snapshot.take(update(home), tiny_job(), Role()).held_out == "slices"


def test_a_single_slice_trains_without_validation(home, tmp_path):
    write_pair(tmp_path / "data", count=1)
    snapshot = Snapshot.take(update(home), tiny_job(), Role())
    assert (len(snapshot.train["pairs"]), snapshot.held_out) == (1, "none")


def test_a_damaged_catalogue_is_named(home):
    home.catalogue_path.write_bytes(b"damaged" * 100)
    with pytest.raises(FedctError, match=r"catalogue\.db cannot be used"):
        update(home)
