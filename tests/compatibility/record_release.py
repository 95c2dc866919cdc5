"""Store one small example of every format that a release writes, with what that release printed about them.

From the release's checkout: python -m tests.compatibility.record_release tests/compatibility/releases/VERSION.zip

It runs a real federation on synthetic scans. Keys are left out; the tests generate their own.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian
from pynetdicom import AE

from ldct_imaging.sinogram import read_sinogram
from tests.support.programs import BIN, is_listening, running, wait_for
from tests.support.scans import ct, write_alone, write_site

ROOT = Path("/tmp/fedct-release")
"""Homes hold absolute paths, which the tests replace."""
SITES = ("north", "south", "west")

_EXCLUDED_FILES = r".*\.(key|pem|log|lock|html|slice|toml\.job)|.*-(wal|shm)|.*/rounds/.*"
_SMALL_JOB = "local_steps = 2\nnetwork.width = 4\ntraining = { patch_size = 32, batch_size = 2 }\n"
_JOBS = {
    "completed": "rounds = 3\ncompare = true\n",
    "private": "rounds = 2\nprotection.privacy.epsilon = 4\n",
    "paused": 'rounds = 1000\nmethod = "cyclegan"\npersonalisation.local_layers = ["tail"]\n',
}


def run_fedct(*arguments, **options):
    command = [BIN / "fedct", *map(str, arguments)]
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, timeout=600, **options
    ).stdout


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_job(name):
    """Submit one of `_JOBS`, wait until it has the state that its name says, and return its id."""
    home = ["--home", "coordinator"]
    Path("next.toml.job").write_text(f'name = "{name}"\n{_SMALL_JOB}{_JOBS[name]}')
    job_id = run_fedct("server", "submit", "next.toml.job", *home).split()[-1]

    def get_job():
        jobs = json.loads(run_fedct("server", "status", *home, "--json"))["jobs"]
        return next(job for job in jobs if job["id"] == job_id)

    if name == "paused":
        wait_for(lambda: get_job()["round"] >= 2, 600)
        run_fedct("server", "pause", job_id, *home)
    else:
        wait_for(lambda: get_job()["state"] == "completed", 600)
        wait_for(lambda: json.loads(run_fedct("server", "show", job_id, *home, "--json"))["report"], 600)
    return job_id


def send_to_node(port):
    sender = AE("CT1")
    sender.add_requested_context(CTImageStorage, ExplicitVRLittleEndian)
    association = sender.associate("127.0.0.1", port, ae_title="FEDCT")
    assert association.send_c_store(ct(patient="P9")).Status == 0
    association.release()


def run_federation():
    """Return the ids of the jobs by name."""
    home = ["--home", "coordinator"]
    port = find_free_port()
    node_port = find_free_port()
    run_fedct(
        "server", "init", *home, "--host", "localhost", "--port", port, "--dashboard-port", find_free_port()
    )
    run_fedct("server", "user", "add", "viewer", "--role", "viewer", *home, input="an example password\n")
    run_fedct("server", "token", "add", "monitor", "--role", "viewer", *home)
    Path("invitation.txt").write_text(run_fedct("server", "invite", "east", *home).split()[-1])
    with ExitStack() as stack:
        stack.enter_context(running([BIN / "fedct", "server", "start", *home], "coordinator.log"))
        wait_for(lambda: is_listening(port))
        for site in SITES:
            invitation = run_fedct("server", "invite", site, *home).split()[-1]
            run_fedct("site", "join", invitation, "--home", site, "--data", "data", "--auto-approve")
        run_fedct("site", "opt-out", "P0-4", "--home", "north")
        with Path("north/site.toml").open("a") as settings:
            settings.write(f'\n[node]\naddress = "127.0.0.1"\nport = {node_port}\n')
            settings.write('callers = [{ ae_title = "CT1", host = "127.0.0.1" }]\n')
            settings.write(f'pacs = {{ ae_title = "PACS", host = "127.0.0.1", port = {find_free_port()} }}\n')
        for site in SITES:
            stack.enter_context(running([BIN / "fedct", "site", "start", "--home", site], f"{site}.log"))
        wait_for(
            lambda: run_fedct("server", "status", *home, "--json").count('"online": true') == len(SITES), 300
        )
        job_ids = {"completed": run_job("completed")}
        run_fedct("site", "route", "pin", job_ids["completed"], "--override", "an example", "--home", "north")
        send_to_node(node_port)
        return job_ids | {name: run_job(name) for name in ("private", "paused")}


def write_sinogram():
    integrals = np.arange(2 * 8 * 16, dtype=np.float32).reshape(2, 8, 16) / 100
    geometry = {"detector_mm": 1.0, "matrix": 16, "pixel_mm": 1.0, "water_per_mm": [0.0215, 0.017]}
    np.savez("sinogram.npz", sinogram=integrals, patient="P017", z_mm=-120.0, **geometry)
    Path("sinogram.npz").write_bytes(read_sinogram("sinogram.npz").encode())


def record_outputs(job_ids):
    """Return what each read-only command prints as JSON, by its arguments."""
    server_commands = [
        "status",
        "user list",
        "token list",
        *(f"show {job_id}" for job_id in job_ids.values()),
    ]
    commands = [f"server {command} --home coordinator" for command in server_commands]
    commands += [f"site {command} --home north" for command in ("jobs", "models", "route status")]
    commands += ["scan --home north", "evaluate model.safetensors data"]
    return {command: json.loads(run_fedct(*command.split(), "--json")) for command in commands}


def write_backup_without_keys():
    run_fedct("server", "backup", "backup.key", "--home", "coordinator")
    with zipfile.ZipFile("backup.key") as source, zipfile.ZipFile("backup.zip", "w") as target:
        for name in source.namelist():
            if not name.startswith("authority."):
                target.writestr(name, b"" if name.endswith(".html") else source.read(name))


def main(output_path):
    ROOT.mkdir()
    try:
        os.chdir(ROOT)
        os.environ |= {"LOGNAME": "operator", "OMP_NUM_THREADS": "1"}
        write_site(Path("data"), patients=6, count=1)
        write_alone(Path("data/routine"), "R1", "full", seed=50)
        write_alone(Path("data/low"), "L1", "low", seed=60)
        for path in Path("data").rglob("*.dcm"):
            os.utime(path, ns=(0, 0))  # snapshots record this time, and the tests restore it
        job_ids = run_federation()
        run_fedct("server", "export", job_ids["completed"], "model.safetensors", "--home", "coordinator")
        run_fedct("denoise", "model.safetensors", "data/low", "denoised")
        write_sinogram()
        write_backup_without_keys()
        Path("expected.json").write_text(json.dumps({"jobs": job_ids, "outputs": record_outputs(job_ids)}))
        for site in SITES[1:]:
            shutil.rmtree(site)
        with zipfile.ZipFile(output_path, "w", zipfile.ZIP_LZMA, strict_timestamps=False) as archive:
            for path in sorted(Path().rglob("*")):
                if path.is_file() and not re.fullmatch(_EXCLUDED_FILES, path.as_posix()):
                    archive.write(path)
    finally:
        shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
