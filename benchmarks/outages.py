"""A site that dies in the middle of an upload, and one whose network is cut for a minute."""

import tempfile
import time
from pathlib import Path

from benchmarks.federation import TINY, Federation, small_site, wait_until
from benchmarks.relay import Relay

_OUTAGE_S = 60
_MIDDLE_BYTES = 2**21


def die_in_an_upload(folder: Path, deadline_s: float) -> tuple[float, int]:
    """The seconds from the death to the round's commit, and the sites in its sum. An update has 7 MB."""
    data, died_at = small_site(folder / "data"), []
    with Federation(folder) as federation, Relay(federation.home) as relay:

        def cut(_part: bytes) -> None:
            if len(relay.received) > _MIDDLE_BYTES and not relay.is_down:
                relay.is_down = True
                federation.processes["d"].kill()
                died_at.append(time.time())

        relay.on_upload = cut
        for name in "abcd":
            federation.add_site(name, data, port=relay.port if name == "d" else None)
        federation.wait_for_sites()
        job = federation.submit(
            TINY | {"rounds": 1, "network": {"name": "red-cnn"}, "round_deadline_s": deadline_s}
        )
        federation.finish(job)
        (row,) = federation.workspace.store.jobs.rounds(job)
    return row.finished_at - died_at[0], row.sites


def lose_the_network(folder: Path) -> float:
    """The seconds from the end of the outage to the next commit. The job cannot go on without the site."""
    data = small_site(folder / "data")
    with Federation(folder) as federation, Relay(federation.home) as relay:
        for name in "abc":
            federation.add_site(name, data, port=relay.port if name == "c" else None)
        job = federation.submit(TINY | {"rounds": 60})
        wait_until(lambda: federation.job(job).round >= 10)
        relay.is_down = True
        time.sleep(_OUTAGE_S)
        relay.is_down, mended_at = False, time.time()
        print(f"During the outage: {federation.job(job).reason}.")
        federation.finish(job)
        rows = federation.workspace.store.jobs.rounds(job)
    return min(row.finished_at for row in rows if row.finished_at > mended_at and row.sites) - mended_at


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for deadline_s in (15, 900):
            seconds, sites = die_in_an_upload(Path(scratch, str(deadline_s)), deadline_s)
            print(
                f"A death in an upload, with a deadline of {deadline_s} s: {seconds:.1f} s, {sites} sites summed"
            )
        print(
            f"After a {_OUTAGE_S} s outage, the next round came in {lose_the_network(Path(scratch, 'cut')):.1f} s"
        )


if __name__ == "__main__":
    main()
