"""Compare `lower-dose` with the Mayo quarter-dose scans, for each patient and kernel."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from benchmarks.measure import fedct, hu_of, quarter_dose_partner, real_data
from ldct_imaging.montage import side_by_side


def mean_frequency(noise: NDArray[np.float64], body: NDArray[np.bool_]) -> float:
    """In cycles a pixel: the mean of the radially averaged noise power spectrum, up to Nyquist."""
    power = np.abs(np.fft.fft2(noise * ndimage.gaussian_filter(body.astype(float), 2))) ** 2
    frequency = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, noise.shape), indexing="ij"))
    rings = (64 * frequency).astype(int).ravel()
    profile = (np.bincount(rings, power.ravel()) / np.bincount(rings))[:32]
    return float(np.average((np.arange(32) + 0.5) / 64, weights=profile))


def noise_ratios(full_folder: Path, made_folder: Path) -> tuple[float, float]:
    """Inserted over real: the standard deviation inside the body's outline, and the mean frequency."""
    measures = []
    for path in sorted(full_folder.iterdir()):
        full = hu_of(path)
        body = ndimage.binary_fill_holes(ndimage.binary_opening(full > -500, iterations=3))
        noises = (hu_of(made_folder / path.name) - full, hu_of(quarter_dose_partner(path)) - full)
        measures.append([(noise[body].std(), mean_frequency(noise, body)) for noise in noises])
    inserted, real = np.mean(measures, axis=0)
    return float(inserted[0] / real[0]), float(inserted[1] / real[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, help="a folder for real and inserted noise side by side")
    pictures = parser.parse_args().pictures
    for folder in sorted(real_data().glob("mayo/*/full*")):
        with tempfile.TemporaryDirectory() as scratch:
            fedct("lower-dose", folder, scratch, "--dose", 0.25, "--json")
            level, frequency = noise_ratios(folder, Path(scratch))
            print(
                f"{folder.parent.name} {folder.name}: noise {level - 1:+.1%}, mean frequency {frequency - 1:+.1%}",
                flush=True,
            )
            if pictures:
                path = sorted(folder.iterdir())[2]
                full, real, made = (
                    hu_of(one).astype(np.float32)
                    for one in (path, quarter_dose_partner(path), Path(scratch, path.name))
                )
                panels = {
                    "Real quarter dose": real,
                    "Inserted": made,
                    "Real noise": real - full + 40,
                    "Inserted noise": made - full + 40,
                }
                pictures.mkdir(parents=True, exist_ok=True)
                (pictures / f"{folder.parent.name}-{folder.name}.png").write_bytes(side_by_side(panels))


if __name__ == "__main__":
    main()
