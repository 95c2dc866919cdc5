"""What a site chooses to do with its data, and what it does once the last round is over."""

from contextlib import ExitStack, closing

import numpy as np
import pytest

from ldct_client.data.snapshot import Snapshot
from ldct_client.federation.errors import AbsentError
from ldct_client.federation.job_store import JobFolder
from ldct_client.federation.worker import SiteWorker
from ldct_client.model_store import export_model, list_models
from ldct_client.training import personalisation as finishing
from ldct_client.training.local_training import LocalTraining
from ldct_core.errors import FedctError
from ldct_models.model_card import ModelCard
from ldct_models.model_file import load_model
from ldct_models.networks.denoiser import Denoiser
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.messages import Instruction, Kept, Working
from tests.support.federation import JOB_ID, TINY, site_home, tiny_job, update_of
from tests.support.scans import write_alone, write_site

WEIGHTS = Denoiser("hu-image", TINY).weights()


def asking(number=0, **job):
    return Instruction(job_id=JOB_ID, job=tiny_job(**job), round=number, card=ModelCard(network=TINY))


@pytest.fixture
def site(tmp_path):
    """Makes a worker for patients who are `paired`, `routine`, `scattered` low dose, or a low-dose `volume`."""
    data = tmp_path / "data"

    def make(paired=0, routine=0, scattered=0, volume=0, **settings):
        write_site(data, paired)
        for seed, kind in enumerate("r" * routine + "s" * scattered + "v" * volume, 5000):
            dose, step_mm = "full" if kind == "r" else "low", 20 if kind == "s" else 3
            write_alone(data, f"{kind}{seed}", dose, step_mm=step_mm, size=96, seed=seed)
        return stack.enter_context(closing(SiteWorker(site_home(tmp_path / "home", data, **settings))))

    with ExitStack() as stack:
        yield make


def snapshot_of(worker):
    return Snapshot.load(JobFolder(worker.home, JOB_ID).snapshot_path)


@pytest.mark.parametrize(
    ("held", "objectives", "reference"),
    [
        ({"paired": 2}, ["pairs"], "full dose"),
        ({"paired": 2, "scattered": 3}, ["slmd"], "full dose"),
        ({"paired": 2, "routine": 3}, ["pairs", "inserted-noise"], "full dose"),
        ({"routine": 2}, ["inserted-noise"], "inserted noise"),
        ({"volume": 2}, ["neighbours"], "neighbouring slices"),
        ({"routine": 3, "scattered": 3}, ["inserted-noise", "cyclegan"], "inserted noise"),
        ({"scattered": 2}, ["unlabelled"], "inserted noise"),
        ({"routine": 3, "volume": 3, "objective": "cyclegan"}, ["cyclegan"], "inserted noise"),
    ],
)
def test_a_site_trains_with_what_its_data_allows_and_says_so(site, held, objectives, reference):
    worker = site(**held)
    profile = worker.prepare(asking())
    assert (list(profile.objectives), profile.reference) == (objectives, reference)
    trained, update = worker.train(asking(1), WEIGHTS)
    assert trained.validation and update.any()


def test_a_pin_that_the_data_does_not_allow_is_refused_by_name(site):
    with pytest.raises(AbsentError) as caught:
        site(paired=2).prepare(asking(sites={"north": {"objective": "neighbours"}}))
    assert caught.value.why == Absence.PINNED


def test_neighbours_share_no_noise_with_each_other_or_with_validation(site, tmp_path):
    write_alone(tmp_path / "data", "P", "low", 20, step_mm=2)
    worker = site()
    assert worker.prepare(asking()).validation == "slices"
    snapshot = snapshot_of(worker)
    train, held = (
        np.array([[frame.position_mm[2] for frame in entry.frames] for entry in entries])
        for entries in (snapshot.train["volumes"], snapshot.validation)
    )
    assert (np.abs(train[:, 1:] - train[:, :1]) == 4).all()
    assert np.abs(train.reshape(-1, 1) - held.reshape(-1)).min() >= 3


def test_a_site_that_only_evaluates_sends_no_weights_even_if_asked(site):
    worker = site(paired=2, evaluate_only=True)
    assert worker.prepare(asking()).objectives == {} and worker.score(asking(), WEIGHTS).validation
    with pytest.raises(AbsentError) as caught:
        worker.train(asking(1), WEIGHTS)
    assert caught.value.why == Absence.EVALUATES_ONLY


def test_a_fine_tune_that_wins_is_kept_beside_the_federated_model(site, tmp_path):
    worker, instruction = site(paired=5), asking(personalisation={"fine_tune_steps": 60}, local_steps=30)
    worker.prepare(instruction)
    snapshot = snapshot_of(worker)
    patients = [
        {one.patient for one in part}
        for part in (snapshot.train["pairs"], snapshot.validation, snapshot.test)
    ]
    assert sum(map(len, patients)) == len(set.union(*patients)) == 5
    while isinstance(kept := worker.keep(instruction, WEIGHTS), Working):
        pass
    gains = kept.comparison.gains
    assert (
        kept.comparison.basis == "3 test slices" and gains["personalised"].mean > gains["federated"].mean == 0
    )
    for name, personalised in (("shared", False), ("own", True)):
        export_model(worker.home, JOB_ID, tmp_path / name, personalised=personalised)
        assert (load_model(tmp_path / name).denoiser.weights() != WEIGHTS).any() == personalised
    assert (
        list_models(worker.home)[0].comparison
        == kept.comparison
        == worker.keep(instruction, WEIGHTS).comparison
    )


def test_a_fine_tune_that_loses_is_dropped(site, tmp_path, monkeypatch):
    monkeypatch.setattr(
        LocalTraining, "_train", lambda self, number, weights, saved: (1, np.ones_like(weights) / 10)
    )
    worker = site(paired=2)
    instruction = asking(personalisation={"fine_tune_steps": 2})
    worker.prepare(instruction)
    assert list(worker.keep(instruction, WEIGHTS).comparison.gains) == ["federated"]
    with pytest.raises(FedctError, match="only where it beats"):
        export_model(worker.home, JOB_ID, tmp_path / "own", personalised=True)


def test_local_layers_reach_the_personalised_model(site, tmp_path):
    worker, weights = site(paired=2), WEIGHTS
    job = {"local_steps": 40, "personalisation": {"local_layers": ["tail"], "fine_tune_steps": 0}}
    for number in (1, 2, 3):
        weights = weights + update_of(worker, asking(number, **job), weights)
    weights[-1] += 0.2  # the shared tail's bias, which shifts CT numbers
    worker.keep(asking(**job), weights)
    export_model(worker.home, JOB_ID, tmp_path / "own", personalised=True)
    own, tail = load_model(tmp_path / "own").denoiser.weights(), 4 * 9 + 1
    assert (own == weights)[:-tail].all() and (own != weights)[-tail:].all()


def test_training_alone_is_the_same_job_and_outlasts_restarts(site, monkeypatch):
    worker, weights = site(paired=2), WEIGHTS
    job = {
        "compare": True,
        "local_steps": 6,
        "aggregation": {"strategy": "fedavg"},
        "personalisation": {"fine_tune_steps": 0},
    }
    for number in (1, 2, 3):
        weights = weights + update_of(worker, asking(number, **job), weights)
    monkeypatch.setattr(finishing, "_LONGEST_STINT_S", 0)
    *working, kept = (SiteWorker(worker.home).keep(asking(**job), weights) for _ in range(3))
    assert working == [Working(done=1, total=3), Working(done=2, total=3)] and isinstance(kept, Kept)
    assert kept.comparison.gains["alone"].mean > 0.1
    assert abs(kept.comparison.lead.mean) < 1e-3  # only the federated updates were compressed
