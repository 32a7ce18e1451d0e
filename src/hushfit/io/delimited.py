"""CSV and TSV text as a grid of cells.

A separator or line end counts when an even number of quotes precedes it. A line with an odd number therefore leaves
the file unbalanced and is refused, and a line with an even number leaves every later line as it was. Polars' reader
and `csv` both let a stray quote swallow the rows that follow, which is why neither is used.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.io import limits
from hushfit.io.grid import Grid, ragged
from hushfit.io.text import PADDING, fold_name, trimmed

_SEPARATORS = ",;\t|"
_SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
_SEPARATOR_HINT = re.compile(r'"?sep=[^\w"\n]"?[,;\t]*\n', re.IGNORECASE)
_NEWLINE, _QUOTE = ord("\n"), ord('"')
# Stands in for the separators and line ends that count. Control characters never occur inside UTF-8 sequences.
_CUT = "\x1f"
_BLOCK_CELLS = 100_000
_QUOTED = r'^=?"(?:[^"]|"")*"$'  # ="007" is how exports keep Excel from dropping zeros
_OPENS_QUOTE_IN_TSV = r'(?m)(?:^|\t) *"(?:[^"\t\n]|"[^"\t\n]*")*(?:\t|$)'


@dataclass(frozen=True)
class _Records:
    """Where one separator would cut the text."""

    separator: str
    cuts: np.ndarray  # the offset at which each cell ends
    last_cells: np.ndarray  # for each record, the index of its last cell
    open_at_end: bool  # whether the last quote is never closed

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.last_cells, prepend=-1)


def split_text(
    text: str, separator: str | None, header_line: int | None, expected: Collection[str]
) -> tuple[Grid, str]:
    """The records from `header_line` on, and the separator.

    Privacy claim: if two texts that differ by one line are both accepted, they have the same separator and width,
    and their records differ in one at most.
    """
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace(_CUT, " ")
    if not text.endswith("\n"):
        text += "\n"
    skipped = header_line - 1 if header_line else 0
    if _SEPARATOR_HINT.match(text):  # skipped and not obeyed, as no one line may decide for the others
        skipped = max(skipped, 1)
    limits.check_size(text.count("\n") - skipped - 1, 1)
    text = text.split("\n", skipped)[-1] or "\n"
    if "\0" in text[:200].replace("\0\0", "").partition("\n")[0].strip(PADDING):
        raise InputError("The file isn't text, or is UTF-16 without a byte-order mark (try --encoding utf-16-le).")

    if separator is not None:
        separators = _check_separator(separator)
    elif _is_one_column(text, expected):
        separators = "\t"  # one column, whose commas are decimal marks or plain text
    else:
        separators = "".join(candidate for candidate in _SEPARATORS if candidate in text) or ","
    data = np.frombuffer(text.encode(errors="replace"), np.uint8)
    line_ends = np.flatnonzero(data == _NEWLINE)

    readings = [_find_records(text, data, candidate) for candidate in separators]
    (records, width), *rivals = _most_agreed(readings)
    limits.check_size(len(records.last_cells) - 1, width)
    starts = np.concatenate([[0], records.cuts[records.last_cells[:-1]] + 1])
    lines = np.searchsorted(line_ends, starts) + skipped + 1
    cells = _cut_cells(data, records, lines)
    _refuse_swallowed_rows(data, line_ends, records, width, lines)
    for rival, rival_width in rivals:
        if rival is not records:
            raise InputError(
                f"As many lines split evenly on {records.separator!r} as on {rival.separator!r}. "
                "Name the separator with --separator."
            )
        first, second = sorted((np.argmax(records.widths == tied), tied) for tied in (width, rival_width))
        raise ragged(lines[second[0]], second[1], first[1])
    return Grid.from_records(cells, records.widths, lines, width), records.separator


def _check_separator(given: str) -> str:
    separator = _SEPARATOR_NAMES.get(given.lower(), given)
    if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in f'"\r\n{_CUT}':
        raise InputError(f"{given!r} can't be a separator. Give --separator one punctuation mark, or the word tab.")
    return separator


def _is_one_column(text: str, expected: Collection[str]) -> bool:
    """Whether the first line is the one expected name, and no title above a header that has it too."""
    first, _, rest = text[:100_000].partition("\n")
    name = fold_name(first.strip('"'))
    return set(expected) == {name} and name not in fold_name(rest)


def _find_records(text: str, data: np.ndarray, separator: str) -> _Records:
    is_cut = (data == ord(separator)) | (data == _NEWLINE)
    # In a TSV a quote is plain text, until some cell opens one that only a later cell or line could close.
    if '"' in text and (separator != "\t" or pl.Series([text]).str.contains(_OPENS_QUOTE_IN_TSV).item()):
        is_cut &= ~np.logical_xor.accumulate(data == _QUOTE)
    open_at_end, is_cut[-1] = not is_cut[-1], True
    limits.check_cells(int(np.count_nonzero(is_cut)))
    cuts = np.flatnonzero(is_cut)
    return _Records(separator, cuts, np.flatnonzero(data[cuts] == _NEWLINE), open_at_end)


def _most_agreed(readings: list[_Records]) -> list[tuple[_Records, int]]:
    """The separators and widths that most records share. One line can turn a lead into a tie, but not into a loss."""
    votes = [
        (count, reading, int(width))
        for reading in readings
        for width, count in zip(*np.unique(reading.widths, return_counts=True), strict=True)
        if width > 1
    ]
    most = max((count for count, _, _ in votes), default=0)
    return [(reading, width) for count, reading, width in votes if count == most] or [(readings[0], 1)]


def _cut_cells(data: np.ndarray, records: _Records, lines: np.ndarray) -> pl.Series:
    """Every cell in the order of the file, trimmed and unquoted."""

    def line_of(cell: int) -> int:
        return lines[np.searchsorted(records.last_cells, cell)]

    marked = data.copy()
    marked[records.cuts] = ord(_CUT)
    # Block by block, since splitting and trimming need several times the memory of their result.
    edges = [-1, *records.cuts[_BLOCK_CELLS:-1:_BLOCK_CELLS], len(data) - 1]
    blocks = (pl.Series([marked[start + 1 : end].tobytes().decode()]) for start, end in pairwise(edges))
    cells = pl.concat([trimmed(block.str.split(_CUT)[0]) for block in blocks], rechunk=True)
    with_quotes = cells.str.contains('"', literal=True).arg_true()
    if len(with_quotes):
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


def _refuse_swallowed_rows(
    data: np.ndarray, line_ends: np.ndarray, records: _Records, width: int, lines: np.ndarray
) -> None:
    """Two stray quotes can pair up into a valid cell. Its lines give it away: each is as wide as a whole row."""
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
