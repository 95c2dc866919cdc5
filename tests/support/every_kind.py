"""Small hospitals that hold data for every method."""

from ldct_imaging.physics.scanners.sinogram import SinogramScanner
from ldct_simulation.hospitals.dual_energy import design_spectral_hospital
from ldct_simulation.hospitals.sinogram import design_sinogram_hospital
from tests.support.scans import write_alone, write_pair


def write_sinograms(folder, index=0, patients=2):
    design = design_sinogram_hospital(index)
    design._replace(scanner=SinogramScanner(2e3, 48), patients=design.patients[:patients], slices=2).write(
        folder
    )
    return folder


def write_every_kind(folder, index):
    """Returns, by task, what to give as the site."""
    for number in range(2):
        write_pair(folder / "plain" / f"P{number}", f"P{index}{number}", 2, seed=10 * index + number)
        write_alone(folder / "plain", f"L{index}{number}", "low", size=128, seed=10 * index + number + 2)
        write_alone(folder / "plain", f"R{index}{number}", "full", size=128, seed=10 * index + number + 4)
    write_sinograms(folder / "plain" / "raw", index)
    design = design_spectral_hospital(index, matrix=64)
    design._replace(labelled=design.labelled[:2], unlabelled=(), slices=1).write(folder / "spectral")
    plain = dict.fromkeys(("hu-image", "sparse-view", "dual-energy-sinogram"), folder / "plain")
    return plain | {"material-pair": folder / "spectral" / "site.toml"}
