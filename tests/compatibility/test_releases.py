"""Everything that a release stored opens in this version, and a newer format is refused by name."""

import calendar
import json
import os
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

from ldct_client.data.snapshot import Snapshot
from ldct_client.federation.job_store import JobFolder, list_requests
from ldct_client.federation.worker import SiteWorker
from ldct_client.governance.audit_log import AuditLog
from ldct_client.governance.privacy_budget import PrivacyBudget
from ldct_client.home import SiteHome
from ldct_client.training.round_checkpoints import latest_state
from ldct_core.errors import FedctError
from ldct_imaging.sinogram import read_sinogram
from ldct_models.denoise import denoise_files
from ldct_models.model_file import load_model
from ldct_models.report.schema import Report
from ldct_protocol.schemas.invitation import Invitation
from ldct_protocol.schemas.messages import Instruction
from ldct_protocol.security.keys import new_key, private_pem
from ldct_server.backup import restore
from ldct_server.home import ServerHome
from ldct_server.jobs.checkpoints import Checkpoints
from ldct_server.membership.certificate_authority import new_authority
from tests.compatibility.record_release import ROOT
from tests.support.programs import fedct, fedct_json
from tests.support.scans import files_in, plain_hu

RELEASES = sorted(Path(__file__).with_name("releases").glob("*.zip"))
UNSTORED_KEYS = {"now", "online", "concerns", "notes", "terms"}
"""Commands derive these from the clock, or word them anew."""


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def recorded(request, tmp_path, monkeypatch):
    """Unpack a release's files into the working directory, give them new keys, and return its expected.json."""
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(request.param) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member))
            if path.name in ("site.toml", "snapshot.json", "expected.json"):
                path.write_text(path.read_text().replace(str(ROOT), str(tmp_path)))
            timestamp = 0 if member.filename.startswith("data/") else calendar.timegm(member.date_time)
            os.utime(path, (timestamp, timestamp))
    certificate, key = new_authority()
    with zipfile.ZipFile("backup.zip", "a") as backup:
        for name, content in {"authority.pem": certificate, "authority.key": key}.items():
            backup.writestr(name, content)
            Path("coordinator", name).write_bytes(content)
    Path("north/authority.pem").write_bytes(certificate)
    Path("north/site.key").write_bytes(private_pem(new_key()))
    return json.loads(Path("expected.json").read_text())


def assert_contains(actual, expected, location):
    """Keys may have been added to `actual`. Every value in `expected` must be unchanged."""
    if isinstance(expected, dict):
        for key in expected.keys() - UNSTORED_KEYS:
            assert_contains(actual[key], expected[key], f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            assert_contains(actual_item, expected_item, f"{location}[{index}]")
    else:
        assert actual == (pytest.approx(expected, rel=1e-3) if isinstance(expected, float) else expected), (
            location
        )


def test_commands_print_what_the_release_printed(recorded):
    for command, expected in recorded["outputs"].items():
        assert_contains(fedct_json(*command.split()), expected, command)


def test_audit_logs_verify_and_keep_the_digest_of_each_job(recorded):
    fedct("server", "audit", "verify", "--home", "coordinator")
    home = SiteHome(Path("north"))
    assert AuditLog(home).verify().entries > 10
    digests = {request.job.digest for request in list_requests(home)}
    assert len(digests) == len(recorded["jobs"])
    assert all(digest in home.audit_path.read_text() for digest in digests)


@pytest.mark.parametrize("from_backup", [False, True])
def test_paused_job_resumes_from_its_checkpoint_and_optimiser_state(recorded, from_backup):
    job_id = recorded["jobs"]["paused"]
    server_home = (
        restore(Path("backup.zip"), Path("restored")) if from_backup else ServerHome(Path("coordinator"))
    )
    with server_home.workspace() as workspace:
        row = workspace.store.jobs.get(job_id)
        weights, moments = Checkpoints(workspace, job_id, row.job).resume(row.round)
    assert all(np.any(moment) for moment in moments.values())
    home = SiteHome(Path("north"))
    job_store = JobFolder(home, job_id)
    assert job_store.last_sent().masked == row.round
    with closing(SiteWorker(home)) as worker:
        worker.train(Instruction(job_id=job_id, job=row.job, round=row.round + 1, masked=True), weights)
    round_number, state = latest_state(job_store.work_folder)
    assert state["optimiser.steps.0"] == round_number * row.job.local_steps == (row.round + 1) * 2


@pytest.mark.usefixtures("recorded")
def test_model_reproduces_its_images_and_recognises_its_output_directory():
    model = load_model("model.safetensors")
    for source, output in zip(files_in("data/low"), files_in("denoised"), strict=True):
        assert np.abs(model.denoise(plain_hu(source)) - plain_hu(output)).max() < 0.6
    assert denoise_files(model, "data/low", "denoised").already_done == 3


@pytest.mark.usefixtures("recorded")
def test_other_formats_open():
    home = SiteHome(Path("north"))
    assert 0 < PrivacyBudget(home, home.settings().policy).spent <= 4
    assert Invitation.decode(Path("invitation.txt").read_text()).site == "east"
    sinogram = read_sinogram("sinogram.npz")
    assert sinogram.header.patient == "P017"
    assert sinogram.integrals[1, 7, 15] == pytest.approx(2.55)
    reports = [Report.model_validate_json(path.read_bytes()) for path in Path().rglob("report.json")]
    assert [len(report.checks) > 5 for report in reports] == [True] * 3


def read_site_files(job_ids):
    home = SiteHome(Path("north"))
    list_requests(home)
    PrivacyBudget(home, home.settings().policy)
    JobFolder(home, job_ids["completed"]).comparison()
    paused = JobFolder(home, job_ids["paused"])
    paused.last_sent()
    Snapshot.load(paused.snapshot_path)
    latest_state(paused.work_folder)


@pytest.mark.parametrize("name", ["request", "sent", "comparison", "privacy", "snapshot"])
def test_newer_json_format_is_refused_by_name(recorded, name):
    for path in Path("north").rglob(f"{name}.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99, "new_key": 1}))
    with pytest.raises(FedctError, match=rf"{name}\.json has format 99.*Upgrade FedCT"):
        read_site_files(recorded["jobs"])


@pytest.mark.parametrize("content", ["", "[1]", '{"id": 1}'])
def test_damaged_job_request_is_named(recorded, content):
    next(Path("north").rglob("request.json")).write_text(content)
    with pytest.raises(FedctError, match=r"request\.json is damaged"):
        read_site_files(recorded["jobs"])


def test_newer_training_state_is_refused_and_not_deleted(recorded):
    path = max(Path("north").rglob("state-*.safetensors"))
    path.write_bytes(safetensors.torch.save({}, {"format_version": "99"}))
    with pytest.raises(FedctError, match="has format 99"):
        read_site_files(recorded["jobs"])
    assert path.exists()


@pytest.mark.usefixtures("recorded")
@pytest.mark.parametrize(
    ("database", "command"), [("catalogue.db", "scan"), ("node/queue.db", "site route status")]
)
def test_newer_site_database_is_refused_by_name(database, command):
    with closing(sqlite3.connect(Path("north", database))) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "has format 99" in fedct(*command.split(), "--home", "north", code=1).stderr
