"""Exact rate limits: no span of a minute holds more than a key's limit."""

import time
from collections import deque
from collections.abc import Callable

WINDOW_SECONDS = 60


class Window:
    """What one key used in the last minute. Only the event loop touches it, so checking and taking are one step."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._uses: deque[tuple[float, int]] = deque()
        self._used = 0

    def take(self, cost: int, limit: int) -> bool:
        """Takes all of `cost` or none."""
        now = self._clock()
        while self._uses and self._uses[0][0] <= now:
            self._used -= self._uses.popleft()[1]
        if self._used + cost > limit:
            return False
        self._uses.append((now + WINDOW_SECONDS, cost))
        self._used += cost
        return True

    def wait(self, cost: int, limit: int) -> float:
        """Seconds until `cost` fits, if nothing else is taken."""
        excess, free_at = self._used + cost - limit, 0.0
        for expiry, used in self._uses:
            if excess <= 0:
                break
            excess, free_at = excess - used, expiry
        return max(free_at - self._clock(), 0)
