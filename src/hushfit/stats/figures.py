"""Noisy figures, and the limits under which they were measured. All of it is covered by the charge."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hushfit.io.text import names_of
from hushfit.stats.numbers import CLEAR_OF_ZERO
from hushfit.table_model.queries.statistics import MISSING_NAME

OTHER_NAME = "(other)"
REMAINDERS_LEFT_OUT = (
    "Lines for (other), (missing) and outlying dates aren't shown where noise can't tell them from nothing."
)
_SEVERAL = "summary"
_TOTALS = ("count", "sum", "histogram", "top")

Group = str | tuple[str, ...] | None
Bounds = tuple[float, float] | tuple[str, str] | None


@dataclass(frozen=True)
class Figure:
    """A noisy value and its 95% interval. Each is None if the group is too small to tell, and text if it is a date.

    Attributes:
        value: The noisy value.
        low: The interval's lower end.
        high: The interval's upper end.
        group: The value or band of the column `by`. With several such columns, it is a tuple.
        key: The bin, the category or the quantile's level.
        statistic: The name of its statistic, such as "mean age".
    """

    value: float | str | None
    low: float | str | None
    high: float | str | None
    group: Group = None
    key: str | float | None = None
    statistic: str | None = None

    @property
    def labels(self) -> list[str]:
        """The value or band of each column in `by`, and then the key if there is one."""
        return names_of(self.group) + ([] if self.key is None else [str(self.key)])


@dataclass(kw_only=True)
class Measure:
    """One statistic of a result, with the limits that were used for it.

    Attributes:
        name: Such as "mean age" or "ratio cost per days".
        statistic: Such as "mean".
        column: The column that it is of.
        per: The column that a ratio divides by.
        mechanism: "gaussian", "laplace" or, for a quantile of one table, "exponential".
        bounds: The range that the values of `column` were clamped to.
        per_bounds: The same for `per`.
        max_rows: The most rows that one person counted as.
        clamped: A noisy count of the units that had a value clamped or were weighed down.
    """

    name: str
    statistic: str
    column: str | None
    per: str | None = None
    mechanism: str
    bounds: Bounds = None
    per_bounds: Bounds = None
    max_rows: int | None = None
    clamped: Figure | None = None

    @property
    def title(self) -> str:
        """What its figures' values are."""
        return "count" if self.statistic in ("histogram", "top") else self.name

    @property
    def key_title(self) -> str | None:
        """What its figures' keys are, if they have any."""
        return {"quantile": "q", "histogram": self.column, "top": self.column}.get(self.statistic)


def group_of(names: Sequence[str]) -> Group:
    """One name as it is, and several as a tuple, as the keys of a frame's groups are."""
    return tuple(names) if len(names) > 1 else next(iter(names), None)


@dataclass
class Answer:
    """Statistics' figures and the limits that were used."""

    figures: list[Figure] = field(default_factory=list)
    statistics: list[Measure] = field(default_factory=list)
    shares: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    by: Group = None
    outer_bands: dict[str, list[str]] = field(default_factory=dict)

    @property
    def statistic(self) -> str:
        """The kind of statistic, such as "mean", or "summary" if there are several."""
        return self._single("statistic") or _SEVERAL

    @property
    def column(self) -> str | None:
        """The column that a single statistic is of."""
        return self._single("column")

    @property
    def mechanism(self) -> str:
        """How the first statistic got its noise."""
        return self.statistics[0].mechanism

    @property
    def bounds(self) -> Bounds:
        """The range that a single statistic's values were clamped to."""
        return self._single("bounds")

    @property
    def max_rows(self) -> int | None:
        """The most rows that one person counted as."""
        return max((each.max_rows for each in self.statistics if each.max_rows), default=None)

    @property
    def clamped(self) -> Figure | None:
        """For a single statistic, a noisy count of the units that had a value clamped or were weighed down."""
        return self._single("clamped")

    def titles(self, measure: Measure) -> list[str]:
        """What the `labels` of a statistic's figures are.

        Args:
            measure: One of `statistics`.

        Returns:
            The columns in `by`, and then what the keys are, if the statistic has any.
        """
        return names_of(self.by) + names_of(measure.key_title)

    def _single(self, name: str) -> Any:
        return getattr(self.statistics[0], name) if len(self.statistics) == 1 else None


def without_empty_remainders(answer: Answer) -> list[Figure]:
    """The figures, but for those of an `(other)`, a `(missing)` or an outer band in which none shows anyone."""
    measures = {each.name: each for each in answer.statistics}

    def remainders(figure: Figure) -> set[tuple[str, str]]:
        named = zip(answer.titles(measures[str(figure.statistic)]), figure.labels, strict=True)
        return {
            (title, label)
            for title, label in named
            if label in (OTHER_NAME, MISSING_NAME, *answer.outer_bands.get(title, ()))
        }

    def shows_someone(figure: Figure) -> bool:
        if measures[str(figure.statistic)].statistic not in _TOTALS:
            return figure.value is not None
        value, high = float(figure.value or 0), float(figure.high or 0)
        return abs(value) > CLEAR_OF_ZERO * (high - value)

    occupied = set().union(*(remainders(figure) for figure in answer.figures if shows_someone(figure)))
    return [figure for figure in answer.figures if remainders(figure) <= occupied]


def count_figure(value: float, margin: float) -> Figure:
    return Figure(max(round(value), 0), max(math.floor(value - margin), 0), max(math.ceil(value + margin), 0))


def rounded_figure(value: float, low: float, high: float, group: Group = None) -> Figure:
    """Drops the digits that are far finer than the interval."""
    digits = 2 - math.floor(math.log10(max(high - low, 1e-300)))
    value, low, high = (round(float(end), digits) + 0.0 for end in (value, low, high))
    return Figure(value, low, high, group)


def shown(value: float | str | None) -> str:
    return f"{value:,.15g}" if isinstance(value, int | float) else str(value)
