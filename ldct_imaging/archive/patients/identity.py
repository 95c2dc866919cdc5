"""A patient's identity, and its union with another."""

from collections.abc import Sequence
from dataclasses import dataclass

from ldct_imaging.archive.patients.naming import IdentitySource
from ldct_imaging.archive.patients.opt_outs import Alias


@dataclass(frozen=True, eq=False)
class Identity:
    """One object is shared by all series of a patient."""

    patient: str
    """Unique within the archive."""
    source: IdentitySource
    own_names: frozenset[str]
    """Every name that `patient` could be if some of the series were absent. The split is stored under each."""
    legacy_names: frozenset[str]
    """The names that an earlier release gave these series. Several patients may share one."""
    aliases: frozenset[Alias]
    notes: frozenset[str]
    """What is doubtful about this identity, as predicates for the scan's notes."""
    opted_out: bool = False


def merge_identities(identities: Sequence[Identity]) -> Identity:
    """Return the union of `identities`, named after the first."""
    return Identity(
        patient=identities[0].patient,
        source=identities[0].source,
        own_names=frozenset().union(*(identity.own_names for identity in identities)),
        legacy_names=frozenset().union(*(identity.legacy_names for identity in identities)),
        aliases=frozenset().union(*(identity.aliases for identity in identities)),
        notes=frozenset().union(*(identity.notes for identity in identities)),
        opted_out=any(identity.opted_out for identity in identities),
    )
