"""Telling how far a long redaction has come."""

import threading
import time

from hushfit.system.terminal import say

_FIRST_SECONDS = 3
_LONGEST_PAUSE = 60


class Progress:
    """Says now and then what share of `total` is done. Quick work says nothing, and threads may share it."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._done = 0.0
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._due = self._started + _FIRST_SECONDS

    def advance(self, amount: float) -> None:
        with self._lock:
            self._done += amount
            now = time.monotonic()
            share = self._done / self._total
            if now < self._due or not 0 < share < 0.995:
                return
            spent = now - self._started
            self._due = now + min(spent / 2 + _FIRST_SECONDS, _LONGEST_PAUSE)
            left = spent * (1 - share) / share
            wait = f"{left / 60:,.0f} min" if left > 90 else f"{left:.0f} s"
            say(f"Redacted {share:.0%} of the text. About {wait} to go.")
