"""A coordinator and its sites as separate processes, over TLS."""

import json
import os
import stat
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from benchmarks.ports import free_port
from ldct_models.model_file import load_model
from ldct_protocol.schemas.invitation import Invitation
from ldct_server.home import ServerHome
from ldct_server.membership.certificate_authority import new_authority
from ldct_server.views.status import status
from tests.support.every_kind import write_every_kind
from tests.support.programs import (
    BIN,
    fedct,
    fedct_error,
    fedct_json,
    is_listening,
    listening_sockets,
    require,
    running,
    wait_for,
)
from tests.support.scans import files_in, write_pair, write_site

JOB = "rounds = 4\nlocal_steps = 3\n[network]\nwidth = 4\n[training]\npatch_size = 32\n"
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


class Federation:
    def __init__(self, folder, stack):
        self.folder, self._stack, self.home = folder, stack, folder / "server"
        self.port, self.dashboard_port = free_port(), free_port()
        self.server(
            "init", "--host", "localhost", "--port", self.port, "--dashboard-port", self.dashboard_port
        )
        self.coordinator = self.start_coordinator()
        (folder / "job.toml").write_text(JOB)

    def server(self, *arguments):
        return fedct("server", *arguments, "--home", self.home).stdout.splitlines()[-1]

    def start(self, role, home, env=ONE_THREAD):
        command = [BIN / "fedct", role, "start", "--home", home]
        return self._stack.enter_context(running(command, self.folder / f"{home.name}.log", env=env))

    def start_coordinator(self):
        process = self.start("server", self.home)
        wait_for(lambda: is_listening(self.dashboard_port))
        return process

    def join(self, name, data, *options):
        fedct(
            "site",
            "join",
            self.server("invite", name),
            "--home",
            self.folder / name,
            "--data",
            data,
            *options,
        )
        return self.start("site", self.folder / name)

    def status(self):
        with ServerHome(self.home).workspace() as workspace:
            return status(workspace).model_dump()

    def job(self):
        job = self.status()["jobs"][-1]
        assert job["state"] != "failed", job["reason"]
        return job


@pytest.fixture
def federation(tmp_path):
    with ExitStack() as stack:
        yield Federation(tmp_path, stack)


def test_a_real_job_gives_the_simulated_model_and_keeps_its_secrets(federation, tmp_path):
    folders = [tmp_path / "MARKER-data" / name for name in "abc"]
    for seed, folder in enumerate(folders):
        write_pair(folder, f"MARKER{seed}", 4 + seed, seed=seed, ConvolutionKernel="MARKER")
        (folder / "MARKER.txt").write_text("not a scan")
    sites = [
        federation.join(folder.name, folder, *["--auto-approve"] * (folder.name != "c")) for folder in folders
    ]
    job = federation.server("submit", tmp_path / "job.toml", "--seed", 5)

    wait_for(lambda: federation.job()["reason"] == "c has not approved the job yet")
    assert [(one["id"], one["decision"]) for one in fedct_json("site", "jobs", "--home", tmp_path / "c")] == [
        (job, "pending")
    ]
    terms = fedct("site", "jobs", "--home", tmp_path / "c").stdout
    assert "It trains with pairs on" in terms and "Secure aggregation is on" in terms
    fedct("site", "approve", job, "--home", tmp_path / "c")
    wait_for(lambda: federation.job()["state"] == "completed")
    shown = fedct_json("server", "status", "--home", federation.home)
    assert [(one["id"], one["state"], one["round"]) for one in shown["jobs"]] == [(job, "completed", 4)]
    assert [(one["name"], one["online"]) for one in shown["sites"]] == [(name, True) for name in "abc"]

    assert shown["jobs"][0]["secure_aggregation"]
    entries = list(
        map(json.loads, fedct("site", "audit", "show", "--home", tmp_path / "c").stdout.splitlines())
    )
    assert [(one["round"], one["masked"]) for one in entries if "update" in one] == [
        (n, True) for n in (1, 2, 3, 4)
    ]
    assert fedct_json("site", "audit", "verify", "--home", tmp_path / "c")["entries"] == len(entries)
    assert "are whole" in federation.server("audit", "verify")

    federation.server("export", job, tmp_path / "real")
    fedct("site", "export", job, tmp_path / "kept", "--home", tmp_path / "a")
    real = load_model(tmp_path / "real")
    assert (tmp_path / "kept").read_bytes() == (tmp_path / "real").read_bytes()
    assert [one["sha256"] for one in fedct_json("site", "models", "--home", tmp_path / "b")] == [real.sha256]
    options = [part for folder in folders for part in ("--site", folder)]
    fedct(
        "simulate",
        "--no-report",
        tmp_path / "job.toml",
        "--seed",
        5,
        *options,
        "--out",
        tmp_path / "run",
        env=ONE_THREAD,
    )
    assert np.array_equal(
        real.denoiser.weights(), load_model(tmp_path / "run/model.safetensors").denoiser.weights()
    )

    site_key = (tmp_path / "a/site.key").read_bytes().splitlines()[1]
    for path in [*files_in(federation.home), tmp_path / "server.log"]:
        assert b"MARKER" not in path.read_bytes() and site_key not in path.read_bytes(), path
    for secret in (
        tmp_path / "a",
        tmp_path / "a/site.key",
        federation.home,
        federation.home / "authority.key",
    ):
        assert stat.S_IMODE(secret.stat().st_mode) & 0o077 == 0
    if Path("/proc/net/tcp6").exists():
        assert not listening_sockets(sites[0].pid)
        assert [address.split(":")[0] for address in listening_sockets(federation.coordinator.pid)] == [
            "0100007F"
        ] * 2


def test_a_job_outlives_kills_and_an_absent_site_gets_its_model_later(federation, tmp_path):
    sites = {
        name: federation.join(name, write_site(tmp_path / "data" / name, seed=seed), "--auto-approve")
        for seed, name in enumerate("ab")
    }
    job = federation.server("submit", tmp_path / "job.toml", "--rounds", 150)
    wait_for(lambda: federation.job()["round"] >= 2)
    federation.coordinator.kill()
    sites["a"].kill()
    federation.coordinator.wait()
    committed = fedct_json("server", "status", "--home", federation.home)["jobs"][0]["round"]
    federation.start("site", tmp_path / "a")
    federation.start_coordinator()
    wait_for(lambda: federation.job()["round"] > committed)
    sites["b"].terminate()
    assert sites["b"].wait(20) == 0
    wait_for(lambda: federation.job()["state"] == "completed", 120)
    assert federation.job()["round"] == 150 and not fedct_json("site", "models", "--home", tmp_path / "b")
    federation.start("site", tmp_path / "b")
    wait_for((tmp_path / "b" / "models" / f"{job}.safetensors").exists)


@pytest.fixture
def proxy(tmp_path):
    """The environment of a site behind a real HTTP proxy, whose log is `proxy.log`."""
    port, config = free_port(), tmp_path / "proxy.conf"
    config.write_text(f"Listen 127.0.0.1\nPort {port}\nTimeout 60\nBasicAuth site secret\nLogLevel Connect\n")
    with running([require("tinyproxy", "tinyproxy-bin"), "-d", "-c", config], tmp_path / "proxy.log"):
        wait_for(lambda: is_listening(port))
        direct = {name: value for name, value in ONE_THREAD.items() if not name.lower().endswith("_proxy")}
        yield direct | {"HTTPS_PROXY": f"http://site:secret@127.0.0.1:{port}"}


def test_a_site_behind_a_proxy_checks_pauses_personalises_and_leaves(federation, proxy, tmp_path):
    home = tmp_path / "a"

    def site(*arguments, code=0, env=proxy):
        return fedct("site", *arguments, "--home", home, code=code, env=env)

    def failures(env=proxy):
        return [
            one["name"]
            for one in json.loads(site("check", "--json", code=1, env=env).stdout)
            if not one["ok"]
        ]

    site("join", federation.server("invite", "a"), "--data", write_site(tmp_path / "data"), "--auto-approve")
    report = site("check").stdout
    assert "carries the connection" in report and "secret" not in report and "FAILED" not in report
    assert failures(proxy | {"HTTPS_PROXY": f"http://127.0.0.1:{free_port()}"}) == ["connection"]

    site("pause")
    daemon = federation.start("site", home, env=proxy)
    (tmp_path / "job.toml").write_text(JOB + "[personalisation]\nfine_tune_steps = 60\n")
    job = federation.server("submit", tmp_path / "job.toml", "--compare")
    wait_for(lambda: federation.job()["reason"] == "a is paused, or outside its hours")
    federation.server("pause", job)
    site("resume")
    assert (federation.job()["state"], federation.job()["round"]) == ("paused", 0)
    federation.server("resume", job)
    wait_for(lambda: federation.job()["state"] == "completed")
    (shown,) = fedct_json("server", "show", job, "--home", federation.home)["sites"]
    assert shown["comparison"]["lead"]["mean"] > 0
    site("export", job, tmp_path / "own", "--personalised")
    assert (tmp_path / "proxy.log").read_text().count(f"CONNECT localhost:{federation.port}") > 2

    assert "already running" in site("leave", "--yes", code=1).stderr
    daemon.terminate()
    daemon.wait(20)
    assert "--yes" in site("leave", code=1).stderr and list(home.rglob("*.slice"))
    site("leave", "--yes")
    assert not list(home.rglob("*.slice")) and list(home.rglob("*.safetensors"))
    (home / "authority.pem").write_bytes(new_authority()[0])
    assert failures() == ["key", "certificate"]


def test_a_join_that_fails_says_why_and_leaves_nothing(federation, tmp_path):
    data, home = write_site(tmp_path / "data"), tmp_path / "site"
    invitation = federation.server("invite", "a")

    def error(text, folder=data):
        found = fedct_error("site", "join", text, "--home", home, "--data", folder)
        assert not home.exists()
        return found

    def altered(**changes):
        return Invitation.decode(invitation).model_copy(update=changes).encode()

    (tmp_path / "empty").mkdir()
    assert "does not exist" in error(invitation, tmp_path / "missing")
    assert "is empty" in error(invitation, tmp_path / "empty")
    assert "certificate" in error(altered(authority_pem=new_authority()[0].decode()))
    assert "cannot be reached" in error(altered(url=f"https://127.0.0.1:{free_port()}"))
    assert "expired" in error(federation.server("invite", "b", "--hours", 1e-6))
    fedct("site", "join", invitation, "--home", tmp_path / "first", "--data", data)
    assert "already used" in error(invitation)
    assert [site["name"] for site in federation.status()["sites"]] == ["a"]
    assert "already running" in fedct_error("server", "start", "--home", federation.home)


def test_real_sites_train_the_other_published_methods(federation, tmp_path):
    for index, name in enumerate("ab"):
        federation.join(name, write_every_kind(tmp_path / "data" / name, index)["hu-image"], "--auto-approve")
    wait_for(lambda: [site["online"] for site in federation.status()["sites"]] == [True, True])
    for method in ("calcification", "artifact-gan", "mr-unet", "sdn-gmm"):
        job = federation.server("submit", tmp_path / "job.toml", "--method", method, "--rounds", 2)
        wait_for(lambda: federation.job()["state"] == "completed")
        with ServerHome(federation.home).workspace() as workspace:
            provenance = load_model(workspace.checkpoint(job, 2)).card.provenance
        assert (provenance.method, provenance.sites) == (method, 2)
