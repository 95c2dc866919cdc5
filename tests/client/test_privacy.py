"""Differential privacy: the mechanism, what a site tells under it, and the budget."""

from contextlib import closing

import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant
from scipy import stats

from ldct_client.federation.errors import AbsentError
from ldct_client.federation.worker import SiteWorker
from ldct_client.governance.privacy_budget import PrivacyBudget, planned_spending
from ldct_core.errors import FedctError
from ldct_core.settings import write_toml
from ldct_models.methods import OBJECTIVES
from ldct_models.model_card import ModelCard
from ldct_models.networks import NETWORKS
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.dp_trainer import CLIP, PrivateTrainer, secure_normal
from ldct_models.training.settings import NetworkSettings, Recipe
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Instruction, Kept, Trained
from tests.support.federation import JOB_ID, TINY, site_home, tiny_job
from tests.support.scans import anatomy, ct, noisy, save, write_site
from tests.support.training import DATA

WEIGHTS = Denoiser("hu-image", TINY).weights()


def asking(number=0, job_id=JOB_ID, epsilon=4):
    job = tiny_job(protection={"privacy": {"epsilon": epsilon, "sample_rate": 0.5}})
    return Instruction(job_id=job_id, job=job, round=number)


@pytest.fixture
def worker(tmp_path):
    with closing(
        SiteWorker(site_home(tmp_path / "home", write_site(tmp_path / "data", patients=3)))
    ) as worker:
        yield worker


def test_the_noise_is_normal_and_no_seed_repeats_it():
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        draws.append(secure_normal(20_000).numpy())
    assert stats.kstest(draws[0], "norm").pvalue > 1e-9 and abs(np.corrcoef(draws)[0, 1]) < 0.06


def test_a_step_is_the_sum_of_the_drawn_patients_and_noise_of_the_stated_size(monkeypatch):
    trainer, seen, drawn = PrivateTrainer(Denoiser("hu-image", TINY), {"pairs": 1}, Recipe()), [], []
    monkeypatch.setattr(trainer, "clipped_gradient", lambda *_: drawn.append(1) or torch.ones(()))
    monkeypatch.setattr(
        trainer,
        "_descend",
        lambda *_: seen.append(torch.cat([one.grad.flatten() for one in trainer.denoiser.parameters()])),
    )
    trainer.train_privately([dict] * 2000, range(1), 1, sample_rate=0.25, noise_multiplier=3)
    assert 380 < len(drawn) < 620 and seen[0].mean() == pytest.approx(len(drawn), abs=0.02)
    assert seen[0].std() == pytest.approx(3 * CLIP, rel=0.08)


@pytest.mark.parametrize(("scale", "norm"), [(1e6, CLIP), (1e-12, 0), (np.nan, 0)])
def test_no_patient_moves_a_step_by_more_than_the_clip(monkeypatch, scale, norm):
    denoiser = Denoiser("hu-image", TINY)
    trainer = PrivateTrainer(denoiser, {"pairs": 1}, Recipe())
    monkeypatch.setattr(trainer, "_loss", lambda *_: scale * denoiser(torch.ones(1, 1, 8, 8)).sum())
    assert trainer.clipped_gradient({"pairs": DATA["pairs"]}, 0, 1).norm() == pytest.approx(norm, abs=1e-6)


def test_nothing_but_the_noisy_gradient_can_learn_from_a_patient():
    for name, architecture in NETWORKS.items():
        assert (
            any(
                one.is_floating_point()
                for one in Denoiser("hu-image", NetworkSettings(name=name, width=4)).buffers()
            )
            == architecture.batch_norm
        )
    private = {name: 1 for name, objective in OBJECTIVES.items() if objective.is_by_patient}
    state = PrivateTrainer(Denoiser("hu-image", TINY), private, Recipe()).state()
    assert all(name.startswith("optimiser.") for name in state)


def test_sites_with_unlike_data_say_the_same(worker, tmp_path):
    for index in range(3):
        save(
            ct(noisy(anatomy(index), 9, index), index=index),
            tmp_path / f"routine/{index}.dcm",
        )
    with closing(SiteWorker(site_home(tmp_path / "other", tmp_path / "routine"))) as other:
        assert other.prepare(asking()) == worker.prepare(asking())
        for site in (worker, other):
            trained, update = site.train(asking(1), WEIGHTS)
            assert trained == Trained(validation=None, loss=None, seconds=None) and update.any()
            assert site.score(asking(1), WEIGHTS).validation is None
            finished = asking().model_copy(update={"card": ModelCard(network=TINY)})
            assert site.keep(finished, WEIGHTS) == Kept()


def test_repeated_rounds_are_charged_and_the_job_never_passes_its_epsilon(worker):
    updates = [worker.train(asking(1), WEIGHTS)[1].tobytes() for _ in range(6)]
    with pytest.raises(AbsentError) as caught:
        worker.train(asking(2), WEIGHTS)
    assert caught.value.why == Absence.BUDGET and len(set(updates)) == 6
    assert 3.9 < PrivacyBudget(worker.home, worker.home.settings().policy).spent <= 4
    second_opinion = PRVAccountant()
    second_opinion.history = [planned_spending(asking().job)]
    assert second_opinion.get_epsilon(1e-5) <= 4


def test_the_budget_lasts_across_jobs_and_restarts(worker, caplog):
    write_toml(worker.home.settings_path, {"policy": {"epsilon": 4.5}})
    for number in (1, 2, 3):
        worker.train(asking(number), WEIGHTS)
    with closing(SiteWorker(worker.home)) as restarted:
        for again in (asking(job_id="f" * 12), asking(epsilon=4.1)):
            with pytest.raises(AbsentError):
                restarted.prepare(again)
        assert "over policy.epsilon" in caplog.text
        restarted.prepare(asking(job_id="f" * 12, epsilon=1))
        worker.home.privacy_path.write_text("{")
        with pytest.raises(FedctError, match="damaged"):
            restarted.prepare(asking(job_id="f" * 12, epsilon=1))


def test_a_policy_can_insist_on_it(worker):
    write_toml(worker.home.settings_path, {"policy": {"require": ["differential-privacy"]}})
    worker.prepare(asking())
    with pytest.raises(AbsentError) as caught:
        worker.prepare(Instruction(job_id=JOB_ID, job=tiny_job()))
    assert caught.value.why == Absence.POLICY
