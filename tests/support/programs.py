"""Real programs on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.forked import run_forked

BIN = Path(sys.executable).parent


def require(program, package, *folders):
    """Skip without the program, except in CI, where it must be there."""
    found = shutil.which(program, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"needs {program} (Debian's {package})"
        )
    return found


def validator_errors(path):
    result = subprocess.run([require("dciodvfy", "dicom3tools"), path], capture_output=True, timeout=60)
    return {line for line in result.stderr.decode("latin-1").splitlines() if line.startswith("Error")}


def wait_for(condition, deadline_s=60):
    deadline = time.monotonic() + deadline_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {deadline_s} s"
        time.sleep(0.05)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def listening_sockets(pid):
    rows = [
        line.split()
        for name in ("tcp", "tcp6")
        for line in Path(f"/proc/{pid}/net/{name}").read_text().splitlines()
    ]
    own = {os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir() if path.exists()}
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]


@contextmanager
def running(command, log, **options):
    with open(log, "ab") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            raise
        finally:
            print(f"--- {log}\n{Path(log).read_text(errors='replace')[-4000:]}")


def fedct(*arguments, code=0, env=None, **options):
    """With any of the options of `subprocess.run`, it is the installed program."""
    arguments = list(map(str, arguments))
    if options:
        result = subprocess.run(
            [BIN / "fedct", *arguments], capture_output=True, text=True, timeout=240, env=env, **options
        )
    else:
        result = run_forked(arguments, env)
    assert result.returncode == code, result.stderr
    assert "Traceback" not in result.stderr
    return result


def fedct_json(*arguments):
    return json.loads(fedct(*arguments, "--json").stdout)


def fedct_error(*arguments):
    """The command's error, which must be all that it prints, and one paragraph."""
    result = fedct(*arguments, code=1)
    (line,) = result.stderr.splitlines()
    assert line.startswith("Error: ") and not result.stdout
    return line
