"""Assign slices to the classes of a `ScanRange`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from ldct_core.deterministic import evenly_spaced
from ldct_imaging.acquisition.scan_range import KernelClass, PixelBin, ScanRange, ThicknessBin
from ldct_imaging.dicom.frames import Acquisition, Frame

_NAMED_KERNELS: dict[KernelClass, str] = {
    # GE, then Philips, then Canon (Toshiba).
    "smooth": r"SOFT.*|A|UA|FC(01|11)",
    "standard": r"STANDARD.*|STD.*|B|C|UB|UC|FC(0[2-47-9]|1[2-47-9]|2\d|4\d|6\d)",
    "sharp": r"DETAIL.*|CHEST|CHST|D|YA|YB|FC(05|15|35|50)",
    "very sharp": r"LUNG.*|BONE.*|EDGE.*|E|L|YC|YD|FC(3[01]|5[1-6]|8\d)",
}
_SIEMENS = re.compile(r"[BCDHIJQSTU][A-Z]?(\d\d)[A-Z]?")
_NOISE_FREQUENCY_EDGES_PER_MM = (0.19, 0.40, 0.58)
"""Real standard kernels measure 0.21 to 0.34, and sharp ones 0.45 to 0.49. The outer edges are extrapolated."""
_MAX_SERIES_PER_KERNEL = 8


def classify_kernel_name(kernel: str) -> KernelClass:
    """Makers publish no common scale, so this goes by name: a rough guide, not a measurement."""
    name = kernel.split("\\")[0].strip().upper()
    for named, pattern in _NAMED_KERNELS.items():
        if re.fullmatch(pattern, name):
            return named
    if siemens := _SIEMENS.fullmatch(name):
        return _bin(int(siemens[1]), (26, 45, 56), get_args(KernelClass))  # type: ignore[no-any-return]
    return "unknown"


def _bin[Bin: str](value: float, edges: tuple[float, ...], names: tuple[Bin, ...]) -> Bin:
    return names[sum(value >= edge for edge in edges)]


def _get_pixel_bin(acquisition: Acquisition) -> str:
    return str(_bin(max(acquisition.spacing_mm), (0.4, 0.6, 0.8, 1.0), get_args(PixelBin)))


def _get_thickness_bin(acquisition: Acquisition) -> str:
    thickness_mm = acquisition.thickness_mm
    return _bin(thickness_mm, (1, 2, 4), get_args(ThicknessBin)) if thickness_mm else "unknown"


def _classify_kernels(all_series: Sequence[Sequence[Frame]]) -> list[KernelClass]:
    """Return the kernel class of each of `all_series`: by its name if that is known, and otherwise by its noise."""
    kernels = [classify_kernel_name(frames[0].acquisition.kernel) for frames in all_series]
    indices = [
        index
        for index, frames in enumerate(all_series)
        if kernels[index] == "unknown" and not frames[0].acquisition.sinogram
    ]
    if not indices:
        return kernels
    from ldct_imaging.acquisition.kernel_measurement import (
        measure_noise_frequencies,  # SciPy is slow to import
    )

    frequencies = measure_noise_frequencies([all_series[index] for index in indices])
    for index, frequency in zip(indices, frequencies, strict=True):
        if frequency is not None:
            kernels[index] = _bin(frequency, _NOISE_FREQUENCY_EDGES_PER_MM, get_args(KernelClass))
    return kernels


def compute_scan_range(frames: Iterable[Frame]) -> ScanRange:
    """Return the smallest range that contains every slice of `frames`.

    A few slices are decoded for each kernel whose name is unknown.
    """
    frames_by_acquisition: dict[Acquisition, list[Frame]] = defaultdict(list)
    for frame in frames:
        frames_by_acquisition[frame.acquisition].append(frame)
    series_by_kernel: dict[tuple[str, str], list[list[Frame]]] = defaultdict(list)
    for acquisition, series_frames in frames_by_acquisition.items():
        series_by_kernel[acquisition.scanner_model, acquisition.kernel].append(series_frames)
    sampled_series = [
        series_frames
        for all_series in series_by_kernel.values()
        for series_frames in evenly_spaced(all_series, _MAX_SERIES_PER_KERNEL)
    ]
    kernels = set(_classify_kernels(sampled_series))
    pixel_bins = set(map(_get_pixel_bin, frames_by_acquisition))
    thickness_bins = set(map(_get_thickness_bin, frames_by_acquisition))
    return ScanRange(
        kernels=tuple(name for name in get_args(KernelClass) if name in kernels),
        pixel_mm=tuple(name for name in get_args(PixelBin) if name in pixel_bins),
        thickness_mm=tuple(name for name in get_args(ThicknessBin) if name in thickness_bins),
    )


def find_departures(scan_range: ScanRange, frames: Sequence[Frame]) -> list[str]:
    """Describe each attribute in which `frames`, the slices of one series, lie outside `scan_range`."""
    acquisition = frames[0].acquisition
    departures = []

    def check(fact: str, value: str, trained_values: Sequence[str], unit: str = "") -> None:
        # Two unknown values need not be alike. A sinogram has no kernel, and may have no thickness.
        is_unknown = value == "unknown" and not acquisition.sinogram
        if trained_values and (is_unknown or value not in trained_values):
            departures.append(f"{fact}, and the model was trained on {', '.join(trained_values)}{unit}")

    if scan_range.kernels:
        (kernel,) = _classify_kernels([frames])
        evidence = "" if kernel == classify_kernel_name(acquisition.kernel) else " by its noise"
        check(
            f"its kernel {acquisition.kernel or '(not stated)'} is {kernel}{evidence}",
            kernel,
            scan_range.kernels,
        )
    check(
        f"pixels are {max(acquisition.spacing_mm):.2f} mm",
        _get_pixel_bin(acquisition),
        scan_range.pixel_mm,
        " mm",
    )
    thickness_mm = acquisition.thickness_mm
    thickness_fact = (
        f"slices are {thickness_mm:g} mm thick" if thickness_mm else "its thickness is not stated"
    )
    check(thickness_fact, _get_thickness_bin(acquisition), scan_range.thickness_mm, " mm")
    return departures
