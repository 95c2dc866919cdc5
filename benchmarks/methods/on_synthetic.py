"""The comparisons on synthetic hospitals. Recipes were tuned on those of another data seed."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from benchmarks.methods.runs import SHORT, USUAL, Comparison, Figures, OnFolders, Run, Targets
from benchmarks.methods.semi_supervised import slmd_comparison
from ldct_imaging.phantoms.procedural import ProceduralPatient
from ldct_simulation.hospitals.dual_energy import SETTINGS_FILE, design_spectral_hospital
from ldct_simulation.hospitals.single_energy import design_hospital, write_hospital

_SITES = 4
_MATRIX = 384
_TEST_SEED = 1
_SHORT_ROUNDS = {"rounds": 250, "local_steps": 10, "aggregation": {"momentum": 0.75}}
"""The usual number of steps. Sites this unlike drift apart within a round of the usual length."""


def hospitals(folder: Path) -> Comparison:
    """Each is tested on other patients of its own scanner and anatomy. The fifth takes no part."""
    sites, tests = [], {}
    for index in range(_SITES + 1):
        hospital = design_hospital(index, matrix=_MATRIX)._replace(kind="paired", slices=4)
        name = hospital.name if index < _SITES else "unseen"
        tests[name] = folder / "test" / name
        write_hospital(hospital._replace(patients=design_hospital(index, _TEST_SEED).patients), tests[name])
        if index < _SITES:
            sites.append(folder / name)
            write_hospital(hospital, sites[-1])
    runs = {
        "federated": Run(_SHORT_ROUNDS, sites, OnFolders(tests)),
        "pooled": Run(USUAL, sites, OnFolders(tests), pooled=True),
    } | {
        site.name: Run(USUAL, [site], OnFolders({name: tests[name] for name in (site.name, "unseen")}))
        for site in sites
    }

    def targets(means: Mapping[str, Figures]) -> Targets:
        names, federated = [site.name for site in sites], means["federated"]
        return {
            "Federated minus pooled, dB": (
                fmean(federated[one] - means["pooled"][one] for one in names),
                -0.05,
            ),
            "Worst site, federated minus alone, dB": (
                min(federated[one] - means[one][one] for one in names),
                -0.05,
            ),
            "Worst site, personalised minus alone, dB": (
                min(federated[f"{one}, personalised"] - means[one][one] for one in names),
                -0.05,
            ),
            "Lead on the unseen scanner, dB": (
                federated["unseen"] - fmean(means[one]["unseen"] for one in names),
                1,
            ),
        }

    return Comparison("Four synthetic hospitals, as gains in dB on each one's test patients", runs, targets)


def spectral(folder: Path) -> Comparison:
    design = design_spectral_hospital(0)

    def patients(numbers: range) -> tuple[ProceduralPatient, ...]:
        return tuple(ProceduralPatient("abdomen" if number % 2 else "chest", number) for number in numbers)

    def site(labelled: int) -> Path:
        """One labelled patient, as on real scans, with one more slice that the site holds out for validation."""
        home = folder / str(labelled)
        design._replace(labelled=patients(range(1, 2)), unlabelled=(), slices=labelled + 1).write(home)
        design._replace(labelled=(), unlabelled=patients(range(10, 26))).write(home)
        return home / SETTINGS_FILE

    design._replace(labelled=patients(range(30, 36)), unlabelled=()).write(folder / "test")
    four, eight, test = site(4), site(8), OnFolders({"gain_db": folder / "test" / SETTINGS_FILE})
    return slmd_comparison(
        "SLMD-Net on two materials", SHORT | {"method": "slmd-spectral"}, four, eight, test
    )
