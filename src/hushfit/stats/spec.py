"""A request for statistics, checked against a table's header. Reads no cell."""

import datetime
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import polars as pl
from pydantic import ValidationError

from hushfit.errors import InputError
from hushfit.io.cells import category_keys
from hushfit.io.text import fold_name
from hushfit.stats.request import PERIODS, STATISTICS, By, Request, read_by
from hushfit.table_model.description import MOST_LEVELS
from hushfit.table_model.identifiers import hint_for
from hushfit.table_model.schema import Column, Schema
from hushfit.table_model.vocabulary import answers_of

OF_NUMBERS = ("sum", "mean", "ratio", "quantile")
MOST_CELLS = 120_000
_MOST_GROUPS = 10_000
_MOST_SIDES = 4
_MOST_STATISTICS = 20
_MOST_ROWS = 2**24
_MOST_QUANTILES = 20
_MOST_TOP = 50
# What a statistic counts as in each group, in cells. A quantile has few figures, but scores many candidates.
_CELLS_OF_QUANTILES = 115
_LEARNED_CELLS = 25
_FEWEST_LEARNED_GROUPS = 3
_TAKERS = {
    "bounds": (*OF_NUMBERS, "histogram"),
    "bins": ("histogram",),
    "q": ("quantile",),
    "k": ("top",),
    "positive": ("share",),
    "per": ("ratio",),
    "per_bounds": ("ratio",),
}


@dataclass(frozen=True, kw_only=True)
class Statistic:
    """One statistic. What `column` and `per` leave open is learned. A sum or mean of a category is of its yeses."""

    kind: str
    column: Column | None = None
    per: Column | None = None
    positive: str | None = None
    counts_people: bool = False
    mechanism: str = "gaussian"
    q: tuple[float, ...] = (0.5,)
    k: int = 5
    bin_count: int | None = None
    is_text: bool = field(default=False, compare=False)

    @property
    def name(self) -> str:
        column = self.column.name if self.column else None
        per = f"per {self.per.name}" if self.per else None
        positive = self.positive and f"= {self.positive}"
        return " ".join(filter(None, [self.kind, column, per, positive]))

    @property
    def columns(self) -> list[Column]:
        return [column for column in (self.column, self.per) if column is not None]

    @property
    def cells(self) -> int:
        """How much each group adds to the size of the answer."""
        if self.column is not None and self.kind in ("histogram", "top"):
            return 2 + (len(self.column.categories or self.column.bins or ()) or self.bin_count or _LEARNED_CELLS)
        return _CELLS_OF_QUANTILES if self.kind == "quantile" else 1

    def setting(self, name: str, *values: str) -> str:
        """How to give this statistic a setting. Options such as `--bounds` don't reach one that is a text."""
        if self.is_text:
            return f"{name}={','.join(values)} after that statistic's column"
        return " ".join([f"--{name.replace('_', '-')}", *values])

    def bounds_setting(self, column: Column) -> str:
        """How to declare the bounds of one of its columns."""
        if column.kind == "date":
            return "its bounds in a --schema"
        return self.setting("per_bounds" if self.per and self.per.name == column.name else "bounds", "LOW", "HIGH")


@dataclass(frozen=True)
class Grouping:
    """A column to group by: by value if it is a category, and in bands if it has `bins` or a `rule`.

    Otherwise noisy answers decide between the two. The `rule` is "bands", or a period of the calendar.
    """

    column: Column
    rule: str | None = None

    @property
    def declared_width(self) -> int | None:
        """The most groups that it has, unless they are learned."""
        levels = self.column.categories or self.column.bins
        return len(levels) + 2 if levels else None


@dataclass(frozen=True, kw_only=True)
class StatisticSpec:
    """Statistics as they were asked for, all public. They share their groups, and `max_rows` if that is learned.

    With `sums_only`, all of them are worked out from sums with Gaussian noise, which is all that a federation has.
    """

    statistics: tuple[Statistic, ...]
    by: tuple[Grouping, ...] = ()
    unit: str | None = None
    max_rows: int | None = 1
    sums_only: bool = False

    @property
    def columns(self) -> list[Column]:
        return [*(column for each in self.statistics for column in each.columns), *(each.column for each in self.by)]

    @property
    def most_groups(self) -> int:
        return min(_MOST_GROUPS, MOST_CELLS // sum(each.cells for each in self.statistics))

    def from_sums(self) -> "StatisticSpec":
        statistics = tuple(replace(each, mechanism="gaussian") for each in self.statistics)
        return replace(self, statistics=statistics, sums_only=True)

    def check_groups(self, count: int) -> None:
        if count > self.most_groups:
            raise InputError(
                f"That makes {count:,} groups or more, and the most for these statistics is {self.most_groups:,}. "
                "Leave out a --by, or declare fewer bands, bins or categories. Nothing was charged."
            )


class Header(Protocol):
    """The part of a table that is public."""

    def column(self, name: str, /) -> str:
        """The table's own spelling of a column's name."""


def ask(
    table: Header,
    schema: Schema,
    requests: Sequence[Request],
    *,
    by: Sequence[str] = (),
    unit: str | None = None,
    max_rows: int | None = None,
    mechanism: str | None = None,
) -> StatisticSpec:
    """The `StatisticSpec` for these options, which outrank the schema.

    `unit` is the table's own name for the column, or None for rows.
    """
    check_requests(requests, by)
    if mechanism not in (None, "gaussian", "laplace"):
        raise InputError(f"--mechanism is gaussian or laplace, not {mechanism!r}.")
    if mechanism is not None and all(request.statistic == "quantile" for request in requests):
        raise InputError("--mechanism has no meaning for quantile. Leave it out.")
    if max_rows is not None and unit is None:
        raise InputError("--max-rows limits the rows of one person, so it needs --unit COL.")

    statistics = _sharing_bounds([_statistic(table, schema, request, unit, mechanism) for request in requests])
    if len({each.name for each in statistics}) < len(statistics):
        raise InputError("A statistic is asked for twice. Ask once, with all its quantiles or bins.")
    groupings = [_grouping(table, schema, read_by(text, lambda name: _has_column(table, name))) for text in by]
    _check_sides([each.column.name for each in groupings], statistics, unit)
    # A training run learns a typical large person, which is too low a limit for totals.
    rows = _whole("--max-rows", max_rows, _MOST_ROWS) or (None if schema.learned_by else schema.rows_per_unit)
    counts_each_once = unit is None or (not by and all(each.counts_people for each in statistics))
    spec = StatisticSpec(
        statistics=statistics, by=tuple(groupings), unit=unit, max_rows=1 if counts_each_once else rows
    )
    spec.check_groups(math.prod(each.declared_width or _FEWEST_LEARNED_GROUPS for each in groupings))
    return spec


def check_requests(requests: Sequence[Request], by: Sequence[str]) -> None:
    """Refuses what is wrong whatever the table."""
    if not 0 < len(requests) <= _MOST_STATISTICS:
        raise InputError(f"Ask for 1 to {_MOST_STATISTICS} statistics at once.")
    if len(by) > _MOST_SIDES:
        raise InputError(f"Give --by at most {_MOST_SIDES} columns.")
    for request in requests:
        _check_options(request)


def _check_options(request: Request) -> None:
    statistic = request.statistic
    if statistic not in STATISTICS:
        raise InputError(f"There is no statistic {statistic!r}. Choose one of {', '.join(STATISTICS)}.")
    for option, takers in _TAKERS.items():
        if getattr(request, option) is not None and statistic not in takers:
            remedy = "For groups in bands, write 'age=18,40,65' in --by." if option == "bins" else "Leave it out."
            raise InputError(f"--{option.replace('_', '-')} has no meaning for {statistic}. {remedy}")
    q = request.q
    if q is not None and not (0 < len(q) <= _MOST_QUANTILES and all(0 < level < 1 for level in q)):
        raise InputError(f"Give 1 to {_MOST_QUANTILES} values of --q, each above 0 and under 1. The median is 0.5.")
    if request.column is None and statistic != "count":
        raise InputError(f"Name the column to take the {statistic} of.")
    if request.per is None and statistic == "ratio":
        raise InputError("A ratio divides one column's sum by another's. Name the divisor with --per COL.")


def _statistic(table: Header, schema: Schema, request: Request, unit: str | None, mechanism: str | None) -> Statistic:
    kind = request.statistic
    name, per = (None if given is None else table.column(str(given)) for given in (request.column, request.per))
    if unit is not None and unit in (name, per) and kind != "count":
        raise InputError(f"{unit!r} says whose each row is, so it can only be counted. Choose another column.")
    if per is not None and per == name:
        raise InputError(f"The ratio of {name!r} to itself is 1. Choose another --per.")
    bins = request.bins
    edges = None if isinstance(bins, numbers.Number) else bins
    return Statistic(
        kind=kind,
        column=None if name is None else _column(_declared(schema, name), kind, request.bounds, bins, edges),
        per=None if per is None else _column(_declared(schema, per), kind, request.per_bounds, None, None),
        positive=_positive(request.positive),
        counts_people=name is not None and name == unit,
        mechanism="exponential" if kind == "quantile" else mechanism or "gaussian",
        q=tuple(sorted({float(level) for level in request.q or (0.5,)})),
        k=_whole("--k", request.k, _MOST_TOP) or 5,
        bin_count=_whole("--bins", bins, MOST_LEVELS - 1) if edges is None else None,
        is_text=request.is_text,
    )


def _positive(value: object) -> str | None:
    if value is None:
        return None
    text = str(value).encode(errors="replace").decode()
    if category_keys(pl.Series([text]))[0] is None:
        raise InputError("--positive spells a missing value, which is neither a yes nor a no. Use count or histogram.")
    return text


def _sharing_bounds(statistics: list[Statistic]) -> tuple[Statistic, ...]:
    """The statistics, with the bounds that one declares for a column given to those that have none."""
    declared = {column.name: column.bounds for each in statistics[::-1] for column in each.columns if column.bounds}

    def bounded(column: Column | None) -> Column | None:
        if column is None or column.bounds or column.kind == "category" or column.name not in declared:
            return column
        return column.knowing(bounds=declared[column.name])

    return tuple(replace(each, column=bounded(each.column), per=bounded(each.per)) for each in statistics)


def _declared(schema: Schema, name: str) -> Column:
    said = (column for column in schema.columns if fold_name(column.name) == fold_name(name))
    column = next((column for column in said if column.kind != "dropped"), Column(name=name))
    return column.knowing(name=name, shares=None)


def _column(column: Column, statistic: str, bounds: object, bins: object, edges: object) -> Column:
    if statistic in ("count", "share", "top"):
        return _as_category(column)
    if column.kind == "category":
        is_yes_no = np.isfinite(answers_of(pl.Series(column.categories or (), dtype=pl.String))).all()
        has_meaning = statistic == "histogram" or (is_yes_no and statistic != "quantile")
        if not has_meaning or bounds is not None or bins is not None:
            raise InputError(f"The schema says that {column.name!r} holds categories. Use top, or a plain histogram.")
        return _as_category(column)
    if column.kind == "date" and statistic in ("sum", "ratio"):
        raise InputError(f"{column.name!r} holds dates, which have no sum. Use mean or quantile.")
    if bounds is not None and edges is not None:
        raise InputError("The edges in --bins already say where the values lie. Leave out --bounds.")
    if column.kind == "date" and (bounds is not None or edges is not None):
        raise InputError(f"{column.name!r} holds dates. Declare its bounds or bins in the schema, as 2024-01-31.")
    if statistic in ("sum", "ratio"):
        column = column.knowing(kind="number")
    if bounds is not None or bins is not None:
        try:
            column = column.knowing(bounds=column.bounds if bounds is None else bounds, bins=edges)
        except (ValidationError, ValueError):
            raise InputError(
                f"--bounds takes two numbers, and --bins up to {MOST_LEVELS}. They must rise, and stay under 1e19."
            ) from None
    if column.bounds is not None:
        low, high = column.bounds
        if high - low < 1e-12 * max(-low, high, 1e-9):
            raise InputError(f"The bounds of {column.name!r} are too close together to compute with. Widen them.")
    return column


def _grouping(table: Header, schema: Schema, by: By) -> Grouping:
    column = _declared(schema, table.column(by.column))
    if by.edges is None and by.rule is None:
        # A model's bins are too many and too odd for a table, and a code's size means nothing.
        column = column.knowing(bins=None) if schema.learned_by else column
        is_code = column.kind is None and hint_for(column.name) is not None
        return Grouping(_as_category(column) if is_code or column.kind == "category" else column)
    if by.rule == "values":
        return Grouping(_as_category(column))
    of_dates = by.rule in PERIODS or isinstance((by.edges or [None])[0], datetime.date)
    kind = column.kind if by.rule == "bands" else "date" if of_dates else "number"
    if column.kind == "category" or column.kind not in (None, kind):
        raise InputError(f"The schema says that {column.name!r} is a {column.kind}, so it can't have those bands.")
    try:
        return Grouping(column.knowing(kind=kind, bins=by.edges), by.rule)
    except (ValidationError, ValueError):
        raise InputError(f"--by takes up to {MOST_LEVELS} edges. They must rise, and be under 1e19 in size.") from None


def _check_sides(names: list[str], statistics: Sequence[Statistic], unit: str | None) -> None:
    if len(set(names)) < len(names):
        raise InputError("--by names a column twice. Name each once.")
    # A sum by the column's own bands says something, and its histogram doesn't.
    counted = {each.column.name for each in statistics if each.column and each.kind in ("histogram", "top", "share")}
    for name in names:
        if name == unit or name in counted:
            raise InputError(f"{name!r} can't be the groups as well as the column or the unit. Choose another --by.")


def _has_column(table: Header, name: str) -> bool:
    try:
        table.column(name)
    except InputError:
        return False
    return True


def _as_category(column: Column) -> Column:
    """A statistic counts whole values, so groups of codes are no use to it."""
    return Column(name=column.name, kind="category", categories=None if column.prefix else column.categories or None)


def _whole(option: str, value: object, most: int) -> int | None:
    if value is None:
        return None
    if not (isinstance(value, numbers.Integral) and 1 <= int(value) <= most):
        raise InputError(f"{option} must be a whole number from 1 to {most:,}.")
    return int(value)
