"""Runs detectors over the decoded view of a text that arrives in pieces."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hushfit.redact.claims import CUED, Claims
from hushfit.redact.memory import Memory, values_of
from hushfit.redact.mentions import Values
from hushfit.redact.rules import Selection
from hushfit.redact.spans import Span
from hushfit.redact.structure.decoder import Decoder
from hushfit.redact.structure.view import Reading, View
from hushfit.redact.windows import Divider

# A long window is read in overlapping tiles, on a grid that doesn't depend on how the text arrives.
TILE = 2048
_MARGIN = 256
_HISTORY = 2 * _MARGIN
BLOCK = 1 << 17
"""The characters that are worked on together. Their arrays fit in a processor's cache."""
_LETTER = re.compile(r"[^\W\d_]")

DetectMany = Callable[[list[str]], list[list[Span]]]
Tile = tuple[int, int, int, int]
"""The edges of a passage, and those of the part in which a span must start to count."""


class DetectorLayer(NamedTuple):
    """A detector, the windows that it reads and in which text. Spans found in prose give way to all others."""

    divide: Divider
    detect: DetectMany
    reading: Reading

    def find(self, passages: list[str], tiles: Sequence[Tile]) -> Iterator[tuple[int, Span]]:
        """The spans that count in the passages of some tiles, each after the index of its tile."""
        read: Sequence[int] = range(len(passages))
        if self.reading == Reading.PROSE:
            read = [index for index in read if _LETTER.search(passages[index])]
            passages = [passages[index] for index in read]
        for index, spans in zip(read, self.detect(passages) if passages else (), strict=True):
            left, _, first, stop = tiles[index]
            for start, end, label in spans:
                if first <= left + start < stop and start < end:
                    yield index, Span(left + start, left + end, label)


def tiles_of(first: int, end: int, start: int) -> Iterator[Tile]:
    """The tiles of the window from `first` to `end`, from `start` on."""
    while start < end:
        edge = start - start % TILE
        stop = min(end, edge + TILE)
        yield max(first, edge - _MARGIN), min(end, edge + TILE + _MARGIN), start, stop
        start = stop


class Scanner:
    """Finds the details in a text in pieces. It gives the same spans however that is cut, in linear time."""

    def __init__(self, layers: Sequence[DetectorLayer], selection: Selection, memory: Memory | None = None) -> None:
        self._layers = layers
        self._memory = memory
        self._view = View(selection.cued)
        self._decoder = Decoder(self._view, None if memory is None else memory.question)
        self._claims = Claims(self._view, selection, Values() if memory is None else values_of(memory))
        self._done = [0] * len(layers)
        self.settled = 0
        """No later span starts before this offset into the original."""

    def feed(self, chunk: str, last: bool = False, label: str | None = None) -> list[Span]:
        """The spans that are now certain, with offsets into the original. Only a whole text can have a `label`."""
        spans: list[Span] = []
        size = BLOCK if label is None else len(chunk) + 1
        for start in range(0, len(chunk) or 1, size):
            ends = last and start + size >= len(chunk)
            self._read(chunk[start : start + size], ends, label)
            for index in range(len(self._layers)):
                self._detect(index, ends)
            spans += self._settle(ends)
        return spans

    def _read(self, block: str, last: bool, label: str | None) -> None:
        if label is None:
            self._decoder.feed(block, last)
        else:
            self._decoder.feed_field(block, label)
        claims = self._claims
        claims.texts = [old + new for old, new in zip(claims.texts, self._view.take(), strict=True)]
        for span in self._view.claims:
            claims.add(span, CUED)
        self._view.claims.clear()
        if last and self._memory is not None:
            self._memory.question = self._decoder.reader.asked

    def _detect(self, index: int, last: bool) -> None:
        layer, claims = self._layers[index], self._claims
        text, base = claims.texts[layer.reading], claims.base
        tiles = list(self._ready(index, text, last))
        for _, span in layer.find([text[left - base : right - base] for left, right, _, _ in tiles], tiles):
            if layer.reading == Reading.PROSE:
                claims.add_yielding(span)
            else:
                claims.add(span, index)

    def _ready(self, index: int, text: str, last: bool) -> Iterator[Tile]:
        """The tiles that a layer hasn't read, and that more text can't change."""
        base, done = self._claims.base, self._done[index]
        windows, horizon = self._layers[index].divide(text)
        horizon = base + (len(text) + 1 if last else horizon)
        for first, end in windows:
            for tile in tiles_of(base + first, base + end, max(base + first, done)):
                _, right, start, _ = tile
                if right >= horizon:
                    self._done[index] = max(done, min(start, horizon))
                    return
                yield tile
        self._done[index] = max(done, min(horizon, base + len(text)))

    def _settle(self, last: bool) -> list[Span]:
        done = zip(self._done, self._layers, strict=True)
        claimed = min(offset for offset, layer in done if layer.reading != Reading.PROSE)
        spans, settled = self._claims.settle(claimed, min(self._done), last)
        self.settled = self._decoder.read if last else self._view.forget(settled, self._decoder.read)
        self._claims.forget(settled - _HISTORY)
        return spans
