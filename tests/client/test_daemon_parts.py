"""What stands between a real site's worker and the wire: the audit log, the outbox and the background reader."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ldct_client.federation import background_worker
from ldct_client.federation.client_app import handler_for
from ldct_client.federation.job_session import Participation
from ldct_client.governance.audit_log import AuditLog
from ldct_client.governance.audited_handler import Outbox
from ldct_client.training.thread_allocation import sharing_cores
from ldct_core.errors import FedctError
from ldct_protocol.audit_chain import Head, seal, verify
from ldct_protocol.flower import Message
from ldct_protocol.flower.base_grid import addressed
from ldct_protocol.flower.local_grid import LocalGrid
from ldct_protocol.flower.serialisation import bare_context, pack, unpack_reply
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Absent, Action, Instruction, Kept
from ldct_protocol.schemas.site_profile import SOFTWARE, Profile
from tests.support.federation import JOB_ID, site_home, tiny_job
from tests.support.programs import wait_for
from tests.support.scans import write_site


@pytest.fixture
def home(tmp_path):
    LocalGrid({}, None)  # gives Message() its identity
    return site_home(tmp_path / "home", write_site(tmp_path / "data"))


def prepare(**changes):
    instruction = Instruction(job_id=JOB_ID, job=tiny_job()).model_copy(update=changes)
    return addressed(Message(pack(instruction), 2, Action.PREPARE.value), 1)


def chain(texts):
    lines, head = [], Head()
    for text in texts:
        line, head = seal(head, "note", {"text": text})
        lines.append(line)
    return lines, head


@given(st.lists(st.text(), min_size=2, max_size=5), st.data())
def test_any_change_to_a_chain_is_found(texts, data):
    lines, head = chain(texts)
    assert verify(lines, head) == head and [json.loads(line)["text"] for line in lines] == texts
    at = data.draw(st.integers(0, len(lines) - 1))
    column = data.draw(st.integers(0, len(lines[at]) - 1))
    flipped = lines[at][:column] + chr(ord(lines[at][column]) ^ 1) + lines[at][column + 1 :]
    for changed in (
        [*lines[:at], flipped, *lines[at + 1 :]],
        lines[:at] + lines[at + 1 :],
        lines[::-1],
        lines + lines[-1:],
    ):
        with pytest.raises(FedctError, match="audit log"):
            verify(changed, head)


def test_a_rewritten_chain_lacks_a_hash_that_was_kept_elsewhere():
    (_, kept), rewritten = chain("ab"), chain("ac")
    with pytest.raises(FedctError, match="rewritten"):
        verify(*rewritten, kept.sha256)


def test_the_log_survives_writers_at_once_and_a_torn_line_but_shows_a_cut(home):
    audit = AuditLog(home)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: AuditLog(home).record("note", value=number), range(20)))
    with audit.path.open("a") as file:
        file.write('{"format_version": 1, "numb')
    audit.record("after")
    assert audit.verify().entries == 21 and audit.path.stat().st_mode & 0o077 == 0
    audit.path.write_text("".join(f"{line}\n" for line in list(audit.lines())[:-1]))
    audit.record("later")
    with pytest.raises(FedctError, match="broken at entry 21"):
        audit.verify()


def test_a_reply_is_made_once_logged_each_time_and_never_sent_unlogged(home, monkeypatch):
    made, audit = [], AuditLog(home)
    outbox = Outbox(lambda message, context: made.append(1) or Message(pack(Kept()), reply_to=message), audit)
    message = prepare()
    assert outbox(message, bare_context()) is outbox(message, bare_context()) and made == [1]
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", lambda file: open("/dev/full", "wb", 0).write(b"x"))  # noqa: SIM115
        assert unpack_reply(outbox(prepare(), bare_context()))[0] == Absent(why=Absence.DISK_FULL)
    outbox(prepare(), bare_context())
    entries = [json.loads(line) for line in audit.lines()]
    assert entries[0]["message"] == entries[1]["message"] == {"kind": "kept"} and entries[-2]["absences"] == 1
    audit.verify()


def test_a_site_that_reads_its_data_holds_up_nobody(home, monkeypatch):
    monkeypatch.setattr(background_worker, "_PATIENCE_S", 0.01)
    read, profile = threading.Event(), Participation.profile
    monkeypatch.setattr(Participation, "profile", lambda self: read.wait(30) and profile(self))
    with closing(background_worker.ResidentWorker(home)) as worker:

        def answer():
            return unpack_reply(handler_for(worker)(prepare(), bare_context()))[0]

        assert answer() == answer() == Absent(why=Absence.PREPARING)
        read.set()
        wait_for(lambda: isinstance(answer(), Profile))


def test_idle_worker_releases_its_job_once_and_can_prepare_again(home, monkeypatch):
    monkeypatch.setattr(background_worker, "_IDLE_TIMEOUT_S", 0)
    releases = []
    with closing(background_worker.ResidentWorker(home)) as worker:
        monkeypatch.setattr(
            background_worker, "release_gpu_memory", lambda: releases.append(worker._participation)
        )
        for expected_count in (1, 2):
            wait_for(
                lambda: isinstance(unpack_reply(handler_for(worker)(prepare(), bare_context()))[0], Profile)
            )
            worker.release_if_idle()
            assert worker._participation
            worker.release_if_idle()
            worker.release_if_idle()
            assert releases == [None] * expected_count


def test_another_protocol_is_named_at_both_ends(home, caplog):
    reply = handler_for(background_worker.ResidentWorker(home))(prepare(protocol=9), bare_context())
    assert unpack_reply(reply)[0] == Absent(why=Absence.INCOMPATIBLE, software=SOFTWARE)
    assert "the coordinator speaks protocol 9, and this site 5" in caplog.text


def test_daemons_on_one_machine_divide_its_cores(tmp_path, monkeypatch):
    shares = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("torch.get_num_threads", lambda: 8)
    monkeypatch.setattr("torch.set_num_threads", shares.append)
    with sharing_cores() as take_share:
        take_share()
        with sharing_cores(), sharing_cores():
            take_share()
        take_share()
    assert shares == [8, 2, 8]
