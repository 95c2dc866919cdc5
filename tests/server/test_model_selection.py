import pytest

from ldct_server.jobs.model_selection import is_new_best_round, select_validation_sites


@pytest.mark.parametrize(
    ("gains_db", "best_round", "is_last_round", "expected"),
    [
        ({"a": 3.0}, 4, False, True),
        ({"a": 2.95}, 4, False, False),
        ({"a": 2.95}, 4, True, True),
        ({"a": 2.85}, 4, True, False),
        ({"a": 2.95}, 0, True, False),
        ({"a": 2.5, "new": 9.0}, 4, False, False),
        ({"new": 1.0}, 4, False, True),
        ({}, 4, True, False),
    ],
)
def test_is_new_best_round(gains_db, best_round, is_last_round, expected):
    best_gains_db = {"a": 3.0, "absent": 8.0}
    assert (
        is_new_best_round(gains_db, best_gains_db, best_round=best_round, is_last_round=is_last_round)
        == expected
    )


def test_select_validation_sites_prefers_true_pairs():
    assert select_validation_sites({"a": "inserted noise", "b": "full dose"}) == {"b": "full dose"}
    assert select_validation_sites({}) == {}
