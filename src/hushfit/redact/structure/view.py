"""The decoded text that detectors read, and the map from it back to the original."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from hushfit.redact.normalise import Normalised, normalise
from hushfit.redact.spans import KEEP, Span
from hushfit.redact.structure.quoting import NUMBER, SQL_NUMBER, QuotedSpan, Quoting
from hushfit.redact.structure.source import Source

Cued = Callable[[str, str, bool], Iterable[Span]]
"""Gives the details in a field, from its label, its normalised value and whether all of that is certainly one."""

_CONTENT = re.compile(r"[^\s,;](?:.*[^\s,;])?", re.DOTALL)
_WORD = re.compile(r"\w")


class Reading(IntEnum):
    """The three texts of a view. They are normalised, and line up character for character."""

    WRITTEN = 0
    """Escapes are decoded, and syntax is as it was written."""
    VALUES = 1
    """Also, a line break ends each value, so that no pattern runs on into the next."""
    PROSE = 2
    """Also, syntax, keys and the details that a cue has settled are blank."""


@dataclass(slots=True)
class _Piece:
    start: int
    end: int
    plain: Normalised
    source: Source
    run: int  # Pieces of one run have no syntax between them.
    key: int


Mark = tuple[int, int]
"""How many parts and characters a view had."""


class View:
    """Readers add a text's values and syntax in order. A scanner takes the result, and maps its spans back."""

    def __init__(self, cued: Cued = lambda label, value, certain: ()) -> None:
        self._cued = cued
        self._parts: list[tuple[str, str, str]] = []
        self._pieces: list[_Piece] = []
        self._starts: list[int] = []
        self._keys: list[tuple[int, int]] = []
        self._length = 0
        self._run = 0
        self.claims: list[Span] = []
        """The details that cues have settled, for the scanner to take."""

    def add(self, source: Source, prose: bool = True, key: int = 0) -> None:
        """Adds text that may be masked. Names models read only `prose`.

        If the text is an object's key, `key` counts it from 1, and only a detail wholly in it hides it.
        """
        if not source.text:
            return
        plain = normalise(source.text)
        if text := plain.text:
            start = self._length
            self._length += len(text)
            self._pieces.append(_Piece(start, self._length, plain, source, self._run, key))
            self._starts.append(start)
            self._parts.append((text, text, text if prose else _blank(len(text))))

    def syntax(self, written: str, read_as: str | None = None) -> None:
        """Adds text that always stays. Patterns see it as `read_as`, which is as long, or else as a line break."""
        self._run += 1
        blank = _blank(len(written))
        self._parts.append((written, blank if read_as is None else read_as, blank))
        self._length += len(written)

    def spare(self, line: Source, start: int, end: int) -> None:
        """Says that text which was added as prose has turned out to be a key or a header, and so isn't a name."""
        self._keys.append((line.offsets[start], line.offsets[end]))

    def mark(self) -> Mark:
        return len(self._parts), self._length

    def cue(self, mark: Mark, label: str | None, skip: int = 0, certain: bool = False) -> bool:
        """Claims the details that `label` announces in what was added since `mark`, and says if they are all of it.

        The first `skip` characters aren't part of the value. A `certain` value is a detail whatever it looks like.
        """
        part, offset = mark
        if label is None or offset + skip >= self._length:
            return False
        written, values, prose = _joined(self._parts[part:])
        value = values[skip:].strip()
        skip = values.index(value, skip)
        covered = 0
        for start, end, found in self._cued(label, value, certain) if value else ():
            start, end = start + skip, end + skip
            self.claims.append(Span(offset + start, offset + end, found))
            covered += end - start
            if found != KEEP:
                prose = prose[:start] + _blank(end - start) + prose[end:]
        self._parts[part:] = [(written, values, prose)]
        return covered >= len(value) > 0

    def take(self) -> tuple[str, ...]:
        """What was added since the last call, in each `Reading`."""
        parts, self._parts = self._parts, []
        return _joined(parts)

    def locate(self, span: Span) -> Iterator[Span]:
        """Where a span of the view lies in the original: a part for each value that it touches, and never syntax."""
        nearest = bisect_right(self._starts, span.start) - 1
        if nearest >= 0 and span.end <= (piece := self._pieces[nearest]).end:
            yield _original([piece], *span)
            return
        runs: list[list[_Piece]] = []
        for index in range(max(0, nearest), len(self._pieces)):
            piece = self._pieces[index]
            if piece.start >= span.end:
                break
            if piece.end > span.start:
                if not runs or runs[-1][0].run != piece.run:
                    runs.append([])
                runs[-1].append(piece)
        for run in runs:
            first = run[0].start
            start, end = max(first, span.start), min(run[-1].end, span.end)
            if (start, end) != span[:2]:
                text = "".join(piece.plain.text for piece in run)
                content = _CONTENT.search(text, start - first, end - first)
                if run[0].key or not content or not _WORD.search(content[0]):
                    continue
                start, end = first + content.start(), first + content.end()
            yield _original(run, start, end, span.label)

    def is_spared(self, span: Span) -> bool:
        for start, end, _ in self.locate(span) if self._keys else ():
            index = bisect_right(self._keys, (start, float("inf"))) - 1
            return index >= 0 and end <= self._keys[index][1]
        return False

    def forget(self, offset: int, read: int) -> int:
        """Drops the map before `offset`, and returns the first place in the original that a later span can touch.

        `read` is how much of the original has been added.
        """
        index = max(0, bisect_right(self._starts, offset) - 1)
        if self._pieces and self._pieces[index].end <= offset:
            index += 1
        del self._pieces[:index], self._starts[:index]
        if self._pieces:
            piece = self._pieces[0]
            offset = max(offset, piece.start)
            read = _original([piece], offset, offset + 1, "").start
        self._keys = [key for key in self._keys if key[1] > read]
        return read


def _joined(parts: list[tuple[str, str, str]]) -> tuple[str, ...]:
    return parts[0] if len(parts) == 1 else tuple(map("".join, zip(*parts, strict=True))) or ("", "", "")


def _blank(length: int) -> str:
    return "\n" * length if length < 3 else f"\n{' ' * (length - 2)}\n"


def _original(run: list[_Piece], start: int, end: int, label: str) -> Span:
    text, places = "", []
    quoting: Quoting = ()
    for piece in run:
        source = piece.source
        left, right = max(piece.start, start) - piece.start, min(piece.end, end) - piece.start
        if source.quoting[-1:] in ((NUMBER,), (SQL_NUMBER,)):  # Part of a number can't become a string.
            left, right = 0, len(source.text)
        elif left >= right:
            continue
        elif piece.plain.dropped:
            left, right = piece.plain.original(left, right)
        text += source.text[left:right]
        places += [source.offsets[left], source.offsets[right]]
        if len(source.quoting) > len(quoting):
            quoting = source.quoting
    place = places[0], places[-1], label
    if not quoting:
        return Span(*place)
    span = QuotedSpan(*place).holding(text, quoting)
    span.key = run[0].key
    return span
