"""Run the comparisons side by side, one on each core, and print each target beside its figure."""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

from benchmarks.methods import on_mayo, on_synthetic
from benchmarks.methods.runs import train_and_score

COMPARISONS = {
    "hospitals": on_synthetic.hospitals,
    "slmd-spectral": on_synthetic.spectral,
    "slmd": on_mayo.slmd,
    "auto": on_mayo.auto,
    "without-pairs": on_mayo.without_pairs,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=COMPARISONS, action="append")
    parser.add_argument("--seeds", type=int, default=3)
    options, began = parser.parse_args(), time.monotonic()
    os.environ["OMP_NUM_THREADS"] = "1"  # for the workers, which start afresh
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool,
    ):
        comparisons = [COMPARISONS[name](Path(scratch, name)) for name in options.only or COMPARISONS]
        started = [
            {
                name: [pool.submit(train_and_score, run, seed) for seed in range(options.seeds)]
                for name, run in one.runs.items()
            }
            for one in comparisons
        ]
        for comparison, runs in zip(comparisons, started, strict=True):
            print(f"\n{comparison.title}")
            means = {}
            for name, futures in runs.items():
                seeds = {key: [future.result()[key] for future in futures] for key in futures[0].result()}
                means[name] = {key: fmean(values) for key, values in seeds.items()}
                shown = (
                    f"{key} {fmean(one):.3f} ({min(one):.2f} to {max(one):.2f})" for key, one in seeds.items()
                )
                print(f"  {name}: {'; '.join(shown)}", flush=True)
            for target, (measured, least) in comparison.targets(means).items():
                verdict = "met" if measured >= least else "MISSED"
                print(f"  {target}: {measured:+.3f}, against at least {least:+g}: {verdict}", flush=True)
    print(f"\n{(time.monotonic() - began) / 60:.0f} minutes in all.")


if __name__ == "__main__":
    main()
