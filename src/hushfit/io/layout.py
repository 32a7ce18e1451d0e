"""A grid as a table: the header, the rows, and the titles, totals and notes around them that are left out."""

from collections.abc import Collection

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.io.cells import count_shapes, guess_format
from hushfit.io.grid import Grid, ragged
from hushfit.io.header import find_header, same_as

ROW_LABELS = "(row label)"
FOOTERS = _WITH_TOTALS, _BELOW = "with totals", "below the table"
_TOTAL = (
    r"(?i)^(?:(?:grand |sub-? ?)?totals?|totale|totaal|sum|summe|gesamt|итого"
    r"|[合总總小][ 　]*[计計])[ :：]*$"
)
_SUBTOTAL = "(?i)^(?:sub|小)"
_NOTE = (
    r"(?i)^(?:(?:sources?|notes?|generated|exported|printed|copyright|confidential|end of|total)\b"
    r"|\(?[0-9]+ (?:rows?|records?)\b|[*#]+ |©|```|[-=_]{3,}$|注[0-9:： ]|备注|说明|(?:数据|资料)?来源"
    r"|\p{L}[\p{L} ]{1,30}(?:: |：|:$))"
)
_PROSE = r"(?:\S+ +){4}\S|\p{Han}.*[，。]"
# From this many on, rows that start with `Total` are a category, such as a kind of knee replacement.
_TOTALS_AS_DATA = 10


def lay_out(
    grid: Grid, header_line: int | None, expected: Collection[str], keep_empty_rows: bool
) -> tuple[list[str], pl.DataFrame, list[str]]:
    """The names of the columns, the rows, and notes on what was left out.

    Privacy claim: whether a record is a row or is left out depends on that record and the header alone. Its place
    and its neighbours can only get the file refused, so one more line changes no other row. `keep_empty_rows` gives
    that up, and is only for output that isn't released.
    """
    if header_line is not None and (grid.lines[0] != header_line or grid.blank[0]):
        raise InputError(f"Line {header_line} is empty. Give --header-line the line that names the columns.")
    if grid.blank.all():
        raise InputError("The file is empty. Check that the export finished.")
    header = find_header(grid, expected) if header_line is None else 0
    width = grid.cells.width
    if not (width - 1 <= grid.widths[header] <= width + 1 and grid.filled[header] <= width):
        raise ragged(grid.lines[header], grid.widths[header], width)

    position = np.arange(len(grid.lines))
    below = (position > header) & ~grid.blank
    repeats = below & same_as(grid.cells, grid, header) & (width > 1)
    below &= ~repeats
    totals = _totals(grid, below)
    footer = totals | _notes(grid, below)
    rows = below & ~footer
    last_row = position[rows].max(initial=header)
    _refuse_misfits(grid, rows, footer & (position < last_row))

    empty = grid.blank & (grid.widths == width) & (position > header) & (width > 1)
    if rows.any():
        empty &= position < last_row
    if keep_empty_rows:
        rows |= empty
    if not rows.any():
        raise InputError(f"There are no rows below the header on line {grid.lines[header]}.")
    left_out = {
        "above the header": (position < header) & ~grid.blank,
        "repeating the header": repeats,
        "with only empty cells": empty & ~rows,
        _WITH_TOTALS: totals,
        _BELOW: footer & ~totals,
    }
    notes = [_describe(grid.lines[which], reason) for reason, which in left_out.items() if which.any()]
    return *_named_columns(grid, header, rows), notes


def _totals(grid: Grid, below: np.ndarray) -> np.ndarray:
    """Records with a label like `Total`, followed by numbers alone, one of them too large for a yes or a no."""
    label = grid.cells.select(pl.coalesce(pl.all())).to_series()
    totals = below & _fits(label, _TOTAL)
    if totals.any():
        words = pl.sum_horizontal(pl.all().str.contains(r"^[^0-9]*\p{L}[^0-9]*$"))
        large = pl.any_horizontal(pl.all().str.contains("[2-9]|[0-9]{2}").fill_null(False))
        totals[totals] = grid.cells.filter(totals).select((words == 1) & large).to_series().to_numpy()
    subtotals = totals & _fits(label, _SUBTOTAL)
    count = np.sum(totals & ~subtotals)
    if count == _TOTALS_AS_DATA - 1:  # one line must not tip all the others from totals into rows
        raise _interruption(grid.lines[totals.argmax()])
    return subtotals if count >= _TOTALS_AS_DATA else totals


def _notes(grid: Grid, below: np.ndarray) -> np.ndarray:
    """Records that are remarks, whether short or padded to the table's width."""
    width, first = grid.cells.width, grid.cells[:, 0]
    sparse, misfit = below & (2 * grid.filled < width) & (grid.filled <= 2), below & (grid.widths != width)
    if not (sparse | misfit).any():
        return np.zeros_like(below)
    marked, prose = _fits(first, _NOTE), _fits(first, _PROSE)
    notes = sparse & (marked | prose & (grid.filled == 1))
    # A misfit is never a row, so here the column may help to tell a remark from a record that was cut short.
    column = first.filter(below & ~misfit).head(1000)
    if guess_format(count_shapes(column)).kind in ("number", "date"):
        marked = marked | _fits(first, r"\p{L}{3}|\p{Han}{2}") & ~_fits(first, "^[0-9]")
    elif _fits(column, _PROSE).sum() < 0.1 * len(column):
        marked = marked | prose
    return notes | misfit & marked


def _fits(cells: pl.Series, pattern: str) -> np.ndarray:
    return cells.str.contains(pattern).fill_null(False).to_numpy()


def _refuse_misfits(grid: Grid, rows: np.ndarray, interruptions: np.ndarray) -> None:
    wrong = interruptions | rows & (grid.widths != grid.cells.width)
    if wrong.any():
        index = wrong.argmax()
        if grid.widths[index] != grid.cells.width:
            raise ragged(grid.lines[index], grid.widths[index], grid.cells.width)
        raise _interruption(grid.lines[index])


def _interruption(line: int) -> InputError:
    return InputError(f"Line {line} looks like a total or a note, but more rows follow it. Remove that line.")


def _named_columns(grid: Grid, header: int, rows: np.ndarray) -> tuple[list[str], pl.DataFrame]:
    """Columns without a name must be empty, and are dropped; or be the first and full, as pandas writes its index."""
    cells = grid.cells.filter(rows)
    named = {}
    for index, (name, column) in enumerate(zip(grid.cells.row(header), cells, strict=True)):
        if name is not None or (index == 0 and not column.has_nulls()):
            named[column.name] = name or ROW_LABELS
        elif column.count():
            raise InputError(
                f"Column {index + 1} has no name on line {grid.lines[header]}, but has a value on line "
                f"{grid.lines[rows][column.is_not_null().arg_true()[0]]}. Name the column or empty it; "
                "if another line is the header, say so with --header-line."
            )
    return list(named.values()), cells.select(*named)


def _describe(lines: np.ndarray, reason: str) -> str:
    listed = ", ".join(map(str, lines[:5])) + (f" and {len(lines) - 5:,} more" if len(lines) > 5 else "")
    return f"Skipped {'line' if len(lines) == 1 else 'lines'} {listed}, {reason}."
