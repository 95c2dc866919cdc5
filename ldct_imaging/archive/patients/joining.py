"""Give one patient to series that their pixels show to be one scan."""

from collections.abc import Iterable, Sequence

from ldct_imaging.archive.patients.disjoint_sets import DisjointSets
from ldct_imaging.archive.patients.evidence import SOURCE_PRIORITY
from ldct_imaging.archive.patients.identity import Identity, merge_identities
from ldct_imaging.archive.series import OPTED_OUT, Series


def join_patients(series: Sequence[Series], links: Iterable[tuple[Series, Series]]) -> None:
    """Merge the patients of each (low-dose, full-dose) pair in `links`, updating `series` in place.

    A merged patient takes the name with the strongest source, preferably that of a full-dose series, and is
    opted out if any of its parts is.
    """
    patients = DisjointSets[Identity]()
    is_full_dose: dict[Identity, bool] = {}
    for low, full in links:
        if low.identity is not full.identity:
            patients.merge_sets([full.identity, low.identity])
            is_full_dose.setdefault(low.identity, False)
            is_full_dose[full.identity] = True

    def get_priority(identity: Identity) -> tuple[int, bool, str]:
        return SOURCE_PRIORITY.index(identity.source), not is_full_dose[identity], identity.patient

    merged: dict[Identity, Identity] = {}
    for identities in patients.partition_items(is_full_dose):
        merged.update(dict.fromkeys(identities, merge_identities(sorted(identities, key=get_priority))))
    for member in series:
        member.identity = merged.get(member.identity, member.identity)
        if member.identity.opted_out:
            member.excluded = OPTED_OUT
