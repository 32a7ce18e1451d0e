"""Holding text back until every layer has had its say on it."""

import heapq
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from hushfit.redact.spans import Span

BLOCKED = "[BLOCKED]"


class Watch(Protocol):
    """One layer's view of one stream. It finds the same spans wherever the stream is cut."""

    @property
    def settled(self) -> int:
        """No span still to come starts before this offset."""

    def feed(self, chunk: str) -> list[Span]: ...

    def close(self) -> list[Span]: ...


class Blocker:
    """Replaces each run of touching spans with one marker. `spans` lists the runs of each layer."""

    def __init__(self, watches: Sequence[Watch]) -> None:
        self._watches = watches
        self._held: deque[str] = deque()
        self._waiting: list[Span] = []
        self._done = 0  # The offset of the first held character.
        self._blocked_until = -1

    def feed(self, chunk: str) -> str:
        self._held.extend(chunk)
        found = [span for watch in self._watches for span in watch.feed(chunk)]
        return self._release(found, min(watch.settled for watch in self._watches))

    def close(self) -> str:
        return self._release([span for watch in self._watches for span in watch.close()], self._done + len(self._held))

    def _release(self, found: list[Span], settled: int) -> str:
        for span in found:
            heapq.heappush(self._waiting, span)
        pieces = []
        while self._waiting and self._waiting[0].start < settled:
            span = heapq.heappop(self._waiting)
            if span.start > self._blocked_until:
                pieces += [self._take(span.start), BLOCKED]
            self._blocked_until = max(self._blocked_until, span.end)
            self._take(span.end)
        return "".join([*pieces, self._take(settled)])

    def _take(self, end: int) -> str:
        count = max(0, end - self._done)
        self._done += count
        return "".join(self._held.popleft() for _ in range(count))
