"""Run each comparison on an otherwise idle machine, and print its ratio with the spread."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from benchmarks.speed import commands, compression, networks, rounds, share, simulation

COMPARISONS = {
    "start": commands.start_up,
    "denoise": commands.denoise,
    "throughput": commands.measure_denoise_throughput,
    "red-cnn": networks.compare_red_cnn,
    "compact": networks.compare_compact,
    "routine": networks.compare_routine_with_pairs,
    "precision": networks.precision,
    "rounds": rounds.against_stock_flower,
    "masks": rounds.with_masks,
    "simulation": simulation.against_a_bare_loop,
    "share": share.of_every_method,
    "compression": compression.cost,
    "commands": commands.small_and_large,
    "quality": networks.time_to_quality,
}


def run_comparisons(names: Iterable[str]) -> None:
    """Run each in a process of its own, so that none inherits another's heap or allocator."""
    for name in names:
        subprocess.run([sys.executable, "-m", "benchmarks.speed", "--only", name], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=COMPARISONS)
    if name := parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            COMPARISONS[name](Path(scratch))
    else:
        run_comparisons(COMPARISONS)


if __name__ == "__main__":
    main()
