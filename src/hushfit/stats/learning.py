"""Learning with noise what statistics leave open. Each fact is paid for once, however many of them need it."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
import polars as pl

from hushfit.io.cells import Shape
from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import RAREST_KEY, Noisy
from hushfit.stats.figures import OTHER_NAME
from hushfit.stats.spec import Statistic, StatisticSpec
from hushfit.table_model.profile.formats import format_is_open, merge_booleans, merge_spellings, with_format
from hushfit.table_model.profile.limits import MOST_BOUNDS_SHARE, NothingFound, Range, learn_range, most_rows
from hushfit.table_model.queries.backend import ProfileBackend
from hushfit.table_model.queries.definitions import MISSING, KeyCounts, Shapes
from hushfit.table_model.queries.statistics import (
    MISSING_NAME,
    ByBin,
    Counts,
    HasValue,
    Numeric,
    Tabulation,
    YesNo,
    code_keys,
)
from hushfit.table_model.schema import Column
from hushfit.table_model.vocabulary import answers_of

ONLY_ZEROS = (0, 0)
# Shares of the charge. Whatever isn't needed goes to the answer.
FORMAT_SHARE = 0.05
ROWS_SHARE = 0.12
CATEGORIES_SHARE = 0.25
# Of what the groups leave, the most that is spent on the limits and the categories of all statistics.
_MOST_FOR_LEARNING = 0.65
# Ranks suffer more from the noise that a high limit on rows brings than from weighing down a few people.
_ROWS_KEPT_FOR_RANKS = 0.97
_MOST_OTHER_ANSWERS = 0.1
_CLEARLY = 5  # In deviations of one count. The test compares two, and a false alarm wastes the charge.


def thrift(spec: StatisticSpec, left: float) -> float:
    """The factor by which the shares shrink, so that many statistics still leave a part of `left` for their answers."""
    needs = {("rows", ""): ROWS_SHARE} if spec.max_rows is None else {}
    if spec.sums_only:
        shares = (each.column for each in spec.statistics if each.kind == "share" and each.positive is None)
        needs |= {("answers", each.name): FORMAT_SHARE for each in shares if each and not lists_answers(each)}
    for statistic in (each for each in spec.statistics if each.kind not in ("count", "share")):
        for column in statistic.columns:
            if format_is_open(column):
                needs["format", column.name] = FORMAT_SHARE
            if column.kind == "category":
                if column.categories is None and statistic.kind in ("histogram", "top"):
                    needs["categories", column.name] = CATEGORIES_SHARE
            elif needs_range(statistic, column):
                needs["range", column.name] = MOST_BOUNDS_SHARE
    return min(1, _MOST_FOR_LEARNING * left / sum(needs.values())) if needs else 1


def needs_range(statistic: Statistic, column: Column) -> bool:
    return column.bounds is None and not (statistic.kind == "histogram" and column.bins)


def lists_answers(column: Column) -> bool:
    """Whether a column has declared categories, and each says yes or no."""
    return bool(column.categories and np.isfinite(answers_of(pl.Series(column.categories))).all())


def halves_of(column: Numeric) -> Counts:
    """Of the filled cells, with a weight of 1 for each unit: those under a half, the others, and the unreadable."""
    cells = ByBin(column=column, edges=(0.5,), closed=False)
    return Counts(tabulation=Tabulation(groups=HasValue(column=column.name), cells=cells, max_rows=1))


def tolerated_others(noes: float, yeses: float) -> float:
    """How many may say neither yes nor no. Among "No" and "<30", or "F" and "M", they would be the missing yeses."""
    return min(_MOST_OTHER_ANSWERS * (noes + yeses), max(min(noes, yeses), RAREST_KEY - 1))


class Learner:
    """Asks `backend` about a table's columns, and remembers the answers.

    Privacy claim: each query is paid for from `privacy_filter`. All else is post-processing of the answers.
    """

    def __init__(self, backend: ProfileBackend, privacy_filter: PrivacyFilter) -> None:
        self.backend = backend
        self.privacy_filter = privacy_filter
        self.thrift = 1.0
        self.notes: list[str] = []
        self._shapes: dict[str, Noisy] = {}
        self._values: dict[str, dict[str, float]] = {}
        self._ranges: dict[tuple[str, str | None], Range | None] = {}
        self._halves: dict[str, Noisy] = {}

    def take(self, share: float, purpose: str) -> PrivacyCost:
        # Noise can make a column one kind to one statistic and another to the next, which `thrift` doesn't foresee.
        return self.privacy_filter.take(min(share * self.thrift, 0.6 * self.privacy_filter.left), purpose)

    def max_rows(self, spec: StatisticSpec) -> int:
        keep = _ROWS_KEPT_FOR_RANKS if all(each.kind == "quantile" for each in spec.statistics) else 1
        return spec.max_rows or most_rows(self.backend, self.take(ROWS_SHARE, "rows per unit"), keep)

    def shapes(self, name: str, share: float = FORMAT_SHARE) -> Noisy:
        if name not in self._shapes:
            self._shapes[name] = self.backend.ask(Shapes(column=name), self.take(share, "format"))
        return self._shapes[name]

    def with_format(
        self, column: Column, otherwise: Literal["number", "category"], share: float = FORMAT_SHARE
    ) -> Column:
        if format_is_open(column):
            shapes = self.shapes(column.name, share)
            column = with_format(column, shapes, self.backend.separator, otherwise=otherwise, for_statistic=True)
        return column.knowing(whole_numbers=True) if column.kind == "date" else column

    def numeric(self, column: Column) -> Numeric:
        """How to read a column as numbers. One that holds words is read as yes and no."""
        if column.kind == "category" or (format_is_open(column) and _are_words(self.shapes(column.name))):
            return YesNo(name=column.name)
        return self.with_format(column, "number")

    def check_answers(self, name: str) -> None:
        """Raises `NothingFound` if a column clearly holds more than yes and no, whose share would then mislead."""
        if name not in self._halves:
            self._halves[name] = self.backend.ask(halves_of(YesNo(name=name)), self.take(FORMAT_SHARE, "answers"))
        noes, yeses, others = self._halves[name].values
        if others - _CLEARLY * self._halves[name].deviation > tolerated_others(noes, yeses):
            raise NothingFound(
                f"{name!r} doesn't hold just yes and no, so it has no figures. Use histogram to see its values, or "
                "share with --positive VALUE."
            )

    def values(self, name: str, share: float, purpose: str) -> dict[str, float]:
        """The noisy counts of the values that many units share, in their commonest spellings and commonest first."""
        if name not in self._values:
            found = self.backend.common_keys(KeyCounts(column=name, spelt=True), self.take(share, purpose))
            common = {MISSING_NAME if value == MISSING else value: count for value, count in found.items()}
            keys = dict(zip(common, code_keys(pl.Series(list(common), dtype=pl.String)), strict=True))
            merged = merge_spellings(common, keys.values())
            named = {value: count for value, count in merged.items() if keys[value] != OTHER_NAME}
            self._values[name] = merge_booleans(named)
        return self._values[name]

    def categories(self, column: Column, most: int, share: float, purpose: str) -> list[str]:
        """The declared categories, or else up to `most` values that many units share, commonest first."""
        if column.categories is not None:
            return [*(name for name in column.categories if name not in (OTHER_NAME, MISSING_NAME)), MISSING_NAME]
        if not (found := self.values(column.name, share, purpose)):
            raise NothingFound(
                f"No value of {column.name!r} stood out from the noise. List its categories in a --schema."
            )
        self.notes.append(f"Only values of {column.name!r} that many units share are named.")
        return list(found)[:most]

    def range(self, column: Column, statistic: Statistic) -> Range:
        """The declared bounds, or else the range of nearly all values."""
        if column.bounds is not None:
            return Range(column.bounds, column.bounds)
        key = column.name, column.kind
        if key not in self._ranges:
            self._ranges[key] = learn_range(self.backend, column, lambda share: self.take(share, "bounds"))
        if (found := self._ranges[key]) is None:
            raise NothingFound(
                f"The noise hid the range of {column.name!r}. Declare {statistic.bounds_setting(column)}."
            )
        if found.padded == ONLY_ZEROS:
            self.notes.append(
                f"Only zeros of {column.name!r} stood out from the noise. If a few units may have other values, "
                "declare its bounds."
            )
        return found


def in_order(column: Column, names: Iterable[str]) -> tuple[str, ...]:
    """Declared categories as they were listed, and learned ones as a person would sort them."""
    return tuple(names if column.categories is not None else sorted(names, key=_natural_order))


def _natural_order(name: str) -> tuple[bool, float, str]:
    try:
        number = float(name)
    except ValueError:
        number = math.inf
    return name == MISSING_NAME, number if math.isfinite(number) else math.inf, name.casefold()


def _are_words(shapes: Noisy) -> bool:
    words = shapes.values[Shape.TEXT]
    return bool(words > 3 * shapes.deviation and words >= shapes.values[Shape.INTEGER :].max())
