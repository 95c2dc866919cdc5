"""The comparisons on real scans. The test patient is read only to score a finished model."""

from collections.abc import Mapping
from pathlib import Path

from benchmarks.measure import quarter_dose_partner, real_data
from benchmarks.methods.runs import SHORT, USUAL, Comparison, Figures, OnTestPatient, Run, Targets, gather
from benchmarks.methods.semi_supervised import slmd_comparison


def _site(folder: Path, *patterns: str) -> Path:
    root = real_data()
    return gather(
        folder,
        (
            file
            for pattern in patterns
            for file in root.glob(pattern)
            if file.is_file() and file.name != "LICENSE"
        ),
        root,
    )


def without_pairs(folder: Path) -> Comparison:
    b30f = OnTestPatient(only_b30f=True)
    unpaired = _site(folder / "unpaired", "mayo-low-only/**/*", "routine/**/*")
    runs = {
        "cyclegan": Run(SHORT | {"method": "cyclegan"}, [unpaired], b30f),
        "self-supervised": Run(SHORT | {"method": "self-supervised"}, [real_data() / "mayo-low-only"], b30f),
        "supervised": Run(
            SHORT | {"method": "supervised"}, [_site(folder / "paired", "mayo/L143/*_3mm/*")], b30f
        ),
    }

    def targets(means: Mapping[str, Figures]) -> Targets:
        gains = {name: figures["gain_db"] for name, figures in means.items()}
        return {
            "CycleGAN's share of the supervised gain": (gains["cyclegan"] / gains["supervised"], 0.79),
            "Self-supervised gain, dB": (gains["self-supervised"], 2.5),
        }

    return Comparison("Without pairs, on the test patient's B30f slices", runs, targets)


def slmd(folder: Path) -> Comparison:
    def site(labelled: int) -> Path:
        """With one more pair, which the site holds out for validation."""
        home = _site(folder / str(labelled), "mayo-low-only/**/*")
        full = sorted(real_data().glob("mayo/L096/full*/*"))[: labelled + 1]
        return gather(home, [*full, *map(quarter_dose_partner, full)], real_data())

    return slmd_comparison(
        "SLMD-Net on one channel, on the test patient",
        USUAL | {"method": "slmd"},
        site(4),
        site(8),
        OnTestPatient(),
    )


def auto(folder: Path) -> Comparison:
    sites = [
        _site(folder / "paired", "mayo/L143/**/*"),
        _site(folder / "routine", "routine/siemens-chest/**/*"),
        _site(folder / "unpaired", "mayo/L096/quarter*/*", "routine/toshiba-abdomen/**/*"),
        _site(folder / "low-only", "mayo-low-only/**/*"),
    ]
    pinned = SHORT | {"sites": {"unpaired": {"objective": "cyclegan"}}}
    runs = {"federated": Run(pinned, sites, OnTestPatient())} | {
        site.name: Run(pinned if site.name == "unpaired" else SHORT, [site], OnTestPatient())
        for site in sites
    }

    def targets(means: Mapping[str, Figures]) -> Targets:
        best = max(means[site.name]["gain_db"] for site in sites)
        return {"Lead over the best site alone, dB": (means["federated"]["gain_db"] - best, 0)}

    return Comparison("Four unlike sites under 'auto', on the test patient", runs, targets)
