"""Kill the coordinator and its sites at random, with SIGKILL, while jobs with secure aggregation run."""

import hashlib
import json
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.federation import COORDINATOR, TINY, Federation, small_site, wait_until
from ldct_client.governance.audit_log import AuditLog
from ldct_client.home import SiteHome

_SITES = "abcd"
_AT_ONCE_SHARE = 0.2
"""Of kills that come before the last one's victim is back."""


def kill_at_random(folder: Path, kills: int, rounds: int, seed: int = 0) -> Counter[str]:
    """Raises where a job fails or a committed round is lost."""
    rng, counts, jobs, data = random.Random(seed), Counter[str](), list[str](), small_site(folder / "data")
    with Federation(folder) as federation:
        store = federation.workspace.store
        for name in _SITES:
            federation.add_site(name, data)

        def whole_rounds() -> int:
            while sum(federation.job(job).state != "completed" for job in jobs) < 2:
                jobs.append(federation.submit(TINY | {"rounds": rounds, "seed": len(jobs)}))
            return sum(row.sites == len(_SITES) for job in jobs for row in store.jobs.rounds(job))

        for _ in range(kills):
            if not jobs or rng.random() > _AT_ONCE_SHARE:
                before = whole_rounds()
                wait_until(lambda: whole_rounds() > before)  # noqa: B023
            time.sleep(rng.uniform(0, 1))
            victim = COORDINATOR if rng.random() < 0.5 else rng.choice(_SITES)
            committed = _committed(federation)
            federation.kill(victim)
            _require(_committed(federation).items() >= committed.items(), "a committed round is lost")
            if victim == COORDINATOR:
                _check_models(federation, jobs)
            federation.start(victim)
            counts["kills of the coordinator" if victim == COORDINATOR else "kills of a site"] += 1
        for job in jobs:
            federation.finish(job)
            rows = store.jobs.rounds(job)
            _require([row.number for row in rows] == list(range(1, rounds + 1)), "a round is missing")
            _require(all(row.masked for row in rows), "a round was not masked")
            counts.update(
                {"jobs completed": 1, "rounds": len(rows), "void rounds": sum(bool(row.void) for row in rows)}
            )
        _check_models(federation, jobs)
        store.audit.verify()
    for name in _SITES:
        audit = AuditLog(SiteHome(folder / name))
        audit.verify()
        sent = {
            (one["job"], one["round"], one["update"]["sha256"])
            for one in map(json.loads, audit.lines())
            if "update" in one
        }
        _require(len(sent) == len({one[:2] for one in sent}), "a site sent two updates for one round")
    return counts


def _committed(federation: Federation, event: str = "round") -> dict[tuple[str, int], str]:
    entries = map(json.loads, federation.workspace.store.audit.lines())
    return {(one["job"], one["round"]): one["model_sha256"] for one in entries if one["event"] == event}


def _check_models(federation: Federation, jobs: list[str]) -> None:
    recorded = _committed(federation), _committed(federation, "card completed")
    for row in map(federation.job, jobs):
        for number in {row.round, row.best_round or 0} - {0}:
            content = federation.workspace.checkpoint(row.id, number).read_bytes()
            hashes = [one.get((row.id, number)) for one in recorded]
            _require(hashlib.sha256(content).hexdigest() in hashes, "a checkpoint differs")


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise RuntimeError(otherwise)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(kill_at_random(Path(scratch), kills=100, rounds=60)))
