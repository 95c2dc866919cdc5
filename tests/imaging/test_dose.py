from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, median_filter

from ldct_client.data.catalogue_summary import summarise
from ldct_imaging.archive.dose_labels import label_dose, parse_reconstruction
from ldct_imaging.archive.scan import organise, read_headers, scan
from ldct_imaging.archive.selection import Rule, Selection
from ldct_imaging.dual_energy import DualEnergy
from ldct_models.data.kinds import pools
from tests.support.scans import create_exposure, write_series, write_stack

LOW_NAMES = [
    "Chest LD", "ULD Thorax", "Low-dose CT full chest", "25% DOSE FBP", "25% DOSE 40% ASIR", "ASIR 40% 25% dose",
    "Dose 50%", "dose_25pct", "10 percent of full dose", "1/4 dose", "half dose", "Reduced Dose", "L067_QD_3",
    "UltraLowDose", "CHESTLOWDOSE", "Lung Screening", "low_3mm", "P1_low", "Low dose 80 kV", "LowDose iDose 3",
    "Thorax Niedrigdosis", "Thorax basse dose", "TC tórax baja dosis", "tórax baixa dose", "torace bassa dose",
    "lage dosis", "Lågdos thorax", "düşük doz", "Dépistage", "Низкодозовая", "胸部低剂量", "低線量CT", "저선량 흉부",
    "dosis baja", "Routine Chest Low Dose",
]  # fmt: skip
FULL_NAMES = [
    "FULL DOSE 40% ASIR", "ASIR 40% full dose", "100% dose", "Standard Dose", "Normaldosis", "pleine dose", "L067_FD_3",
    "NDCT", "Abdomen Routine 3.0 B30f", "non-low-dose", "常规剂量", "Full dose DLIR Low", "full_3mm_sharp",
]  # fmt: skip
NEUTRAL_NAMES = [
    "Low Abdomen", "CTA Low Extremity", "Low Neck", "lower limb follow-up", "low kV", "Low kVp arterial", "low_kv",
    "Low 80 kV", "DE low", "kV low", "yellow", "full body", "Full Spine", "low_and_full", "low dose vs full dose",
    "40% ASIR", "Cardiac 75%", "iDose (3)", "iDose 50%", "TrueFidelity Low", "2nd pass", "OLD", "Slow dose",
    "LDCT-and-Projection-data", "Dose report",
]  # fmt: skip


def get_named_dose(description):
    label = label_dose(description, [])
    return None if label.source == "assumed" else label.dose


def list_pairs(archive):
    return sorted((get_directory_name(pair.low), get_directory_name(pair.full)) for pair in archive.pairs)


def get_directory_name(series):
    return Path(series.frames[0].path).parent.name


def get_labels(archive):
    return {get_directory_name(series): " ".join(series.label) for series in archive.series}


def reconstruct_iteratively(slices):
    return [0.6 * hu + 0.4 * gaussian_filter(hu, 0.8) for hu in slices]


@pytest.mark.parametrize(
    ("names", "expected"), [(LOW_NAMES, "low"), (FULL_NAMES, "full"), (NEUTRAL_NAMES, None)]
)
def test_label_dose_reads_usual_spellings(names, expected):
    assert {name: get_named_dose(name) for name in names} == dict.fromkeys(names, expected)


@given(
    st.sampled_from(["low dose", "quarter dose", "25% dose", "LD"]),
    st.sampled_from(" _-."),
    st.text(max_size=20),
)
def test_label_dose_ignores_case_and_separators(phrase, separator, arbitrary_text):
    name = f"Thorax {phrase} 3 mm".replace(" ", separator)
    assert {get_named_dose(name), get_named_dose(name.upper()), get_named_dose(name.lower())} == {"low"}
    assert get_named_dose(arbitrary_text) in ("low", "full", None)


@pytest.mark.parametrize(
    ("description", "path", "expected"),
    [
        ("", "data/L067/quarter_3mm", "low folder"),
        ("", "lowdose/P1", "low folder"),
        ("", "low/P1/full_1mm", "full folder"),
        ("", "data/ChestLDCT", "low folder"),
        ("LOW DOSE IMAGES", "full", "low description"),
        ("Abdomen Routine 3.0 B30f", "data/low_dose", "low folder"),
        ("Abdomen Routine 3.0 B30f", "screening/P1", "full description"),
        ("Full Dose Images", "LDCT-and-Projection-data/C121", "full description"),
        ("", "LDCT-and-Projection-data/C121", "full assumed"),
    ],
)
def test_label_dose_prefers_stated_dose_then_description(description, path, expected):
    assert " ".join(label_dose(description, path.split("/"))) == expected


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("25% DOSE FBP", ("fbp", "")),
        ("25% DOSE 40% ASIR", ("asir", "40")),
        ("ASiR-V 50% full dose", ("asirv", "50")),
        ("ASIR 25% DOSE", ("asir", "")),
        ("Thorax iDose (3)", ("idose", "3")),
        ("SAFIRE 3.0 I30f", ("safire", "")),
        ("DLIR low dose", ("dlir", "")),
        ("Abdomen 3.0 B30f", ("", "")),
    ],
)
def test_parse_reconstruction(description, expected):
    assert parse_reconstruction(description) == expected


def test_directory_above_data_directory_decides_nothing(tmp_path):
    write_series(tmp_path / "low" / "site")
    assert scan(tmp_path / "low" / "site").series[0].label.source == "assumed"


@pytest.mark.parametrize(
    "descriptions",
    [("", ""), ("Routine", "Routine"), ("low dose", "low dose"), ("full dose", "low dose"), ("", "low dose")],
)
def test_noisier_series_is_lower_dose_whatever_the_names(tmp_path, descriptions):
    write_stack(tmp_path / "data/SE1", create_exposure(24, 1), description=descriptions[0])
    write_stack(tmp_path / "data/SE0", create_exposure(12, 2), description=descriptions[1])
    archive = scan(tmp_path / "data")
    assert list_pairs(archive) == [("SE1", "SE0")]
    assert (archive.pairs[0].low.label.dose, archive.pairs[0].full.label.dose) == ("low", "full")
    notes = " ".join(summarise(archive, {}, Selection())["notes"])
    assert ("name gives one dose" in notes) == any(descriptions)


def test_every_dose_level_pairs_with_the_highest(tmp_path):
    for name, sigma_hu in (("a", 17), ("b", 12), ("c", 36), ("d", 24)):
        write_stack(tmp_path / "data" / name, create_exposure(sigma_hu, sigma_hu, count=3))
    archive = scan(tmp_path / "data")
    assert list_pairs(archive) == [("a", "b"), ("c", "b"), ("d", "b")]
    assert [get_directory_name(series) for series in archive.routine_series] == ["b"]


def test_repeated_scan_at_equal_dose_is_no_pair(tmp_path):
    for seed in range(3):
        write_stack(tmp_path / "data" / f"SE{seed}", create_exposure(15, seed, count=3))
    assert set(get_labels(scan(tmp_path / "data")).values()) == {"full assumed"}


@pytest.mark.parametrize("rule", [Rule(folder="noisy", dose="full"), Rule(folder="quiet", dose="low")])
def test_rule_overrides_pixels(tmp_path, rule):
    write_stack(tmp_path / "data/noisy", create_exposure(24, 1, count=3))
    write_stack(tmp_path / "data/quiet", create_exposure(12, 2, count=3))
    archive = scan(tmp_path / "data", selection=Selection(rules=[rule]))
    assert not archive.pairs
    assert get_labels(archive)[rule.folder] == f"{rule.dose} rule"


@pytest.mark.parametrize("descriptions", [("", ""), ("low dose", "full dose")])
@pytest.mark.parametrize("is_linear", [True, False])
def test_reconstructions_of_one_exposure_are_no_pair(tmp_path, descriptions, is_linear):
    slices = create_exposure(20, 1, count=3)
    filtered = (
        reconstruct_iteratively(slices) if is_linear else [(hu + median_filter(hu, 3)) / 2 for hu in slices]
    )
    write_stack(tmp_path / "data/SE0", slices, description=descriptions[0])
    write_stack(tmp_path / "data/SE1", filtered, description=descriptions[1])
    archive = scan(tmp_path / "data")
    assert not archive.pairs
    assert not archive.pairing.named_labels
    assert all("share their noise" in reason for reason in archive.pairing.unpaired_reasons.values())


@pytest.mark.parametrize("naming", ["dose and algorithm", "rule", "dose", "none"])
def test_like_reconstructions_pair_with_like(tmp_path, naming):
    full_slices = create_exposure(12, 1, count=3, size=256)
    low_slices = [
        hu + np.sqrt(3) * (noisy - clean)
        for hu, noisy, clean in zip(
            full_slices,
            create_exposure(12, 2, count=3, size=256),
            create_exposure(0, 0, count=3, size=256),
            strict=True,
        )
    ]
    stacks = {
        "SE0": ("FULL DOSE", "FBP", full_slices),
        "SE1": ("FULL DOSE", "40% ASIR", reconstruct_iteratively(full_slices)),
        "SE2": ("25% DOSE", "FBP", low_slices),
        "SE3": ("25% DOSE", "40% ASIR", reconstruct_iteratively(low_slices)),
    }
    for name, (dose, algorithm, slices) in stacks.items():
        description = {"none": "", "dose": dose}.get(naming, f"{dose} {algorithm}")
        write_stack(tmp_path / "data" / name, slices, description=description)
    rules = [Rule(description="*% DOSE*", dose="low")] if naming == "rule" else []
    archive = scan(tmp_path / "data", selection=Selection(rules=rules))
    assert list_pairs(archive) == [("SE2", "SE0"), ("SE3", "SE1")]


def test_unlabelled_reconstruction_of_low_dose_exposure_is_no_target(tmp_path):
    slices = create_exposure(24, 1, count=3)
    write_stack(tmp_path / "data/SE0", slices, description="low dose")
    write_stack(tmp_path / "data/SE1", reconstruct_iteratively(slices))
    assert not scan(tmp_path / "data").routine_series


@pytest.mark.parametrize("description", ["", "Abdomen Routine"])
def test_lone_noisy_series_is_no_target_unless_a_rule_says_so(tmp_path, description):
    write_stack(tmp_path / "data/noisy", create_exposure(45, 1, count=3, size=192), description=description)
    archive = scan(tmp_path / "data")
    assert get_labels(archive) == {"noisy": "low noise"}
    assert "too noisy for routine dose" in " ".join(summarise(archive, {}, Selection())["notes"])
    assert scan(tmp_path / "data", selection=Selection(rules=[Rule(dose="full")])).routine_series


def test_noisy_half_of_dual_energy_scan_keeps_its_partner(tmp_path):
    write_stack(tmp_path / "data/a", create_exposure(45, 1, count=3, size=192), description="80 kV")
    write_stack(tmp_path / "data/b", create_exposure(15, 2, count=3, size=192), description="140 kV")
    dual_energy = DualEnergy(
        low_energy="80*", high_energy="140*", bone_hu=(2000, 1200), soft_tissue_hu=(60, 50)
    )
    archive = scan(tmp_path / "data", selection=Selection(dual_energy=dual_energy))
    assert not archive.pairs
    assert len(archive.energies.partners) == 3


def test_series_just_under_the_noise_limit_is_named_in_a_note(tmp_path):
    write_stack(tmp_path / "data/SE0", create_exposure(24, 1, count=3, size=192))
    archive = scan(tmp_path / "data")
    assert archive.routine_series
    assert "noisier than usual" in " ".join(summarise(archive, {}, Selection())["notes"])


def test_non_square_pixels_get_no_inserted_noise(tmp_path):
    write_series(tmp_path, 2, PixelSpacing=[0.6, 0.9])
    archive = scan(tmp_path)
    assert "routine" not in pools(archive, "hu-image")
    assert "non-square" in " ".join(summarise(archive, {}, Selection())["notes"])


def test_lone_thin_slices_may_be_noisy(tmp_path):
    write_stack(tmp_path / "data/thin", create_exposure(45, 1, count=3, size=192), SliceThickness=0.6)
    assert get_labels(scan(tmp_path / "data")) == {"thin": "full assumed"}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("routine/*/", "full"),
        ("phantoms/*/", "full"),
        ("mayo/*/full*", "full"),
        ("tcia/L0*/Full*", "full"),
        ("tcia/L0*/Low*", "low"),
        ("mayo-low-only/*/*", "low"),
    ],
)
def test_real_lone_series_without_names(real_data, tmp_path, pattern, expected):
    directories = sorted(real_data.glob(pattern))
    assert directories
    for index, directory in enumerate(directories):
        link = tmp_path / f"series{index}"
        link.symlink_to(directory)
        frames = [
            frame._replace(acquisition=frame.acquisition._replace(description=""))
            for frame in read_headers(link)[0]
        ]
        assert {series.label.dose for series in organise(link, frames, [], Selection(), {}).series} == {
            expected
        }
