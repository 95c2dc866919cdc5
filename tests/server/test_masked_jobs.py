"""Real site workers and the real round loop, with secure aggregation and faults at each step."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest

from ldct_client.federation.client_app import handler_for
from ldct_client.federation.job_store import JobFolder
from ldct_client.federation.worker import SiteWorker
from ldct_client.governance.audit_log import AuditLog
from ldct_client.governance.audited_handler import Outbox
from ldct_client.opt_out.registry import opt_out
from ldct_core.atomic_files import write_file
from ldct_core.errors import FedctError
from ldct_core.settings import write_toml
from ldct_protocol.flower import ConfigRecord, Message
from ldct_protocol.flower.local_grid import LocalGrid
from ldct_protocol.flower.serialisation import pack, to_record, unpack_instruction, unpack_reply
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Absent, Action
from ldct_protocol.security.keys import new_key, private_pem, public_pem
from ldct_server.rounds import site_manager
from ldct_server.rounds.strategy import FederatedStrategy
from ldct_server.workspace import Workspace
from tests.support.federation import add_job, site_home, tiny_job
from tests.support.scans import write_site
from tests.support.scripted import last_weights, metrics, run

STEPS = ("train", "deal", "mask", "confirm", "reveal")
OFF = {"secure_aggregation": "off"}


def job_of(**changes):
    return tiny_job(**{"personalisation": {"fine_tune_steps": 0}, "wait_deadline_s": 1} | changes)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return {name: write_site(tmp_path_factory.mktemp(name), seed=seed) for seed, name in enumerate("abcd")}


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setattr(site_manager, "_ASK_AGAIN_S", 0)
    with Workspace(tmp_path) as workspace:
        yield workspace


@pytest.fixture
def homes():
    return {}


@pytest.fixture
def enrol(workspace, tmp_path, data, homes):
    with ExitStack() as stack:

        def enrol(names, **settings):
            for name in names:
                home = homes[name] = site_home(tmp_path / name, data[name], **settings)
                write_file(home.key_path, private_pem(key := new_key()))
                sites = workspace.store.sites
                sites.enrol(sites.invite(name, valid_s=60), public_pem(key.public_key()))
            workers = {name: stack.enter_context(closing(SiteWorker(homes[name]))) for name in names}
            return {name: Outbox(handler_for(one), AuditLog(one.home)) for name, one in workers.items()}

        yield enrol


def at_step(app, step, fault, rounds=(2,)):
    """`fault` may call for the site's true reply and array, and returns the arguments of `pack`."""

    def faulty(message, context):
        instruction, _ = unpack_instruction(message)
        now = instruction.step.step if instruction.step else message.metadata.message_type
        if now == step and instruction.round in rounds:
            return Message(pack(*fault(lambda: unpack_reply(app(message, context)))), reply_to=message)
        return app(message, context)

    return faulty


def lost(answer):
    return (Absent(why=Absence.OFFLINE),)


def rounds_of(workspace, job):
    return [(row.sites, row.masked) for row in workspace.store.jobs.rounds(job)]


def test_masking_is_on_by_default_hides_each_update_and_changes_no_bit(workspace, enrol):
    sites, seen = enrol("abc"), []

    def watched(message, context):
        reply = sites["a"](message, context)
        seen.append((message.metadata.message_type, unpack_reply(reply)[1]))
        return reply

    masked = run(workspace, job_of(), **sites | {"a": watched})
    assert [action for action, array in seen if array is not None] == [Action.MASK] * 3
    plain = run(workspace, job_of(protection=OFF), **sites)
    assert (rounds_of(workspace, masked), rounds_of(workspace, plain)) == ([(3, True)] * 3, [(3, False)] * 3)
    assert np.array_equal(last_weights(workspace, masked), last_weights(workspace, plain))


@pytest.mark.parametrize("step", STEPS)
def test_one_of_four_sites_is_lost_at_each_step(workspace, enrol, step):
    sites, counts = enrol("abcd"), step in ("confirm", "reveal")
    masked = run(workspace, job_of(rounds=2), **sites | {"b": at_step(sites["b"], step, lost)})
    assert rounds_of(workspace, masked) == [(4, True), (3 + counts, True)]
    plain = sites if counts else sites | {"b": at_step(sites["b"], "train", lost)}
    expected = last_weights(workspace, run(workspace, job_of(rounds=2, protection=OFF), **plain))
    # A site that is lost after the weights are set leaves the others' slightly different.
    assert np.abs(last_weights(workspace, masked) - expected).max() <= (
        2e-5 if step in ("deal", "mask") else 0
    )


@pytest.mark.parametrize("step", STEPS)
def test_with_two_left_a_round_is_repeated_only_while_no_update_has_left(workspace, enrol, homes, step):
    sites, faults = enrol("abc"), [lost]
    flaky = at_step(sites["c"], step, lambda answer: faults.pop()(answer) if faults else answer()[:1])
    job = run(workspace, job_of(), **sites | {"c": flaky})
    assert [count for count, _ in rounds_of(workspace, job)] == [3, 3 if step in ("train", "deal") else 0, 3]
    sent = [json.loads(line) for line in AuditLog(homes["a"]).lines()]
    assert [(entry["round"], entry["masked"]) for entry in sent if "update" in entry] == [
        (1, True),
        (2, True),
        (3, True),
    ]


@pytest.mark.parametrize("forgets", [False, True])
def test_a_coordinator_that_stops_in_the_sum_gets_no_second_one(workspace, enrol, forgets):
    def stop(answer):
        raise KeyboardInterrupt

    sites, job = enrol("abc"), add_job(workspace.store, job_of())
    with pytest.raises(KeyboardInterrupt):
        run(workspace, job, **sites | {"c": at_step(sites["c"], "reveal", stop)})
    if forgets:
        workspace.store.jobs.note_masking(job, 1)
    run(workspace, job, **sites)
    assert [count for count, _ in rounds_of(workspace, job)] == [3, 0, 3]


def test_wrong_numbers_under_a_mask_are_caught_in_the_sum(workspace, enrol):
    def garbled(answer):
        reply, array = answer()
        return reply, to_record(array[::-1])

    sites = enrol("abc")
    job = run(workspace, job_of(), **sites | {"c": at_step(sites["c"], "mask", garbled)})
    assert "wrong numbers" in workspace.store.jobs.rounds(job)[1].void
    assert np.abs(last_weights(workspace, job)).max() < 1


def test_a_patient_who_opts_out_after_the_training_is_not_in_the_sum(workspace, enrol, homes):
    def opting_out(answer):
        opt_out(homes["d"], ["somebody"])
        return answer()[:1]

    sites = enrol("abcd")
    job = run(workspace, job_of(), **sites | {"d": at_step(sites["d"], "deal", opting_out)})
    assert [count for count, _ in rounds_of(workspace, job)] == [4, 3, 4]


def test_a_masked_job_waits_rather_than_go_on_with_two(workspace, enrol, homes):
    def pausing(answer):
        homes["c"].set_paused(paused=True)
        return answer()[:1]

    sites = enrol("abc")
    with pytest.raises(FedctError, match=r"c is paused.*secure aggregation needs three"):
        run(workspace, job_of(), **sites | {"c": at_step(sites["c"], "train", pausing)})
    (row,) = workspace.store.jobs.all()
    assert (row.round, row.masked) == (1, True)


def test_a_job_that_turns_out_to_have_two_sites_must_be_approved_again(workspace, enrol, homes):
    sites = enrol("ab", auto_approve=False) | enrol("c", evaluate_only=True)
    job, told = add_job(workspace.store, job_of(wait_deadline_s=20)), []

    def approving(name):
        def app(message, context):
            reply, folder = sites[name](message, context), JobFolder(homes[name], job)
            if folder.request().decision == "pending":
                told.append((name, folder.decide("approved", by="test").masked))
            return reply

        return app

    run(workspace, job, **sites | {name: approving(name) for name in "ab"})
    assert told == [("a", True), ("b", True), ("a", False), ("b", False)]
    assert rounds_of(workspace, job) == [(2, False)] * 3


def test_a_site_can_insist_on_masks_and_a_third_site_turns_them_on(workspace, enrol, homes):
    sites = enrol("ab")
    write_toml(homes["a"].settings_path, {"policy": {"require": ["secure-aggregation"]}})
    with pytest.raises(FedctError, match="a has a policy"):
        run(workspace, job_of(min_sites=2), **sites)
    write_toml(homes["a"].settings_path, {"policy": {}})
    job = add_job(workspace.store, job_of())

    def pausing(answer):
        workspace.store.jobs.order(job, "pause")
        reply, array = answer()
        return reply, to_record(array)

    run(workspace, job, **sites | {"b": at_step(sites["b"], "train", pausing, rounds=[1])})
    workspace.store.jobs.order(job, "resume")
    run(workspace, job, **sites, **enrol("c"))
    assert rounds_of(workspace, job) == [(2, False), (3, True), (3, True)]


def test_a_site_that_has_masked_never_sends_a_bare_update_for_that_job(workspace, enrol):
    sites, job = enrol("abc"), add_job(workspace.store, job_of(rounds=4))

    def pausing(answer):
        workspace.store.jobs.order(job, "pause")
        return answer()[:1]

    run(workspace, job, **sites | {"c": at_step(sites["c"], "train", pausing)})
    workspace.store.jobs.set_masked(job, masked=False)
    workspace.store.jobs.order(job, "resume")
    with pytest.raises(FedctError, match="a has a policy"):
        run(workspace, job, a=sites["a"], b=sites["b"])


def test_a_round_that_left_bare_is_not_repeated_under_masks(workspace, enrol):
    def stop(answer):
        answer()
        raise KeyboardInterrupt

    sites, job = enrol("ab"), add_job(workspace.store, job_of())
    with pytest.raises(KeyboardInterrupt):
        run(workspace, job, **sites | {"b": at_step(sites["b"], "train", stop)})
    run(workspace, job, **sites, **enrol("c"))
    assert rounds_of(workspace, job) == [(2, False), (0, True), (3, True)]


def test_sites_that_insist_on_masks_get_them_once_they_are_three(workspace, enrol):
    sites, job = enrol("ab", policy={"require": ["secure-aggregation"]}), add_job(workspace.store, job_of())
    with ThreadPoolExecutor(1) as pool:
        strategy = FederatedStrategy(workspace, job)
        grid = LocalGrid(sites | enrol("c", policy={"require": ["secure-aggregation"]}), pool)
        asked = strategy.configure_train(1, strategy.arrays, ConfigRecord(), grid)
    assert [unpack_instruction(message)[0].masked for message in asked] == [True] * 3


def test_a_third_site_that_is_only_paused_does_not_turn_the_masks_off(workspace, enrol):
    with pytest.raises(FedctError, match="needs three sites"):
        run(workspace, job_of(), **enrol("ab"), **enrol("c", paused=True))


def test_a_site_that_turns_to_evaluating_goes_on_scoring(workspace, enrol, homes):
    def turning(answer):
        write_toml(homes["d"].settings_path, {"evaluate_only": True})
        return answer()[:1]

    sites = enrol("abcd")
    job = run(workspace, job_of(), **sites | {"d": at_step(sites["d"], "train", turning)})
    assert [row.absence for row in metrics(workspace, job, since_round=2) if row.site == "d"] == [
        "evaluates_only",
        None,
    ]
