"""Inference on batches of slices."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ldct_core.errors import FedctError
from ldct_models.model_file import load_model
from tests.support.federation import write_model
from tests.support.scans import anatomy

VOLUME = np.stack([anatomy(seed, (40, 50)) for seed in range(5)])


@pytest.mark.parametrize("batch_size", [0, 2, 9])
@pytest.mark.parametrize("strength", [0.5, 1])
def test_volume_equals_its_slices(model, batch_size, strength):
    batching = replace(model)
    batching.predictor.batch_pixels = batch_size * VOLUME[0].size
    expected = np.stack([model.denoise(image, strength=strength) for image in VOLUME])
    assert batching.denoise(VOLUME, strength=strength) == pytest.approx(expected, abs=0.5)
    assert np.abs(expected - VOLUME).mean() > 1


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_denoise_rejects_non_finite_input(model, value):
    volume = VOLUME.astype(np.float32)
    volume[3, 5, 5] = value
    with pytest.raises(FedctError, match="input holds NaN or infinite"):
        model.denoise(volume)


@pytest.mark.parametrize("shape", [(5,), (0, 5), (0, 5, 5), (1, 1, 5, 5)])
def test_denoise_rejects_other_shapes(model, shape):
    with pytest.raises(FedctError, match="got the shape"):
        model.denoise(np.zeros(shape))


def test_denoise_rejects_non_finite_output(tmp_path):
    damaged = load_model(write_model(tmp_path / "model", seed=1))
    with torch.no_grad():
        damaged.denoiser.network.tail.weight.fill_(3e38)
    with pytest.raises(FedctError, match="model is damaged"):
        damaged.denoise(VOLUME)
