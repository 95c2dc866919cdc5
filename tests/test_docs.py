"""The examples in the docs are run, so that they stay true."""

import re
import tomllib
from pathlib import Path

import pytest

from ldct_client.settings import SiteSettings
from ldct_imaging.sinogram import read_sinogram
from ldct_protocol.schemas.job import Job
from ldct_server.home import ServerSettings
from tests.support.federation import write_model
from tests.support.scans import files_in, write_pair

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return found


def test_the_job_file_shows_the_defaults():
    assert Job.model_validate(tomllib.loads(blocks("training.md", "toml")[0])) == Job()


@pytest.mark.parametrize("page", ["data.md", "pacs.md", "federation.md"])
def test_site_settings_are_valid(page):
    settings = SiteSettings.model_validate(tomllib.loads(blocks(page, "toml")[0]) | {"data": "."})
    assert settings.rules or settings.policy.hours or settings.node.pacs


def test_the_other_examples_are_valid():
    for larger in blocks("training.md", "toml")[2:]:
        assert Job.model_validate(tomllib.loads(larger)).network.name == "large"
    assert Job.model_validate(tomllib.loads(blocks("training.md", "toml")[1])).sites["south"].evaluate_only
    assert (
        Job.model_validate(tomllib.loads(blocks("methods.md", "toml")[0])).training.cyclegan.form == "paper"
    )
    assert SiteSettings.model_validate(
        tomllib.loads(blocks("data.md", "toml")[1]) | {"data": "."}
    ).dual_energy


def test_the_report_shows_its_defaults():
    assert tomllib.loads(blocks("report.md", "toml")[0])["report"] == Job().report.model_dump()


def test_the_sinogram_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("sinograms.md", "python")[0], {})
    assert read_sinogram("slice-001.npz").header.patient == "P017"


def test_the_python_api(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pair(tmp_path / "scans", size=96)
    write_model(tmp_path / "model.safetensors", seed=1)
    exec(blocks("python.md", "python")[0], {})
    assert len(files_in(tmp_path / "denoised")) == len(files_in(tmp_path / "half-dose")) == 4


def test_the_physics_examples():
    names = {}
    for block in blocks("physics.md", "python"):
        exec(block, names)
    assert names["images"].shape == (8, 128, 128) and names["bone"].shape == (256, 256)


def test_the_security_and_dashboard_examples_are_valid():
    assert Job.model_validate(tomllib.loads(blocks("security.md", "toml")[0])).protection.privacy
    ports = {"host": "fedct.example.org", "port": 8443, "dashboard_port": 8080}
    assert ServerSettings.model_validate(
        tomllib.loads(blocks("dashboard.md", "toml")[0]) | ports
    ).dashboard_has_tls
