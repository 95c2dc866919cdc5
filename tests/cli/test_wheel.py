import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[2]


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True, timeout=120)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
        assert "ldct_server/dashboard/static/vendor/uPlot.iife.min.js" in wheel.namelist()
        assert {"ldct_models/viewer/assets/viewer.js", "ldct_server/dashboard/pages/index.html"} <= set(
            wheel.namelist()
        )
        assert all(name.startswith(("ldct_", "fedct-")) for name in wheel.namelist())
    # With -S the libraries are found, but not the editable install that points at the checkout.
    path = os.pathsep.join([str(tmp_path / "installed"), sysconfig.get_path("purelib")])
    demo = [sys.executable, "-S", "-m", "ldct_cli", "demo", "--rounds", "3", "--local-steps", "20"]
    result = subprocess.run(
        demo, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=280
    )
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.partition("Gain: ")[2].split()[0]) > 1
    assert Image.open(tmp_path / "runs/demo-1/before-after.png").width == 3 * 512
    assert len(list(tmp_path.glob("runs/demo-1/denoised/*.dcm"))) == 3
