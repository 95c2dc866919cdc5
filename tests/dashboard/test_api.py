"""The REST API, on jobs that scripted sites have run."""

import base64
import csv
import io
import os
import subprocess
import time
import zlib

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from ldct_core.settings import write_toml
from ldct_models.model_file import load_model
from ldct_protocol.schemas.exclusion_reason import Absence
from ldct_protocol.schemas.invitation import Invitation
from ldct_protocol.schemas.messages import Absent, Trained
from ldct_server.store.jobs import RoundReport
from ldct_server.store.tables import JobState
from ldct_server.views import job_detail
from ldct_server.views.data_summary import roughly
from tests.support.federation import add_job, profile, tiny_job, validation
from tests.support.programs import BIN, fedct, fedct_json
from tests.support.scripted import run, site

HOSTILE = ['=cmd|"/c calc"!A1', " +1", "a;@SUM(1)", '<b>north</b>,"é"']


@pytest.fixture
def dashboard(serve, database_url):
    return serve(database_url=database_url)


def test_the_api_and_the_command_line_agree(serve, tmp_path):
    dashboard = serve()
    job = run(dashboard.workspace, tiny_job(name="x"), a=site(gain=lambda number: -abs(number - 2)))
    home = ("--home", dashboard.home.folder)
    assert dashboard.viewer.get("api/status").json() == fedct_json("server", "status", *home)
    shown = fedct_json("server", "show", job, *home)
    assert shown["sites"][0].pop("profile")["objectives"] == {"pairs": 10}
    assert dashboard.viewer.get(f"api/jobs/{job}").json() == shown | {
        "sites": [shown["sites"][0] | {"profile": None}]
    }
    assert (
        dashboard.viewer.get(f"api/jobs/{job}/metrics.csv").text.splitlines()
        == fedct("server", "metrics", job, *home).stdout.splitlines()
    )
    fedct("server", "export", job, tmp_path / "first", "--round", 1, *home)
    assert dashboard.viewer.get(f"api/jobs/{job}/model?round=1").content == (tmp_path / "first").read_bytes()
    assert (
        "round-2.safetensors" in dashboard.viewer.get(f"api/jobs/{job}/model").headers["content-disposition"]
    )
    assert dashboard.viewer.get(f"api/jobs/{job}/model?round=9").status_code == 404


def test_a_job_is_submitted_ordered_and_cloned(dashboard):
    admin = dashboard.admin
    refusal = admin.post("api/jobs", json={"rounds": 0, "training": {"patch_size": "big"}, "typo": 1})
    assert set(refusal.json()["fields"]) == {"rounds", "training.patch_size", "typo"}
    assert "not a site" in admin.post("api/jobs", json={"sites": {"ghost": {}}}).json()["detail"]
    first = run(dashboard.workspace, tiny_job(), a=site())
    second = admin.post(f"api/jobs?start_from_job={first}", json={"seed": str(2**63 - 1)}).json()["id"]
    settings = admin.get(f"api/jobs/{second}").json()["settings"]
    assert settings["start_from"] == load_model(dashboard.workspace.kept_checkpoint(first)[1]).sha256
    clone = admin.post("api/jobs", json=settings).json()["id"]
    assert dashboard.store.jobs.get(clone).job == dashboard.store.jobs.get(second).job
    assert dashboard.workspace.start_model(clone).exists()
    orders = ("pause", "pause", "resume", "cancel", "resume")
    assert [admin.post(f"api/jobs/{clone}/{order}").status_code for order in orders] == [
        204,
        409,
        204,
        204,
        409,
    ]


def test_sites_are_invited_described_and_revoked(dashboard):
    admin = dashboard.admin
    assert (
        Invitation.decode(admin.post("api/invitations", json={"site": "St. Élise"}).json()["invitation"]).site
        == "St. Élise"
    )
    assert {admin.post("api/invitations", json={"site": name}).status_code for name in ("<b>", "Site²")} == {
        409
    }
    run(dashboard.workspace, tiny_job(rounds=1), a=site(slices=700), b=site())
    run(dashboard.workspace, tiny_job(rounds=1), a=site(slices=7), b=site(slices=1234))
    waiting = add_job(dashboard.store, tiny_job())
    dashboard.store.jobs.record_answers(waiting, {"a": Absent(why=Absence.AWAITING_APPROVAL)})
    dashboard.store.jobs.set_state(waiting, JobState.RUNNING)
    now = admin.get("api/status").json()
    assert "Left out of the running job: a has not approved the job yet." in [
        one["text"] for one in now["concerns"]
    ]
    assert [(one["data"][0]["slices"], one["approval"]) for one in now["sites"]] == [
        ("under 10", "has not approved the job yet"),
        ("1,000+", "has not been asked yet"),
    ]
    assert [one["site"] for one in now["invitations"]] == ["St. Élise"]
    assert [admin.delete(f"api/sites/{name}").status_code for name in ("St. Élise", "a", "a")] == [
        204,
        204,
        404,
    ]
    assert [roughly(count) for count in (9, 10, 99, 100)] == ["under 10", "10+", "90+", "100+"]


def test_hostile_names_stay_text_in_csv_and_prometheus(dashboard):
    job = run(
        dashboard.workspace, tiny_job(rounds=1), **dict.fromkeys(HOSTILE, site(gain=lambda number: -40))
    )
    rows = list(
        csv.DictReader(
            io.StringIO(dashboard.viewer.get(f"api/jobs/{job}/metrics.csv").content.decode("utf-8-sig"))
        )
    )
    assert {row["site"] for row in rows} == {"'" + HOSTILE[0], "' +1", "a;'@SUM(1)", HOSTILE[3]}
    assert len(rows) == 8 and {row["psnr"] for row in rows} == {"-10.0"}
    families = {
        one.name: one.samples for one in text_string_to_metric_families(dashboard.viewer.get("metrics").text)
    }
    assert {sample.labels["site"] for sample in families["fedct_site_online"]} == set(HOSTILE)
    assert {one.labels["state"]: one.value for one in families["fedct_jobs"]}["completed"] == 1


def test_a_long_job_is_thinned_and_keeps_its_best_and_latest_rounds(dashboard, monkeypatch):
    monkeypatch.setattr(job_detail, "_MOST_ROUNDS", 8)
    job = add_job(dashboard.store, tiny_job(rounds=60))
    routine = profile(10, "inserted-noise", "inserted noise")
    dashboard.store.jobs.record_answers(job, {"fast": profile(), "slow": profile(), "routine": routine})
    for number in range(1, 61):
        gain = -abs(number - 1 - 13)
        outcomes = {
            "fast": Trained(validation=validation(gain), loss=number, seconds=1),
            "slow": Trained(validation=validation(gain + 2), loss=1, seconds=2),
            "routine": Absent(why=Absence.PAUSED)
            if number in (7, 9)
            else Trained(validation=validation(9), loss=1, seconds=1),
        }
        dashboard.store.jobs.commit_round(
            job, RoundReport(number, time.time() - 10, outcomes, {"fast": 1.5, "slow": 6})
        )
    detail = dashboard.viewer.get(f"api/jobs/{job}").json()
    assert detail["shown_rounds"] == [0, 8, 13, 16, 24, 32, 40, 48, 56, 59, 60]
    assert (
        detail["sites"][0]["loss"][1:] == detail["shown_rounds"][1:]
        and detail["sites"][0]["input_psnr"] == 30
    )
    assert detail["omissions"] == [
        {"site": "routine", "why": Absence.PAUSED.explanation, "rounds": 2, "last_round": 9}
    ]
    rounds = dashboard.viewer.get(f"api/jobs/{job}/timeline?until=50").json()
    assert [one["number"] for one in rounds] == list(range(11, 51)) and rounds[0]["straggler"] == "slow"
    slow = rounds[0]["sites"][2]
    assert (slow["training_s"], slow["transfer_s"], round(slow["waiting_s"])) == (2, 4, 4)
    (trend,) = dashboard.viewer.get(f"api/compare?job={job}").json()
    assert (trend["sites"], trend["gains"][:3]) == (2, [-12, -4, 1])
    assert len(dashboard.viewer.get(f"api/jobs/{job}/metrics.csv").text.splitlines()) == 1 + 3 * 61


def test_only_a_refresh_gets_a_shared_answer_and_never_across_a_change(serve, monkeypatch):
    monkeypatch.setattr("ldct_server.dashboard.response_cache._LEAST_LIFE_S", 10)
    dashboard = serve()

    def counts():
        return [
            len(dashboard.viewer.get("api/status", headers=one).json()["jobs"])
            for one in ({"Cache-Control": "max-stale"}, {})
        ]

    assert counts() == [0, 0]
    add_job(dashboard.store, tiny_job())
    assert counts() == [0, 1]
    dashboard.admin.post("api/jobs", json={})
    assert counts() == [2, 2]


@pytest.mark.parametrize(("method", "images"), [("auto", 3), ("slmd-spectral", 4)])
def test_a_phantom_is_denoised_by_the_round_that_is_asked_for(serve, method, images):
    dashboard = serve()
    job = run(dashboard.workspace, tiny_job(method=method), a=site())
    scenes = dashboard.viewer.get(f"api/jobs/{job}/phantoms").json()
    assert len(scenes) == images and all(10 < scene["input_psnr"] < 45 for scene in scenes)

    def plane(text):
        return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i2").reshape(scenes[0]["rows"], -1)

    first, last = (
        plane(dashboard.viewer.get(f"api/jobs/{job}/phantoms/0/{number}").json()["output"])
        for number in (1, 3)
    )
    assert (first != last).any() and np.corrcoef(first.ravel(), plane(scenes[0]["input"]).ravel())[
        0, 1
    ] > 0.99
    assert dashboard.viewer.get(f"api/jobs/{job}/phantoms/{images}/1").status_code == 404


def test_schemathesis_finds_no_server_error(dashboard, tmp_path):
    job = run(dashboard.workspace, tiny_job(), a=site())
    # Left to itself it would find no job, and would remove its own token.
    known = {"path.job_id": job, "query.job": [job], "query.start_from_job": job}
    own_token = {"include-name": "DELETE /api/tokens/{name}", "parameters": {"name": "spare"}}
    write_toml(tmp_path / "schemathesis.toml", {"parameters": known, "operations": [own_token]})
    command = [
        *(BIN / "schemathesis", "run", f"{dashboard.url}api/openapi.json", "--checks", "not_a_server_error"),
        *("--header", f"Authorization: {dashboard.admin.headers['Authorization']}", "--seed", "1"),
        *(
            "--max-examples",
            os.environ.get("FEDCT_FUZZ_EXAMPLES", "5"),
            "--phases",
            "coverage,fuzzing",
            "--generation-database",
            "none",
        ),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stdout[-6000:]
    assert dashboard.admin.get("api/status").is_success and len(dashboard.store.jobs.all()) > 1
