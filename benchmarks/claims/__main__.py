"""Run the comparisons one after the other, on one core."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import torch

from benchmarks.claims import on_mayo, on_synthetic
from benchmarks.claims.runs import PAPER_WIDTHS, Runs

CLAIMS = {
    "sdn-gmm": on_synthetic.sdn_gmm,
    "slmd": on_synthetic.slmd,
    "calcification": on_mayo.calcification,
    "two-stages": on_mayo.two_stages,
    "artifact-gan": on_mayo.artifact_gan,
} | {f"mr-unet-{views}": partial(on_mayo.mr_unet, views=views) for views in (15, 30, 60, 90)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CLAIMS, action="append")
    parser.add_argument("--keep", type=Path, help="A folder for models and pictures. A run resumes from it.")
    parser.add_argument("--paper-widths", action="store_true", help="For a GPU.")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only or CLAIMS:
            folder = (options.keep or Path(scratch)) / name
            CLAIMS[name](Runs(folder, PAPER_WIDTHS if options.paper_widths else {}))


if __name__ == "__main__":
    main()
