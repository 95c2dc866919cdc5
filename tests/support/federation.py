"""Parts of a federation inside the test's process."""

import secrets

import numpy as np
import torch

from ldct_client.home import SiteHome
from ldct_client.settings import SiteSettings
from ldct_imaging.acquisition.scan_range import ScanRange
from ldct_imaging.metrics.full_reference import Scores
from ldct_models.model_card import ModelCard
from ldct_models.model_file import encode_model
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.settings import NetworkSettings
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.messages import Validation
from ldct_protocol.schemas.site_profile import Profile
from ldct_protocol.updates.quantisation import expand

TINY = NetworkSettings(width=4)
JOB_ID = "0123456789ab"


def tiny_job(**changes):
    values = {"rounds": 3, "local_steps": 2, "network": TINY, "training": {"patch_size": 32, "batch_size": 2}}
    return Job.model_validate(values | changes)


def update_of(worker, instruction, weights):
    return expand(worker.train(instruction, weights)[1], Denoiser("hu-image", TINY).layout)


def site_home(folder, data, **settings):
    return SiteHome.create(folder, SiteSettings(data=data, **{"auto_approve": True} | settings))


def write_model(path, *, seed=None, **card):
    """Without a seed it changes nothing. With one it changes every pixel a little."""
    card = ModelCard(network=TINY, **card)
    denoiser = Denoiser(card.task, card.network)
    if seed is not None:
        tail = denoiser.network.tail.weight
        with torch.no_grad():
            tail.copy_(torch.from_numpy(np.random.default_rng(seed).normal(0, 0.1, tail.shape)))
    path.write_bytes(encode_model(denoiser, card))
    return path


def profile(slices=10, objective="pairs", reference="full dose"):
    """Without slices, that of a site that only evaluates."""
    objectives = {objective: slices} if slices else {}
    return Profile(
        objectives=objectives, reference=reference, validation="patients", device="cpu", scans=ScanRange()
    )


def add_job(store, job):
    store.jobs.add(job_id := secrets.token_hex(6), job)
    return job_id


def validation(gain, input_psnr=30):
    before, after = (Scores(psnr=psnr, ssim=0.9, rmse_hu=10) for psnr in (input_psnr, input_psnr + gain))
    return Validation(input=before, output=after)
