"""The same two apps on a stock SuperLink and a stock SuperNode."""

from pathlib import Path

import numpy as np

from benchmarks.stock_flower import stock_federation
from ldct_models.model_file import load_model
from tests.support.programs import fedct
from tests.support.scans import write_site

APP = Path(__file__).parents[2] / "deploy" / "flower-app"


def test_a_short_job_gives_the_simulated_model(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    job = tmp_path / "job.toml"
    job.write_text("local_steps = 3\n[network]\nwidth = 4\n[training]\npatch_size = 32\n")
    data = write_site(tmp_path / "data")
    with stock_federation(tmp_path, [f'home="{tmp_path}/home" data="{data}"']) as run:
        printed = run(APP, f'out="{tmp_path}/run" job="{job}" rounds=2 min-sites=1')
    assert list(tmp_path.glob("run/jobs/*/report.html")), printed

    stock = load_model(tmp_path / "run" / "model.safetensors")
    assert stock.card.provenance.sites == len(list(tmp_path.glob("home/models/*.safetensors"))) == 1
    fedct(
        "simulate",
        "--no-report",
        job,
        "--rounds",
        2,
        "--site",
        data,
        "--out",
        tmp_path / "local",
    )
    assert np.array_equal(
        stock.denoiser.weights(), load_model(tmp_path / "local/model.safetensors").denoiser.weights()
    )
