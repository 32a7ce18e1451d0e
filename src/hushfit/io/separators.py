"""Which separator a text has, and how wide its table is. Every record has one vote, wherever it stands."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.io.keys import PADDING
from hushfit.io.text import fold_name

NEWLINE = ord("\n")
QUOTE = ord('"')
# Stands in for the separators and line ends that count. Control characters never occur inside UTF-8 sequences.
CUT = "\x1f"
_SEPARATORS = ",;\t|"
_SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
_SEPARATOR_HINT = re.compile(r'"?sep=[^\w"\n]"?[,;\t]*\n', re.IGNORECASE)
_OPENS_QUOTE_IN_TSV = r'(?m)(?:^|\t) *"(?:[^"\t\n]|"[^"\t\n]*")*(?:\t|$)'
_START = 100_000

Blocks = Callable[[], Iterable[str]]  # Gives the text from its start each time.


@dataclass(frozen=True)
class Dialect:
    """A separator, and whether quotes protect it."""

    separator: str
    quoting: bool

    def is_cut(self, data: np.ndarray, in_quotes: bool = False) -> np.ndarray:
        """Which bytes end a cell."""
        is_cut = (data == ord(self.separator)) | (data == NEWLINE)
        if self.quoting:
            is_cut &= np.logical_xor.accumulate(data == QUOTE) == in_quotes
        return is_cut


@dataclass(frozen=True)
class DialectReading:
    """A dialect and a width that a text may have, with the records and cells that it has under that dialect."""

    dialect: Dialect
    width: int
    records: int
    cells: int


def as_bytes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(errors="replace"), np.uint8)


def whole_lines(pieces: Iterable[str]) -> Iterator[str]:
    """The text in blocks that each end a line, with one kind of line end. There is at least one."""
    rest = ""
    after_return = False
    started = False
    any_block = False
    for piece in pieces:
        if text := piece if started else piece.lstrip("\ufeff"):
            started = True
            ends_in_return = text.endswith("\r")
            if after_return:
                text = text.removeprefix("\n")
            after_return = ends_in_return
            if "\r" in text:  # One character is found far more quickly than two.
                text = text.replace("\r\n", "\n").replace("\r", "\n")
            text = rest + text.replace(CUT, " ")
            end = text.rfind("\n") + 1
            rest = text[end:]
            text = text[:end]
            if text:
                any_block = True
                yield text
    if rest or not any_block:
        yield rest + "\n"


def lines_to_skip(blocks: Iterable[str], header_line: int | None) -> int:
    """How many lines precede the table. A `sep=` line is skipped and not obeyed: no line decides for others."""
    return max((header_line or 1) - 1, int(bool(_SEPARATOR_HINT.match(next(iter(blocks))))))


def without_lines(blocks: Iterable[str], skipped: int) -> Iterator[str]:
    any_block = False
    for block in blocks:
        if skipped:
            *gone, block = block.split("\n", skipped)
            skipped -= len(gone)
        if block:
            any_block = True
            yield block
    if not any_block:
        yield "\n"


def most_agreed(blocks: Blocks, separator: str | None, expected: Collection[str]) -> list[DialectReading]:
    """The separators and widths that most records share. One line can turn a lead into a tie, but not into a loss."""
    tallies = [_Tally(dialect) for dialect in _dialects(blocks, separator, expected)]
    for block in blocks():
        data = as_bytes(block)
        for tally in tallies:
            tally.add(data)
    for tally in tallies:
        if tally.in_quotes:
            tally.widths[tally.unfinished + 1] += 1
    votes = [(count, tally, width) for tally in tallies for width, count in sorted(tally.widths.items()) if width > 1]
    most = max((count for count, _, _ in votes), default=0)
    return [tally.reading(width) for count, tally, width in votes if count == most] or [tallies[0].reading(1)]


class _Tally:
    """How many records have each width under one dialect. It keeps no text, so a wrong dialect costs no memory."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.widths = Counter[int]()
        # the record that the last block left open, and its cells so far
        self.in_quotes = False
        self.unfinished = 0

    def add(self, data: np.ndarray) -> None:
        is_cut = self.dialect.is_cut(data, self.in_quotes)
        marks = data[is_cut]
        last_cells = np.flatnonzero(marks == NEWLINE)
        widths, counts = np.unique(np.diff(last_cells, prepend=-1 - self.unfinished), return_counts=True)
        self.widths.update(dict(zip(widths.tolist(), counts.tolist(), strict=True)))
        self.unfinished = len(marks) - int(last_cells[-1]) - 1 if len(last_cells) else self.unfinished + len(marks)
        self.in_quotes = not is_cut[-1]

    def reading(self, width: int) -> DialectReading:
        return DialectReading(
            self.dialect, width, self.widths.total(), sum(each * n for each, n in self.widths.items())
        )


def _dialects(blocks: Blocks, separator: str | None, expected: Collection[str]) -> list[Dialect]:
    start = ""
    present = set[str]()
    quoting_in_tsv = False
    for block in blocks():
        start += block[: _START - len(start)]
        present.update(mark for mark in f'{_SEPARATORS}"' if mark in block)
        # In a TSV a quote is plain text, until some cell opens one that only a later cell or line could close.
        if not quoting_in_tsv and '"' in block:
            quoting_in_tsv = pl.Series([block]).str.contains(_OPENS_QUOTE_IN_TSV).item()
    if "\0" in start[:200].replace("\0\0", "").partition("\n")[0].strip(PADDING):
        raise InputError("The file isn't text, or is UTF-16 without a byte-order mark (try --encoding utf-16-le).")
    if separator is not None:
        separators = _check_separator(separator)
    elif _is_one_column(start, expected):
        separators = "\t"  # one column, whose commas are decimal marks or plain text
    else:
        separators = "".join(candidate for candidate in _SEPARATORS if candidate in present) or ","
    return [Dialect(each, quoting_in_tsv if each == "\t" else '"' in present) for each in separators]


def _check_separator(given: str) -> str:
    separator = _SEPARATOR_NAMES.get(given.lower(), given)
    if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in f'"\r\n{CUT}':
        raise InputError(f"{given!r} can't be a separator. Give --separator one punctuation mark, or the word tab.")
    return separator


def _is_one_column(start: str, expected: Collection[str]) -> bool:
    """Whether the first line is the one expected name, and no title above a header that has it too."""
    first, _, rest = start.partition("\n")
    name = fold_name(first.strip('"'))
    return set(expected) == {name} and name not in fold_name(rest)
