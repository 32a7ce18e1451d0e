"""A table's cells as typed values, and so as places and outcomes. A row's results depend on that row alone."""

import numpy as np
import polars as pl

from hushfit.io.booleans import parse_booleans
from hushfit.io.cells import parse_dates, parse_numbers
from hushfit.io.text import factorise
from hushfit.table_model.description import DAYS
from hushfit.table_model.encoding import Floats, Places, column_places, places_from
from hushfit.table_model.outcomes import Outcomes, exposures_from, outcomes_from, targets_from
from hushfit.table_model.prefixes import keys_of
from hushfit.table_model.schema import Column, Schema
from hushfit.table_model.vocabulary import answers_of, events_of


class Cells:
    """The `Values` of a table's cells."""

    def __init__(self, cells: pl.DataFrame) -> None:
        self._cells = cells

    def __len__(self) -> int:
        return self._cells.height

    def numbers(self, column: Column) -> Floats:
        return numbers_of(self._cells[column.name], column)

    def levels(self, column: Column) -> Floats:
        return _levels(self._cells[column.name], column)

    def says(self, name: str, value: str) -> Floats:
        return answers_of(self._cells[name], value)

    def events(self, name: str) -> Floats:
        return events_of(self._cells[name], None)


def numbers_of(cells: pl.Series, column: Column) -> Floats:
    """A number's value or a date's day, and NaN where the cell doesn't parse."""
    if column.kind == "date":
        days = parse_dates(cells, "mdy" if column.date_order == "mdy" else "dmy", numeric=True)
        return np.clip(np.floor(days), *DAYS)
    values = parse_numbers(cells, column.decimal or ".")
    if column.may_be_boolean and len(unread := np.flatnonzero(np.isnan(values))) > cells.null_count():
        values[unread] = parse_booleans(cells.gather(unread))
    return values


def places_of(cells: pl.Series, column: Column) -> Floats:
    """Each cell's level. A number between two bins lies between their levels, and past the ends at the ends."""
    return column_places(Cells(cells.to_frame(column.name)), column)


def _levels(cells: pl.Series, column: Column) -> Floats:
    spellings, codes = factorise(cells)
    keys = keys_of(spellings, column.prefix)
    known = column.level_of_key
    other = len(column.keys)
    places = keys.replace_strict(list(known), list(known.values()), default=other, return_dtype=pl.Int64)
    return np.where(keys.is_null().to_numpy(), other + 1.0, places.to_numpy()).take(codes)


def encode(cells: pl.DataFrame, schema: Schema) -> Places:
    """A row of places for each row of cells."""
    return places_from(Cells(cells), schema)


def outcomes_of(cells: pl.DataFrame, schema: Schema) -> Outcomes:
    return outcomes_from(Cells(cells), schema)


def exposures_of(cells: pl.DataFrame, schema: Schema) -> Floats:
    return exposures_from(Cells(cells), schema)


def values_of(cells: pl.DataFrame, schema: Schema) -> Floats:
    """Each row's class index or number, and NaN where it has none that the schema knows."""
    return targets_from(Cells(cells), schema)
