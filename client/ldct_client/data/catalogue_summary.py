"""What a data folder holds, as plain data: the result of `fedct scan`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ldct_client.data.patient_notes import list_patient_notes
from ldct_imaging.archive.scan import Archive
from ldct_imaging.archive.selection import Selection
from ldct_imaging.archive.series import Series
from ldct_models.data.kinds import REFERENCES, DataKind, Pool, pools
from ldct_models.methods import METHODS
from ldct_models.training.weighting import choose_objectives


def summarise(archive: Archive, splits: Mapping[str, str], selection: Selection) -> dict[str, Any]:
    paired: Counter[Series] = Counter()
    for pair in archive.pairs:
        paired.update({pair.low: len(pair.slices), pair.full: len(pair.slices)})
    held = {task: pools(archive, task) for task in {method.task for method in METHODS.values()}}
    return {
        "patients": len({series.patient for series in archive.series}),
        "series": [
            _describe(series, paired[series], splits.get(series.patient))
            | {"unpaired_reason": archive.pairing.unpaired_reasons.get(series)}
            for series in archive.series
        ],
        "pairs": sum(len(pair.slices) for pair in archive.pairs),
        "series_pairs": [
            {
                "low": _folder(pair.low),
                "full": _folder(pair.full),
                "slices": len(pair.slices),
                "moved_slices": pair.moved_slice_count,
                "max_z_offset_mm": round(pair.max_offset_mm, 2),
            }
            for pair in archive.pairs
        ],
        "refused_pairs": [
            {"low": _folder(pair.low), "full": _folder(pair.full), "reason": pair.reason}
            for pair in archive.pairing.refused_pairs
        ],
        "skipped": [skipped._asdict() for skipped in archive.skipped + archive.energies.unmatched],
        "methods": [name for name, method in METHODS.items() if method.allowed_by(held[method.task])],
        "notes": _notes(archive, splits, selection, held["hu-image"]),
    }


def _folder(series: Series) -> str:
    return str(Path(series.frames[0].path).parent)


def _describe(series: Series, paired: int, split: str | None) -> dict[str, Any]:
    acquisition = series.acquisition
    return {
        "patient": series.patient,
        "patient_from": series.identity.source,
        "dose": series.label.dose,
        "dose_from": series.label.source,
        "energy": series.energy,
        "slices": len(series.frames),
        "paired_slices": min(paired, len(series.frames)),
        "gaps": len(series.runs()) - 1,
        "trainable": series.trainable,
        "excluded": series.excluded,
        "split": split if series.trainable else None,
        "folder": _folder(series),
        "description": acquisition.description,
        "body_part": acquisition.body_part,
        "scanner": f"{acquisition.manufacturer} {acquisition.scanner_model}".strip(),
        "kernel": acquisition.kernel,
        "kvp": acquisition.kvp,
        "thickness_mm": acquisition.thickness_mm,
        "pixel_mm": acquisition.spacing_mm,
        "matrix": (acquisition.rows, acquisition.columns),
    }


def _list_pixel_notes(archive: Archive) -> list[str]:
    """Return a note for each way in which the pixels contradicted names or positions, or limit a series' use."""
    pairing = archive.pairing
    relabelled = [
        series
        for series, label in pairing.named_labels.items()
        if series.label.source == "pair" and label.source != "assumed"
    ]
    findings = {
        "Series whose name gives one dose, while their partner's noise shows the other": relabelled,
        "Series too noisy for routine dose, which are no clean images unless a rule sets their dose": (
            pairing.noisy_series
        ),
        'Series used as routine dose that are noisier than usual (a rule with dose = "low" corrects a label)': (
            pairing.borderline_series
        ),
        "Series with non-square pixels, which were resampled, so no noise is inserted into them": [
            series for series in archive.routine_series if not series.acquisition.has_square_pixels
        ],
        "Low-dose series with wrong slice positions, whose partners were found by their pixels": [
            pair.low for pair in pairing.pairs if pair.moved_slice_count
        ],
    }
    notes = [
        f"{finding}: {len(series_list)}, such as {min(map(_folder, series_list))}."
        for finding, series_list in findings.items()
        if series_list
    ]
    if offsets_mm := [pair.max_offset_mm for pair in pairing.pairs if pair.max_offset_mm]:
        notes.append(
            f"Pairs of series with a z offset: {len(offsets_mm)}, by up to {max(offsets_mm):.1f} mm in the sampled "
            "slices. Training interpolates the full-dose image to the low-dose position."
        )
    return notes


def _notes(
    archive: Archive, splits: Mapping[str, str], selection: Selection, held: Mapping[DataKind, Pool]
) -> list[str]:
    notes = list_patient_notes(archive, selection)
    notes += _list_pixel_notes(archive)
    if assumed := sum(series.label.source == "assumed" for series in archive.series):
        notes.append(f"{assumed} series name no dose, and are assumed to be routine dose.")
    scored = next((held[kind] for kind in REFERENCES if kind in held), [])
    if scored and not any(splits.get(series.patient) == "validation" for series, _ in scored):
        notes.append("No patient can be spared for validation, so a job holds out slices by position.")
    examples = {kind: [frames for _, found in pool for frames in found] for kind, pool in held.items()}
    if chosen := choose_objectives(METHODS["auto"].allowed_by(held), examples):
        notes.append(f"The method 'auto' would train with: {', '.join(chosen)}.")
    if selection.dual_energy and not archive.energies.partners:
        notes.append("The dual_energy patterns match no two series of one scan.")
    return notes
