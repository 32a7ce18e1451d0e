"""The verbatim layer: passages that a text shares with a record."""

from bisect import bisect_left
from collections import deque

from hushfit.redact.output.letters import letters_of
from hushfit.redact.spans import Span

LEAST = 30
"""The shortest passage that is blocked, in bytes of `letters`: 30 Latin letters or digits, or 10 Han characters."""
SHORTEST_RECORD = 6
"""Shorter records, such as "yes", turn up inside ordinary words. A name of two Han characters is this long."""
MOST_LEAST = 1000
RECORD_END = b"\0"
VERBATIM = "VERBATIM"


def is_least_length(least: object) -> bool:
    return isinstance(least, int) and SHORTEST_RECORD <= least <= MOST_LEAST


class Passages:
    """A suffix array of the records, which tells whether a passage is in any of them.

    `joined` is their letters, each followed by `RECORD_END`, which no text matches.
    """

    def __init__(self, joined: bytes, least: int) -> None:
        self.joined = joined
        self.least = least
        from pydivsufsort import divsufsort  # Only an index needs it, and a phone has neither.

        suffixes = divsufsort(joined)
        self._suffixes = memoryview(suffixes).cast("B").cast(suffixes.dtype.char)  # Plain ints are quicker.
        self._short = frozenset(record for record in joined.split(RECORD_END) if SHORTEST_RECORD <= len(record) < least)

    def __contains__(self, passage: bytes) -> bool:
        joined = self.joined
        size = len(passage)
        rank = bisect_left(self._suffixes, passage, key=lambda start: joined[start : start + size])
        return rank < len(self._suffixes) and joined.startswith(passage, self._suffixes[rank])

    def short_record_ending(self, passage: bytes) -> int:
        """The size of the longest short record with which the passage ends, or 0."""
        return next(
            (size for size in range(len(passage), SHORTEST_RECORD - 1, -1) if passage[-size:] in self._short), 0
        )


class VerbatimWatch:
    """Finds the passages in one stream that a record holds too.

    A letter enters the window once and leaves once, so it costs two searches on average.
    """

    def __init__(self, passages: Passages) -> None:
        self._passages = passages
        self._read = 0
        # The longest end of the stream that some record holds, but no longer than it takes to block.
        self._window = b""
        self._origins: deque[int] = deque()  # Where each of its bytes came from.

    @property
    def settled(self) -> int:
        return self._origins[0] if self._origins else self._read

    def feed(self, chunk: str, last: bool = False) -> list[Span]:
        found = []
        for position, character in enumerate(chunk, self._read):
            for letter in letters_of(character):
                if size := self._matched_by(letter.encode(), position):
                    found.append(Span(self._origins[-size], position + 1, VERBATIM))
                while self._window and len(self._window) - self._first_size() >= self._passages.least:
                    self._drop_letter()
        self._read += len(chunk)
        return found

    def _matched_by(self, letter: bytes, position: int) -> int:
        self._window += letter
        self._origins.extend([position] * len(letter))
        while self._window and self._window not in self._passages:
            self._drop_letter()
        size = len(self._window)
        return size if size >= self._passages.least else self._passages.short_record_ending(self._window)

    def _first_size(self) -> int:
        return len(self._window.decode()[0].encode())

    def _drop_letter(self) -> None:
        size = self._first_size()
        self._window = self._window[size:]
        for _ in range(size):
            self._origins.popleft()
