"""SLMD-Net beside its baselines, in either form."""

from collections.abc import Mapping
from pathlib import Path

from benchmarks.methods.runs import Comparison, Figures, Run, Scorer, Targets
from ldct_simulation.site_sources import name_sites


def slmd_comparison(
    title: str, job: Mapping[str, object], four: Path, eight: Path, score: Scorer
) -> Comparison:
    """`four` and `eight` are one site with that many labelled slices to train on."""

    def run(objective: str, site: Path, pairs: int | None) -> Run:
        roles = {name: {"objective": objective} for name in name_sites([site])}
        return Run({**job, "sites": roles}, [site], score, pairs=pairs)

    runs = {
        "slmd": run("slmd", four, 4),
        "four labels": run("pairs", four, 4),
        "eight labels": run("pairs", eight, 8),
        "unlabelled alone": run("unlabelled", four, None),
    }

    def targets(means: Mapping[str, Figures]) -> Targets:
        return {
            "Lead over the same labels, dB": (means["slmd"]["gain_db"] - means["four labels"]["gain_db"], 0.3)
        }

    return Comparison(title, runs, targets)
