"""Runs detectors over the decoded view of a text that arrives in pieces, and settles the overlaps between spans."""

import heapq
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hushfit.redact.memory import Memory, values_of
from hushfit.redact.mentions import UNDECIDED, Entry, Values
from hushfit.redact.rules import Selection
from hushfit.redact.spans import KEEP, Span
from hushfit.redact.structure.decoder import Decoder
from hushfit.redact.structure.view import Reading, View
from hushfit.redact.windows import Divider

# A long window is read in overlapping tiles, on a grid that doesn't depend on how the text arrives.
TILE = 2048
_MARGIN = 256
_HISTORY = 2 * _MARGIN
_BLOCK = 1 << 17
_UNCLAIMED = re.compile(rb"\0+")
_TRIMMED = re.compile(r"\w(?:.*\w)?", re.DOTALL)
_LETTER = re.compile(r"[^\W\d_]")

DetectMany = Callable[[list[str]], list[list[Span]]]


class DetectorLayer(NamedTuple):
    """A detector, the windows that it reads and in which text. Spans found in prose give way to all others."""

    divide: Divider
    detect: DetectMany
    reading: Reading


class _Tile(NamedTuple):
    """A passage that begins at `left`. Only the spans that start in `kept` count."""

    passage: str
    left: int
    kept: range


class Scanner:
    """Finds the details in a text in pieces. It gives the same spans however that is cut, in linear time.

    `feed` does everything. A batch calls `read`, `passages`, `accept` and `settle` itself, to share detectors' calls.
    """

    def __init__(self, layers: Sequence[DetectorLayer], selection: Selection, memory: Memory | None = None) -> None:
        self._layers = layers
        self._selection = selection
        self._memory = memory
        self._values = Values() if memory is None else values_of(memory)
        self._view = View(selection.cued)
        self._decoder = Decoder(self._view, None if memory is None else memory.question)
        # Offsets count from the start of the view, of which `_texts` are the part from `_base` on.
        self._texts: Sequence[str] = ("", "", "")
        self._base = 0
        self._last = False
        self._done = [0] * len(layers)
        self._tiles: list[_Tile] = []
        self._claims: list[Span] = []
        self._yielding: list[Span] = []
        # A heap of start, -end, rank, serial number and label: the earlier wins, then the longer, then the lower rank.
        self._pending: list[tuple[int, int, int, int, str, list[Entry]]] = []
        self._serial = 0
        self._recalled = 0
        self._covered = 0
        self._covered_originally = 0
        self.settled = 0
        """No later span starts before this offset into the original."""

    def feed(self, chunk: str, last: bool = False, label: str | None = None) -> list[Span]:
        """The spans that are now certain, with offsets into the original. Only a whole text can have a `label`."""
        spans: list[Span] = []
        size = _BLOCK if label is None else len(chunk) + 1
        for start in range(0, len(chunk) or 1, size):
            self.read(chunk[start : start + size], last and start + size >= len(chunk), label)
            for index, layer in enumerate(self._layers):
                passages = self.passages(index)
                self.accept(index, layer.detect(passages) if passages else [])
            spans += self.settle()
        return spans

    def read(self, block: str, last: bool, label: str | None = None) -> None:
        if label is None:
            self._decoder.feed(block, last)
        else:
            self._decoder.feed_field(block, label)
        self._last = last
        self._texts = [old + new for old, new in zip(self._texts, self._view.take(), strict=True)]
        for span in self._view.claims:
            self._claim(span, len(self._layers))
        self._view.claims.clear()
        if last and self._memory is not None:
            self._memory.question = self._decoder.reader.asked

    def text(self, index: int) -> str:
        """What a layer divides into windows."""
        return self._texts[self._layers[index].reading]

    def passages(self, index: int, windows: list[tuple[int, int]] | None = None) -> list[str]:
        """What a layer can now read. Once the text has ended, a caller that knows its windows may give them."""
        self._tiles = list(self._tiles_of(index, windows))
        if self._layers[index].reading == Reading.PROSE:
            self._tiles = [tile for tile in self._tiles if _LETTER.search(tile.passage)]
        return [tile.passage for tile in self._tiles]

    def accept(self, index: int, found: Sequence[list[Span]]) -> None:
        """Takes what a layer found in each of the passages that it was last given."""
        yields = self._layers[index].reading == Reading.PROSE
        for (_, left, kept), spans in zip(self._tiles, found, strict=True):
            for start, end, label in spans:
                if left + start not in kept or start >= end:
                    continue
                span = Span(left + start, left + end, label)
                if not yields:
                    self._claim(span, index)
                elif not self._view.is_spared(span):
                    self._yielding.append(span)

    def settle(self) -> list[Span]:
        self._release_yielding()
        length = self._base + len(self._texts[0])
        waiting = [span.start for span in self._yielding]
        settled = min([length, *self._done, *waiting])
        spans, settled = self._take(settled)
        if self._last:
            self.settled = self._decoder.read
            return spans
        self.settled = self._view.forget(settled, self._decoder.read)
        base = max(self._base, settled - _HISTORY)
        self._texts = [text[base - self._base :] for text in self._texts]
        self._base = base
        self._claims = [span for span in self._claims if span.end > settled]
        return spans

    def _tiles_of(self, index: int, known: list[tuple[int, int]] | None) -> Iterator[_Tile]:
        layer = self._layers[index]
        base = self._base
        text = self.text(index)
        done = self._done[index] - base
        windows, horizon = layer.divide(text) if known is None else (known, 0)
        if self._last:
            horizon = len(text) + 1
        for first, end in windows:
            start = max(first, done)
            while start < end:
                tile = start - (start + base) % TILE
                left = max(first, tile - _MARGIN)
                right = min(end, tile + TILE + _MARGIN)
                if right >= horizon:
                    self._done[index] = base + max(done, min(start, horizon))
                    return
                stop = min(end, tile + TILE)
                yield _Tile(text[left:right], base + left, range(base + start, base + stop))
                start = stop
        self._done[index] = base + max(done, min(horizon, len(text)))

    def _claim(self, span: Span, rank: int) -> None:
        self._claims.append(span)
        if span.label != KEEP:
            self._push(span, rank)

    def _push(self, span: Span, rank: int) -> None:
        value = self._texts[Reading.VALUES][span.start - self._base : span.end - self._base]
        self._serial += 1
        entries = self._values.expect(value, span.label)
        heapq.heappush(self._pending, (span.start, -span.end, rank, self._serial, span.label, entries))

    def _release_yielding(self) -> None:
        if not self._yielding:
            return
        others = [done for done, layer in zip(self._done, self._layers, strict=True) if layer.reading != Reading.PROSE]
        known = min(others)
        base, text, rank = self._base, self._texts[Reading.PROSE], len(self._layers) + 1
        claimed = bytearray(len(text))
        for start, end, _ in self._claims:
            start = max(start, base)
            claimed[start - base : end - base] = b"\1" * (end - start)
        for start, end, label in self._yielding:
            if end > known:
                continue
            for free in _UNCLAIMED.finditer(claimed, start - base, end - base):
                if free.end() - free.start() == end - start:
                    self._push(Span(start, end, label), rank)
                elif rest := _TRIMMED.search(text, *free.span()):
                    self._push(Span(base + rest.start(), base + rest.end(), label), rank)
        self._yielding = [span for span in self._yielding if span.end > known]

    def _take(self, settled: int) -> tuple[list[Span], int]:
        """The spans that start before `settled`, with later mentions among them, and how far that could be decided."""
        base, text = self._base, self._texts[Reading.VALUES]
        cities = {start for start, _, label in self._claims if label == KEEP}
        spans: list[Span] = []
        for place in self._values.candidates(text, self._recalled - base, settled - base):
            spans += self._pop(base + place)
            if base + place < self._covered or base + place in cities:
                continue
            mention = self._values.mention(text, place, self._last)
            if mention is None:
                continue
            if mention is UNDECIDED or (not self._last and mention.end + self._selection.reach > len(text)):
                settled = base + place
                break
            is_key = mention.is_name and self._texts[Reading.PROSE][place].isspace()
            if not is_key and self._selection.hides(text, Span(place, mention.end, mention.label)):
                rank = len(self._layers) + 2
                heapq.heappush(self._pending, (base + place, -base - mention.end, rank, 0, mention.label, []))
        self._recalled = settled
        return [*spans, *self._pop(settled)], settled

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
