import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ldct_core.errors import FedctError
from ldct_protocol.schemas.invitation import Invitation
from ldct_protocol.schemas.job import Job, Role
from ldct_protocol.schemas.messages import REPLY
from ldct_protocol.schemas.site_comparison import Comparison
from ldct_protocol.schemas.submission import Submission
from tests.support.federation import profile, write_model

INVITATION = Invitation(url="https://localhost:1", site="St. Élise 2", secret="s", authority_pem="pem")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"rounds = ", "not valid TOML"),
        (b"", "is empty"),
        (b"round = 3", "no setting 'round'"),
        (b"rounds = 0", "rounds = 0"),
        (b"rounds = true", "rounds = True"),
        (b"rounds = 2.5", "rounds = 2.5"),
        (b"method = 'magic'", "choose from auto, supervised"),
        (b"[training]\nlearning_rate = nan", "training.learning_rate"),
        (b"[network]\nname = 'os:system'", "no such network"),
        (b'name = "a\\u001b[2J"', "name"),
        ("rounds = 3".encode("utf-16"), "not UTF-8"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
        (b"#" * 5_000_000, "limit of 4 MiB"),
        (b"[sites.north]\nobjective = 'magic'", "no such objective"),
        (b"method = 'supervised'\n[sites.north]\nobjective = 'cyclegan'", "north is pinned to cyclegan"),
        (b"start_from = 3", "path of a model file"),
        (b"aggregation.combine = 'median'", "secure_aggregation = 'off'"),
        (b"protection.privacy.epsilon = 8\nnetwork.name = 'slmd-unet'", "batch norm"),
        (b"protection.privacy.epsilon = 8\nmethod = 'cyclegan'", "more than each patient's own"),
        (b"protection.privacy.epsilon = 8\ncompare = true", "rules out compare"),
        (b"protection.privacy.delta = 1e-6", "protection.privacy.epsilon' is missing"),
    ],
    ids=range(21),
)
def test_a_bad_job_file_names_itself_and_its_fault(tmp_path, content, expected):
    (tmp_path / "job.toml").write_bytes(content)
    with pytest.raises(FedctError, match=expected) as caught:
        Submission.load(tmp_path / "job.toml")
    assert "job.toml" in str(caught.value)


def test_options_override_a_file_that_notepad_saved(tmp_path):
    (tmp_path / "job.toml").write_bytes('\ufeffname = "Étude"\r\nrounds = 3\r\nseed = 7\r\n'.encode())
    job = Submission.load(tmp_path / "job.toml", rounds=None, seed=0).job
    assert (job.name, job.rounds, job.seed) == ("Étude", 3, 0)


def test_a_job_takes_the_network_of_its_first_model_and_its_path_stays_behind(tmp_path):
    write_model(tmp_path / "first")
    (tmp_path / "job.toml").write_text("start_from = 'first'")
    job, content = Submission.load(tmp_path / "job.toml")
    assert job.network.width == 4 and content == (tmp_path / "first").read_bytes()
    assert "first" not in job.model_dump_json().replace("first_stage", "")
    with pytest.raises(FedctError, match="for the task hu-image"):
        Submission.load(tmp_path / "job.toml", method="slmd-spectral")
    (tmp_path / "job.toml").write_text("start_from = 'first'\n[network]\nwidth = 8")
    with pytest.raises(FedctError, match="names another"):
        Submission.load(tmp_path / "job.toml")


def test_a_site_sees_only_its_own_role_and_has_the_last_word():
    job = Job(sites={"north": Role(objective="cyclegan"), "south": Role(evaluate_only=True)})
    assert "south" not in job.seen_by("north").model_dump_json()
    assert job.seen_by("north").role_with(Role()).objective == "cyclegan"
    assert job.seen_by("north").role_with(Role(objective="pairs")).objective == "pairs"
    assert job.seen_by("west").role_with(Role(evaluate_only=True)).evaluate_only


@given(
    st.lists(
        st.tuples(st.floats(20, 40), st.floats(20, 40)),
        min_size=2,
        max_size=9,
        unique_by=lambda one: round(one[0] - one[1], 2),
    )
)
def test_the_lead_has_the_interval_of_a_paired_t_test_on_patients(patients):
    alone, federated = ([one[side] + offset for one in patients for offset in (-1, 1)] for side in (0, 1))
    names = [str(index // 2) for index in range(len(alone))]
    lead = Comparison.of("full dose", "test", names, alone, {"alone": alone, "federated": federated}).lead
    expected = stats.ttest_rel(
        [one[1] for one in patients], [one[0] for one in patients]
    ).confidence_interval()
    assert (lead.mean - lead.margin, lead.mean + lead.margin) == pytest.approx(tuple(expected), abs=1e-6)


def test_a_reply_has_no_room_for_text():
    def free_text(schema, name=""):
        if isinstance(schema, list):
            return [found for part in schema for found in free_text(part, name)]
        if not isinstance(schema, dict):
            return []
        has_fixed_keys = schema.get("additionalProperties") is False or "enum" in schema.get(
            "propertyNames", {}
        )
        is_open = schema.get("type") == "object" and not has_fixed_keys
        is_hexadecimal = re.fullmatch(r"\^\[0-9a-f\]\{[\d,]+\}\$", schema.get("pattern", ""))
        is_text = schema.get("type") == "string" and not ({"enum", "const"} & schema.keys() or is_hexadecimal)
        return [name] * (is_open or is_text) + [
            found for key in schema for found in free_text(schema[key], key)
        ]

    assert free_text(REPLY.json_schema()) == ["objectives"]
    with pytest.raises(ValueError, match="no such objective"):
        REPLY.validate_python(profile().model_dump() | {"objectives": {"a path": 1}})


def test_an_invitation_survives_a_mail_program():
    text = INVITATION.encode()
    assert Invitation.decode(f" {text[:30]}\r\n {text[30:]}\n") == INVITATION


@given(st.integers(0, len(INVITATION.encode()) - 1))
def test_a_cut_invitation_is_an_error(length):
    with pytest.raises(FedctError, match="invitation"):
        Invitation.decode(INVITATION.encode()[:length])


def test_flower_is_told_not_to_call_home_whatever_the_environment_says():
    code = "import ldct_protocol.flower; from flwr.supercore import telemetry as t; print(t.FLWR_TELEMETRY_ENABLED)"
    environment = {"FLWR_TELEMETRY_ENABLED": "1"}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=environment, text=True, timeout=60) == "0\n"
    )
