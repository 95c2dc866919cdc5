"""Examples of every kind in memory, and a small trainer."""

import numpy as np
import torch
from scipy import ndimage

from ldct_imaging.image import Image
from ldct_models.data.examples import pair_example, single_example, sinogram_example, volume_example
from ldct_models.data.random_source import RandomSource
from ldct_models.data.working_set import WorkingSet
from ldct_models.evaluation.validation_set import HeldOut
from ldct_models.networks.denoiser import Denoiser
from ldct_models.training.settings import Recipe
from ldct_models.training.trainer import Trainer
from tests.support.federation import TINY
from tests.support.scans import anatomy, noisy

NOWHERE = np.zeros((64, 64), bool)


def image(patient, sigma, draw=0, size=128):
    return Image(noisy(anatomy(patient, (size, size)), sigma, [patient, draw]), np.zeros((size, size), bool))


def pairs(patients):
    return [pair_example([image(number, 30)], [image(number, 0)]) for number in patients]


def sinograms(patient):
    exact = ndimage.gaussian_filter(anatomy(patient, (64, 64)) + 1000, 3) / [[[400]], [[500]]]
    noise = np.random.default_rng(patient).normal(0, 0.01 * np.exp(exact / 2))
    return sinogram_example(exact + noise, exact)


LOW = [single_example([image(number, 30)], 1.0) for number in range(10, 14)]
DATA = {
    "pairs": pairs(range(4)),
    "routine": [single_example([image(number, 15, size=192)], 1.0) for number in range(20, 24)],
    "low": LOW,
    "unlabelled": LOW,
    "volumes": [volume_example(*(image(number, 30, draw) for draw in range(3))) for number in range(30, 34)],
}
DATA |= {"sparse": DATA["pairs"], "sinograms": list(map(sinograms, range(4)))}
HELD_OUT = {
    1: HeldOut.regions("full dose", pairs([40, 41]), 2),
    2: HeldOut.regions("full dose", [sinograms(40)], 2, 64),
}


def create_random_source(seed=0):
    return RandomSource([seed], torch.device("cpu"))


def create_working_set(examples):
    return WorkingSet(examples, torch.device("cpu"))


def trainer(
    objective="pairs", network=TINY, *, kind=Trainer, device="cpu", bfloat16=False, local_layers=(), **recipe
):
    return kind(
        Denoiser("dual-energy-sinogram" if objective == "sdn-gmm" else "hu-image", network).to(device),
        {objective: 1} if isinstance(objective, str) else objective,
        Recipe(patch_size=32, **recipe),
        local_layers=local_layers,
        bfloat16=bfloat16,
    )


def gain_db(denoiser):
    held_out = HELD_OUT[len(denoiser.task.channels)]
    return held_out.score_output(denoiser).psnr - held_out.score_input(denoiser.task.window).psnr
