"""The base class of queries, and the queries about a table's units and columns.

A query is plain data, so it can be sent to a site that doesn't trust the asker. Privacy claim: whatever its fields
hold, adding or removing a unit moves its exact answer by at most `bound` in L2 norm.
"""

import functools
from typing import Annotated, ClassVar, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from hushfit.io.cells import category_keys, count_shapes, spellings
from hushfit.system.wire import Array, Message
from hushfit.table_model.description import MOST_LEVELS
from hushfit.table_model.encoding import Floats, level_weights
from hushfit.table_model.model import moderate
from hushfit.table_model.prefixes import keys_of
from hushfit.table_model.queries.rows import PrivateRows, Rows
from hushfit.table_model.schema import Column, Prefix, Schema
from hushfit.table_model.vocabulary import INITIALS, KEYS, SPELLINGS, beginning_places, events_of, spelling_places

MISSING = ""
_LONGEST_CATEGORY = 200


@functools.lru_cache(maxsize=2)
def _schema_from(text: str) -> Schema:
    return Schema.model_validate_json(text)


def _complete(schema: Schema) -> Schema:
    if not schema.is_complete:
        raise ValueError("the schema leaves something open")
    if not schema.task_fits_target:
        raise ValueError("the task doesn't fit its target's column")
    return schema


# Sent as text, so that the same schema isn't checked again at every step.
CompleteSchema = Annotated[
    Schema,
    BeforeValidator(lambda value: _schema_from(value) if isinstance(value, str) else value),
    AfterValidator(_complete),
    PlainSerializer(lambda schema: schema.model_dump_json()),
]
Tensors = dict[str, Annotated[Array, AfterValidator(moderate)]]
Cuts = Annotated[tuple[float, ...], Field(max_length=MOST_LEVELS)]
Size = Annotated[float, Field(gt=1e-9, lt=1e12)]


class Query(Message):
    """A function of the rows whose L2 sensitivity is `bound`.

    `is_tally` says that the answer is a histogram in which each unit fills at most one cell. `is_gradient` says that
    it is too long for OpenDP's exact sampler, and gets the noise that gradients do.
    """

    is_tally: ClassVar[bool] = True
    is_gradient: ClassVar[bool] = False

    @property
    def bound(self) -> float:
        return 1.0

    def exact(self, rows: PrivateRows) -> np.ndarray:
        """The answer on some whole units."""
        raise NotImplementedError

    def on(self, rows: Rows) -> np.ndarray:
        """The exact answer on a table of any size, which for most queries is the sum of its parts' answers."""
        return rows.total(self)


class UnitCount(Query):
    """The number of units."""

    kind: Literal["unit count"] = "unit count"

    def exact(self, rows: PrivateRows) -> np.ndarray:
        return np.array([len(rows.units)])


class UnitSizes(Query):
    """A histogram of units by their number of rows: up to 1, 2, 4, 8 and so on."""

    kind: Literal["unit sizes"] = "unit sizes"

    def exact(self, rows: PrivateRows) -> np.ndarray:
        return np.bincount(np.minimum(np.ceil(np.log2(rows.units.sizes)).astype(int), 20), minlength=21)


class Shapes(Query):
    """A histogram of the `Shape` of a column's cells, on one row of each unit."""

    kind: Literal["shapes"] = "shapes"
    column: str

    def exact(self, rows: PrivateRows) -> np.ndarray:
        return count_shapes(rows.one_each(self.column))


class DistinctValues(Query):
    """The number of different values in a column, on one row of each unit."""

    kind: Literal["distinct values"] = "distinct values"
    column: str

    def keys(self, rows: PrivateRows) -> pl.Series:
        return category_keys(rows.one_each(self.column))

    def exact(self, rows: Rows) -> np.ndarray:
        return np.array([sum(counts.height for counts in rows.key_counts(self))])

    def on(self, rows: Rows) -> np.ndarray:
        return self.exact(rows)


class Levels(Query):
    """A histogram of a column's categories or nearest bins, on one row of each unit."""

    kind: Literal["levels"] = "levels"
    column: Column

    def exact(self, rows: PrivateRows) -> np.ndarray:
        if not self.column.has_levels:
            raise ValueError("The column has neither bins nor categories.")
        places = rows.places(self.column)
        return np.bincount(places.round().astype(int), minlength=self.column.levels)


class Ranges(Query):
    """A histogram of a column's numbers between `cuts`, and then of its missing cells, on one row of each unit."""

    kind: Literal["ranges"] = "ranges"
    column: Column
    cuts: Cuts

    def exact(self, rows: PrivateRows) -> np.ndarray:
        return tally(rows.numbers(self.column), np.sort(self.cuts))


class Spellings(Query):
    """A histogram of a column's public `SPELLINGS`, other values and missing cells, on one row of each unit."""

    kind: Literal["spellings"] = "spellings"
    column: str

    def exact(self, rows: PrivateRows) -> np.ndarray:
        return np.bincount(spelling_places(rows.one_each(self.column)), minlength=len(SPELLINGS) + 2)


class Beginnings(Query):
    """A histogram of a column on the public cells of `beginning_places`, on one row of each unit."""

    kind: Literal["beginnings"] = "beginnings"
    column: str

    def exact(self, rows: PrivateRows) -> np.ndarray:
        return np.bincount(beginning_places(rows.one_each(self.column)), minlength=len(KEYS) + len(INITIALS) + 2)


class EventTimes(Query):
    """A histogram between `cuts` of censored times, one of events' times, and the count of units that have neither."""

    kind: Literal["event times"] = "event times"
    column: Column
    event: str
    positive: str | None
    cuts: Cuts

    def exact(self, rows: PrivateRows) -> np.ndarray:
        times = rows.numbers(self.column)
        events = events_of(rows.one_each(self.event), self.positive)
        cuts = np.sort(self.cuts)
        counts = np.concatenate([tally(times[(times >= 0) & (events == seen)], cuts)[:-1] for seen in (0, 1)])
        return np.append(counts, len(times) - counts.sum())


class ExtremeRanges(Query):
    """A histogram between `cuts` of each unit's least or greatest number. A random row would hide busy units' tails."""

    kind: Literal["extreme ranges"] = "extreme ranges"
    column: Column
    cuts: Cuts

    def exact(self, rows: PrivateRows) -> np.ndarray:
        return tally(rows.extremes(self.column), np.sort(self.cuts))[:-1]


class KeyCounts(Message):
    """A histogram whose cells aren't public: the column's values, as keys, as groups or as `spelt`."""

    kind: Literal["keys"] = "keys"
    column: str
    spelt: bool
    prefix: Prefix = None

    def keys(self, rows: PrivateRows) -> pl.Series:
        cells = rows.one_each(self.column)
        texts = (spellings(cells) if self.spelt else keys_of(cells, self.prefix)).fill_null(MISSING)
        return texts.filter(texts.str.len_chars() <= _LONGEST_CATEGORY)

    def exact(self, rows: PrivateRows) -> dict[str, int]:
        return dict(next(rows.key_counts(self)).iter_rows())


def tally(values: Floats, cuts: Floats) -> NDArray[np.int64]:
    """Counts in the cells that `cuts` divide the line into, then the count of NaN. A value falls in one cell."""
    cells = np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values, side="right"))
    return np.bincount(cells, minlength=len(cuts) + 2)


class BlendedLevels(Query):
    """`Levels` with each number divided between the two bins beside it, as in learned shares. The parts add up to 1."""

    is_tally: ClassVar[bool] = False
    column: Column

    def exact(self, rows: PrivateRows) -> np.ndarray:
        places = rows.places(self.column)
        return level_weights(places, self.column.levels)


class OwnFormat(Message):
    """A request that each site learn for itself, with noise, how its cells like 1.234 or 03/04/2020 are meant."""

    kind: Literal["own format"] = "own format"
    column: str
