import json
import shutil
from contextlib import closing
from datetime import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate

from ldct_client.data import snapshot as snapshot_module
from ldct_client.data.example_ref import Entry
from ldct_client.data.slice_cache import SliceCache
from ldct_client.data.snapshot import Snapshot
from ldct_client.federation.client_app import build_client_app, handler_for
from ldct_client.federation.errors import AbsentError
from ldct_client.federation.job_store import JobFolder
from ldct_client.federation.worker import SiteWorker
from ldct_client.governance.policy import Policy
from ldct_client.opt_out.enforcement import watch_opt_outs
from ldct_client.opt_out.registry import opt_out
from ldct_core.settings import write_toml
from ldct_imaging.archive.scan import scan
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.trainer import Trainer
from ldct_protocol.flower import Message
from ldct_protocol.flower.local_grid import LocalGrid
from ldct_protocol.flower.serialisation import bare_context, pack, unpack_reply
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Absent, Action, Instruction
from tests.support.federation import JOB_ID, TINY, site_home, tiny_job
from tests.support.programs import wait_for
from tests.support.scans import ct, plain_hu, save, write_pair, write_site

WEIGHTS = Denoiser("hu-image", TINY).weights()


def asking(number=0, **job):
    return Instruction(job_id=JOB_ID, job=tiny_job(**job), round=number)


@pytest.fixture
def home(tmp_path):
    return site_home(tmp_path / "home", write_site(tmp_path / "data", patients=3))


@pytest.fixture
def worker(home):
    with closing(SiteWorker(home)) as worker:
        yield worker


@pytest.fixture
def seen(monkeypatch):
    """The examples of each call to the trainer."""
    calls, train = [], Trainer.train

    def spy(self, data, *rest):
        calls.append({example.planes().tobytes() for example in data["pairs"]})
        return train(self, data, *rest)

    monkeypatch.setattr(Trainer, "train", spy)
    return calls


def cached(home):
    return sorted(home.cache_folder.glob("*.slice"))


def training_patient(home):
    return Snapshot.load(JobFolder(home, JOB_ID).snapshot_path).train["pairs"][0].patient


def test_a_restart_changes_nothing_and_a_dropped_round_rolls_back(home, worker):
    def update(who, number):
        return who.train(asking(number), WEIGHTS)[1].tobytes()

    first, second = update(worker, 1), update(worker, 2)
    assert update(worker, 2) == second
    assert update(SiteWorker(home), 2) == second
    assert update(worker, 1) == first
    for state in home.jobs_folder.rglob("state-*"):
        state.write_bytes(b"cut")
    assert update(worker, 2) != second


def test_a_snapshot_of_format_1_carries_on(home, worker):
    expected = worker.train(asking(1), WEIGHTS)[1]
    path = JobFolder(home, JOB_ID).snapshot_path
    new = json.loads(path.read_text())
    old = {key: new[key] for key in ("held_out", "scans", "seed")}
    old["aliases"] = {patient: [patient.lower()] for patient in new["aliases"]}
    old |= {"format_version": 1, "objective": "pairs", "slices": 6}
    old |= {
        "train": [entry[:2] for entry in new["train"]["pairs"]],
        "validation": [entry[:2] for entry in new["validation"]],
    }
    path.write_text(json.dumps(old))
    assert (SiteWorker(home).train(asking(1), WEIGHTS)[1] == expected).all()


def test_a_job_keeps_its_snapshot_while_data_arrives(home, worker, tmp_path, seen):
    assert worker.prepare(asking()).objectives == {"pairs": 6}
    write_site(tmp_path / "data", patients=1, seed=1)
    SiteWorker(home).train(asking(1), WEIGHTS)
    assert len(seen[0]) == 6
    assert worker.prepare(asking().model_copy(update={"job_id": "f" * 12})).objectives == {"pairs": 9}


def test_an_opt_out_purges_the_cache_and_leaves_the_running_job(home, worker, seen):
    worker.train(asking(1), WEIGHTS)
    assert len(cached(home)) == 9
    opt_out(home, [training_patient(home).lower()])
    assert not cached(home)
    worker.train(asking(2), WEIGHTS)
    assert len(seen[1]) == 3 and seen[1] < seen[0] and len(cached(home)) == 6


@pytest.mark.parametrize("moment", ["before the steps", "after the steps"])
def test_an_opt_out_in_the_middle_of_a_round_voids_its_update(home, worker, monkeypatch, moment):
    worker.prepare(asking())
    patient, train = training_patient(home), Trainer.train

    def interrupted(*arguments):
        if moment == "before the steps":
            opt_out(home, [patient])
        loss = train(*arguments)
        opt_out(home, [patient])
        return loss

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train", interrupted)
        _, sent = worker.train(asking(1), WEIGHTS)
    assert (sent == SiteWorker(home).train(asking(1), WEIGHTS)[1]).all()


def test_slices_prefetched_after_opt_out_are_purged_during_pause(home, worker, monkeypatch):
    worker.prepare(asking())
    patient = training_patient(home)
    entries = Snapshot.load(JobFolder(home, JOB_ID).snapshot_path).train["pairs"]

    def prefetch_after_opt_out(*_arguments):
        home.set_paused(paused=True)
        opt_out(home, [patient])
        with closing(SliceCache(home.cache_folder, 10**9, pytest.fail)) as cache:
            assert cache.fetch(entries)
        return 1.0

    monkeypatch.setattr(Trainer, "train", prefetch_after_opt_out)
    with pytest.raises(AbsentError) as caught:
        worker.train(asking(1), WEIGHTS)
    assert caught.value.why == Absence.PAUSED
    assert not cached(home)


def test_an_idle_daemon_purges_when_the_list_is_edited(home, worker):
    worker.prepare(asking())
    with watch_opt_outs(home):
        assert cached(home)
        write_toml(home.settings_path, {"opt_out": ["P0-1"]})
        wait_for(lambda: not cached(home))


def test_one_bad_file_is_named_and_the_job_goes_on(home, worker, tmp_path, seen):
    bad = ct(patient="P0-0", series=1, index=1, z=10, PixelData=encapsulate([bytes(100)]))
    for path in ("P0-0/low/1.dcm", "notes.txt"):
        (tmp_path / "data" / path).write_text("text")
    save(bad, tmp_path / "data/P0-0/low/1.dcm", uid.RLELossless)
    worker.train(asking(1), WEIGHTS)
    notes, undecodable = JobFolder(home, JOB_ID).skipped_path.read_text().splitlines()
    assert "notes.txt" in notes and "1.dcm" in undecodable and "undecodable" in undecodable
    assert len(cached(home)) == 8


def test_rounds_slide_through_an_archive_larger_than_the_working_set(
    home, worker, tmp_path, seen, monkeypatch
):
    monkeypatch.setattr(snapshot_module, "WORKING_SLICES", 4)
    for number in range(1, 4):
        worker.train(asking(number), WEIGHTS)
    assert list(map(len, seen)) == [4, 4, 4] and len(set.union(*seen)) == 6


def test_the_cache_is_bounded_exact_and_heals(tmp_path):
    found, folder = scan(write_pair(tmp_path / "data", count=12)).slice_pairs, tmp_path / "cache"
    pairs = [Entry("P1", tuple(pair), "pair") for pair in found]
    with closing(SliceCache(folder, 70_000, pytest.fail)) as cache:
        assert cache.room_for(pairs) == 4
        for start in range(10):
            examples = cache.fetch(pairs[start : start + 3])
            assert sum(path.stat().st_size for path in folder.iterdir()) <= 70_000
            assert (examples[0].planes() == [plain_hu(frame.path) for frame in found[start]]).all()
    examples[0].path.write_bytes(examples[0].path.read_bytes()[:100])
    with closing(SliceCache(folder, 70_000, pytest.fail)) as cache:
        assert (cache.fetch(pairs[9:])[0].planes()[0] == plain_hu(found[9].low.path)).all()
    shutil.rmtree(tmp_path / "data")
    with closing(SliceCache(folder, 70_000, pytest.fail)) as cache:
        assert len(cache.fetch(pairs[9:])) == 3


def test_nothing_is_read_before_approval_which_holds_for_those_settings_only(home, worker):
    def refusal(instruction):
        with pytest.raises(AbsentError) as caught:
            worker.train(instruction, WEIGHTS)
        return caught.value.why

    write_toml(home.settings_path, {"auto_approve": False})
    assert refusal(asking(1)) == Absence.AWAITING_APPROVAL and not home.catalogue_path.exists()
    JobFolder(home, JOB_ID).decide("approved", by="test")
    worker.train(asking(1), WEIGHTS)
    assert refusal(asking(2, local_steps=9)) == Absence.AWAITING_APPROVAL
    JobFolder(home, JOB_ID).decide("rejected", by="test")
    assert refusal(asking(2, local_steps=9)) == Absence.REJECTED


@pytest.mark.parametrize("policy", [{"methods": ["slmd"]}, {"max_steps": 5}, {"min_patients": 3}])
def test_a_policy_overrules_an_approval_even_in_a_running_job(home, worker, caplog, policy):
    write_toml(home.settings_path, {"policy": {"methods": ["auto"], "max_steps": 7, "min_patients": 2}})
    worker.train(asking(1), WEIGHTS)
    write_toml(home.settings_path, {"policy": policy})
    with pytest.raises(AbsentError) as caught:
        worker.train(asking(2), WEIGHTS)
    assert caught.value.why == Absence.POLICY and f"policy.{next(iter(policy))}" in caplog.text


@given(st.integers(0, 23), st.integers(1, 23), st.integers(0, 23))
def test_hours_may_span_midnight(start, length, hour):
    policy = Policy(hours=f"{start}:00 - {(start + length) % 24:02d}:00")
    assert policy.is_open_at(time(hour, 30)) == ((hour - start) % 24 < length)


@pytest.mark.parametrize("hours", ["22-6", "10pm-6am", "25:00-06:00", "6:00-06:00", ""])
def test_unclear_hours_are_refused(hours):
    with pytest.raises(ValueError, match="such as"):
        Policy(hours=hours)


@pytest.mark.parametrize(
    ("error", "why"),
    [
        (RuntimeError("MARKER"), Absence.FAILED),
        (MemoryError("MARKER"), Absence.OUT_OF_MEMORY),
        (RuntimeError("DefaultCPUAllocator: MARKER"), Absence.OUT_OF_MEMORY),
        (torch.OutOfMemoryError("MARKER"), Absence.OUT_OF_MEMORY),
        (OSError(28, "MARKER"), Absence.DISK_FULL),
    ],
)
def test_an_exceptions_text_stays_at_the_site(worker, monkeypatch, caplog, error, why):
    def fail(instruction):
        raise error

    monkeypatch.setattr(worker, "prepare", fail)
    LocalGrid({}, None)  # gives Message() its identity
    reply = build_client_app(handler_for(worker))(
        Message(pack(asking()), 2, Action.PREPARE.value), bare_context()
    )
    assert unpack_reply(reply) == (Absent(why=why), None)
    assert "MARKER" not in repr(reply) and "MARKER" in caplog.text
