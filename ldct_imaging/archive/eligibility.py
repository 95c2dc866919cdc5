"""Decide from its header whether a series may be used for training."""

from collections.abc import Sequence

from ldct_imaging.archive.selection import Rule
from ldct_imaging.dicom.frames import DENOISE, SPARSE_VIEW, Acquisition
from ldct_imaging.dicom.image_type import classify_description, classify_image_type


def find_exclusion_reason(acquisition: Acquisition, rules: Sequence[Rule]) -> str:
    """Return why `acquisition` is excluded from training, or an empty string. `rules` are those that match it."""
    if acquisition.derived_by == DENOISE:
        return "denoised by FedCT"
    if acquisition.derived_by == SPARSE_VIEW:
        return "made sparse-view by FedCT"
    if acquisition.sinogram in ("single", "dual"):
        return "training needs two energies and a reference"
    if acquisition.lossy:
        return "lossy compression"
    if not acquisition.is_axial:
        return "a coronal, sagittal or oblique reformat"
    if kind := classify_image_type(acquisition.image_type):
        return f"{kind}, by its ImageType"
    kind = classify_description(acquisition.description)
    # A description may only mention the kind, so a rule that names it too overrides this.
    if kind and not any(rule.use and classify_description(rule.description) == kind for rule in rules):
        return f"{kind}, by its description"
    if not next((rule.use for rule in rules if rule.use is not None), True):
        return "left out by a rule"
    return ""
