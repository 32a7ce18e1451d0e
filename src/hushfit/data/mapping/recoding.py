"""Rewriting a table's cells as a mapping says, and holding them to a data dictionary.

Privacy claim: each cell's result depends only on that cell, the mapping and the agreed column, and no content makes a
function raise or warn. So one person's cells never change another's, and a table can be rewritten a part at a time.
"""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from hushfit.data.mapping.file import ColumnRule, TableMapping, code_keys
from hushfit.io.cells import category_keys, parse_dates
from hushfit.io.dates import CENTURY_PIVOT, read_dates
from hushfit.io.numbers import read_numbers, write_numbers
from hushfit.io.table import Table
from hushfit.io.text import factorise, plain
from hushfit.table_model.cells import numbers_of
from hushfit.table_model.description import DAYS
from hushfit.table_model.encoding import Floats
from hushfit.table_model.prefixes import keys_of
from hushfit.table_model.schema import Column

# What a cell becomes that its rule can't read. As it was written, it could pass for a value in the wrong unit or order.
UNREADABLE = "(unreadable)"
_ORDERS = ({"date_order": "dmy"}, {"date_order": "mdy"})
_EITHER_ORDER = r"^[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{2}"
_EITHER_MARK = r"[0-9][.,][0-9]{3}(?:[^0-9]|$)"


def mapped(
    table: Table, mapping: TableMapping, sources: Mapping[str, str], columns: Mapping[str, Column], *, strict: bool
) -> Table:
    """The table with just these `columns`, each made from its source. One without a source is missing.

    With `strict`, the columns are a dictionary's, and a cell that doesn't fit its column is missing.
    """

    def made(name: str, column: Column) -> pl.Series:
        if name not in sources:
            return pl.repeat(None, table.cells.height, dtype=pl.String, eager=True)
        rule = mapping.rule(name)
        cells = table.cells[sources[name]]
        if strict:
            return _per_value(cells, lambda values: as_agreed(recoded(values, rule, column), column))
        return _per_value(cells, lambda values: recoded(values, rule, column)) if _changes(rule, column) else cells

    return replace(table, cells=pl.DataFrame([made(name, column).alias(name) for name, column in columns.items()]))


def recoded(cells: pl.Series, rule: ColumnRule, column: Column) -> pl.Series:
    """Cells in the agreed codes, units and formats, as far as the rule speaks of them. `column` may have no kind."""
    text = cells
    if rule.converts_numbers:
        text = _or_unreadable(cells, _converted(cells, rule, column))
    elif rule.date_format:
        text = _or_unreadable(cells, _in_format(cells, rule.date_format))
    else:
        if rule.decimal and column.kind in (None, "number"):
            text = _with_mark_settled(text, rule.decimal)
        if rule.date_order and column.kind in (None, "date"):
            text = _with_order_settled(text, rule.date_order)
    if rule.otherwise is not None:
        is_other = category_keys(cells).is_not_null() & ~_is_known(text, rule, column)
        text = text.set(is_other, rule.otherwise or None)
    if replacements := rule.replacements:
        keys = code_keys(cells)
        listed = keys.replace_strict(replacements, default=None, return_dtype=pl.String)
        text = listed.zip_with(keys.is_in(list(replacements)), text)
    return text


def as_agreed(cells: pl.Series, column: Column) -> pl.Series:
    """Cells in the one spelling that a dictionary's column has for each value, and null where they have none.

    Nothing is guessed, so 01/02/2024 and 1,234 have none until a rule has settled them.
    """
    if column.kind == "number":
        return _written(_sure_numbers(cells, column))
    if column.kind == "date":
        day_first, month_first = (numbers_of(cells, column.model_copy(update=each)) for each in _ORDERS)
        return _iso_days(np.where(day_first == month_first, day_first, np.nan))
    if column.categories is None:
        return cells.set(cells.eq_missing(UNREADABLE) | category_keys(cells).is_null(), None)
    keys = keys_of(cells, column.prefix)
    if column.prefix:
        return cells.set(~keys.is_in(column.keys).fill_null(False), None)
    spelt = {key: column.categories[level] for key, level in column.level_of_key.items()}
    return keys.replace_strict(spelt, default=None, return_dtype=pl.String)


def _changes(rule: ColumnRule, column: Column) -> bool:
    idle = {"category": {"decimal", "date_order"}, "number": {"date_order"}, "date": {"decimal"}}
    return bool(rule.document.keys() - {"from", *idle.get(str(column.kind), ())})


def _per_value(cells: pl.Series, read: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Reads each different cell once. The empty one is among them, since it may be a code."""
    values, places = factorise(cells)
    return read(values).gather(places)


def _is_known(cells: pl.Series, rule: ColumnRule, column: Column) -> pl.Series:
    """Whether each cell already holds an agreed value. Where none are declared, they are those that the rule gives."""
    if column.kind in ("number", "date"):
        # One that could be read in two ways is no other value. It waits for its format.
        return pl.Series(np.isfinite(numbers_of(cells, column))) | cells.eq_missing(UNREADABLE)
    agreed = keys_of(pl.Series(list(rule.codes.values()), dtype=pl.String), column.prefix).drop_nulls()
    return keys_of(cells, column.prefix).is_in([*column.level_of_key, *agreed]).fill_null(False)


def _or_unreadable(cells: pl.Series, read: pl.Series) -> pl.Series:
    return read.set(read.is_null() & plain(cells).is_not_null(), UNREADABLE)


def _sure_numbers(cells: pl.Series, column: Column) -> Floats:
    """Each cell's number, where a lone point is a decimal mark, and NaN where a lone comma may or may not be one."""
    values = numbers_of(cells, column.model_copy(update={"kind": "number", "decimal": "."}))
    maybe = plain(cells.set(~cells.str.contains(",", literal=True).fill_null(False), None))
    return np.where(read_numbers(maybe)["mark"].eq_missing(",?").to_numpy(), np.nan, values)


def _converted(cells: pl.Series, rule: ColumnRule, column: Column) -> pl.Series:
    settled = _with_mark_settled(cells, rule.decimal) if rule.decimal else cells
    with np.errstate(all="ignore"):  # A warning of an overflow would depend on the rows.
        values = _sure_numbers(settled, Column(name=column.name)) * (rule.factor or 1) + (rule.offset or 0)
    # So that 1.1 metres are 110 centimetres, and fall into the band that begins there.
    values = pl.Series(values).round_sig_figs(12).to_numpy()
    if not rule.bands:
        return _written(values)
    names = sorted(rule.bands, key=rule.bands.__getitem__)
    places = np.searchsorted([rule.bands[name] for name in names], values, side="right")
    return pl.Series([None, *names], dtype=pl.String).gather(np.where(np.isfinite(values), places, 0))


def _with_mark_settled(cells: pl.Series, decimal: str) -> pl.Series:
    """Cells with each number like 1.234 written so that it has one reading."""
    text = plain(cells)
    numbers = read_numbers(text.set(~text.str.contains(_EITHER_MARK).fill_null(False), None))
    is_ambiguous = numbers["mark"].str.ends_with("?").fill_null(False)
    return write_numbers(numbers["point" if decimal == "." else "comma"]).zip_with(is_ambiguous, cells)


def _with_order_settled(cells: pl.Series, order: str) -> pl.Series:
    """Cells with each date like 01/02/2024 written as 2024-02-01. One that only the other order reads is unreadable."""
    text = plain(cells)
    day_first, month_first = read_dates(text.set(~text.str.contains(_EITHER_ORDER).fill_null(False), None))
    is_date = pl.Series(np.isfinite(day_first) | np.isfinite(month_first))
    return _iso_days(day_first if order == "dmy" else month_first).fill_null(UNREADABLE).zip_with(is_date, cells)


def _in_format(cells: pl.Series, form: str) -> pl.Series:
    digits = datetime.datetime(2021, 11, 25).strftime(form)

    def day(cell: str | None) -> str | None:
        if cell is None:
            return None
        # A spreadsheet drops the leading zero of 01022024, and 1022024 would then be read as 10, 2 and 2024.
        if digits.isdigit():
            if not 0 <= len(digits) - len(cell) <= 1:
                return None
            cell = cell.zfill(len(digits))
        try:
            date = datetime.datetime.strptime(cell, form).date()
        except (ValueError, OverflowError):
            return None
        is_last_century = "%y" in form and date.year >= 2000 + CENTURY_PIVOT
        return date.replace(date.year - 100 * is_last_century).isoformat()

    read = pl.Series([day(cell) for cell in cells], dtype=pl.String)
    # A frame's or a database's own dates arrive like 2024-01-31, whatever the files of the same table do.
    typed = cells.set(~cells.str.contains("^[0-9]{4}-[0-9]{2}-[0-9]{2}").fill_null(False), None)
    return read.fill_null(_iso_days(parse_dates(typed, "dmy")))


def _written(values: Floats) -> pl.Series:
    return write_numbers(pl.Series(np.where(np.isfinite(values), values + 0.0, np.nan)))


def _iso_days(days: Floats) -> pl.Series:
    whole = pl.Series(np.clip(np.floor(days), *DAYS), nan_to_null=True)
    return whole.cast(pl.Int32).cast(pl.Date).cast(pl.String)
