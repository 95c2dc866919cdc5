"""What can be checked of the deployment files without a Docker engine or a running systemd."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.support.programs import BIN, require

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy"


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize("name", ["fedct-server.service", "fedct-site.service"])
def test_systemd_accepts_each_unit_and_rates_it_well(tmp_path, name):
    analyze, unit = require("systemd-analyze", "systemd"), tmp_path / name
    unit.write_text((DEPLOY / "systemd" / name).read_text().replace("/opt/fedct/bin", str(BIN)))
    assert name not in output_of(analyze, "verify", unit)
    assert " OK" in output_of(analyze, "security", "--offline=true", "--threshold=25", unit).splitlines()[-1]


@pytest.mark.parametrize("names", [["coordinator"], ["site"], ["site", "site-gpu"]])
def test_compose_accepts_each_file_and_ours_is_locked_down(names):
    files = [part for name in names for part in ("--file", DEPLOY / f"docker/{name}.yaml")]
    settings = os.environ | {"DATABASE_PASSWORD": "x", "DICOM_FOLDER": "/scans"}
    services = yaml.safe_load(
        output_of(require("docker-compose", "docker-compose"), *files, "config", env=settings)
    )["services"]
    ours = services[names[0]]
    assert (
        ours["read_only"] and ours["cap_drop"] == ["ALL"] and ("ports" in ours) == (names == ["coordinator"])
    )
    assert f"AS {ours['build']['target']}\n" in (DEPLOY / "docker/Dockerfile").read_text()
    output_of(BIN / "fedct", *ours["command"], "--help")


def test_the_image_gets_every_package():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"][
        "wheel"
    ]["packages"]
    assert {f"!{Path(one).parts[0]}" for one in packages} <= set((ROOT / ".dockerignore").read_text().split())
