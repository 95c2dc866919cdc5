"""The overhead of a round: a model of 7 MB, over TLS, with no training."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.federation import Federation, small_site, wait_until
from benchmarks.speed.ratio import print_ratio
from benchmarks.stock_flower import stock_federation


def against_stock_flower(folder: Path) -> None:
    with _idle_federation(folder / "ours", 2) as ours, stock_federation(folder / "stock", ["", ""]) as run:

        def stock() -> float:
            printed = run(Path(__file__).with_name("stock_app"), f'out="{(out := folder / "seconds.json")}"')
            if not out.exists():
                raise SystemExit(printed)
            seconds = float(median(json.loads(out.read_text())))
            out.unlink()
            return seconds

        print_ratio("A round of two sites, stock Flower over ours", stock, partial(_round_s, ours, "off"))


def with_masks(folder: Path) -> None:
    with _idle_federation(folder, 4) as ours:
        print_ratio(
            "A round of four sites, masked over plain",
            partial(_round_s, ours, "on"),
            partial(_round_s, ours, "off"),
        )


@contextmanager
def _idle_federation(folder: Path, sites: int) -> Iterator[Federation]:
    data = small_site(folder / "data")
    with Federation(folder, site_program=[sys.executable, "-m", "benchmarks.speed.idle_site"]) as federation:
        for number in range(sites):
            federation.add_site(f"site-{number}", data)
        federation.wait_for_sites()
        yield federation


def _round_s(federation: Federation, masks: str) -> float:
    """From the start of one to the start of the next. The job is then cancelled, so that no report is made."""
    job = federation.submit(
        {"rounds": 10_000, "network": {"name": "red-cnn"}, "protection": {"secure_aggregation": masks}}
    )
    wait_until(lambda: federation.job(job).round > 20)
    jobs = federation.workspace.store.jobs
    jobs.order(job, "cancel")
    return median(after.started_at - before.started_at for before, after in pairwise(jobs.rounds(job)))
