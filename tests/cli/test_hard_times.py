"""Real processes that are killed, fail and are watched. The benchmarks run the same at full size."""

import pytest

from benchmarks.federation import TINY, Federation
from benchmarks.kills import kill_at_random
from benchmarks.relay import Relay
from tests.support.scans import files_in, write_pair
from tests.support.scripted import metrics

UID_MARKER = "9876543210123456789"


def test_random_kills_lose_no_committed_round(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    counts = kill_at_random(tmp_path, kills=3, rounds=12, seed=1)
    assert counts["kills of the coordinator"] and counts["kills of a site"] and counts["jobs completed"] >= 2


@pytest.mark.parametrize("others", ["b", "bcd"])
def test_no_marker_is_in_any_byte_that_the_coordinator_receives_stores_or_logs(tmp_path, others):
    data = tmp_path / "MARKER-data"
    tags = {
        "ConvolutionKernel": "MARKER",
        "InstitutionName": "MARKER",
        "StudyInstanceUID": f"1.2.{UID_MARKER}",
    }
    write_pair(data / "MARKER-patient", "MARKER", 6, PatientName="MARKER^MARKER", **tags)
    (data / "MARKER.dcm").write_text("MARKER is no scan")
    with Federation(tmp_path) as federation, Relay(federation.home) as relay:
        federation.add_site("a", data, port=relay.port, faults=["2:train"])
        for name in others:
            federation.add_site(name, data, port=relay.port)
        federation.finish(job := federation.submit(TINY | {"rounds": 3, "compare": True}), 120)
        absences = [row.absence for row in metrics(federation.workspace, job) if row.absence]
    assert (
        absences == ["failed"]
        and "A planted fault in" in federation.log("a")
        and "MARKER" in federation.log("a")
    )
    assert all(kind in relay.received for kind in (b'"profile"', b'"trained"', b'"failed"', b'"kept"'))
    assert (b'"revealed"' in relay.received) == (len(others) > 1)
    stored = [path.read_bytes() for path in (*files_in(federation.home.folder), tmp_path / "coordinator.log")]
    for content in (relay.received, *stored):
        assert b"MARKER" not in content and UID_MARKER.encode() not in content
