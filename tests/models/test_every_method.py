"""Every method goes the whole way, and every network has its paper's layers."""

from collections import Counter

import numpy as np
import pytest
import torch
from pydicom import dcmread
from torch import nn

from ldct_models.baselines import BASELINES
from ldct_models.denoise import denoise_files
from ldct_models.evaluate import evaluate
from ldct_models.evaluation.comparison import compare
from ldct_models.methods import METHODS
from ldct_models.model_file import load_model
from ldct_models.networks.denoiser import Denoiser
from ldct_models.networks.direction_sensing import DIRECTIONS, Directional
from ldct_models.networks.discriminators import AttentionDiscriminator
from ldct_models.tasks import TASKS
from ldct_models.training.settings import NetworkSettings
from ldct_models.viewer.phantoms import phantom_slices
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.submission import Submission
from ldct_server.views.job_detail import job_detail
from ldct_server.workspace import Workspace
from ldct_simulation.runner import MODEL_FILE, simulate
from ldct_simulation.site_sources import read_site
from tests.support.every_kind import write_every_kind
from tests.support.scans import files_in


@pytest.fixture(scope="module")
def hospitals(tmp_path_factory):
    return [write_every_kind(tmp_path_factory.mktemp("hospital"), index) for index in range(2)]


@pytest.mark.parametrize("method", METHODS)
def test_two_federated_rounds_then_saved_loaded_and_applied(hospitals, tmp_path, method):
    job = Job(method=method, rounds=2, local_steps=2, network={"width": 4}, training={"patch_size": 32})
    sites = {name: read_site(one[job.task]) for name, one in zip("ab", hospitals, strict=True)}
    with Workspace(tmp_path) as workspace:
        job_id = simulate(Submission(job), sites, workspace)
        detail, model = job_detail(workspace, job_id), load_model(workspace.checkpoint(job_id, 2))
    assert (detail.job.state, detail.job.round) == ("completed", 2)
    assert (model.card.task, model.card.views, model.card.provenance.sites) == (job.task, job.views, 2)
    assert load_model(tmp_path / MODEL_FILE).card.network.name == METHODS[method].network

    site = sites["a"]
    source = site.data / "R00" if job.task == "sparse-view" else site.data
    written = denoise_files(model, source, tmp_path / "out", selection=site).written
    files = files_in(tmp_path / "out")
    assert (
        len(files) == written * len(TASKS[job.task].channels) and dcmread(files[0]).ImageType[0] == "DERIVED"
    )
    scores = evaluate(model, site.data, selection=site)
    assert scores.input != scores.output and abs(scores.input.psnr - scores.output.psnr) < 6


@pytest.mark.parametrize("name", ["pwls-materials", "pwls-sinogram", "asd-pocs"])
def test_a_baseline_improves_on_its_input_in_every_channel(hospitals, tmp_path, name):
    task = BASELINES[name].task
    site = read_site(hospitals[0][task])
    folder, views = (site.data / "P0", 20) if task == "sparse-view" else (site.data, None)
    outcome = compare({name: BASELINES[name]}, folder, tmp_path / "out", views=views, cases=1, selection=site)
    assert list(outcome.channels) == list(TASKS[task].channels)
    assert all(
        own.means["psnr"] > untouched.means["psnr"] + 0.3 for untouched, own in outcome.channels.values()
    )
    assert len(files_in(tmp_path / "out" / "sheets")) == len(outcome.channels)


@pytest.mark.parametrize(("task", "views"), [("sparse-view", 30), ("dual-energy-sinogram", None)])
def test_the_dashboard_has_phantoms_in_hu(task, views):
    shown = phantom_slices(task, views)[-1]
    scene, result = shown.scene(), shown.result(Denoiser(task, NetworkSettings(width=4)))
    assert (scene.unit, scene.rows, scene.columns) == ("HU", 256, 256)
    assert result.output == scene.input != scene.reference


def layers(module):
    """Each convolution as its kind, channels in and out, side, and stride or dilation; in the order built."""
    return [
        (
            "up" if one.transposed else "conv",
            one.in_channels,
            one.out_channels,
            one.kernel_size[0],
            one.stride[0] * one.dilation[0],
        )
        for one in module.modules()
        if isinstance(one, nn.Conv2d | nn.ConvTranspose2d)
    ]


def network(name, width, task="hu-image", **settings):
    with torch.device("meta"):
        return Denoiser(task, NetworkSettings(name=name, width=width, **settings)).network


def test_the_calcification_network_has_sixteen_unpadded_layers():
    built = network("red-16", 64)
    inner = [("conv", 64, 64, 3, 1)] * 7 + [("up", 64, 64, 3, 1)] * 7
    assert layers(built) == [("conv", 1, 64, 3, 1), *inner, ("up", 64, 1, 3, 1)]
    assert all(one.padding == (0, 0) for one in (built.head, *built.encoders, *built.decoders))


def test_sdn_has_twelve_layers_with_relu_before_batch_norm():
    built = network("sdn", 16, "dual-energy-sinogram")
    assert layers(built) == [("conv", 2, 16, 3, 1), *[("conv", 16, 16, 3, 1)] * 10, ("conv", 16, 2, 3, 1)]
    assert len(built.blocks) == 5 and list(map(type, built.blocks[0].branch[0]))[1:] == [
        nn.ReLU,
        nn.BatchNorm2d,
    ]


@pytest.mark.parametrize(("name", "width", "poolings"), [("mr-unet", 32, 5), ("unet", 64, 4)])
def test_the_u_nets_reach_1024_channels(name, width, poolings):
    built, widths = network(name, width), [width * 2**level for level in range(poolings + 1)]
    sides = Counter(out for _, _, out, side, _ in layers(built) if side == 3)
    assert sides == dict.fromkeys(widths, 4) | {1024: 2} and layers(built.tail) == [("conv", width, 1, 1, 1)]
    assert layers(built.upward) == [("up", 2 * one, one, 2, 2) for one in widths[-2::-1]]
    assert sum(hasattr(one, "branch") for one in built.modules()) == (11 if name == "mr-unet" else 0)


def test_slmd_net_has_four_levels_of_three_convolutions():
    built = network("slmd-unet", 64, "material-pair")
    assert Counter(out for kind, _, out, side, _ in layers(built) if (kind, side) == ("conv", 3)) == {
        64: 6,
        128: 6,
        256: 6,
        512: 3,
    }
    assert [one[3:] for one in layers(built.upward)] == [(3, 2)] * 3


def test_the_artifact_gan_and_its_ablations():
    def shape(module):
        return [one[3:] for one in layers(module)]

    built, block = network("artifact-unet", 64), [(1, 1), (3, 2), (1, 1)]
    assert shape(built.encoders) == [(4, 2), *block] * 3 and shape(built.decoders) == [*block, (4, 2)] * 3
    assert shape(built.attention) == block * 3 and shape(built.head) == shape(built.tail) == [(3, 1)]
    assert (
        shape(built.sensing.weigh) == [(3, 1), (3, 1), (1, 1)] and built.sensing.weigh[-2].out_channels == 8
    )
    assert len(built.sensing.directional) == len(built.sensing.reduce) == 2
    bare = network("artifact-unet", 64, without=["residual-blocks", "direction-sensing"])
    assert shape(bare.encoders) == [(4, 2)] * 3 and bare.sensing is None
    for attends in (True, False):
        judge = AttentionDiscriminator(8, 64, attends=attends)
        assert shape(judge) == [(5, 1)] * (6 + attends) + [(5, 4)] * 2
        assert sum(isinstance(one, nn.Linear) for one in judge.modules()) == 2
    with pytest.raises(ValueError, match="compact has no residual-blocks"):
        NetworkSettings(without=["residual-blocks"])


def test_each_directional_convolution_looks_one_way():
    layer, impulse = Directional(1), torch.zeros(1, 1, 3, 3)
    impulse[..., 1, 1] = 1
    reached = (layer(impulse) != layer(0 * impulse))[0].numpy()
    for places, (down, across) in zip(reached, DIRECTIONS, strict=True):
        assert set(map(tuple, np.argwhere(places))) == {(1, 1), (1 - down, 1 - across)}


@pytest.mark.parametrize("method", ["artifact-gan", "sdn-gmm"])
def test_a_method_that_learns_for_itself_cannot_be_private(method):
    with pytest.raises(ValueError, match=f"rules out the method {method}"):
        Job(method=method, network={"name": "compact"}, protection={"privacy": {"epsilon": 8}})
