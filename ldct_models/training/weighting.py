"""How much each objective counts: at one site, and between sites. Loads without torch."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median, median_low

from ldct_imaging.dicom.frames import Frame
from ldct_models.data.kinds import DataKind, Frames
from ldct_models.methods import OBJECTIVES, WEAK, ObjectiveEntry

Counts = Mapping[str, int]
"""By the name of each objective that a site uses: the slices that it brings."""

_HALF_TRUSTED_SLICES = 4
_LEAST_SHARE = 0.1
_MOST_RATIO = 4
_MOST_CLAIM = 10


def worth(objective: str, slices: int) -> float:
    """It levels off at the objective's trust, so no amount of weak data outweighs a few true pairs."""
    return OBJECTIVES[objective].trust * slices / (slices + _HALF_TRUSTED_SLICES)


def choose_objectives(
    allowed: Iterable[ObjectiveEntry], examples: Mapping[DataKind, Sequence[Frames]]
) -> dict[str, int]:
    """In order, each objective for which enough slices are left that no earlier one uses."""
    chosen: dict[str, int] = {}
    used: set[Frame] = set()
    for objective in allowed:
        fresh = sum(frames[0] not in used for frames in examples[objective.needs[0]])
        if fresh and worth(objective.name, fresh) >= _LEAST_SHARE * sum(step_shares(chosen).values()):
            chosen[objective.name] = fresh
            used.update(frame for kind in objective.needs for frames in examples[kind] for frame in frames)
    return chosen


def step_shares(counts: Counts) -> dict[str, float]:
    return {name: worth(name, slices) for name, slices in counts.items()}


def site_weights(sites: Mapping[str, Counts], progress: float = 0) -> dict[str, float]:
    """The weight of each site's update; they sum to 1. `progress` is the share of the job that is done.

    Each kind of data gets its `worth`, and the sites that hold it share that by their slices.
    Weak objectives fade as the job goes on, which leaves the last word to any others.
    """
    sites = _believed(sites)
    totals: Counter[DataKind] = Counter()
    for counts in sites.values():
        for name, slices in counts.items():
            totals[_kind(name)] += slices

    def weight(objective: str, slices: int) -> float:
        held, fading = totals[_kind(objective)], 1 - progress if OBJECTIVES[objective].trust <= WEAK else 1
        return fading * worth(objective, held) * slices / held

    weights = {site: sum(weight(*one) for one in counts.items()) for site, counts in sites.items()}
    total = sum(weights.values())
    return {site: one / total for site, one in weights.items()}


def _believed(sites: Mapping[str, Counts]) -> dict[str, Counts]:
    """Nobody can check a count, so none counts for more than ten times the usual one of its kind."""
    claims = defaultdict(list)
    for counts in sites.values():
        for name, slices in counts.items():
            claims[_kind(name)].append(slices)
    most = {kind: _MOST_CLAIM * median_low(slices) for kind, slices in claims.items()}
    return {
        site: {name: min(slices, most[_kind(name)]) for name, slices in counts.items()}
        for site, counts in sites.items()
    }


def favour_the_hardest(
    weights: Mapping[str, float], sites: Mapping[str, Counts], losses: Mapping[str, float]
) -> dict[str, float]:
    """Share the weight of sites with the same objectives anew, by the roots of their losses (q-FFL, Li et al. 2020).

    Every site's steps are equally long, so one that the model serves badly would pull no harder than the rest.
    """
    peers = defaultdict(list)
    for site, counts in sites.items():
        peers[frozenset(counts)].append(site)
    result = dict(weights)
    for group in peers.values():
        if (usual := median(losses[site] for site in group)) > 0:
            ratios = {site: min(max(losses[site] / usual, 1 / _MOST_RATIO), _MOST_RATIO) for site in group}
            pulls = {site: weights[site] * math.sqrt(ratios[site]) for site in group}
            scale = sum(weights[site] for site in group) / sum(pulls.values())
            result |= {site: scale * pull for site, pull in pulls.items()}
    return result


def in_words(counts: Counts) -> str:
    return ", ".join(f"{name} on {slices} slices" for name, slices in counts.items()) or "evaluation only"


def _kind(objective: str) -> DataKind:
    return OBJECTIVES[objective].needs[0]
