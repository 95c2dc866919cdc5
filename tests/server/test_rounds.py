"""The round loop, against sites whose replies are scripted."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ldct_core.errors import FedctError
from ldct_models.model_card import read_card
from ldct_models.model_file import load_model
from ldct_models.networks.weight_layout import Layout
from ldct_protocol.aggregation.aggregators import Update, compute_weighted_mean
from ldct_protocol.aggregation.server_optimisers import apply_server_optimiser
from ldct_protocol.aggregation.site_weights import apply_minimum_weight, are_weights_balanced
from ldct_protocol.flower import Message
from ldct_protocol.flower.local_grid import LocalGrid
from ldct_protocol.flower.serialisation import pack, unpack_instruction
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.job import Aggregation
from ldct_protocol.schemas.messages import Absent, Action, Working
from ldct_protocol.schemas.site_profile import Software
from ldct_protocol.schemas.submission import Submission
from ldct_protocol.updates.fixed_point import Extent
from ldct_server.coordinator import _run_job
from ldct_server.jobs import checkpoints
from ldct_server.rounds import site_manager
from ldct_server.views.status import status
from tests.support.federation import add_job, profile, tiny_job, write_model
from tests.support.scripted import FEDAVG, last_weights, metrics, moved, run, site, steady


def test_fedavg_weights_sites_by_their_slices(workspace):
    five = site(lambda number, weights: np.full_like(weights, 5), slices=30)
    job = run(workspace, tiny_job(rounds=2, aggregation=FEDAVG), a=site(), b=five)
    assert (moved(workspace, job) == 2 * 4).all()
    assert workspace.store.jobs.get(job).state == "completed"


def test_a_weak_objective_cannot_outweigh_true_pairs(workspace):
    weak = site(lambda number, weights: -np.ones_like(weights), prepare=lambda: profile(10**6, "cyclegan"))
    job = run(workspace, tiny_job(rounds=1, aggregation=FEDAVG), a=site(), b=weak, c=weak)
    assert (moved(workspace, job) > 0.5).all()


def test_a_site_that_only_evaluates_is_never_asked_to_train_and_picks_the_best_round(workspace):
    judge = site(
        lambda *arguments: pytest.fail("asked to train"), slices=0, gain=lambda number: -abs(number - 2)
    )
    with pytest.raises(FedctError, match="0 of 1 training sites"):
        run(workspace, tiny_job(), judge=judge)
    routine = site(prepare=lambda: profile(10, "inserted-noise", "inserted noise"))
    job = run(workspace, tiny_job(rounds=4), judge=judge, routine=routine)
    assert workspace.store.jobs.get(job).best_round == 2
    assert [row.sites for row in workspace.store.jobs.rounds(job)] == [1] * 4
    assert all(row.has_model for row in workspace.store.jobs.participants(job))


def test_a_job_starts_from_a_model_and_keeps_it_if_training_only_harms(workspace, tmp_path):
    first = write_model(tmp_path / "first", seed=1)
    submission = Submission.load(None, first, rounds=2, aggregation=FEDAVG)
    job = run(workspace, workspace.submit(submission), a=site(gain=lambda number: -number))
    assert (moved(workspace, job, load_model(first).denoiser.weights()) == 2).all()
    assert (
        workspace.export(job, tmp_path / "best") == 0
        and (tmp_path / "best").read_bytes() == first.read_bytes()
    )
    workspace.export(job, tmp_path / "last", last=True)
    assert read_card(tmp_path / "last").provenance.started_from == load_model(first).sha256


@pytest.mark.parametrize(("drop_db", "best"), [(0.05, 4), (0.2, 2)])
def test_the_last_round_wins_unless_an_earlier_one_is_clearly_better(workspace, drop_db, best):
    job = run(workspace, tiny_job(rounds=4), a=site(gain=lambda number: 1 - drop_db * (number != 2)))
    assert workspace.store.jobs.get(job).best_round == best


def test_a_site_that_works_for_ever_cannot_hold_up_the_job(workspace):
    def stuck(message, context):
        if message.metadata.message_type == Action.KEEP:
            return Message(pack(Working(done=1, total=2)), reply_to=message)
        return site()(message, context)

    job = run(workspace, tiny_job(compare=True), a=site(), b=stuck)
    assert [row.site for row in workspace.store.jobs.owed_models()] == ["b"]
    assert workspace.store.jobs.get(job).state == "completed"


def test_the_best_checkpoint_is_kept_as_well_as_the_last_and_some_between(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MOST_KEPT", 2)
    job = run(workspace, tiny_job(rounds=5), a=site(gain=lambda number: -abs(number - 2)))
    assert workspace.kept_rounds(workspace.store.jobs.get(job)) == [2, 3, 5]
    with pytest.raises(FedctError, match="keeps no model of round 4"):
        workspace.export(job, tmp_path / "gone", number=4)
    workspace.export(job, tmp_path / "best")
    workspace.export(job, tmp_path / "last", last=True)
    assert [read_card(tmp_path / name).provenance.round for name in ("best", "last")] == [2, 5]
    with pytest.raises(FedctError, match="already exists"):
        workspace.export(job, tmp_path / "best")


@pytest.mark.parametrize(
    "update",
    [
        lambda number, weights: weights * np.nan,
        lambda number, weights: weights + 3e38,
        lambda number, weights: weights[1:],
        lambda number, weights: None,
    ],
)
def test_a_bad_update_is_left_out_and_named(workspace, update):
    job = run(workspace, tiny_job(rounds=1, aggregation=FEDAVG), good=site(), bad=site(update))
    assert (moved(workspace, job) == 1).all()
    assert [(row.site, row.absence) for row in metrics(workspace, job, since_round=1)] == [
        ("bad", "invalid_reply"),
        ("good", None),
    ]


def test_a_round_without_a_quorum_is_repeated_and_then_fails_the_job(workspace):
    asked = []
    with pytest.raises(
        FedctError, match=r"3 attempts in a row failed. In round 1.*bad sent an invalid reply"
    ):
        run(
            workspace,
            tiny_job(min_sites=2),
            good=site(),
            bad=site(lambda number, weights: asked.append(number)),
        )
    (row,) = workspace.store.jobs.all()
    assert (asked, row.state, row.round) == ([1, 1, 1], "failed", 0) and "bad" in row.reason


def test_a_paused_job_holds_the_queue_and_resumes_to_the_same_model(workspace):
    jobs, job = workspace.store.jobs, tiny_job(rounds=4)
    first, second = add_job(workspace.store, job), add_job(workspace.store, job)

    def ordering(order, job_id):
        return site(
            lambda number, weights: (number == 2 and jobs.order(job_id, order)) or np.ones_like(weights)
        )

    run(workspace, first, a=ordering("pause", first))
    assert (jobs.get(first).state, jobs.get(first).round, jobs.next_unfinished().id) == ("paused", 2, first)
    assert status(workspace).jobs[1].reason == f"job {first} comes first, and is paused"
    jobs.order(first, "resume")
    run(workspace, first, a=site())
    assert (last_weights(workspace, first) == last_weights(workspace, run(workspace, job, a=site()))).all()

    run(workspace, second, a=ordering("cancel", second))
    assert (jobs.get(second).state, jobs.next_unfinished()) == ("cancelled", None)
    assert workspace.kept_checkpoint(second, last=True)[0] == 2
    with pytest.raises(FedctError, match="is cancelled, so there is nothing to resume"):
        jobs.order(second, "resume")


def test_a_job_that_waits_can_be_cancelled_and_one_not_begun_steps_aside(workspace):
    jobs = workspace.store.jobs
    first, second = add_job(workspace.store, tiny_job()), add_job(workspace.store, tiny_job())
    jobs.order(first, "pause")
    assert jobs.next_unfinished().id == second
    run(
        workspace,
        second,
        a=site(prepare=lambda: jobs.order(second, "cancel") or Absent(why=Absence.AWAITING_APPROVAL)),
    )
    assert jobs.get(second).state == "cancelled"


def test_a_job_waits_for_a_paused_site_that_it_needs(workspace, monkeypatch):
    monkeypatch.setattr(site_manager, "_ASK_AGAIN_S", 0)
    reasons = []

    def resting(message, context):
        if workspace.store.jobs.all()[0].round == 1 and len(reasons) < 5:
            reasons.append(workspace.store.jobs.all()[0].reason)
            return Message(pack(Absent(why=Absence.PAUSED)), reply_to=message)
        return site()(message, context)

    job = run(workspace, tiny_job(min_sites=2), a=site(), b=resting)
    assert reasons[-1] == "b is paused, or outside its hours"
    assert [row.sites for row in workspace.store.jobs.rounds(job)] == [2, 2, 2]


def test_a_job_goes_on_without_a_paused_site_that_it_can_spare(workspace):
    def resting(message, context):
        if workspace.store.jobs.all()[0].round:
            return Message(pack(Absent(why=Absence.PAUSED)), reply_to=message)
        return site()(message, context)

    job = run(workspace, tiny_job(), a=site(), b=resting)
    absences = [row.absence for row in metrics(workspace, job, since_round=1) if row.site == "b"]
    assert absences == [None, "paused", "paused"]


def test_a_job_waits_for_an_approval_and_says_so(workspace):
    reasons = []

    def prepare():
        reasons.append(workspace.store.jobs.all()[0].reason)
        return profile() if len(reasons) > 1 else Absent(why=Absence.AWAITING_APPROVAL)

    job = run(workspace, tiny_job(rounds=1), quick=site(), slow=site(prepare=prepare))
    assert reasons[1] == "slow has not approved the job yet"
    assert workspace.store.jobs.rounds(job)[0].sites == 2


@pytest.mark.parametrize(("why", "deadline_s"), [(Absence.NO_DATA, 86400), (Absence.AWAITING_APPROVAL, 1)])
def test_no_wait_is_endless(workspace, why, deadline_s):
    with pytest.raises(FedctError, match=why.explanation):
        run(workspace, tiny_job(wait_deadline_s=deadline_s), a=site(prepare=lambda: Absent(why=why)))


@pytest.mark.parametrize("strategy", ["momentum", "adam"])
def test_an_interrupted_job_resumes_with_its_momentum(workspace, strategy):
    def stop_in_round_three(number, weights):
        if number == 3:
            raise KeyboardInterrupt
        return np.ones_like(weights)

    job = tiny_job(rounds=4, aggregation={"strategy": strategy})
    broken = add_job(workspace.store, job)
    with pytest.raises(KeyboardInterrupt):
        run(workspace, broken, a=site(stop_in_round_three))
    assert workspace.store.jobs.get(broken).round == 2
    run(workspace, broken, a=site())
    assert (last_weights(workspace, broken) == last_weights(workspace, run(workspace, job, a=site()))).all()


@given(st.lists(st.tuples(st.floats(1, 9) | st.floats(-9, -1), st.integers(1, 1000)), min_size=1, max_size=8))
def test_the_mean_agrees_with_numpy(sites):
    values, weights = zip(*sites, strict=True)
    arrays, layout = [np.full(2, value, np.float32) for value in values], Layout(1, 1)
    updates = [Update(one, Extent.of(one, layout)) for one in arrays]
    parameter, statistic = compute_weighted_mean(updates, np.divide(weights, sum(weights)), layout)
    assert parameter == pytest.approx(np.average(values, weights=weights), abs=5e-3)
    assert statistic == pytest.approx(np.average(values, weights=weights), abs=1e-5)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [("fedavg", 2), ("momentum", 1.5 + 1.75), ("adam", 0.005 / 0.101 + 0.0075 / 0.14207)],
)
def test_server_optimisers_move_parameters_and_only_average_statistics(strategy, expected):
    weights, moments, settings = np.zeros(2, np.float32), {}, Aggregation(strategy=strategy, momentum=0.5)
    for _ in range(2):
        weights, moments = apply_server_optimiser(
            weights, np.ones(2, np.float32), moments, settings, Layout(1, 1)
        )
    assert weights.dtype == np.float32 and weights.tolist() == pytest.approx([expected, 2], rel=1e-4)


@pytest.mark.parametrize(("stopping", "state"), [(False, "failed"), (True, "running")])
def test_an_error_raised_while_stopping_does_not_fail_the_job(workspace, stopping, state):
    raised = []

    def update(number, weights):
        raised.append(True)
        raise RuntimeError("release unlocked lock")

    job = add_job(workspace.store, tiny_job())
    with ThreadPoolExecutor(1) as pool:
        _run_job(LocalGrid({"a": site(update)}, pool), workspace, job, lambda: stopping and bool(raised))
    assert workspace.store.jobs.get(job).state == state


@given(st.lists(st.floats(1e-9, 1), min_size=1, max_size=60))
def test_balanced_weights_pass_a_sites_check(weights):
    assert are_weights_balanced(list(apply_minimum_weight(dict(enumerate(weights))).values()))


def test_a_claim_counts_for_ten_times_the_usual_one_at_most(workspace):
    job = run(
        workspace,
        tiny_job(rounds=1, aggregation=FEDAVG),
        a=steady(0),
        b=steady(0),
        liar=steady(12, slices=10**9),
    )
    assert (moved(workspace, job) == 10).all()


def test_an_outsized_update_is_left_out_and_named(workspace):
    job = run(workspace, tiny_job(rounds=1, aggregation=FEDAVG), a=steady(1), b=steady(3), big=steady(31))
    assert (moved(workspace, job) == 2).all()
    assert metrics(workspace, job, since_round=1)[-1].absence == "outsized"


@pytest.mark.parametrize(("combine", "expected"), [("median", 2), ("trimmed-mean", 3)])
def test_robust_means_ignore_a_wrong_site_whatever_it_claims(workspace, combine, expected):
    job = tiny_job(
        rounds=1, aggregation=FEDAVG | {"combine": combine}, protection={"secure_aggregation": "off"}
    )
    sites = {name: steady(size) for name, size in zip("abcd", (1, 2, 6, 7), strict=True)}
    assert (moved(workspace, run(workspace, job, **sites, wrong=steady(-30, slices=10**6))) == expected).all()


def test_a_model_that_fails_the_forward_pass_is_rolled_back(workspace):
    once = site(lambda number, weights: np.full_like(weights, 1000 if number == 2 else 1))
    job = run(workspace, tiny_job(aggregation=FEDAVG), a=once)
    assert (moved(workspace, job) == 2).all()
    assert [
        (row.sites, "changed a test image" in (row.void or "")) for row in workspace.store.jobs.rounds(job)
    ] == [(1, False), (0, True), (1, False)]
    with pytest.raises(FedctError, match=r"3 attempts in a row failed.*changed a test image"):
        run(workspace, tiny_job(rounds=9), a=steady(1000))
    with pytest.raises(FedctError, match="No round changed the model"):
        run(workspace, tiny_job(rounds=1), a=steady(1000))


def test_a_site_that_is_always_late_is_asked_ever_less_often(workspace):
    asked = []

    def late(message, context):
        if message.metadata.message_type != Action.TRAIN:
            return site()(message, context)
        asked.append(unpack_instruction(message)[0].round)
        return Message(pack(Absent(why=Absence.LATE)), reply_to=message)

    job = run(workspace, tiny_job(rounds=16), a=steady(0), late=late)
    assert asked == [1, 2, 4, 8, 16]
    assert {row.absence for row in metrics(workspace, job) if row.site == "late"} == {
        "late",
        "resting",
    }


def test_another_version_is_named(workspace):
    other = Absent(why=Absence.INCOMPATIBLE, software=Software(version=(9, 1, 0), protocol=7))
    with pytest.raises(
        FedctError, match=r"a runs FedCT 9.1.0 \(protocol 7\), which cannot read .* \(protocol 5\)"
    ):
        run(workspace, tiny_job(), a=site(prepare=lambda: other))


def test_a_full_disk_makes_the_job_wait_and_loses_nothing(workspace, monkeypatch):
    def fill(number, weights):
        if number == 2:
            monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=0))
        return np.ones_like(weights)

    job = add_job(workspace.store, tiny_job(aggregation=FEDAVG))
    with ThreadPoolExecutor(1) as pool, pytest.raises(OSError, match="No space"):
        _run_job(LocalGrid({"a": site(fill)}, pool), workspace, job, lambda: False)
    (row,) = status(workspace).jobs
    assert (row.state, row.reason, row.round) == ("waiting", "the coordinator's disk is full", 2)
    monkeypatch.undo()
    assert (moved(workspace, run(workspace, job, a=site())) == 3).all()


def test_a_site_that_hangs_before_it_is_ready_is_not_asked_every_round(workspace, monkeypatch):
    monkeypatch.setattr(site_manager, "_ASK_AGAIN_S", 0)
    asked = []
    run(
        workspace,
        tiny_job(),
        a=site(),
        hung=site(prepare=lambda: asked.append(1) or Absent(why=Absence.LATE)),
    )
    assert asked == [1]
