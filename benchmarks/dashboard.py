"""The dashboard with 50 sites, 2,000 rounds and 100 jobs. `FEDCT_DATABASE_URL` may name an empty PostgreSQL."""

import os
import random
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, quantiles

import httpx
from sqlalchemy import insert, update

from benchmarks.federation import Federation, small_site, wait_until
from ldct_imaging.acquisition.scan_range import ScanRange
from ldct_imaging.metrics.paired_statistics import Interval
from ldct_protocol.schemas.job import Job
from ldct_protocol.schemas.site_profile import SOFTWARE, Profile
from ldct_server.jobs.checkpoints import Checkpoints
from ldct_server.store.accounts import NewToken
from ldct_server.store.tables import JobRow, JobState, MetricRow, RoundRow

_SITES = [f"hospital-{number:02d}" for number in range(50)]
_JOBS, _LONG_ROUNDS, _USUAL_ROUNDS = 100, 2000, 100
_CALLS = 40
_OPEN_PAGES, _REFRESH_S = 20, 2.0
_SPELLS, _SPELL_ROUNDS = 12, 8
_SCORES = ("loss", "seconds", "psnr", "ssim", "rmse_hu", "input_psnr", "input_ssim", "input_rmse_hu")


def add_history(federation: Federation, rounds: int, rng: random.Random) -> str:
    """A finished job with made-up scores, in which a site misses one round in fifty."""
    workspace, job_id, job = federation.workspace, f"{rng.getrandbits(48):012x}", Job(rounds=rounds)
    profile = Profile(
        objectives={"pairs": 500},
        reference="full dose",
        validation="patients",
        device="cuda",
        scans=ScanRange(),
        software=SOFTWARE,
    )
    with workspace.store.engine.begin() as connection:
        connection.execute(
            insert(JobRow).values(
                id=job_id, settings=job.model_dump(mode="json"), state=JobState.COMPLETED.value
            )
        )
        connection.execute(
            update(JobRow)
            .filter_by(id=job_id)
            .values(round=rounds, best_round=rounds, finished_at=time.time())
        )
        numbers = range(1, rounds + 1)
        connection.execute(
            insert(RoundRow),
            [
                {"job_id": job_id, "number": at, "sites": 49, "started_at": 3 * at, "finished_at": 3 * at + 3}
                for at in numbers
            ],
        )
        rows = [
            {
                "job_id": job_id,
                "round": at,
                "site": site,
                "replied_s": 2,
                "absence": "late" if rng.random() < 0.02 else None,
            }
            | {name: rng.random() for name in _SCORES}
            for at in numbers
            for site in _SITES
        ]
        connection.execute(insert(MetricRow), rows)
    workspace.store.jobs.record_answers(job_id, dict.fromkeys(_SITES, profile))
    return job_id


def time_calls(federation: Federation, client: httpx.Client, jobs: list[str]) -> None:
    """No call gets a shared or a remembered answer."""
    long = jobs[-1]
    checkpoints = Checkpoints(federation.workspace, long, federation.job(long).job)
    kept = range(_LONG_ROUNDS, 0, -_LONG_ROUNDS // 100)
    for number in kept:
        checkpoints.save(number, *checkpoints.resume(0), [])
    made: list[str] = []
    reads = [
        "",
        "static/main.js",
        "health",
        "metrics",
        "api/session",
        "api/status",
        "api/users",
        "api/tokens",
        "api/job-schema",
        "api/openapi.json",
    ]
    reads += [f"api/jobs/{long}{part}" for part in ("", "/timeline", "/model", "/phantoms", "/metrics.csv")]
    reads += [f"api/jobs/{jobs[0]}/metrics.csv", "api/compare?job=" + "&job=".join(jobs[-8:])]
    calls: dict[str, Callable[[int], httpx.Response]] = {
        f"GET /{path.replace(long, 'LONG').replace(jobs[0], 'USUAL')[:40]}": lambda _, path=path: client.get(
            path
        )  # type: ignore[misc]
        for path in reads
    }

    def submit(_: int) -> httpx.Response:
        made.append((response := client.post("api/jobs", json={})).json()["id"])
        return response

    calls |= {
        "The first bytes of the long CSV": lambda _: _first_bytes(client, f"api/jobs/{long}/metrics.csv"),
        "GET a denoised phantom": lambda at: client.get(f"api/jobs/{long}/phantoms/{at % 3}/{kept[at]}"),
        "POST an invitation": lambda at: client.post("api/invitations", json={"site": f"new-{at}"}),
        "DELETE a site": lambda at: client.delete(f"api/sites/new-{at}"),
        "POST a user": lambda at: client.post("api/users", json={"name": f"user-{at}", "password": 12 * "x"}),
        "POST a sign-in": lambda at: client.post(
            "api/sign-in", json={"name": f"user-{at}", "password": 12 * "x"}
        ),
        "POST a job": submit,
        "POST an order": lambda at: client.post(f"api/jobs/{made[at]}/cancel"),
    }
    for name, call in calls.items():
        times_ms = []
        for at in range(_CALLS):
            began = time.perf_counter()
            call(at).raise_for_status()
            times_ms.append(1000 * (time.perf_counter() - began))
        p95 = quantiles(times_ms, n=20, method="inclusive")[-1]
        print(f"{name}: {p95:.0f} ms at the 95th percentile, {times_ms[0]:.0f} ms the first time", flush=True)


def _first_bytes(client: httpx.Client, path: str) -> httpx.Response:
    with client.stream("GET", path) as response:
        next(part for part in response.iter_bytes() if b"hospital" in part)
    return response


def time_rounds(federation: Federation, client: httpx.Client, long: str) -> None:
    """Three sites train the default job, in spells with the pages open and closed by turns."""
    for name in "abc":
        federation.add_site(name, small_site(federation.folder / f"data-{name}"))
    federation.wait_for_sites()
    job = federation.submit({"rounds": 10_000, "min_sites": 3})
    is_open, is_over = threading.Event(), threading.Event()
    views = (
        ["api/status"],
        [f"api/jobs/{job}"],
        [f"api/jobs/{long}"],
        [f"api/jobs/{job}", f"api/jobs/{job}/timeline"],
    )

    def page(number: int) -> None:
        """As the dashboard's script polls."""
        time.sleep(_REFRESH_S * number / _OPEN_PAGES)
        while not is_over.wait(_REFRESH_S):
            for path in views[number % len(views)] if is_open.is_set() else ():
                client.get(path, headers={"Cache-Control": "max-stale"}).raise_for_status()

    pages = [threading.Thread(target=page, args=[number], daemon=True) for number in range(_OPEN_PAGES)]
    for thread in pages:
        thread.start()
    seconds: dict[bool, list[float]] = {True: [], False: []}
    for spell in range(-1, 2 * _SPELLS):
        opened, first = spell % 4 in (1, 2), federation.job(job).round + 1
        (is_open.set if opened else is_open.clear)()
        wait_until(lambda: federation.job(job).round >= first + _SPELL_ROUNDS)  # noqa: B023
        rows = federation.workspace.store.history.rounds(job, first + _SPELL_ROUNDS, _SPELL_ROUNDS + 1)
        if spell >= 0:
            seconds[opened].append((rows[-1].finished_at - rows[0].finished_at) / _SPELL_ROUNDS)
    is_over.set()
    for thread in pages:
        thread.join(60)
    slowing = Interval.of(
        [100 * (on / off - 1) for on, off in zip(seconds[True], seconds[False], strict=True)]
    )
    print(f"A round takes {fmean(seconds[False]):.2f} s. {_OPEN_PAGES} open pages add {slowing} per cent.")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        Federation(Path(scratch), os.environ.get("FEDCT_DATABASE_URL")) as federation,
    ):
        store, rng = federation.workspace.store, random.Random(0)
        store.sites.add_keyless(_SITES)
        jobs = [
            add_history(federation, rounds, rng) for rounds in (*[_USUAL_ROUNDS] * (_JOBS - 1), _LONG_ROUNDS)
        ]
        token = {
            "Authorization": f"Bearer {store.accounts.add_token(NewToken(name='benchmark', role='admin'))}"
        }
        with httpx.Client(
            base_url=federation.home.settings.dashboard_url, headers=token, timeout=60
        ) as client:
            time_calls(federation, client, jobs)
            time_rounds(federation, client, jobs[-1])


if __name__ == "__main__":
    main()
