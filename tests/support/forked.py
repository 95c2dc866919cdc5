"""The command in a process of its own, forked from one that has imported the slowest libraries."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *(
            "torch",
            "ldct_protocol.flower",
            "fastapi",
            "sqlalchemy.orm",
            "alembic.command",
            "pydicom",
            "httpx",
        ),
        *("scipy.stats", "scipy.ndimage", "skimage.restoration", "skimage.metrics", "xraydb", "uvicorn"),
    ]
)


def run_forked(arguments, env=None, deadline_s=240):
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("stdout", "stderr")]
        process = _CONTEXT.Process(target=_main, args=(arguments, dict(env or os.environ), streams))
        process.start()
        process.join(deadline_s)
        process.kill()
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(one.read_text() for one in streams))


def _main(arguments, env, streams):
    import torch

    from ldct_cli.main import main

    for descriptor, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(env)
    torch.set_num_threads(int(env.get("OMP_NUM_THREADS", torch.get_num_threads())))
    sys.argv, tempfile.tempdir = ["fedct", *arguments], None
    main()
