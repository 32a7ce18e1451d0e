"""A table's exact rows, in the forms that queries read them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushfit.io.table import Table
from hushfit.privacy.randomness import fresh_key, is_drawn, keyed_words
from hushfit.privacy.units import Indices, Units
from hushfit.table_model.cells import encode, numbers_of, outcomes_of, places_of
from hushfit.table_model.encoding import Floats, Places, places_between
from hushfit.table_model.model import TableModel
from hushfit.table_model.outcomes import Outcomes
from hushfit.table_model.queries.split import Everyone, Split, place_of
from hushfit.table_model.schema import Column, Schema

Identities = NDArray[np.uint64]


@dataclass(frozen=True)
class Encoded:
    """All rows as a model's inputs and targets, under one schema."""

    schema: Schema
    places: Places
    outcomes: Outcomes

    @property
    def targets(self) -> Floats:
        return self.outcomes.targets


@dataclass(frozen=True)
class Scored:
    """The score and the target of each entry of `units.rows`."""

    model: TableModel
    units: Units
    scores: Floats
    outcomes: Outcomes

    @property
    def targets(self) -> Floats:
        return self.outcomes.targets

    def parts(self, rows: int) -> Iterator["Scored"]:
        """Runs of whole units with about this many rows."""
        end = 0
        for units in self.units.parts(rows):
            span = slice(end, end := end + len(units.rows))
            yield Scored(self.model, units, self.scores[span], self.outcomes[span])


class Draws(NamedTuple):
    """A word of each unit's secret draw for each purpose. Only the unit's identity and the run's key decide them."""

    side: NDArray[np.uint32]
    group: NDArray[np.uint32]
    row: NDArray[np.uint32]
    extreme: NDArray[np.uint32]

    @classmethod
    def of(cls, key: bytes, identities: Identities) -> "Draws":
        return cls(*keyed_words(key, identities).T)

    def groups(self, share: float, count: int) -> Indices:
        """Each training unit's group among `count`, and `count` itself for a unit that is held out."""
        return np.where(is_drawn(self.side, share), count, self.group % count).astype(np.int64)


class Summed(Protocol):
    """A question whose exact answer on a table is the sum of its answers on any disjoint sets of whole units."""

    def exact(self, rows: "PrivateRows") -> np.ndarray: ...


class Keyed(Protocol):
    """A question that gives each unit at most one key."""

    def keys(self, rows: "PrivateRows") -> pl.Series: ...


class Rows(Protocol):
    """A table's exact rows, in memory or in parts."""

    formats: dict[str, dict[str, str]]

    @property
    def separator(self) -> str | None: ...

    def total(self, query: Summed) -> np.ndarray:
        """The query's exact answer on all units."""

    def key_counts(self, query: Keyed) -> Iterator[pl.DataFrame]:
        """Each `key` with its `count` of units, a few at a time. No key comes twice."""

    def sampled(self, share: float, most_a_side: int) -> "PrivateRows":
        """Whole units in memory, with at least about so many rows on each side of a split, for an audit."""


class PrivateRows:
    """The exact rows of some whole units, with caches of what queries work out from them.

    Privacy claim: whatever it gives for a unit depends on that unit's rows and on the arguments alone. `formats` may
    hold, by column, a `decimal` or a `date_order` that outranks the schema's. They must be noisy or public.
    """

    def __init__(self, table: Table, units: Units, identities: Callable[[], Identities], split_key: bytes) -> None:
        self.table = table
        self.units = units
        self._identities = identities
        self._split_key = split_key
        self.formats: dict[str, dict[str, str]] = {}
        self._latest: dict[str, tuple[Any, Any]] = {}

    @classmethod
    def unsplit(cls, table: Table, units: Units) -> "PrivateRows":
        """Rows whose draws no later job needs to repeat, so that any distinct identities will do."""
        return cls(table, units, lambda: np.arange(2 * len(units.rows), dtype=np.uint64).reshape(-1, 2), fresh_key())

    @property
    def height(self) -> int:
        return len(self.units.rows)

    @property
    def separator(self) -> str | None:
        return self.table.separator

    def total(self, query: Summed) -> np.ndarray:
        return query.exact(self)

    def key_counts(self, query: Keyed) -> Iterator[pl.DataFrame]:
        yield query.keys(self).alias("key").value_counts()

    def sampled(self, share: float, most_a_side: int) -> "PrivateRows":
        return self

    def column(self, name: str) -> pl.Series:
        return self.table.cells[name]

    @cached_property
    def draws(self) -> Draws:
        return Draws.of(self._split_key, self._identities()[self.units.first_rows()])

    @cached_property
    def owners(self) -> Indices:
        """The unit of each of the table's rows."""
        owners = np.empty_like(self.units.rows)
        owners[self.units.rows] = self.units.owners()
        return owners

    def one_each(self, name: str) -> pl.Series:
        """A column's cell in one secretly chosen row of each unit, so that a unit moves a histogram by one."""
        return self.column(name) if len(self.units) == self.height else self.column(name).gather(self._chosen_rows)

    @cached_property
    def _chosen_rows(self) -> Indices:
        return self.units.rows[self.units.starts + self.draws.row % self.units.sizes]

    def as_written(self, column: Column) -> Column:
        return column.model_copy(update=self.formats.get(column.name))

    def schema_as_written(self, schema: Schema) -> Schema:
        return schema.model_copy(update={"columns": (*map(self.as_written, schema.columns),)})

    def numbers(self, column: Column) -> Floats:
        """The column's number in `one_each`, or NaN."""
        if len(self.units) == self.height:
            return self.all_numbers(column)
        return self._parsed("numbers", column, self.one_each)

    def all_numbers(self, column: Column) -> Floats:
        """The column's number in each of the table's rows, or NaN."""
        return self._parsed("all numbers", column, self.column)

    def _parsed(self, slot: str, column: Column, cells: Callable[[str], pl.Series]) -> Floats:
        own = self.as_written(column)
        key = (own.name, own.date_order == "mdy" if own.kind == "date" else own.decimal or ".", own.may_be_boolean)
        return self.cached(
            slot, key, lambda: self.kept(lambda: repr((slot, key)), lambda: numbers_of(cells(own.name), own))
        )

    @staticmethod
    def kept(key: Callable[[], str], make: Callable[[], Floats]) -> Floats:
        """The result of `make`, which rows that last for one query alone keep on disk. `key` must determine it.

        It holds no reference to the rows, so that what they cache may hold it and still be freed with them.
        """
        return make()

    def places(self, column: Column) -> Floats:
        """The column's level in `one_each`."""
        if column.kind == "category":
            return places_of(self.one_each(column.name), column)
        return places_between(self.numbers(column), np.array(column.bins))

    def extremes(self, column: Column) -> Floats:
        """The least or the greatest number of each unit that has any, by a secret coin."""
        values = self.all_numbers(column)
        if len(self.units) < self.height:
            low, high = (end.reduceat(values[self.units.rows], self.units.starts) for end in (np.fmin, np.fmax))
            values = np.where(self.draws.extreme % 2, low, high)
        return values[~np.isnan(values)]

    def units_in(self, split: Split) -> Units:
        if isinstance(split, Everyone):
            return self.units

        def make() -> Units:
            count, index = place_of(split)
            return self.units.select(self.draws.groups(split.share, count) == index)

        return self.cached(f"units {split.name}", split, make)

    def encoded(self, schema: Schema) -> Encoded:
        def make() -> Encoded:
            cells = self.table.cells
            own = self.schema_as_written(schema)
            return Encoded(schema, encode(cells, own), outcomes_of(cells, own))

        return self.cached("encoded", schema, make)

    def scored(self, model: TableModel, split: Split) -> Scored:
        def make() -> Scored:
            units = self.units_in(split)
            encoded = self.encoded(model.schema)
            return Scored(model, units, model.scores(encoded.places[units.rows]), encoded.outcomes[units.rows])

        weights = {name: tensor.tobytes() for name, tensor in model.tensors().items()}
        return self.cached(split.name, (model.schema, split, weights), make)

    def cached(self, slot: str, key: Any, make: Callable[[], Any]) -> Any:
        """The result of `make`, which is kept in `slot` until that is asked for with another `key`."""
        if slot not in self._latest or self._latest[slot][0] != key:
            self._latest[slot] = key, make()
        return self._latest[slot][1]


class EncodedRows(PrivateRows):
    """Rows that are already encoded. They answer only queries about a model, on all their units."""

    def __init__(self, encoded: Encoded, units: Units) -> None:
        super().__init__(Table(pl.DataFrame()), units, lambda: np.zeros((0, 2), np.uint64), b"")
        self._encoded = encoded

    def encoded(self, schema: Schema) -> Encoded:
        return self._encoded

    def units_in(self, split: Split) -> Units:
        return self.units


def without_rows(columns: tuple[str, ...]) -> PrivateRows:
    """An empty table with these columns. A query on it gives the answer's width, or fails before any row is read."""
    table = Table(pl.DataFrame(schema=dict.fromkeys(columns, pl.String)))
    return PrivateRows(table, Units.of_rows(0), lambda: np.zeros((0, 2), np.uint64), bytes(32))
