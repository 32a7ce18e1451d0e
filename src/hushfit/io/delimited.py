"""CSV and TSV text as a grid of cells.

A separator or line end counts when an even number of quotes precedes it. A line with an odd number therefore leaves
the file unbalanced and is refused, and a line with an even number leaves every later line as it was. Polars' reader
and `csv` both let a stray quote swallow the rows that follow, which is why neither is used.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.io import limits
from hushfit.io.grid import Grid, ragged
from hushfit.io.keys import PADDING
from hushfit.io.separators import (
    CUT,
    NEWLINE,
    QUOTE,
    Blocks,
    as_bytes,
    lines_to_skip,
    most_agreed,
    whole_lines,
    without_lines,
)
from hushfit.io.text import empty_as_null, trimmed

_BLOCK_CELLS = 100_000
_QUOTED = r'^=?"(?:[^"]|"")*"$'  # ="007" is how exports keep Excel from dropping zeros


@dataclass(frozen=True)
class _Records:
    """Where the separator cuts a block of text."""

    separator: str
    cuts: np.ndarray  # the offset at which each cell ends
    last_cells: np.ndarray  # for each record, the index of its last cell
    open_at_end: bool  # whether the last quote is never closed

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.last_cells, prepend=-1)


class DelimitedText:
    """A CSV or TSV text that comes in pieces and is read in several passes. Where pieces end changes nothing.

    Privacy claim: if two texts that differ by one line are both accepted, they have the same separator and width,
    and their records differ in one at most. A text is accepted once `grids` has run to its end.
    """

    def __init__(
        self, pieces: Blocks, separator: str | None, header_line: int | None, expected: Collection[str]
    ) -> None:
        self._pieces = pieces
        self._skipped = lines_to_skip(whole_lines(pieces()), header_line)
        self.reading, *self._rivals = most_agreed(self._blocks, separator, expected)
        self.separator = self.reading.dialect.separator
        limits.check_size(0, self.reading.width)

    def grids(self, most_cells: int) -> Iterator[Grid]:
        """The records from `header_line` on, in order."""
        if self._rivals:
            raise self._tie()
        width = self.reading.width
        step = max(most_cells // width, 1)  # short lines are padded to the width, so bytes alone bound nothing
        for cells, widths, lines in self._cut():
            edges = np.append(0, np.cumsum(widths))
            for start in range(0, len(widths), step):
                end = min(start + step, len(widths))
                yield Grid.from_records(cells[edges[start] : edges[end]], widths[start:end], lines[start:end], width)

    def _blocks(self) -> Iterator[str]:
        return without_lines(whole_lines(self._pieces()), self._skipped)

    def _cut(self) -> Iterator[tuple[pl.Series, np.ndarray, np.ndarray]]:
        """For each block, its cells end to end, and each record's width and first line."""
        line = self._skipped + 1
        for data, records in self._whole_records():
            line_ends = np.flatnonzero(data == NEWLINE)
            edges = np.append(0, records.cuts[records.last_cells] + 1)
            lines = np.searchsorted(line_ends, edges[:-1]) + line
            if (too_long := np.diff(edges) > limits.MAX_RECORD_BYTES).any():
                raise _stray_quote(lines[too_long.argmax()])
            cells = _cut_cells(data, records, lines)
            _refuse_swallowed_rows(data, line_ends, records, self.reading.width, lines)
            line += len(line_ends)
            yield cells, records.widths, lines

    def _whole_records(self) -> Iterator[tuple[np.ndarray, _Records]]:
        """The text in blocks of whole records. One whose quote is open at the end of a block waits for the next."""
        rest = as_bytes("")
        for data in map(as_bytes, self._blocks()):
            data = np.concatenate([rest, data]) if len(rest) else data
            cuts = np.flatnonzero(self.reading.dialect.is_cut(data))
            last_cells = np.flatnonzero(data[cuts] == NEWLINE)
            end = cuts[last_cells[-1]] + 1 if len(last_cells) else 0
            if end:
                yield data[:end], _Records(self.separator, cuts[: last_cells[-1] + 1], last_cells, open_at_end=False)
            if len(rest := data[end:]) > limits.MAX_RECORD_BYTES:
                break
        if len(rest):
            cuts = np.append(np.flatnonzero(self.reading.dialect.is_cut(rest)), len(rest) - 1)
            yield rest, _Records(self.separator, cuts, np.array([len(cuts) - 1]), open_at_end=True)

    def _tie(self) -> InputError:
        """The error for two readings with equal votes. Records are cut first, as a stray quote is likelier."""
        rival = self._rivals[0]
        first_lines = dict[int, int]()
        for _, widths, lines in self._cut():
            for width in (self.reading.width, rival.width):
                if (widths == width).any():
                    first_lines.setdefault(width, lines[np.argmax(widths == width)])
        if rival.dialect != self.reading.dialect:
            return InputError(
                f"As many lines split evenly on {self.separator!r} as on {rival.dialect.separator!r}. "
                "Name the separator with --separator."
            )
        first, second = sorted(first_lines, key=first_lines.__getitem__)
        return ragged(first_lines[second], second, first)


def _cut_cells(data: np.ndarray, records: _Records, lines: np.ndarray) -> pl.Series:
    """Every cell in the order of the file, trimmed and unquoted."""

    def line_of(cell: int) -> int:
        return lines[np.searchsorted(records.last_cells, cell)]

    marked = data.copy()
    marked[records.cuts] = ord(CUT)
    # Block by block, since splitting and trimming need several times the memory of their result.
    edges = [-1, *records.cuts[_BLOCK_CELLS:-1:_BLOCK_CELLS], len(data) - 1]
    blocks = (pl.Series([marked[start + 1 : end].tobytes().decode()]) for start, end in pairwise(edges))
    trim = trimmed if _may_be_padded(data, records.cuts) else empty_as_null
    cells = pl.concat([trim(block.str.split(CUT)[0]) for block in blocks], rechunk=True)
    if QUOTE in data and len(with_quotes := cells.str.contains('"', literal=True).arg_true()):
        text = cells.gather(with_quotes)
        quoted = text.str.contains(_QUOTED)
        stray = ~quoted & text.str.contains_any([records.separator, "\n"])
        if records.separator == "\t":
            stray |= text.str.contains("\t", literal=True) & text.str.contains("\n", literal=True)
        if records.open_at_end:
            stray[-1] = True
        if stray.any():
            raise _stray_quote(line_of(with_quotes[stray.arg_true()[0]]))
        inner = text.str.strip_prefix("=").str.strip_prefix('"').str.strip_suffix('"')
        inner = inner.str.replace_all('""', '"', literal=True).str.strip_chars(PADDING)
        cells = cells.scatter(with_quotes, inner.zip_with(quoted, text))
    if len(large := (cells.str.len_bytes() > limits.MAX_CELL_BYTES).arg_true()):
        raise limits.cell_too_large(f"Line {line_of(large[0])}")
    return cells


def _may_be_padded(data: np.ndarray, cuts: np.ndarray) -> bool:
    """Whether some cell starts or ends with anything but visible ASCII. Trimming costs as much as cutting."""
    is_doubtful = data.view(np.int8) <= ord(" ")  # As signed bytes, those beyond ASCII are negative.
    is_doubtful[cuts] = False
    return bool(is_doubtful[cuts - 1].any() or is_doubtful.take(cuts + 1, mode="wrap").any())


def _refuse_swallowed_rows(
    data: np.ndarray, line_ends: np.ndarray, records: _Records, width: int, lines: np.ndarray
) -> None:
    """Refuses two stray quotes that pair up into a valid cell, which shows as lines as wide as whole rows."""
    if width < 3 or len(line_ends) == len(lines):
        return
    separators = np.diff(np.searchsorted(np.flatnonzero(data == ord(records.separator)), line_ends), prepend=0)
    first_lines = lines - lines[0]
    spans = np.diff(first_lines, append=len(line_ends))
    whole_rows = np.add.reduceat((separators == width - 1).astype(int), first_lines)
    swallowed = (spans > 1) & (whole_rows == spans) & (spans * (width - 1) >= 6)
    if swallowed.any():
        raise _stray_quote(lines[swallowed.argmax()])


def _stray_quote(line: int) -> InputError:
    return InputError(
        f"Line {line} has a stray quote, which would join separate cells or rows. "
        'Remove it, or put the whole cell in quotes and double the quotes inside it: "5\'10""".'
    )
