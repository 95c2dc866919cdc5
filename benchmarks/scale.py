"""Fifty site daemons in one masked job, and the coordinator's memory over 1,000 rounds."""

import re
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.federation import COORDINATOR, TINY, Federation, small_site, wait_until

_ROUNDS = 1000


def _resident_mb(federation: Federation) -> float:
    status = Path(f"/proc/{federation.processes[COORDINATOR].pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) / 1e3


def many_sites(folder: Path, data: Path) -> None:
    with Federation(folder) as federation:
        for number in range(50):
            federation.add_site(f"site-{number}", data)
            federation.wait_for_sites()
        federation.finish(job := federation.submit(TINY | {"rounds": 10}))
        summed = [row.sites for row in federation.workspace.store.jobs.rounds(job) if row.masked]
        seconds = median(federation.round_seconds(job))
        print(
            f"Sites in each masked sum: {summed}; {seconds:.1f} s a round; {_resident_mb(federation):.0f} MB",
            flush=True,
        )


def many_rounds(folder: Path, data: Path) -> None:
    with Federation(folder) as federation:
        for name in "abc":
            federation.add_site(name, data)
        job = federation.submit(TINY | {"rounds": _ROUNDS, "network": {}})
        samples: dict[int, float] = {}
        wait_until(
            lambda: (
                samples.setdefault(now := federation.job(job).round, _resident_mb(federation))
                and now >= _ROUNDS
            ),
            1800,
        )
        for first in range(1, _ROUNDS, 100):
            spell = [megabytes for number, megabytes in samples.items() if first <= number < first + 100]
            print(
                f"Rounds {first} to {first + 99}: {median(spell):.1f} MB, from {min(spell):.0f} to {max(spell):.0f}",
                flush=True,
            )
        federation.finish(job)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        small = small_site(Path(scratch, "data"))
        many_rounds(Path(scratch, "rounds"), small)
        many_sites(Path(scratch, "sites"), small)
