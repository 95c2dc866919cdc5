"""Model files rely on each network's layers and tensor names, and on each task's scale. A change needs a new name."""

import json
import zlib

import numpy as np
import pytest
import safetensors.numpy

from ldct_models.model_file import decode_model
from ldct_models.networks import NETWORKS
from ldct_models.networks.denoiser import Denoiser
from ldct_models.tasks import TASKS
from ldct_models.training.settings import NetworkSettings

EXPECTED_CORRECTIONS = {
    ("hu-image", "compact"): [-82.419, 34.542, 79.374],
    ("hu-image", "small"): [-29.722, 116.52, 1.2063],
    ("hu-image", "large"): [-58.255, -377.54, -143.77],
    ("hu-image", "red-cnn"): [34.065, 181.26, 59.377],
    ("hu-image", "inception-red"): [39.379, 591.65, 231.66],
    ("hu-image", "slmd-unet"): [29.773, 29.939, 29.755],
    ("hu-image", "red-16"): [55.953, 349.23, 105.95],
    ("hu-image", "unet"): [39.007, 38.936, 38.933],
    ("hu-image", "mr-unet"): [30.415, 30.298, 30.618],
    ("hu-image", "sdn"): [25.949, 17.594, 13.534],
    ("hu-image", "artifact-unet"): [18.496, 86.283, 64.059],
    ("sparse-view", "compact"): [-82.419, 34.542, 79.374],
    ("material-pair", "compact"): [0.040848, 0.0053063, -0.019441],
    ("dual-energy-sinogram", "compact"): [0.0266, -0.019589, -0.05124],
}


def compute_corrections(task, network_name):
    """Return the correction at three pixels, from weights that depend only on their names and positions."""
    tensors = {}
    for name, tensor in (
        Denoiser(task, NetworkSettings(name=network_name, width=4)).network.state_dict().items()
    ):
        if tensor.ndim:
            values = 0.2 * np.sin(zlib.crc32(name.encode()) % 1000 + np.arange(tensor.numel()) ** 2.0)
            tensors[name] = values.reshape(tensor.shape).astype("f4") + name.endswith("running_var")
    header = {"format_version": 1, "task": task, "network": {"name": network_name, "width": 4}}
    model = decode_model(safetensors.numpy.save(tensors, {"fedct": json.dumps(header)}), source="model")
    amplitude = 500 if TASKS[task].unit == "HU" else 0.5
    planes = amplitude * np.sin(np.arange(900 * len(TASKS[task].channels), dtype=np.float32)).reshape(
        -1, 30, 30
    )
    return (model.denoiser.predict(planes[None])[0] - planes)[-1, [0, 14, 29], [3, 15, 20]].tolist()


@pytest.mark.parametrize(
    ("task", "network_name"),
    [
        *(("hu-image", name) for name in NETWORKS),
        *((task, "compact") for task in TASKS if task != "hu-image"),
    ],
)
def test_stored_weights_give_the_released_corrections(task, network_name):
    expected = EXPECTED_CORRECTIONS[task, network_name]
    assert compute_corrections(task, network_name) == pytest.approx(expected, rel=1e-3)
