"""Which series belong to one patient, from headers and paths alone."""

from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.uid import generate_uid

from ldct_imaging.archive.patients.joining import join_patients
from ldct_imaging.archive.patients.naming import is_placeholder
from ldct_imaging.archive.scan import read_headers, scan
from ldct_imaging.archive.selection import Selection
from ldct_imaging.archive.series import OPTED_OUT, build_series
from tests.support.headers import build_test_series, create_frames, create_uid
from tests.support.scans import write_series

CONSTANT_UID = "1.2.826.0.1.3680043.8.498.1"


def group_directories(series):
    """Return the top-level directories of each patient."""
    directories = defaultdict(set)
    for member in series:
        directories[member.patient].update(Path(frame.path).parts[2] for frame in member.frames)
    return {patient: "".join(sorted(names)) for patient, names in directories.items()}


def create_archive(*headers):
    """Return series in the directories a, b, c and so on, each in its own study unless its header has one."""
    return build_test_series(
        create_frames(directory, **header) for directory, header in zip("abcdefgh", headers, strict=False)
    )


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ([{"patient_id": "7"}, {"patient_id": "7", "issuer": "A"}], {"7": "ab"}),
        ([{"patient_id": "7", "issuer": "a"}, {"patient_id": "007", "issuer": "A"}], {"007": "ab"}),
        ([{"patient_id": "7", "issuer": "A"}, {"patient_id": "7", "issuer": "B"}], {"A/7": "a", "B/7": "b"}),
        ([{"patient_id": "7", "issuer": issuer} for issuer in ("A", "B", "")], {"7": "abc"}),
        ([{"patient_id": "7", "issuer": issuer, "patient_name": "Doe^Jo"} for issuer in "AB"], {"7": "ab"}),
        (
            [
                {"patient_id": "7", "issuer": "A", "study_uid": CONSTANT_UID},
                {"patient_id": "7", "issuer": "B"},
                {"patient_id": "7", "study_uid": CONSTANT_UID},
            ],
            {"A/7": "ac", "B/7": "b"},
        ),
        ([{"patient_id": "943 476 5919"}, {"patient_id": "9434765919"}], {"943 476 5919": "ab"}),
        ([{"patient_id": "P1-10"}, {"patient_id": "P11-0"}], {"P1-10": "a", "P11-0": "b"}),
        ([{"patient_id": name, "study_uid": CONSTANT_UID} for name in ("7", "ER9")], {"7": "ab"}),
        ([{"patient_id": name, "study_uid": CONSTANT_UID} for name in "789"], {"7": "a", "8": "b", "9": "c"}),
        ([{"patient_id": name, "study_uid": "1.2.3"} for name in "78"], {"7": "a", "8": "b"}),
        (
            [
                {"patient_id": name, "study_uid": CONSTANT_UID, "series_uid": CONSTANT_UID + "1"}
                for name in "78"
            ],
            {"7": "a", "8": "b"},
        ),
        ([{"study_uid": CONSTANT_UID}] * 3, {"a": "abc"}),
        ([{"patient_id": name, "patient_name": "Doe^Jo"} for name in "78"], {"7": "a", "8": "b"}),
        ([{"patient_id": "7", "patient_name": "Doe^Jo^M"}, {"patient_name": "JO DOE"}], {"7": "ab"}),
        ([{"patient_name": "Müller^Jo"}, {"patient_name": "Mueller^Jo"}], {"Mueller^Jo": "ab"}),
        ([{"patient_id": "L067"}, {"patient_id": "Anonymous", "patient_name": "L067_QD_3"}], {"L067": "ab"}),
        (
            [{"patient_id": "FORSCHUNG", "patient_name": name} for name in ("Roe^Al", "Poe^Bo", "Loe^Cy")],
            {"Roe^Al": "a", "Poe^Bo": "b", "Loe^Cy": "c"},
        ),
    ],
)
def test_series_join_on_evidence_but_not_on_constants(headers, expected):
    assert group_directories(create_archive(*headers)) == expected


@pytest.mark.parametrize(
    "headers",
    [
        [{"patient_id": "7", "issuer": issuer} for issuer in ("A", "B", "")],
        [{"patient_id": name, "study_uid": CONSTANT_UID} for name in "78"],
        [{"patient_id": "FORSCHUNG"}] * 2,
        [{"patient_id": name, "patient_name": "Doe^Jo"} for name in ("7", "8", "")],
    ],
)
def test_doubtful_merge_has_note(headers):
    (identity,) = {series.identity for series in create_archive(*headers)}
    assert identity.notes


@pytest.mark.parametrize(
    "text",
    [
        "Anonimo",
        "ANÓNIMO",
        "anonyme",
        "Anonymisiert",
        "Аноним",
        "匿名",
        "Paciente^Desconocido",
        "N/A",
        "-",
        "^^",
    ],
)
def test_placeholder_is_recognised(text):
    assert is_placeholder(text)


@pytest.mark.parametrize("text", ["Anon001", "ANONQWERTZ", "Ni^Ming", "Anton", "Patient^7", "10"])
def test_pseudonym_is_not_placeholder(text):
    assert not is_placeholder(text)


@pytest.mark.parametrize("placeholder", ["Anonimo", "Haigusjuht"])
@pytest.mark.parametrize("prefix", ["", "export 2024/"])
def test_directories_separate_patients_with_any_placeholder(placeholder, prefix):
    series = build_test_series(
        create_frames(f"{prefix}case{index}", patient_id=placeholder, patient_name=placeholder)
        for index in (0, 1)
    )
    assert [member.patient for member in series] == ["case0", "case1"]


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["cd-a/DICOM/PA000001/ST0", "cd-b/DICOM/PA000001/ST0"], ["cd-a", "cd-b"]),
        (["Lakeside/Patient 1/venous", "Lakeside/Patient 2/venous"], ["Patient 1", "Patient 2"]),
        (["normal01", "normal02"], ["normal01", "normal02"]),
        (["noisy/k7", "clean/k7"], ["k7", "k7"]),
    ],
)
def test_patient_directory_is_found_at_any_depth(directories, expected):
    assert [member.patient for member in build_test_series(map(create_frames, directories))] == expected


def test_constant_study_uid_does_not_merge_numbered_directories():
    series = build_test_series(create_frames(f"case{index}", study_uid=CONSTANT_UID) for index in range(3))
    assert [member.patient for member in series] == ["case0", "case1", "case2"]


def test_placeholder_series_does_not_merge_its_neighbours():
    series = build_test_series(
        create_frames(f"all/{name}", patient_id=name) for name in ("7", "8", "Anonymous")
    )
    assert [member.patient for member in series] == ["7", "8", "all"]
    assert series[2].identity.notes


@pytest.mark.parametrize("uid", ["1.2.3", CONSTANT_UID])
def test_constant_uids_lose_no_patient(tmp_path, uid):
    uids = {"StudyInstanceUID": uid, "SeriesInstanceUID": uid, "SOPInstanceUID": uid}
    for index in range(2):
        write_series(tmp_path / f"case{index}", 3, patient=f"P00{index}", PatientName="Case^One", **uids)
    archive = scan(tmp_path)
    assert [(series.patient, len(series.frames)) for series in archive.series] == [("P000", 3), ("P001", 3)]
    assert not archive.skipped


def test_constant_uids_lose_no_series_of_one_patient(tmp_path):
    uids = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3", "SOPInstanceUID": "1.2.3"}
    for description in ("arterial", "venous"):
        write_series(tmp_path / description, 3, description=description, **uids)
    assert [len(series.frames) for series in scan(tmp_path).series] == [3, 3]


def test_emptied_headers_leave_patients_to_their_directories(tmp_path):
    keywords = ["PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID"]
    for name in ("f3a", "c9b"):
        write_series(tmp_path / name, 2, patient=name, **dict.fromkeys(keywords, ""))
    assert [(series.patient, len(series.frames)) for series in scan(tmp_path).series] == [
        ("c9b", 2),
        ("f3a", 2),
    ]


def test_copy_under_second_id_is_one_patient_who_can_opt_out_by_either(tmp_path):
    write_series(tmp_path / "a", 2)
    write_series(tmp_path / "b", 2, PatientID="Z9", PatientName="Z9")
    archive = scan(tmp_path, selection=Selection(opt_out=("Z9",)))
    assert [series.excluded for series in archive.series] == [OPTED_OUT]
    assert len(archive.skipped) == 2


def test_chain_of_pairs_gives_one_opted_out_patient():
    series = build_test_series((create_frames(name, patient_id=name) for name in "ABCDE"), opt_out=["D"])
    join_patients(series, [(series[0], series[1]), (series[3], series[2]), (series[0], series[2])])
    assert [(member.patient, member.trainable) for member in series] == [("B", False)] * 4 + [("E", True)]


def test_real_tcia_patients_have_their_plain_ids(real_data):
    root = (real_data / "tcia").resolve()
    frames, _ = read_headers(root)
    patients = {series.patient for series in build_series(root, frames, Selection())[0]}
    assert patients == {"L019", "L033", "L058", "L077", "L134", "L145"}


PEOPLE = [("00417", "Doe^Jane^Marie"), ("AB-12", "Müller^Jörg"), ("9434765919", "Yamada^Tarou=山田^太郎")]
DAMAGE = st.fixed_dictionaries(
    {
        "patient_id": st.sampled_from(["intact", "lower case", "padded", "", "Anonimo", "UNKNOWN", "0"]),
        "patient_name": st.sampled_from(["intact", "upper case", "", "Anonymous^Patient", "REMOVED"]),
        "issuer": st.sampled_from(["", "HOSPITAL", "hospital", "unknown"]),
        "study_uid": st.sampled_from(["intact", "new", "", "1.2.3", "0"]),
        "series_uid": st.sampled_from(["new", "1.2.3"]),
        "directory": st.sampled_from(["own", "shared"]),
    }
)


def damage_header(person_index, damage):
    """Return the damaged header, and whether any evidence still links it to the intact one."""
    patient_id, name = PEOPLE[person_index]
    values = {
        "patient_id": {"intact": patient_id, "lower case": patient_id.lower(), "padded": f" {patient_id} "},
        "patient_name": {"intact": name, "upper case": name.upper()},
        "issuer": {},
        "study_uid": {
            "intact": create_uid(patient_id),
            "new": generate_uid(entropy_srcs=[repr(damage), name]),
        },
        "series_uid": {"new": generate_uid(entropy_srcs=["series", repr(damage), name])},
    }
    header = {field: choices.get(damage[field], damage[field]) for field, choices in values.items()}
    has_evidence = (
        damage["patient_id"] in values["patient_id"]
        or damage["patient_name"] in values["patient_name"]
        or damage["study_uid"] == "intact"
        or damage["directory"] == "own"
    )
    return header, has_evidence


@settings(max_examples=200)
@given(
    damages=st.lists(st.tuples(st.integers(0, 2), DAMAGE), min_size=1, max_size=8),
    opted_out_index=st.integers(0, 2),
    field_index=st.integers(0, 1),
)
def test_header_damage_splits_no_patient_and_misses_no_opt_out(damages, opted_out_index, field_index):
    owners = {}
    for index, (patient_id, name) in enumerate(PEOPLE):
        header = {"patient_id": patient_id, "patient_name": name, "study_uid": create_uid(patient_id)}
        owners |= dict.fromkeys(create_frames(f"dir{index}/intact", issuer="HOSPITAL", **header), index)
    for number, (index, damage) in enumerate(damages):
        header, has_evidence = damage_header(index, damage)
        parent = "shared" if damage["directory"] == "shared" and has_evidence else f"dir{index}"
        owners |= dict.fromkeys(create_frames(f"{parent}/s{number}", **header), index)
    selection = Selection(opt_out=(PEOPLE[opted_out_index][field_index],))
    series, duplicates = build_series(Path("/data"), owners, selection)
    assignments = {
        (owners[frame], member.patient, member.trainable) for member in series for frame in member.frames
    }
    assert not duplicates
    assert sorted((index, trainable) for index, _, trainable in assignments) == [
        (index, index != opted_out_index) for index in range(3)
    ]
    assert len({patient for _, patient, _ in assignments}) == 3


@pytest.mark.parametrize(
    "parents",
    [
        ["Abdomen"],
        ["2023"],
        ["project/low", "project/full"],
        ["25%", "100%"],
        ["50mAs", "200 mAs"],
        ["Br40", "Bl57 1mm"],
        ["arterial", "venous"],
    ],
)
def test_anonymous_patients_are_found_under_categories_and_wrappers(parents):
    patients = ["L067", "L096", "L109", "L143"]
    series = build_test_series(create_frames(f"{parent}/{name}/s") for parent in parents for name in patients)
    assert [member.patient for member in series] == [
        Path(member.frames[0].path).parts[-3] for member in series
    ]


@pytest.mark.parametrize(
    ("patient_id", "directory", "names", "expected_count"),
    [
        ("123456", "{}", ["Doe^Jo", "Roe^Al", "Lee^Cy", "Fox^Di"], 4),
        ("ANON001", "case{}", [""] * 4, 4),
        ("RESEARCH", "L{}", [""] * 4, 4),
        ("123456", "L{}", [""] * 4, 1),
        ("123456", "case{}", ["Doe^Jo", "Doe^Jo", "Doe^J", "Roe^Jo"], 1),
    ],
)
def test_only_id_of_an_archive_may_be_a_constant(patient_id, directory, names, expected_count):
    series = build_test_series(
        create_frames(directory.format(index), patient_id=patient_id, patient_name=name)
        for index, name in enumerate(names)
    )
    assert len({member.patient for member in series}) == expected_count


@pytest.mark.parametrize(
    ("header", "expected_count"),
    [
        ({"patient_id": "H12-3456", "patient_name": "Doe^Jane^M"}, 1),
        ({"patient_id": "77", "patient_name": "Doe^Jane", "other_patient_ids": ("123456",)}, 1),
        ({"patient_id": "77", "patient_name": "Roe^Al", "other_patient_ids": ("123456",)}, 2),
        ({"patient_id": "77", "patient_name": "Doe^Jane"}, 2),
    ],
)
def test_namesakes_join_only_with_a_related_id(header, expected_count):
    series = create_archive({"patient_id": "123456", "patient_name": "Doe^Jane"}, header)
    assert len({member.patient for member in series}) == expected_count
