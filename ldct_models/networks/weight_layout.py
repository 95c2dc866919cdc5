"""The order of a network's weights as one flat array. Loads without torch."""

from typing import NamedTuple


class Layout(NamedTuple):
    parameters: int
    statistics: int = 0
    """Those of batch norms follow the parameters. They are averages, and not the result of gradients."""

    @property
    def size(self) -> int:
        return self.parameters + self.statistics
