"""The queries of `hushfit stats`: totals by group and cell, and choices among them.

All of them read a `Tabulation`, in which a unit's weights add up to at most `max_rows` over all groups and cells. That
bounds its effect in L1, and so in L2, which is what lets all groups share one privacy cost.
"""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, model_validator

from hushfit.io.cells import category_keys
from hushfit.io.keys import with_both_spellings
from hushfit.io.text import per_distinct
from hushfit.privacy.units import Indices
from hushfit.system.wire import Array, Message
from hushfit.table_model.encoding import Floats
from hushfit.table_model.queries.definitions import Query
from hushfit.table_model.queries.rows import PrivateRows, Rows
from hushfit.table_model.schema import Column
from hushfit.table_model.vocabulary import answers_of

MISSING_NAME = "(missing)"
# Each unit's part of a cell is cut to a whole number of steps, so that adding up to 2²⁷ units is exact.
_STEPS = 2**26
# Outweighs the rounding within one unit's rows, and in the scores of a quantile.
_ROUNDING = 1 + 1e-6
# Keeps a unit's number times the number of cells within 64 bits.
_MOST_CELLS = 2**24
# Among cuts that are out of order, NumPy's search for a value depends on the value before it.
_Rising = Annotated[tuple[float, ...], AfterValidator(lambda cuts: tuple(sorted(cuts)))]


class YesNo(Message):
    """A column read as 1 for yes and 0 for no. With `positive`, that value is a yes and every other a no."""

    name: str
    positive: str | None = None


Numeric = Column | YesNo


def _numbers(rows: PrivateRows, column: Numeric) -> Floats:
    if isinstance(column, YesNo):
        return answers_of(rows.table.cells[column.name], column.positive)
    return rows.all_numbers(column)


class Partition(Message):
    """A rule that gives each row a place, from that row alone. A row whose place is `width` or more is left out."""

    @property
    def width(self) -> int:
        return 1

    def places(self, rows: PrivateRows) -> Indices:
        raise NotImplementedError


class EveryRow(Partition):
    """One place for all rows."""

    kind: Literal["every row"] = "every row"

    def places(self, rows: PrivateRows) -> Indices:
        return np.zeros(rows.height, dtype=np.int64)


class HasValue(Partition):
    """One place for the rows in which the column isn't missing."""

    kind: Literal["has value"] = "has value"
    column: str

    def places(self, rows: PrivateRows) -> Indices:
        return category_keys(rows.column(self.column)).is_null().to_numpy().astype(np.int64)


class ByCategory(Partition):
    """A place for each of `names`, and if `with_other` a last one for all other values."""

    kind: Literal["by category"] = "by category"
    column: str
    names: tuple[str, ...]
    with_other: bool = False

    @property
    def width(self) -> int:
        return len(self.names) + 1 if self.with_other else len(self.names)

    def places(self, rows: PrivateRows) -> Indices:
        of_missing = self._places(pl.Series([None], dtype=pl.String)).item()
        return per_distinct(rows.column(self.column), self._places).fill_null(of_missing).to_numpy()

    def _places(self, cells: pl.Series) -> pl.Series:
        names = pl.Series(self.names, dtype=pl.String)
        by_key = with_both_spellings({key: place for place, key in enumerate(_keys(names))})
        by_spelling = {key: place for place, key in enumerate(code_keys(names))}
        otherwise = _keys(cells).replace_strict(by_key, default=len(names), return_dtype=pl.Int64)
        return code_keys(cells).replace_strict(by_spelling, default=otherwise, return_dtype=pl.Int64)


def code_keys(texts: pl.Series) -> pl.Series:
    """Category keys in which a number keeps its digits as written, since 250.1 and 250.10 can be different codes."""
    is_number = texts.str.contains(r"^[0-9]+(\.[0-9]+)?$").fill_null(False)
    return texts.zip_with(is_number, _keys(texts))


def _keys(texts: pl.Series) -> pl.Series:
    return category_keys(texts).fill_null(MISSING_NAME)


class ByBin(Partition):
    """A place for each bin between `edges`, one past each end, and a last one for cells that hold no number.

    A bin holds its lower edge. If `closed`, the last bin also holds its upper one. Unless `with_missing`, cells that
    hold no number are left out.
    """

    kind: Literal["by bin"] = "by bin"
    column: Numeric
    edges: Annotated[_Rising, Field(min_length=1)]
    closed: bool
    with_missing: bool = True

    @property
    def width(self) -> int:
        return len(self.edges) + (2 if self.with_missing else 1)

    def places(self, rows: PrivateRows) -> Indices:
        values = _numbers(rows, self.column)
        places = np.searchsorted(self.edges, values, side="right")
        if self.closed:
            places[values == self.edges[-1]] -= 1
        return np.where(np.isnan(values), len(self.edges) + 1, places)


class ByInterval(Partition):
    """A place for each interval that `cuts` divide the line into. Rows that hold no number are left out."""

    kind: Literal["by interval"] = "by interval"
    column: Numeric
    cuts: _Rising = ()

    @property
    def width(self) -> int:
        return len(self.cuts) + 1

    def places(self, rows: PrivateRows) -> Indices:
        values = _numbers(rows, self.column)
        return np.where(np.isnan(values), self.width, np.searchsorted(self.cuts, values))


class Crossed(Partition):
    """A place for each combination of the places of `sides`, with the last side changing fastest.

    A row that any side leaves out is left out.
    """

    kind: Literal["crossed"] = "crossed"
    sides: tuple["AnyPartition", ...]

    @property
    def width(self) -> int:
        return math.prod(side.width for side in self.sides)

    def places(self, rows: PrivateRows) -> Indices:
        places = EveryRow().places(rows)
        is_in = np.ones(len(places), dtype=bool)
        for side in self.sides:
            own = side.places(rows)
            is_in &= own < side.width
            places = places * side.width + own
        return np.where(is_in, places, self.width)


# The rules that a query can hold, which are all that a federation's site can be sent.
AnyPartition = Annotated[EveryRow | HasValue | ByCategory | ByBin | ByInterval | Crossed, Field(discriminator="kind")]
Crossed.model_rebuild()


@dataclass(frozen=True)
class Contributions:
    """The unit and the cell of each row that counts. A unit with over `max_rows` of them has each weighed down."""

    owners: Indices
    cells: Indices
    shape: tuple[int, ...]
    max_rows: int

    @property
    def weighed_down(self) -> NDArray[np.bool_]:
        return np.bincount(self.owners)[self.owners] > self.max_rows

    def totals(self, values: Floats | float = 1.0) -> Floats:
        """The exact weighted sum of `values` in each cell. They are clamped to ±1, and none may be NaN."""
        size = math.prod(self.shape)
        shares = np.clip(values, -1, 1) / np.maximum(np.bincount(self.owners)[self.owners], self.max_rows)
        pairs, pair_of_row = np.unique(self.owners * size + self.cells, return_inverse=True)
        steps = np.trunc(np.bincount(pair_of_row, shares, len(pairs)) * _STEPS)
        totals = np.bincount(pairs % size, steps, size).astype(np.float64)
        return totals.reshape(self.shape) * (self.max_rows / _STEPS)


class Tabulation(Message):
    """A table of `groups` by `cells`, to which a unit gives a weight of at most `max_rows` in all.

    With `once_per_group`, a unit counts only in its lowest cell of each group, so the table counts people and not rows.
    The order of a unit's rows decides nothing, since in a database it can depend on other people.
    """

    groups: AnyPartition
    cells: AnyPartition
    max_rows: Annotated[int, Field(ge=1)]
    once_per_group: bool = False

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if math.prod(self.shape) > _MOST_CELLS:
            raise ValueError("the table has too many cells")
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return self.groups.width, self.cells.width

    @property
    def bound(self) -> float:
        """The most that one unit moves the totals, in L1."""
        return self.max_rows * _ROUNDING

    def contributions(self, rows: PrivateRows) -> tuple[Contributions, NDArray[np.bool_]]:
        """The rows that count, and a mask that picks them out of the table."""

        def make() -> tuple[Contributions, NDArray[np.bool_]]:
            groups = self.groups.places(rows)
            cells = self.cells.places(rows)
            used = (groups >= 0) & (groups < self.groups.width) & (cells >= 0) & (cells < self.cells.width)
            if self.once_per_group:
                counted = np.flatnonzero(used)
                counted = counted[np.argsort(cells[counted], kind="stable")]
                firsts = np.unique(rows.owners[counted] * self.groups.width + groups[counted], return_index=True)[1]
                used[np.delete(counted, firsts)] = False
            places = groups[used] * self.cells.width + cells[used]
            return Contributions(rows.owners[used], places, self.shape, self.max_rows), used

        return rows.cached("contributions", self, make)

    @property
    def of_every_row(self) -> Self:
        """The tabulation for a query that reads values, for which no one row can stand for its unit."""
        return self.model_copy(update={"once_per_group": False})

    def weights(self, rows: PrivateRows) -> Floats:
        """The exact weight in each cell, with a line for each group."""
        return rows.cached("weights", self, lambda: self.contributions(rows)[0].totals())


class Totals(Query):
    """A query for a tabulation's totals, group after group. Its bound holds in L1 too, so Laplace noise suits it."""

    is_tally: ClassVar[bool] = False
    tabulation: Tabulation

    @property
    def bound(self) -> float:
        return self.tabulation.bound


def _distinct_in_each_line(places: np.ndarray) -> np.ndarray:
    """A cell that was asked for twice would double a unit's effect."""
    if (places < 0).any() or (np.diff(np.sort(places, axis=1), axis=1) == 0).any():
        raise ValueError("each line must hold different places")
    return places


class Counts(Totals):
    """The weight in each cell, or in just those that `only` lists for each group."""

    kind: Literal["counts"] = "counts"
    only: Annotated[Array, AfterValidator(_distinct_in_each_line)] | None = None

    def exact(self, rows: PrivateRows) -> np.ndarray:
        weights = self.tabulation.weights(rows)
        return (weights if self.only is None else np.take_along_axis(weights, self.only, axis=1)).ravel()


class Sums(Totals):
    """The sum of (value − `centre`) / `size` in each cell. Values are clamped to `bounds`, and the results to ±1."""

    kind: Literal["sums"] = "sums"
    column: Numeric
    bounds: tuple[float, float]
    centre: float
    size: Annotated[float, Field(gt=0)]

    def exact(self, rows: PrivateRows) -> np.ndarray:
        contributions, used = self.tabulation.of_every_row.contributions(rows)
        values = _numbers(rows, self.column)[used].clip(*self.bounds)
        return contributions.totals(np.nan_to_num((values - self.centre) / self.size)).ravel()


class ClampedUnits(Query):
    """The number of units that are weighed down, or that have a value outside its column's range in `limits`."""

    is_tally: ClassVar[bool] = False
    kind: Literal["clamped units"] = "clamped units"
    tabulation: Tabulation
    limits: tuple[tuple[Numeric, tuple[float, float]], ...] = ()

    def exact(self, rows: PrivateRows) -> np.ndarray:
        contributions, used = (self.tabulation.of_every_row if self.limits else self.tabulation).contributions(rows)
        changed = contributions.weighed_down
        for column, (low, high) in self.limits:
            values = _numbers(rows, column)[used]
            changed = changed | (values < low) | (values > high)
        return np.array([len(np.unique(contributions.owners[changed]))], dtype=np.float64)


class Selection(Message):
    """A query for the best candidate in each group. Its exact answer has a line of scores for each group.

    Privacy claim: a unit moves the scores of line i by at most bᵢ, where the bᵢ add up to at most `bound`.
    `is_monotonic` says that adding a unit lowers no score.
    """

    is_monotonic: ClassVar[bool] = False
    tabulation: Tabulation

    @property
    def bound(self) -> float:
        return self.tabulation.bound

    def weights(self, rows: Rows) -> Floats:
        return rows.total(Counts(tabulation=self.tabulation)).reshape(self.tabulation.shape)

    def exact(self, rows: Rows) -> Floats:
        raise NotImplementedError


class Commonest(Selection):
    """The heaviest of each group's `candidates`, which are places of cells."""

    is_monotonic: ClassVar[bool] = True
    candidates: Array

    def exact(self, rows: Rows) -> Floats:
        return np.take_along_axis(self.weights(rows), self.candidates, axis=1)


class Quantile(Selection):
    """The cell that holds the rank `offset` past that of the quantile at `level`."""

    level: Annotated[float, Field(gt=0, lt=1)]
    offset: float = 0

    @property
    def bound(self) -> float:
        return self.tabulation.bound * max(self.level, 1 - self.level)

    def exact(self, rows: Rows) -> Floats:
        return quantile_scores(self.weights(rows), self.level, self.offset)


def quantile_scores(weights: Floats, level: float, offset: float) -> Floats:
    """Each candidate's score: minus the weight by which it misses the rank that lies `offset` past the quantile's.

    `weights` has a line for each group and an entry for each candidate. Some candidate always scores 0, ties or not.
    Adding weight w to a line moves its scores by at most w · max(level, 1 − level).
    """
    running = np.cumsum(weights, axis=1)
    past = running[:, :-1] - level * running[:, -1:] - offset
    return -np.maximum(np.pad(np.maximum(-past, 0), ((0, 0), (0, 1))), np.pad(past, ((0, 0), (1, 0))))
