"""Choose the round whose model a job delivers."""

from collections.abc import Mapping

from ldct_models.data.kinds import REFERENCES, Reference

_LAST_ROUND_TOLERANCE_DB = 0.1
"""Select the last round if its validation PSNR gain is within this of the best, which is the metric's noise."""


def select_validation_sites(references: Mapping[str, Reference]) -> dict[str, Reference]:
    """Return the entries of `references`, by site, that have the most reliable reference among them."""
    best = min(references.values(), key=list(REFERENCES.values()).index, default=None)
    return {site: reference for site, reference in references.items() if reference == best}


def is_new_best_round(
    gains_db: Mapping[str, float],
    best_gains_db: Mapping[str, float],
    *,
    best_round: int | None,
    is_last_round: bool,
) -> bool:
    """Return whether a round replaces `best_round`.

    Args:
        gains_db: The round's PSNR gain over the input, for each validation site that scored it.
        best_gains_db: The same for `best_round`. Only sites in both are compared, since some gain more than others.
        best_round: The best round so far; 0 for the model that the job started from, and None if there is none.
        is_last_round: Whether the round is the job's last.
    """
    if not gains_db:
        return False
    differences_db = [gain - best_gains_db[site] for site, gain in gains_db.items() if site in best_gains_db]
    if not differences_db:
        return True
    # The starting model was not selected from many, so its score has no selection bias to allow for.
    tolerance_db = _LAST_ROUND_TOLERANCE_DB if is_last_round and best_round else 0
    return sum(differences_db) / len(differences_db) >= -tolerance_db
