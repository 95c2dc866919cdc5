"""The default job with no real pair at all, scored on the real pairs of the Mayo test patient."""

import os
import tempfile
from pathlib import Path

from benchmarks.mayo import score_on_test_patient
from benchmarks.measure import fedct, real_data


def main() -> None:
    routine = [part for folder in sorted((real_data() / "routine").iterdir()) for part in ("--site", folder)]
    for name, options in (("Routine-dose scans", routine), ("Three synthetic hospitals", ["--synthetic", 3])):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch  # so that making the hospitals is timed too
            run = fedct("simulate", "--no-report", *options, "--out", Path(scratch, "run"))
            scores = score_on_test_patient(Path(scratch, "run", "model.safetensors"))
            print(
                fedct(
                    "report", Path(scratch, "run", "model.safetensors"), "--out", Path(scratch, "report")
                ).output
            )
        print(f"{name}: {run.seconds:.0f} s, {run.peak_mb:.0f} MB, {scores}", flush=True)


if __name__ == "__main__":
    main()
