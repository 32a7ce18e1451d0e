"""Holding text back until every layer has had its say on it."""

import heapq
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from hushfit.errors import InputError
from hushfit.redact.output.meaning import MEANING
from hushfit.redact.output.verbatim import VERBATIM
from hushfit.redact.spans import Span
from hushfit.redact.structure.quoting import Quoting, escaped, quoting_of

# One marker for both layers, so that a reader can't tell a record's wording from its gist.
BLOCKED = "[BLOCKED]"
BLOCKING = (VERBATIM, MEANING)


class Watch(Protocol):
    """One layer's view of one stream. It finds the same spans wherever the stream is cut."""

    @property
    def settled(self) -> int:
        """No span still to come starts before this offset."""

    def feed(self, chunk: str, last: bool) -> list[Span]: ...


class FilterStream:
    """One answer. Joined, what `feed` and `close` return is the whole text filtered, wherever it was cut.

    Every layer reads the original text, so that what one hides can't spoil another's match.
    """

    def __init__(self, watches: Sequence[Watch]) -> None:
        self._watches = watches
        self._held: deque[str] = deque()
        self._done = 0  # The offset of the first held character.
        self._waiting: list[tuple[int, bool, int, str, Quoting]] = []
        self._spared: deque[tuple[int, int]] = deque()
        self._hidden_until = 0
        self._last_marker = ""
        self._closed = False

    def feed(self, chunk: str) -> str:
        """The filtered text that nothing still to come can change."""
        return self.advance(chunk, last=False)[0]

    def close(self) -> str:
        """The rest of the filtered text."""
        return "" if self._closed else self.advance("", last=True)[0]

    def spare(self, start: int, end: int) -> None:
        """Says that a stretch still to be fed is no personal detail. Give them in order. A block still covers it."""
        self._spared.append((start, end))

    def advance(self, chunk: str, last: bool) -> tuple[str, list[Span]]:
        """The text to release, and the spans that the layers found on the way."""
        if not isinstance(chunk, str):
            raise InputError(f"The filter reads text, not {type(chunk).__name__}. Decode the tokens first.")
        if self._closed:
            raise InputError("This stream is closed, or one of its layers failed. Start a new stream.")
        self._closed = True  # It stays so if a layer fails, since its text would go unread.
        found = [span for watch in self._watches for span in watch.feed(chunk, last)]
        self._closed = last
        self._held.extend(chunk)
        for span in found:
            # At one start a block comes first, and takes in the details that it covers.
            heapq.heappush(
                self._waiting, (span.start, span.label not in BLOCKING, span.end, span.label, quoting_of(span))
            )
        settled = self._done + len(self._held) if last else min(watch.settled for watch in self._watches)
        return self._release(settled), found

    def _release(self, settled: int) -> str:
        pieces = []
        while self._waiting and self._waiting[0][0] < settled:
            start, is_detail, end, label, quoting = heapq.heappop(self._waiting)
            if end <= self._hidden_until or (is_detail and self._split(start, end, label, quoting)):
                continue
            marker = escaped(f"[{label}]", quoting) if is_detail else BLOCKED
            if is_detail or marker != self._last_marker or start > self._hidden_until:
                pieces += [self._take(start), marker]
            self._take(end)
            self._hidden_until = end
            self._last_marker = marker
        return "".join([*pieces, self._take(settled)])

    def _split(self, start: int, end: int, label: str, quoting: Quoting) -> bool:
        """If a detail touches a spared stretch, puts back its words on either side."""
        while self._spared and self._spared[0][1] <= start:
            self._spared.popleft()
        if not self._spared or self._spared[0][0] >= end:
            return False
        for left, right in ((max(start, self._done), self._spared[0][0]), (max(self._spared[0][1], self._done), end)):
            words = [at for at in range(left, right) if self._held[at - self._done].isalnum()]
            if words:
                heapq.heappush(self._waiting, (words[0], True, words[-1] + 1, label, quoting))
        return True

    def _take(self, end: int) -> str:
        count = max(0, end - self._done)
        self._done += count
        return "".join(self._held.popleft() for _ in range(count))
