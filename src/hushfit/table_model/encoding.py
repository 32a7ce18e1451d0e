"""From values to places on levels, and from places to a weighted sum. A value's place depends on it alone."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from hushfit.table_model.description import Described, DescribedColumn

Floats = NDArray[np.float64]


class Values(Protocol):
    """Some rows' typed values, a column at a time: a table's parsed cells, or the records on a phone."""

    def __len__(self) -> int: ...

    def numbers(self, column: Any) -> Floats:
        """A number's value or a date's day, and NaN where there is none."""

    def levels(self, column: Any) -> Floats:
        """A category's level. The two after the known ones are for other values and for missing ones."""

    def says(self, name: str, value: str) -> Floats:
        """1 where a column says `value`, 0 where it says another, and NaN where it is missing."""

    def events(self, name: str) -> Floats:
        """1 where a column's word says that an event was seen, 0 that it wasn't, and NaN for any other."""


def column_places(values: Values, column: DescribedColumn) -> Floats:
    """Each row's level. A number between two bins lies between their levels, and past the ends at the ends."""
    if column.kind == "category":
        return values.levels(column)
    return places_between(values.numbers(column), np.array(column.bins))


def places_between(values: Floats, bins: Floats) -> Floats:
    return np.where(np.isnan(values), len(bins), np.interp(values, bins, np.arange(len(bins))).clip(0, len(bins) - 1))


def level_weights(places: Floats, levels: int) -> Floats:
    """How much of `places` falls on each level."""
    below = places.astype(np.intp)
    above = places - below
    weights = np.bincount(below, 1 - above, levels + 1) + np.bincount(below + 1, above, levels + 1)
    return weights[:levels].astype(np.float64)


Places = NDArray[np.float32]
_CYCLES = {"weekday": 7, "month": 12}


@dataclass(frozen=True)
class Term:
    """One input of the model: a column's value, or the weekday or month of a date."""

    column: DescribedColumn
    part: Literal["value", "weekday", "month"] = "value"

    @property
    def ordered(self) -> bool:
        return self.part == "value" and self.column.kind != "category"

    @property
    def shares(self) -> Floats:
        """How common each level is. The last level is that of missing cells."""
        shares = np.array(self.column.shares) / np.sum(self.column.shares or ())
        if self.part == "value":
            return shares
        return np.append(np.full(_CYCLES[self.part], (1 - shares[-1]) / _CYCLES[self.part]), shares[-1])


def terms_of(schema: Described) -> list[Term]:
    terms = []
    for column in schema.features:
        terms.append(Term(column))
        if column.kind == "date":
            terms += [Term(column, "weekday"), Term(column, "month")]
    return terms


def places_from(values: Values, schema: Described) -> Places:
    """A row of places for each row of values, which depends on that row and the schema alone."""
    places = np.empty((len(values), len(terms_of(schema))), dtype=np.float32)
    filled = 0
    for column in schema.features:
        if column.kind == "date":
            days = values.numbers(column)
            months = np.nan_to_num(days).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
            missing = np.isnan(days)
            parts = [
                places_between(days, np.array(column.bins)),
                np.where(missing, 7, (days + 3) % 7),  # 1970 began on a Thursday
                np.where(missing, 12, months % 12),
            ]
        else:
            parts = [column_places(values, column)]
        for part in parts:
            places[:, filled] = part
            filled += 1
    return places


def look_up(table: NDArray[np.float32], places: Places) -> NDArray[np.float32]:
    """The rows of `table` at one term's places, blending the two neighbours of a place between levels."""
    below = places.astype(np.intp)
    rows = table.take(below, axis=0)
    above = (places - below).astype(np.float32)
    if above.any():
        rows += np.diff(table, axis=0, append=table[-1:]).take(below, axis=0) * above[:, None]
    return rows


def typical_places(terms: list[Term], count: int = 2000) -> Places:
    """Made-up rows with the schema's shares and independent columns. They owe nothing to the data but the schema."""
    generator = np.random.default_rng(0)
    places = np.zeros((count, len(terms)), dtype=np.float32)
    for index, term in enumerate(terms):
        places[:, index] = generator.choice(len(term.shares), count, p=term.shares)
    return places
