"""Keep a site that is always late from costing every round its whole deadline."""

from collections import Counter
from collections.abc import Collection, Iterable


class Stragglers:
    """From its second missed deadline in a row, a site sits out 1, 3, 7 and so on rounds."""

    def __init__(self) -> None:
        self._misses: Counter[str] = Counter()
        self._rests: Counter[str] = Counter()

    def take_note(self, asked: Collection[str], late: Collection[str]) -> None:
        self._rests -= Counter(self._rests.keys())
        for site in asked:
            self._misses[site] = self._misses[site] + 1 if site in late else 0
            self._rests[site] = 2 ** max(self._misses[site] - 1, 0) - 1

    def deadlines_before_asking_again(self, site: str) -> int:
        """For a site that was late even in saying whether it is ready."""
        self._misses[site] += 1
        return int(2 ** self._misses[site])

    def rests(self, site: str) -> bool:
        return self._rests[site] > 0

    def sitting_out(self, sites: Iterable[str]) -> set[str]:
        return set(filter(self.rests, sites))
