"""Settling the overlaps between the spans found in a view, and adding the later mentions of their values."""

import heapq
import re
from collections.abc import Iterator, Sequence

from hushfit.redact.mentions import UNDECIDED, Entry, Values
from hushfit.redact.rules import Selection
from hushfit.redact.spans import KEEP, Span
from hushfit.redact.structure.view import Reading, View

# Ranks. A layer of detectors has its index for one.
CUED, _YIELDING, _MENTION = range(100, 103)
_UNCLAIMED = re.compile(rb"\0+")
_TRIMMED = re.compile(r"\w(?:.*\w)?", re.DOTALL)


class Claims:
    """The spans of one text that aren't yet settled. The earlier wins, then the longer, then the lower rank."""

    def __init__(self, view: View, selection: Selection, values: Values, texts: Sequence[str] = ("", "", "")) -> None:
        self._view = view
        self._selection = selection
        self._values = values
        self.texts = texts
        """The view in each `Reading`, from `base` on. Offsets count from the start of the view."""
        self.base = 0
        self._claims: list[Span] = []
        self._yielding: list[Span] = []
        # A heap of start, -end, rank, serial number, label and what the memory would learn.
        self._pending: list[tuple[int, int, int, int, str, list[Entry]]] = []
        self._serial = 0
        self._recalled = 0
        self._covered = 0
        self._covered_originally = 0

    def add(self, span: Span, rank: int) -> None:
        self._claims.append(span)
        if span.label != KEEP:
            self._push(span, rank)

    def add_yielding(self, span: Span) -> None:
        """Adds a span that gives way to all others."""
        if not self._view.is_spared(span):
            self._yielding.append(span)

    def settle(self, claimed: int, read: int, last: bool) -> tuple[list[Span], int]:
        """The spans that are now certain, in the original, and the offset in the view before which none can follow.

        No span still to be added starts before `read`, and only yielding ones start before `claimed`.
        """
        self._release_yielding(claimed)
        settled = min([read, *(span.start for span in self._yielding)])
        base, text = self.base, self.texts[Reading.VALUES]
        cities = {start for start, _, label in self._claims if label == KEEP}
        spans: list[Span] = []
        for place in self._values.candidates(text, self._recalled - base, settled - base):
            spans += self._pop(base + place)
            if base + place < self._covered or base + place in cities:
                continue
            mention = self._values.mention(text, place, last)
            if mention is None:
                continue
            if mention is UNDECIDED or (not last and mention.end + self._selection.reach > len(text)):
                settled = base + place
                break
            is_key = mention.is_name and self.texts[Reading.PROSE][place].isspace()
            if not is_key and self._selection.hides(text, Span(place, mention.end, mention.label)):
                heapq.heappush(self._pending, (base + place, -base - mention.end, _MENTION, 0, mention.label, []))
        self._recalled = settled
        self._claims = [span for span in self._claims if span.end > settled]
        return [*spans, *self._pop(settled)], settled

    def forget(self, base: int) -> None:
        """Drops the text before `base`."""
        if base > self.base:
            self.texts = [text[base - self.base :] for text in self.texts]
            self.base = base

    def _push(self, span: Span, rank: int) -> None:
        start, end, label = span
        self._serial += 1
        entries = self._values.expect(self.texts[Reading.VALUES][start - self.base : end - self.base], label)
        heapq.heappush(self._pending, (start, -end, rank, self._serial, label, entries))

    def _release_yielding(self, known: int) -> None:
        if not self._yielding:
            return
        base, text = self.base, self.texts[Reading.PROSE]
        claimed = bytearray(len(text))
        for start, end, _ in self._claims:
            start = max(start, base)
            claimed[start - base : end - base] = b"\1" * (end - start)
        for start, end, label in self._yielding:
            if end > known:
                continue
            for free in _UNCLAIMED.finditer(claimed, start - base, end - base):
                if free.end() - free.start() == end - start:
                    self._push(Span(start, end, label), _YIELDING)
                elif rest := _TRIMMED.search(text, *free.span()):
                    self._push(Span(base + rest.start(), base + rest.end(), label), _YIELDING)
        self._yielding = [span for span in self._yielding if span.end > known]

    def _pop(self, until: int) -> Iterator[Span]:
        while self._pending and self._pending[0][0] < until:
            start, negated, _, _, label, entries = heapq.heappop(self._pending)
            if -negated <= self._covered:
                continue
            self._values.learn(entries)
            for span in self._view.locate(Span(max(start, self._covered), -negated, label)):
                if span.start >= self._covered_originally:
                    self._covered_originally = span.end
                    yield span
            self._covered = -negated
