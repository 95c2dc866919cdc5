import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine, text
from sqlalchemy.exc import IntegrityError

from benchmarks.ports import free_port
from ldct_core.errors import FedctError
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Absent, Trained
from ldct_protocol.security.keys import new_key, public_pem
from ldct_server.store import Store
from ldct_server.store.engine import MIGRATIONS, SCHEMA_REVISION
from ldct_server.store.jobs import RoundReport
from ldct_server.store.tables import JobState, Table
from ldct_server.views.job_detail import job_detail
from ldct_server.views.status import status
from ldct_server.workspace import Workspace
from tests.support.federation import add_job, profile, tiny_job, validation


@pytest.fixture
def store(workspace):
    return workspace.store


def key():
    return public_pem(new_key().public_key())


def trained(scores=None):
    return Trained(validation=scores, loss=0.5, seconds=1)


def test_the_migrations_build_the_schema_that_the_code_uses(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == SCHEMA_REVISION


def test_a_database_of_schema_0001_opens_whole(database_url, tmp_path):
    engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    settings = '{"name": "old", "method": "auto", "rounds": 3, "network": {"name": "compact", "width": null}}'
    held = '"slices": 7, "kind": "profile", "validation": "slices", "device": "cpu", "scans": {}'
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0001")
        connection.execute(
            text(
                "INSERT INTO jobs (id, settings, state, reason, round, best_round, created_at) "
                "VALUES ('abc', :settings, 'running', '', 2, 1, 0)"
            ),
            {"settings": settings},
        )
        for site, stored in (
            ("a", f'{{"objective": "pairs", {held}}}'),
            ("b", f'{{"objective": "inserted-noise", {held}}}'),
            ("c", None),
        ):
            connection.execute(
                text(
                    "INSERT INTO participants (job_id, site, profile, contributed, has_model) "
                    "VALUES ('abc', :site, :stored, true, false)"
                ),
                {"site": site, "stored": stored},
            )
    engine.dispose()
    with Workspace(tmp_path, database_url) as workspace:
        store = workspace.store
        a, b, c = job_detail(workspace, "abc").sites
        assert (a.profile.objectives, a.profile.reference) == ({"pairs": 7}, "full dose")
        assert (b.profile.objectives, b.profile.reference, c.profile) == (
            {"inserted-noise": 7},
            "inserted noise",
            None,
        )
        assert store.jobs.get("abc").job.name == "old"


def test_a_newer_schema_is_refused(store, database_url):
    with store.engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(FedctError, match="Upgrade FedCT"):
        Store(database_url)


def test_an_unreachable_database_is_named_without_its_password():
    with pytest.raises(FedctError, match="cannot be opened") as caught:
        Store(f"postgresql://user:marker@127.0.0.1:{free_port()}/name")
    assert "marker" not in str(caught.value)


def test_jobs_queue_in_order_and_outlast_the_connection(store, database_url, tmp_path):
    job = tiny_job(name="'; DROP TABLE jobs; -- é", seed=2**62)
    first, second = add_job(store, job), add_job(store, tiny_job())
    assert store.jobs.next_unfinished().id == first
    store.jobs.set_state(first, JobState.FAILED, "why")
    with Workspace(tmp_path, database_url) as reopened:
        assert reopened.store.jobs.next_unfinished().id == second
        assert (reopened.store.jobs.get(first).job, status(reopened).jobs[0].reason) == (job, "why")
    for unknown in ("nope", "\0"):
        with pytest.raises(FedctError, match="no job"):
            store.jobs.get(unknown)


def test_a_round_is_committed_whole_or_not_at_all(store, workspace):
    job = add_job(store, tiny_job())
    store.jobs.record_answers(job, {"a": profile(), "b": profile()})
    store.jobs.commit_round(
        job, RoundReport(1, 0, {"a": trained(validation(0)), "b": Absent(why=Absence.LATE)})
    )
    with pytest.raises(IntegrityError):
        store.jobs.commit_round(job, RoundReport(1, 0, {"b": trained(validation(9))}))
    a, b = job_detail(workspace, job).sites
    assert (a.loss, a.psnr, a.absence) == ([None, 0.5], [30, None], "")
    assert (b.psnr, b.absence) == ([None, None], "missed the deadline")


def test_the_best_round_is_judged_on_true_pairs_at_the_sites_that_scored_both(store):
    job = add_job(store, tiny_job())
    inserted = profile(10, "inserted-noise", "inserted noise")
    store.jobs.record_answers(job, {"a": profile(), "b": profile(), "routine": inserted})
    best = []
    for number, gains in enumerate(
        [
            {"a": 2, "b": 6},
            {"a": 3, "b": 7, "routine": 0},
            {"b": 6.5, "routine": 9},
            {"a": 3.5},
            {"a": 1, "b": 9},
        ],
        1,
    ):
        store.jobs.record_scores(job, number, {site: validation(gain) for site, gain in gains.items()})
        best.append(store.jobs.get(job).best_round)
    assert best == [1, 2, 2, 4, 4]


def test_an_invitation_is_spent_once_even_in_a_race(store):
    secret = store.sites.invite("a", valid_s=60)

    def attempt(number):
        try:
            return store.sites.enrol(secret, key())
        except FedctError as error:
            return str(error)

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(attempt, range(4)))
    assert outcomes.count("a") == 1 and sum("already used" in outcome for outcome in outcomes) == 3
    with store.engine.connect() as connection:
        assert secret not in str(connection.execute(text("SELECT * FROM invitations")).all())


def test_invitations_expire_are_replaced_and_do_not_displace_a_site_by_accident(store):
    with pytest.raises(FedctError, match="expired"):
        store.sites.enrol(store.sites.invite("a", valid_s=-1), key())
    old, new = (store.sites.invite("a", valid_s=60) for _ in range(2))
    with pytest.raises(FedctError, match="replaced"):
        store.sites.enrol(old, key())
    store.sites.enrol(new, key())
    with pytest.raises(FedctError, match="already joined"):
        store.sites.invite("a", valid_s=60)


def test_presence_lapses_without_a_coordinator(store, workspace):
    store.sites.add_keyless(["a", "b"])
    store.sites.record_presence(["a", "b"])
    store.sites.record_presence(["a"])
    assert [site.online for site in status(workspace).sites] == [True, False]
    with store.engine.begin() as connection:
        connection.execute(text("UPDATE sites SET seen_at = seen_at - 60"))
    assert not any(site.online for site in status(workspace).sites)


def test_the_audit_log_orders_writers_and_holds_only_what_was_committed(store):
    with ThreadPoolExecutor(4) as pool:
        jobs = list(pool.map(lambda _: add_job(store, tiny_job()), range(20)))
    with pytest.raises(FedctError):
        store.sites.revoke("nobody")
    store.jobs.order(jobs[0], "cancel")
    assert [json.loads(line)["event"] for line in store.audit.lines()] == ["submitted"] * 20 + ["cancelled"]
    assert store.audit.verify().entries == 21
    with store.engine.begin() as connection:
        connection.execute(text("DELETE FROM audit WHERE number = 21"))
    with pytest.raises(FedctError, match="has 20 entries, and not the 21"):
        store.audit.verify()
