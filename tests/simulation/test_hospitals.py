import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ldct_core.errors import FedctError
from ldct_imaging.archive.scan import scan
from ldct_simulation.dataset_split import TEST, Split, deal_patients, divide
from ldct_simulation.hospitals import registry, single_energy
from ldct_simulation.hospitals.single_energy import design_hospital, write_hospital
from tests.support.programs import fedct_json
from tests.support.scans import files_in, write_pair, write_site


def small(index, seed=0):
    hospital = design_hospital(index, seed, matrix=96)
    return hospital._replace(patients=hospital.patients[:3], slices=1)


def test_hospitals_differ_and_share_no_patient():
    designs = [design_hospital(index) for index in range(12)]
    for aspect in ("kind", "kernel", "kvp", "thickness_mm", "dose", "slices"):
        assert len({getattr(design, aspect) for design in designs}) > 1
    patients = [patient for design in (*designs, design_hospital(0, 1)) for patient in design.patients]
    assert len({patient.seed for patient in patients}) == len(patients)
    assert {patient.region for patient in patients} == {"head", "chest", "abdomen"}


@pytest.mark.parametrize(
    ("index", "pairs", "doses"), [(0, 3, "fff" + "lll"), (2, 0, "fff"), (4, 0, "ffl"), (6, 0, "lll")]
)
def test_each_kind_of_hospital_scans_as_that_kind(tmp_path, index, pairs, doses):
    write_hospital(small(index), tmp_path)
    archive = scan(tmp_path)
    assert len(archive.slice_pairs) == pairs and not archive.left_out
    assert "".join(sorted(series.label.dose[0] for series in archive.series)) == doses


def test_hospitals_are_reproducible_and_made_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setitem(registry._DESIGNS, "hu-image", small)
    (site,) = registry.synthetic_sites("hu-image", 1).values()
    write_hospital(small(0), tmp_path / "again")
    assert [path.read_bytes() for path in files_in(site.data)] == [
        path.read_bytes() for path in files_in(tmp_path / "again")
    ]
    monkeypatch.setattr(single_energy, "write_hospital", lambda *arguments: pytest.fail("made again"))
    assert registry.synthetic_sites("hu-image", 1) == {"hospital-01": site}


@given(sites=st.integers(1, 8), extra=st.integers(1, 40), skew=st.floats(0, 3))
def test_every_patient_is_dealt_once(sites, extra, skew):
    patients = [f"P{number}" for number in range(sites + extra)]
    dealt = deal_patients(patients, sites, skew=skew)
    assert sorted(name for names in dealt.values() for name in names) == sorted(patients)
    assert dealt == deal_patients(patients[::-1], sites, skew=skew)
    sizes = [len(names) for site, names in dealt.items() if site != TEST]
    assert dealt[TEST] and min(sizes) >= 1 and sizes == sorted(sizes, reverse=True)


def test_even_and_skewed_shares_and_a_named_test_patient():
    patients = list(map(str, range(23)))
    for skew, expected in ((0, [8, 7, 7, 1]), (1, [12, 6, 4, 1])):
        dealt = deal_patients(patients, 3, skew=skew, test=["7"])
        assert list(map(len, dealt.values())) == expected and dealt[TEST] == ["7"]
    with pytest.raises(FedctError, match="no patient 'L192'"):
        deal_patients(patients, 3, test=["L192"])


def test_a_mayo_download_keeps_its_labels_and_patients_when_divided(tmp_path):
    for seed in range(4):
        low, full = (f"{dose}_3mm/L{seed}/{dose}_3mm" for dose in ("quarter", "full"))
        write_pair(tmp_path / "3mm B30", f"L{seed}", 2, low=low, full=full, seed=seed, PatientID="Anonymous")
    division = divide(Split(tmp_path / "3mm B30", 2), tmp_path / "scratch")
    for site, folder in division.folders.items():
        assert [pair.low.patient for pair in scan(folder).pairs] == division.patients[site]


def test_simulate_split_trains_a_routine_site_too_and_scores_the_test_patient(tmp_path):
    data = write_site(tmp_path / "data", patients=3)
    for path in files_in(data / "P0-0" / "low"):
        path.unlink()
    options = ("--split", data, "--sites", 2, "--test-patient", "P0-2", "--rounds", 3, "--local-steps", 20)
    result = fedct_json("simulate", "--no-report", *options, "--out", tmp_path / "run")
    assert json.loads((tmp_path / "run/split.json").read_text())[TEST] == ["P0-2"]
    assert {site["profile"]["reference"] for site in result["sites"]} == {"full dose", "inserted noise"}
    assert (
        result["test"]["slices"] == 3
        and result["test"]["output"]["psnr"] > result["test"]["input"]["psnr"] + 1
    )


def test_real_xcat_phantoms_are_scanned_and_divided(real_data, tmp_path):
    division = divide(Split(real_data / "xcat", 1), tmp_path)
    assert [len(scan(folder).slice_pairs) for folder in division.folders.values()] == [1, 1]
