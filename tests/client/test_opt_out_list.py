"""Editing, importing and reporting a site's opt-out list."""

import logging
import subprocess
import sys
from contextlib import ExitStack

import pytest

from ldct_client.diagnostics.health_checks import check_site
from ldct_client.dicom_node.inbox import is_opted_out
from ldct_client.opt_out.enforcement import watch_opt_outs
from ldct_client.opt_out.filter import OptOutFilter
from ldct_client.opt_out.list_file import read_opt_out_file
from ldct_client.opt_out.registry import opt_out
from ldct_core.errors import FedctError
from ldct_core.settings import MAX_SETTINGS_BYTES, write_toml
from tests.support.dicom_factories import create_item
from tests.support.federation import site_home
from tests.support.headers import build_test_series, create_frames
from tests.support.programs import fedct, fedct_error, fedct_json, wait_for
from tests.support.scans import ct, save, write_series

PEOPLE = {"00417": "Müller^Jörg", "123456": "O'Neil^Zoë", "1": "Roe^Al", "2": "Doe^Jörg", "3": "N/A"}
EDITOR_PROGRAM = """
import sys
from pathlib import Path
from ldct_client.home import SiteHome
from ldct_client.opt_out.registry import opt_out
home = SiteHome(Path(sys.argv[1]))
print(flush=True)
input()
for index in range(5):
    opt_out(home, [f"{sys.argv[2]}-{index}"])
    home.set_paused(paused=True)
"""


@pytest.fixture
def home(tmp_path):
    write_series(tmp_path / "data" / "a", 1, patient="417", PatientName="Doe^Jane^Marie")
    write_series(tmp_path / "data" / "b", 1, patient="418")
    return site_home(tmp_path / "home", tmp_path / "data")


def test_simultaneous_processes_lose_no_edit(home):
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-c", EDITOR_PROGRAM, home.folder, str(number)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    bufsize=0,
                )
            )
            for number in range(4)
        ]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            process.stdin.write(b"\n")
        assert [process.wait(60) for process in processes] == [0] * 4
    assert set(home.settings().opt_out) == {f"{number}-{index}" for number in range(4) for index in range(5)}


@pytest.mark.parametrize(
    "array", ["[]", '["7"]', '["7",] # why', '[\n  "7" # why\n]', '[\n  7, # why\n  # "end"\n]', "[ # why\n]"]
)
def test_new_entries_keep_hand_written_list_and_comments(home, array):
    text = home.settings_path.read_text().replace("opt_out = []", f"opt_out = {array}")
    home.settings_path.write_text(text + "\n[policy]\nmin_patients = 2\n")
    entries = ['a "b" \\ c', "山田"]
    opt_out(home, entries * 2)
    assert home.settings().opt_out == (*["7"] * ("7" in array), *entries)
    assert ("# why" in home.settings_path.read_text()) == ("# why" in array)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (" ", "no letter"),
        ("9.43E+09", "lost digits"),
        ("a\udce9", "Unicode"),
        ("a" * MAX_SETTINGS_BYTES, "limit"),
    ],
    ids=lambda value: ascii(value[:10]),
)
def test_invalid_entry_changes_nothing(home, entry, message):
    with pytest.raises(FedctError, match=message):
        opt_out(home, ["417", entry])
    assert home.settings().opt_out == ()


def test_command_shows_matches_and_warns_of_unmatched_entries(home, tmp_path):
    output = fedct("site", "opt-out", "Jane Doe", "--home", home.folder).stdout
    assert "417 (Doe^Jane^Marie; 1 series)" in output
    assert "in force" in output
    (tmp_path / "list.csv").write_text("MRN\n418.0\n999\n")
    output = fedct("site", "opt-out", tmp_path / "list.csv", "--home", home.folder).stdout
    assert "999: matches no patient" in output
    assert "in force" not in output
    rows = fedct_json("site", "opt-out", "--home", home.folder)["entries"]
    assert [(row["entry"], len(row["patients"])) for row in rows] == [
        ("Jane Doe", 1),
        ("418.0", 1),
        ("999", 0),
    ]
    assert "absent.txt" in fedct_error(
        "site", "opt-out", "--file", tmp_path / "absent.txt", "--home", home.folder
    )


def test_daemon_and_check_report_unmatched_entry_after_hand_edit(home, caplog):
    caplog.set_level(logging.INFO, "ldct_client")
    write_toml(home.settings_path, {"opt_out": ["417"]})
    with watch_opt_outs(home):
        wait_for(lambda: "Patients that they match: 1" in caplog.text)
        assert "no patient" not in caplog.text
        home.settings_path.write_text(home.settings_path.read_text().replace('"417"', '"417", "Jon Roe"'))
        wait_for(lambda: "no patient here: 'Jon Roe'" in caplog.text)
    (finding,) = (finding for finding in check_site(home) if finding.warning)
    assert "'Jon Roe'" in finding.detail


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "00417\n123456",
        "417, 123456\n",
        "Müller, Jörg\r\n\r\n  Zoë O'Neil \r\n",
        "Jörg Müller, Zoë O'Neil",
        "# withdrawn in 2026\r1. Jörg Müller\r2. O'Neil, Zoë\r",
        "Müller,Jörg,1970-01-01\nO'Neil,Zoë,01/02/1980\n",
        'Opt-out register 2026,,\n,,\nNo.,Patient ID,Reason\n1,="00417",moved\n2,"123,456","by phone,\nward 2"\n',
        "sep=;\nNr;Name;Vorname;Geburtsdatum\n1;Müller;Jörg;01.01.1970\n2;O'Neil;Zoë;\n",
        "MRN\tPatient's Name\n417.0\t\n\tO'Neil, Zoë\n",
        "Name\nMüller, Jörg\nO'Neil, Zoë\n",
        "Name,Ward\n\"Jörg Müller,1\nZoë O'Neil,2\n",
        "Name,Haiglanumber\nUnknown,123456\nJörg Müller,\n",
        "Pat,Smith\nJörg,Müller\nZoë,O'Neil\n",
        'MRN,Born\n417,"Dec 1, 1980"\n#N/A,\n123456,1 Dec 1980\n',
        "417\nMRN\n123456\n",
    ],
)
def test_list_file_matches_exactly_its_patients(tmp_path, text, encoding):
    (tmp_path / "list").write_bytes(text.encode(encoding))
    frame_lists = [
        create_frames(f"d{key}", patient_id=key, patient_name=name) for key, name in PEOPLE.items()
    ]
    series = build_test_series(frame_lists, read_opt_out_file(tmp_path / "list").entries)
    assert [member.patient for member in series if not member.trainable] == ["00417", "123456"]


def test_valid_utf_8_is_never_read_as_windows_1252(tmp_path):
    (tmp_path / "list").write_text("ÅSA,Ñ,Иванов,Ñ,00417", "utf-8")
    assert "Иванов" in read_opt_out_file(tmp_path / "list").entries[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "lists no patient"),
        (b"MRN,Name\n", "lists no patient"),
        (b"PK\x03\x04\x14\x00\x00", "CSV UTF-8"),
    ],
)
def test_unusable_list_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(FedctError, match=message):
        read_opt_out_file(tmp_path / "list")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("MRN,Scan date,Other\n417,20240101,19990101", "417; 19990101"),
        ("Hosp No,Name\n417,Jo Doe", "417; Jo Doe"),
        ("Row,Akte,Name,Year\n101,4711,Jo Doe,2024", "4711; Jo Doe"),
    ],
)
def test_ids_are_told_from_other_numbers(tmp_path, text, expected):
    path = tmp_path / "list.csv"
    path.write_text(text)
    assert read_opt_out_file(path).entries == [expected]


def test_entry_that_excludes_many_patients_is_a_warning(tmp_path):
    for index in range(4):
        write_series(tmp_path / "data" / "low" / str(index), 1, patient=f"P{index}")
    home = site_home(tmp_path / "home", tmp_path / "data")
    opt_out(home, ["Low"])
    (finding,) = (finding for finding in check_site(home) if finding.warning)
    assert "'Low' matches 4" in finding.detail


def test_node_matches_other_ids(home, tmp_path):
    dataset = ct()
    dataset.OtherPatientIDsSequence = create_item(PatientID="9434765919")
    path = save(dataset, tmp_path / "instance")
    assert not is_opted_out(path, OptOutFilter(home))
    opt_out(home, ["943 476 5919"])
    assert is_opted_out(path, OptOutFilter(home))
