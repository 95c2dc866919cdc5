"""Sites whose replies are scripted, and a job run on them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ldct_models.model_file import load_model
from ldct_models.networks.denoiser import Denoiser
from ldct_models.networks.weight_layout import Layout
from ldct_protocol.flower import Message
from ldct_protocol.flower.local_grid import LocalGrid
from ldct_protocol.flower.serialisation import bare_context, pack, to_record, unpack_instruction
from ldct_protocol.schemas.messages import Action, Kept, Scored, Trained
from ldct_protocol.updates.quantisation import compress
from ldct_server.rounds.server_app import build_server_app
from tests.support.federation import TINY, add_job, profile, validation

START = Denoiser("hu-image", TINY).weights()
FEDAVG = {"strategy": "fedavg"}
STEP = 2**-10
"""A scripted update is in these units, so that the model stays sane."""


def site(update=lambda number, weights: np.ones_like(weights), *, slices=10, gain=float, prepare=None):
    def app(message, context):
        instruction, weights = unpack_instruction(message)
        action, array = message.metadata.message_type, None
        if action == Action.PREPARE:
            reply = prepare() if prepare else profile(slices)
        elif action == Action.TRAIN:
            reply = Trained(validation=validation(gain(instruction.round - 1)), loss=1, seconds=0)
            array = update(instruction.round, weights)
        else:
            reply = (
                Scored(validation=validation(gain(instruction.round))) if action == Action.SCORE else Kept()
            )
        return Message(
            pack(reply, None if array is None else to_record(compress(STEP * array, Layout(len(array))))),
            reply_to=message,
        )

    return app


def steady(size, **options):
    return site(lambda number, weights: np.full_like(weights, size), **options)


def run(workspace, job, **sites):
    job_id = job if isinstance(job, str) else add_job(workspace.store, job)
    with ThreadPoolExecutor(1) as pool:
        build_server_app(workspace, job_id)(LocalGrid(sites, pool), bare_context())
    return job_id


def last_weights(workspace, job_id):
    return load_model(workspace.kept_checkpoint(job_id, last=True)[1]).denoiser.weights()


def moved(workspace, job_id, start=START):
    """How far the job moved each weight, in steps."""
    return np.round((last_weights(workspace, job_id) - start) / STEP, 2)


def metrics(workspace, job_id, since_round=0):
    rows = workspace.store.history.metrics(job_id, ("round", "site", "absence"))
    return [row for row in rows if row.round >= since_round]
