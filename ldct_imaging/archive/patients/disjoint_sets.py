"""Union-find. SciPy's is in `scipy.cluster`, whose import takes longer than a scan of a small archive."""

from collections import defaultdict
from collections.abc import Hashable, Iterable


class DisjointSets[Item: Hashable]:
    """Every item starts in a set of its own."""

    def __init__(self) -> None:
        self._parents: dict[Item, Item] = {}

    def find_root(self, item: Item) -> Item:
        """Return the representative of the set that contains `item`."""
        root = item
        while root in self._parents:
            root = self._parents[root]
        while item in self._parents:
            parent = self._parents[item]
            self._parents[item] = root
            item = parent
        return root

    def merge_sets(self, items: Iterable[Item]) -> None:
        """Merge the sets that contain `items`."""
        roots = list(dict.fromkeys(map(self.find_root, items)))
        for root in roots[1:]:
            self._parents[root] = roots[0]

    def partition_items(self, items: Iterable[Item]) -> list[list[Item]]:
        """Return `items` grouped by set, in their order."""
        groups: dict[Item, list[Item]] = defaultdict(list)
        for item in items:
            groups[self.find_root(item)].append(item)
        return list(groups.values())
