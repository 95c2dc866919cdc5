"""One process for each of several devices, joined in a group of torch.distributed."""

import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from ldct_core.errors import FedctError

_STEP_DEADLINE_S = 300
"""For a replica that waits on the others."""
_DEADLINE_S = 86400
_IDLE_S = 600
"""After this long without work they end, and give their GPUs back."""


class Replicas:
    """They start when needed. Threads take turns at them."""

    def __init__(self, devices: Sequence[torch.device]) -> None:
        self._devices, self._lock = devices, threading.Lock()
        self._processes: dict[Connection, BaseProcess] = {}

    def run[Result](self, work: Callable[[torch.device], Result]) -> Result:
        """In all of them at once. Returns the result of the first, and raises the error of any."""
        with self._lock:
            try:
                if not (self._processes and all(one.is_alive() for one in self._processes.values())):
                    self._start()
                for connection in self._processes:
                    connection.send(work)
                result: Result = self._answers()[0]
            except BaseException:
                self.stop()  # the others may be waiting for the one that failed
                raise
        return result

    def stop(self) -> None:
        for connection, process in self._processes.items():
            process.kill()
            process.join(_STEP_DEADLINE_S)
            connection.close()
        self._processes = {}

    def _start(self) -> None:
        self.stop()
        context, count = multiprocessing.get_context("spawn"), len(self._devices)
        self._meeting = tempfile.TemporaryDirectory(prefix="fedct-replicas-")
        place, threads = Path(self._meeting.name, "group").as_uri(), max(1, torch.get_num_threads() // count)
        for rank, device in enumerate(self._devices):
            ours, theirs = context.Pipe()
            with theirs:
                process = context.Process(
                    target=_serve, args=(theirs, place, rank, count, threads, device), daemon=True
                )
                process.start()
            self._processes[ours] = process
        self._answers(_STEP_DEADLINE_S)

    def _answers(self, deadline_s: float = _DEADLINE_S) -> list[Any]:
        answers: dict[object, Any] = {}
        while waiting := [one for one in self._processes if one not in answers]:
            if not (ready := wait(waiting, deadline_s)):
                raise FedctError(f"A device did not answer within {deadline_s:g} s.")
            connection = next(one for one in waiting if one in ready)
            try:
                answers[connection] = connection.recv()
            except EOFError:
                raise FedctError("The process of one of the devices has ended.") from None
            if isinstance(answers[connection], Exception):
                raise answers[connection]
        return [answers[one] for one in self._processes]


@cache
def replicas_on(devices: tuple[torch.device, ...]) -> Replicas:
    return Replicas(devices)


def _serve(
    connection: Connection, place: str, rank: int, count: int, threads: int, device: torch.device
) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers that
    # Both would otherwise listen on the hospital's network.
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(threads)
    try:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, place, timedelta(seconds=_STEP_DEADLINE_S), count, rank)
        connection.send(None)
        while connection.poll(_IDLE_S):
            connection.send(connection.recv()(device))
    except Exception as error:
        connection.send(error)
    finally:
        os._exit(0)  # an orderly end of the group would wait for the others


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
