"""A token bucket for each caller."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable

_MOST_CALLERS = 10_000


class RateLimit:
    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second, self._burst = per_second, burst
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()
        self._lock = threading.Lock()

    def allows(self, caller: Hashable) -> bool:
        with self._lock:
            now = time.monotonic()
            tokens, filled_at = self._buckets.pop(caller, (self._burst, now))
            tokens = min(self._burst, tokens + (now - filled_at) * self._per_second)
            self._buckets[caller] = tokens - (tokens >= 1), now
            if len(self._buckets) > _MOST_CALLERS:
                self._buckets.popitem(last=False)
            return tokens >= 1

    def give_back(self, caller: Hashable) -> None:
        """For a call that turned out not to count."""
        with self._lock:
            if bucket := self._buckets.get(caller):
                self._buckets[caller] = bucket[0] + 1, bucket[1]
