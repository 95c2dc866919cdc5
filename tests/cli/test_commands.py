import os
import subprocess
import sys

import pytest

from ldct_models.model_card import read_card
from tests.support.federation import write_model
from tests.support.programs import fedct, fedct_error, fedct_json
from tests.support.scans import ct, files_in, save, write_alone, write_pair, write_series, write_site


def test_help_and_status_do_not_import_torch(tmp_path):
    fedct("server", "init", "--home", tmp_path / "s", "--host", "localhost")
    write_pair(tmp_path / "data")
    for arguments in (
        ["--help"],
        ["server", "status", "--home", tmp_path / "s"],
        ["methods"],
        ["scan", tmp_path / "data"],
    ):
        command = [sys.executable, "-X", "importtime", "-m", "ldct_cli", *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stderr
        assert " typer\n" in imports and " torch\n" not in imports and " flwr\n" not in imports
        assert " numpy\n" not in imports or arguments[0] == "scan"


def test_methods():
    assert {"auto", "supervised"} <= {method["name"] for method in fedct_json("methods")}


def test_scan(tmp_path):
    write_pair(tmp_path)
    save(ct(patient="P2", description="\x1b[2J[bold]"), tmp_path / "other")
    (tmp_path / "notes.txt").write_text("notes")
    summary = fedct_json("scan", tmp_path)
    assert [
        [series[key] for key in ("patient", "dose", "slices", "trainable")] for series in summary["series"]
    ] == [
        ["P1", "full", 4, True],
        ["P1", "low", 4, True],
        ["P2", "full", 1, True],
    ]
    assert (summary["pairs"], summary["methods"]) == (
        4,
        ["auto", "supervised", "slmd", "cyclegan", "calcification", "artifact-gan", "mr-unet"],
    )
    assert summary["skipped"] == [{"path": str(tmp_path / "notes.txt"), "reason": "not a DICOM file"}]
    table = fedct("scan", tmp_path).stdout
    assert (
        "full (assumed)" in table
        and "holds out slices" in table
        and "[bold]" in table
        and "\x1b" not in table
    )


def test_simulate_is_repeatable_and_its_model_denoises(tmp_path):
    sites = [
        part for seed in range(3) for part in ("--site", write_site(tmp_path / str(seed) / "ct", seed=seed))
    ]
    job = tmp_path / "job.toml"
    job.write_text("rounds = 5\nlocal_steps = 15\n[network]\nwidth = 8\n[training]\npatch_size = 32\n")
    before = files_in(tmp_path)
    (tmp_path / "home").mkdir()
    environment = os.environ | {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "home")}
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        fedct(
            "simulate",
            "--no-report",
            job,
            *sites,
            "--out",
            tmp_path / "runs" / name,
            "--seed",
            seed,
            env=environment,
        )
    first, again, other = (tmp_path / "runs" / name / "model.safetensors" for name in "abc")
    assert (
        first.read_bytes() == again.read_bytes() and first.read_bytes()[-4000:] != other.read_bytes()[-4000:]
    )
    assert read_card(first).provenance.sites == 3
    assert [path for path in files_in(tmp_path) if "runs" not in path.parts] == before

    held_out = write_pair(tmp_path / "held-out", seed=9)
    scores = fedct_json("evaluate", first, held_out)
    assert (scores["slices"], scores["window_hu"]) == (4, [-160, 240])
    assert scores["output"]["psnr"] > scores["input"]["psnr"] + 2
    assert fedct_json("denoise", first, held_out / "low", tmp_path / "denoised")["written"] == 4


def test_unlike_sites_train_one_model_and_each_learns_whether_it_was_worth_it(tmp_path):
    write_site(tmp_path / "paired", patients=5)
    write_site(tmp_path / "judge", seed=1)
    for seed in range(3):
        write_alone(tmp_path / "volumes", f"V{seed}", "low", seed=seed)
        for dose in ("low", "full"):
            write_alone(tmp_path / "unpaired", f"{dose[0]}{seed}", dose, size=96, seed=10 * len(dose) + seed)
    job = tmp_path / "job.toml"
    job.write_text(
        "rounds = 3\nlocal_steps = 15\nnetwork.width = 8\ntraining.patch_size = 32\n"
        "[sites]\njudge.evaluate_only = true\nunpaired.objective = 'cyclegan'"
    )
    sites = [
        part for name in ("judge", "paired", "unpaired", "volumes") for part in ("--site", tmp_path / name)
    ]
    result = fedct_json("simulate", "--no-report", job, *sites, "--compare", "--out", tmp_path / "run")
    assert [
        (
            list(site["profile"]["objectives"]),
            site["comparison"]["reference"],
            site["comparison"]["lead"] is not None,
        )
        for site in result["sites"]
    ] == [
        ([], "full dose", False),
        (["pairs"], "full dose", True),
        (["cyclegan"], "inserted noise", True),
        (["neighbours"], "neighbouring slices", True),
    ]
    gains = result["sites"][1]["comparison"]["gains"]
    assert min(gains[name]["mean"] for name in ("alone", "federated", "pooled")) > 1
    again = ("--start-from", result["model"], "--rounds", 1, "--local-steps", 1, "--out", tmp_path / "again")
    (site,) = fedct_json("simulate", "--no-report", "--site", tmp_path / "paired", *again)["sites"]
    assert site["psnr"][0] > site["input_psnr"] + 1


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("scan missing", "does not exist"),
        ("scan empty", "is empty"),
        ("simulate --site pairs --site missing --out new", "missing does not exist"),
        ("simulate --site pairs --site empty --out new", "is empty"),
        ("simulate --site pairs/low --method supervised --out new", "needs low/full-dose pairs, or routine"),
        ("simulate --site pairs --method slmd-spectral --out new", "at two energies"),
        ("simulate pinned.toml --site pairs --out new", "pinned to neighbours, which needs low-dose volumes"),
        ("simulate pinned.toml --site routine --out new", "'pairs', which is not a site"),
        ("simulate layers.toml --site pairs --out new", "has no layer 'neck'"),
        ("simulate --site pairs --start-from bad.toml --out new", "not a FedCT model"),
        ("denoise spectral pairs new", "takes dual-energy scans"),
        ("simulate --site pairs --site pairs/low --out new", "overlap"),
        ("simulate --site pairs --out routine", "already exists"),
        ("simulate --site pairs --out pairs/run", "only ever read"),
        ("simulate bad.toml --site pairs --out new", "no setting 'round'"),
        ("simulate missing.toml --site pairs --out new", "missing.toml: No such file"),
        ("denoise bad.toml pairs new", "not a FedCT model"),
        ("denoise model missing new", "does not exist"),
        ("denoise model bad.toml new", "not a DICOM file"),
        ("evaluate model routine", "no low/full-dose pairs"),
        ("simulate --out new", "exactly one of"),
        ("simulate --site pairs --synthetic 2 --out new", "exactly one of"),
        ("simulate --split pairs --out new", "--sites"),
        ("simulate --split pairs --sites 2 --out new", "needs 3 patients"),
        ("lower-dose routine new --dose 25", "fraction"),
        ("lower-dose routine new", "too little noisy soft tissue"),
        ("dashboard empty", "holds no fedct.db"),
        ("server init --home new --host https://name", "bare name"),
        (
            "server init --home new --host localhost --database-url mysql://name",
            "neither SQLite nor PostgreSQL",
        ),
        ("server status --home empty", "not a coordinator's home"),
        ("site join nonsense --home new --data pairs", "not an invitation"),
        ("site start --home empty", "not a site's home"),
    ],
)
def test_bad_input_gives_one_clear_error_and_leaves_nothing(tmp_path, monkeypatch, command, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.toml").write_text("round = 3")
    write_pair(tmp_path / "pairs", count=2)
    write_series(tmp_path / "routine", 1)
    write_model(tmp_path / "model")
    write_model(tmp_path / "spectral", task="material-pair")
    (tmp_path / "pinned.toml").write_text("sites.pairs.objective = 'neighbours'")
    (tmp_path / "layers.toml").write_text("personalisation.local_layers = ['neck']")
    before = sorted(tmp_path.rglob("*"))
    assert expected in fedct_error(*command.split())
    assert sorted(tmp_path.rglob("*")) == before
