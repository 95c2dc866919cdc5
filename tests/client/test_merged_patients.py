"""Stored splits and running jobs when patients turn out to be one, or were stored by an earlier release."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from ldct_client.data.catalogue import update_catalogue
from ldct_client.data.snapshot import Snapshot
from ldct_client.federation.job_store import JobFolder
from ldct_client.federation.worker import SiteWorker
from ldct_client.opt_out.registry import opt_out
from ldct_core.errors import FedctError
from ldct_models.networks.denoiser import Denoiser
from ldct_protocol.schemas.messages import Instruction
from ldct_simulation.dataset_split import TEST, Split, divide
from tests.support.federation import JOB_ID, TINY, site_home, tiny_job
from tests.support.scans import anatomy, ct, save, write_pair, write_series, write_site

WEIGHTS = Denoiser("hu-image", TINY).weights()
FORMAT_3_LENGTHS = {"entry": 5, "frame": 10, "acquisition": 18}


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def home(tmp_path, data):
    return site_home(tmp_path / "home", data)


def store_splits(home, splits):
    """Write the table as the first release did."""
    with closing(sqlite3.connect(home.catalogue_path)) as database, database:
        database.execute("CREATE TABLE splits (patient BLOB PRIMARY KEY, split TEXT NOT NULL)")
        database.executemany(
            "INSERT INTO splits VALUES (?, ?)", [(name.encode(), splits[name]) for name in splits]
        )


def get_splits(home):
    archive, splits = update_catalogue(home, home.settings())
    return {series.patient: splits[series.patient] for series in archive.series}


def train_round(worker, round_number):
    return worker.train(Instruction(job_id=JOB_ID, job=tiny_job(), round=round_number), WEIGHTS)


def load_snapshot(home):
    return Snapshot.load(JobFolder(home, JOB_ID).snapshot_path)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ({"A/7": "test"}, "test"),
        ({"A/7": "test", "7": "train"}, "train"),
        ({"A/7": "train", "7": "validation"}, "train"),
        ({"A/7": "validation", "7": "test"}, "validation"),
        ({"7": "test", "Anonimo": "train"}, "train"),
        ({"B/007": "test"}, "test"),
    ],
)
def test_stored_split_survives_rename_and_merge(home, data, stored, expected):
    write_series(data / "a", 1, patient="7", IssuerOfPatientID="A")
    write_series(data / "b", 1, patient="7", series=2)
    write_series(data / "c", 1, patient="7", series=3, PatientID="Anonimo")
    store_splits(home, stored)
    assert get_splits(home) == get_splits(home) == {"7": expected}


def test_patients_trained_under_one_placeholder_are_never_held_out(home, data):
    for index in range(5):
        write_series(data / f"case{index}", 1, patient=str(index), PatientID="Anonimo", PatientName="Anonimo")
    store_splits(home, {"Anonimo": "train"})
    assert list(get_splits(home).values()) == ["train"] * 5


def test_merged_split_outlives_the_series_that_caused_the_merge(home, data):
    write_series(data / "a", 1, patient="7")
    write_series(data / "b", 1, patient="7", series=2, PatientID="8")
    store_splits(home, {"7": "train", "8": "test"})
    assert get_splits(home) == {"7": "train"}
    shutil.rmtree(data / "a")
    assert get_splits(home) == {"8": "train"}


def test_running_job_drops_held_out_part_of_merged_patient(home, data):
    write_site(data, patients=5, count=1)
    with closing(SiteWorker(home)) as worker:
        assert train_round(worker, 1)[0].validation
        before = load_snapshot(home)
        validated = before.validation[0].patient
        save(ct(patient=before.train["pairs"][0].patient, series=99, PatientID=validated), data / "link")
        assert get_splits(home)[min(validated, before.train["pairs"][0].patient)] == "train"
        assert train_round(worker, 2)[0].validation is None
    after = load_snapshot(home)
    assert (len(after.train["pairs"]), after.validation, after.test) == (3, [], before.test)


def test_running_job_obeys_opt_out_by_name_that_only_later_data_has(home, data):
    write_site(data, patients=3, count=1)
    with closing(SiteWorker(home)) as worker:
        train_round(worker, 1)
        patient = load_snapshot(home).train["pairs"][0].patient
        save(ct(anatomy(77), patient=patient, series=99, PatientName="Doe^Jane"), data / "later")
        opt_out(home, ["Jane Doe"])
        train_round(worker, 2)
    assert len(list(home.cache_folder.glob("*.slice"))) == 2


def convert_to_format_3(path, rename_patient):
    values = json.loads(path.read_text())
    values["aliases"] = {}
    for entries in (*values["train"].values(), values["validation"], values["test"]):
        for entry in entries:
            del entry[FORMAT_3_LENGTHS["entry"] :]
            for frame in entry[1]:
                del frame[FORMAT_3_LENGTHS["frame"] :]
                del frame[-1][FORMAT_3_LENGTHS["acquisition"] :]
            issuer, _, name = entry[1][0][-1][1:4]
            entry[0] = rename_patient(entry[0], issuer)
            values["aliases"][entry[0]] = [entry[0].lower(), name.replace("^", " ").lower(), "low", "data"]
    del values["reconciled_with"]
    path.write_text(json.dumps(values | {"format_version": 3}))


def test_job_with_format_3_snapshot_resumes_and_obeys_opt_outs(home, data):
    for seed, name in enumerate(["Doe^Jane^Marie", "Roe^Al", "Poe^Bo"]):
        write_pair(data / f"d{seed}", f"P{seed}", 1, seed=seed, PatientName=name, IssuerOfPatientID="A")
    with closing(SiteWorker(home)) as worker:
        train_round(worker, 1)
        expected_update = train_round(worker, 2)[1]
    convert_to_format_3(JobFolder(home, JOB_ID).snapshot_path, lambda patient, issuer: f"{issuer}/{patient}")
    for entry, expected in (("Jane M. Doe", {"A/P1", "A/P2"}), ("Al Low", {"A/P0", "A/P1", "A/P2"})):
        assert {
            example.patient for example in load_snapshot(home).without([entry]).list_entries()
        } == expected
    with closing(SiteWorker(home)) as worker:
        assert (train_round(worker, 2)[1] == expected_update).all()


def test_simulated_split_holds_out_every_part_of_patient_named_by_any_id(data, tmp_path):
    for patient in "789":
        write_series(data / f"{patient}a", 1, patient=patient, IssuerOfPatientID="A")
        write_series(data / f"{patient}b", 1, patient=patient, series=2)
    write_series(data / "7c", 1, patient="7", series=3, PatientID="ER1")
    for index, name in enumerate(["7", "A/7", "er1"]):
        division = divide(Split(data, 2, test_patients=[name]), tmp_path / str(index))
        assert division.patients[TEST] == ["7"]
        assert sorted(path.name for path in division.folders[TEST].iterdir()) == ["7a", "7b", "7c"]
    write_series(data / "other", 1, patient="other", PatientID="6", IssuerOfPatientID="A")
    write_series(data / "another", 1, patient="another", PatientID="6", IssuerOfPatientID="B")
    with pytest.raises(FedctError, match="A/6, B/6"):
        divide(Split(data, 2, test_patients=["6"]), tmp_path / "ambiguous")
