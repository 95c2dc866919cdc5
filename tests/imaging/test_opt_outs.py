"""Whom an opt-out entry matches."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from ldct_imaging.archive.scan import scan
from ldct_imaging.archive.selection import Selection
from tests.support.dicom_factories import create_item, set_raw_value
from tests.support.headers import build_test_series, create_frames
from tests.support.scans import ct, save

APOSTROPHE = "\N{RIGHT SINGLE QUOTATION MARK}"


def is_matched(entry, directory="x", **header):
    (series,) = build_test_series([create_frames(directory, **header)], opt_out=[entry])
    return not series.trainable


@pytest.mark.parametrize(
    ("name", "entries"),
    [
        (
            "Doe^Jane^Marie^Dr",
            [
                "Doe, Jane",
                "Jane Doe",
                "Mrs. Jane M. Doe",
                "J. M. Doe",
                "Doe",
                "Jane Doe-Smith",
                "JaneDoe",
                "Doe_Jane",
            ],
        ),
        ("Doe^J", ["Jane Doe", "Jane Doe (1970-01-01)"]),
        ("Doe", ["Jane Doe"]),
        ("JANE MARIE DOE", ["Doe^Jane", "Doe, Jane"]),
        (
            "Yamada^Tarou=山田^太郎=やまだ^たろう",
            ["Yamada^Tarou", "山田^太郎", "山田太郎", "Taro Yamada", "ﾔﾏﾀﾞ ﾀﾛｳ"],
        ),
        ("O'Brien^Mary-Jane", [f"O{APOSTROPHE}Brien, Mary Jane", "Maryjane O Brien", "OBRIEN^MARY"]),
        ("Müller^Jörg", ["Mueller, Joerg", "Jorg Muller", "Mu\u0308ller^Jo\u0308rg", "\ufeffMüller Jörg"]),
        ("MUELLER^JOERG", ["Jörg Müller"]),
        ("MÃ¼ller^Anna", ["Anna Müller"]),
        ("M\ufffdller^Anna", ["Anna Müller"]),
        ("Иванов^Сергей", ["Sergei Ivanov", "Иванов Сергей Петрович"]),
        ("García López^María José", ["Maria Garcia", "María José García López"]),
        ("van der Berg^Anna Maria", ["Anna van der Berg", "Berg, Anna Maria van der", "Anna Vanderberg"]),
        ("de Vries^J.P.", ["Jan de Vries", "Jan Pieter de Vries"]),
        ("Vries, de^J.", ["Jan de Vries"]),
        ("L067_QD_3", ["L067", "l67", "L067_FD_3"]),
    ],
)
def test_name_matches_as_people_spell_it(name, entries):
    assert [entry for entry in entries if not is_matched(entry, patient_id="9", patient_name=name)] == []


@pytest.mark.parametrize(
    ("patient_id", "entries"),
    [
        (
            "9434765919",
            ["943 476 5919", "943-476-5919", "9,434,765,919", "9.434765919E+09", "NHS 943 476 5919"],
        ),
        ("943 476 5919", ["9434765919", "9434765919.0"]),
        (
            "00123456",
            [
                "123456.0",
                "123456,00",
                "\ufeff123456",
                "'00123456",
                "\uff11\uff12\uff13\uff14\uff15\uff16",
                "MRN: 123456",
                "MRN123456",
                "A/123456",
            ],
        ),
        ("123456.0", ["123456"]),
        ("MRN0123456", ["123456", "mrn 123456"]),
        (
            "17",
            [
                "017",
                "17.0",
                "17; Doe, Jane",
                "16, 17",
                "Doe, Jane, 17",
                "ID 17",
                "#17",
                "Patient 17",
                "Jo Doe (17)",
            ],
        ),
        ("AB-12/3", ["ab 12 3", "AB123", "AB\N{EN DASH}12/3"]),
        ("12345^^^HOSP", ["12345"]),
        ("196002011234", ["600201-1234"]),
        ("6002011234", ["19600201-1234"]),
    ],
)
def test_id_matches_as_people_spell_it(patient_id, entries):
    assert [entry for entry in entries if not is_matched(entry, patient_id=patient_id)] == []


@pytest.mark.parametrize(
    ("entry", "header"),
    [
        ("John Doe", {"patient_name": "Doe^Jane"}),
        ("Jean Doe", {"patient_name": "Doe^Jane"}),
        ("Jane", {"patient_name": "Doe^Jane"}),
        ("Maria Garcia Perez", {"patient_name": "Garcia Lopez^Maria"}),
        ("Study Case 1", {"patient_name": "Study^Case^2"}),
        ("Patient 12", {"patient_name": "Patient"}),
        ("LIDC-IDRI-0001", {"patient_id": "LIDC-IDRI-0002"}),
        ("LIDC-IDRI-0001", {"patient_id": "1"}),
        ("ANON 12", {"patient_id": "ANON"}),
        ("L067; Anonymous", {"patient_id": "L096", "patient_name": "Anonymous"}),
        ("P0-1", {"patient_id": "P1-0", "patient_name": "P1-0"}),
        ("A12345", {"patient_id": "B12345"}),
        ("123", {"patient_id": "1234"}),
        ("123.0", {"patient_id": "1230"}),
        ("943 476 5919", {"patient_id": "5919"}),
        ("Low, Jane", {"directory": "low"}),
        ("Jane Doe (2024)", {"directory": "2024"}),
    ],
)
def test_entry_does_not_match_another_patient(entry, header):
    assert not is_matched(entry, **header)


@pytest.mark.parametrize(
    ("directory", "entry", "expected"),
    [
        ("17", "17", True),
        ("2024/017/2", "17", True),
        ("low/17", "17.0", True),
        ("cohort a/17", "17", True),
        ("DOE_JANE_123456", "Jane Doe", True),
        ("DOE_JANE_123456", "123456", True),
        ("Doe_Jane_1234", "1234", True),
        ("Doe Jane A123", "A123", True),
        ("Doe_Jane_2024", "2024", False),
        ("DOE-JANE-123", "Jane Doe", True),
        ("17/2", "2", False),
        ("X9/2", "2", False),
    ],
)
def test_directory_matches_unless_it_numbers_a_series(directory, entry, expected):
    assert is_matched(entry, directory, patient_id="X9") == expected


def test_number_matches_numbered_directory_of_anonymous_patient():
    assert is_matched("17", "Patient_017")
    assert not is_matched("17", "Patient_017", patient_id="X9")


FAMILY_NAMES = [
    "Doe",
    "Müller",
    "O'Neil",
    "Nuñez-Peña",
    "van Dijk",
    "Strauß",
    "Søndergård",
    "Dvořák",
    "Nguyễn",
]
GIVEN_NAMES = ["Jane", "Zoë", "Jean-Luc", "Łukasz", "Åsa", "François", "Xiao Ming"]
EXPANSIONS = str.maketrans({"ü": "ue", "ß": "ss", "ø": "oe", "å": "aa", "Å": "Aa", "Ł": "L"})
TEXT_CHANGES = [
    str,
    str.upper,
    str.lower,
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: "".join(c for c in unicodedata.normalize("NFD", text) if not unicodedata.combining(c)),
    lambda text: text.translate(EXPANSIONS),
    lambda text: text.replace("'", APOSTROPHE),
    lambda text: text.replace("-", " "),
    lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
    lambda text: f"\ufeff{text} ",
]
HEADER_FORMATS = ["{0}^{1}", "{0}^{1}^Marie", "{0}^{1}^^^", "{0}^{1}^^Dr", "{0}^{1}=山田^太郎", "{1} {0}"]
ENTRY_FORMATS = [*HEADER_FORMATS, "{0}, {1}", "{0} {1}", "{1} M. {0}", "Ms {1} {0}", '"{0},{1}"']
HEADER_ID_FORMATS = ["{0}{1}{2}", "00{0}{1}{2}", "{0} {1} {2}", "{0}-{1}-{2}"]
ENTRY_ID_FORMATS = [
    *HEADER_ID_FORMATS,
    "{0}{1}{2}.0",
    "{0},{1},{2}",
    "{0}.{1}.{2}",
    "MRN {0}{1}{2}",
    "PACS/{0}{1}{2}",
]


def create_spellings(formats):
    """Return a strategy for functions that spell a name or an ID from its parts."""

    def spell(template, first_change, second_change):
        return lambda parts: second_change(first_change(template.format(*parts)))

    return st.builds(
        spell, st.sampled_from(formats), st.sampled_from(TEXT_CHANGES), st.sampled_from(TEXT_CHANGES)
    )


@settings(max_examples=300)
@given(
    name=st.tuples(st.sampled_from(FAMILY_NAMES), st.sampled_from(GIVEN_NAMES)),
    number=st.tuples(st.integers(100, 899), st.integers(100, 999), st.integers(100, 999)),
    header_names=st.lists(create_spellings(HEADER_FORMATS), min_size=3, max_size=3),
    header_ids=st.lists(create_spellings(HEADER_ID_FORMATS), min_size=2, max_size=2),
    entry_name=create_spellings(ENTRY_FORMATS),
    entry_id=create_spellings(ENTRY_ID_FORMATS),
)
def test_spelling_splits_no_patient_and_misses_no_opt_out(
    name, number, header_names, header_ids, entry_name, entry_id
):
    frame_lists = [
        create_frames("a", patient_id=header_ids[0](number), patient_name=header_names[0](name)),
        create_frames("b", patient_id=header_ids[1](number), patient_name=header_names[1](name)),
        create_frames("c", patient_name=header_names[2](name)),
        create_frames("d", patient_id="999999999", patient_name=f"{name[0]}^Quentin"),
    ]
    for entry in (entry_name(name), entry_id(number)):
        series = sorted(build_test_series(frame_lists, [entry]), key=lambda member: member.frames[0].path)
        assert len({member.patient for member in series[:3]}) == 1
        assert [member.trainable for member in series] == [False, False, False, True]
        assert is_matched(entry, patient_id=header_ids[0](number), patient_name=header_names[0](name))


@pytest.mark.parametrize(
    ("entry", "expected_count"),
    [
        ("LIDC-IDRI-0001", 1),
        ("20240101-1", 0),
        ("Sam Harp", 0),
        ("LIDC-IDRI-0001; 20240101", 1),
        ("LIDC-IDRI", 3),
        ("Lung Study 7", 0),
    ],
)
def test_label_of_the_collection_matches_only_as_a_whole(entry, expected_count):
    frame_lists = [
        create_frames(
            f"LIDC-IDRI/20240101/{index}/sharp", patient_id=f"LIDC-IDRI-000{index}", patient_name="Lung^Study"
        )
        for index in range(3)
    ]
    assert sum(not series.trainable for series in build_test_series(frame_lists, [entry])) == expected_count


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("is_undefined_length", [False, True])
def test_other_ids_and_names_match(tmp_path, syntax, is_undefined_length):
    dataset = ct(OtherPatientIDs=["A17", "B18"], OtherPatientNames=["Roe^Jo"], PatientBirthName="Poe^Jo")
    dataset.OtherPatientIDsSequence = create_item(PatientID="9434765919", IssuerOfPatientID="NHS")
    dataset["OtherPatientIDsSequence"].is_undefined_length = is_undefined_length
    save(dataset, tmp_path / "a", syntax)
    for entry in ("B18", "943 476 5919", "Jo Roe", "Jo Poe", "C19"):
        (series,) = scan(tmp_path, selection=Selection(opt_out=(entry,))).series
        assert series.trainable == (entry == "C19")


def test_damaged_sequence_of_other_ids_does_not_hide_the_file(tmp_path):
    dataset = ct()
    set_raw_value(dataset, "OtherPatientIDsSequence", b"ANON")
    save(dataset, tmp_path / "a")
    assert [series.patient for series in scan(tmp_path).series] == ["P1"]
