"""The groups of a cross-tabulation: every combination of each column's values or bands.

Privacy claim: which groups there are depends only on what was declared and on noisy answers about one column at a time.
No combination is left out for being empty, so showing one says nothing of who is in it.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from hushfit.io.cells import Shape, count_shapes, guess_format
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy
from hushfit.stats.bands import band_names, date_edges, number_edges
from hushfit.stats.figures import OTHER_NAME, Group, group_of
from hushfit.stats.learning import Learner, in_order
from hushfit.stats.request import PERIODS
from hushfit.stats.spec import Grouping, StatisticSpec
from hushfit.table_model.description import DAYS
from hushfit.table_model.encoding import Floats
from hushfit.table_model.profile.limits import NothingFound
from hushfit.table_model.profile.quantiles import learn_distribution
from hushfit.table_model.queries.definitions import Ranges
from hushfit.table_model.queries.statistics import MISSING_NAME, ByBin, ByCategory, Crossed
from hushfit.table_model.schema import Column

MOST_LEARNED_VALUES = 100
MOST_BANDS = 8
# Numbers or dates with more common values than this, such as ages, are put in bands.
FEW_VALUES = 24
# Shares of the charge: for one column's values, and for those of all columns together.
_GROUPS_SHARE = 0.2
_ALL_GROUPS_SHARE = 0.3
# What a column of numbers or dates takes besides, as parts of the share for its values.
FORMAT_PART = 0.15
BANDS_PART = 0.5
_BAND_IN_DEVIATIONS = 20


@dataclass(frozen=True)
class Groups:
    """The name of each group, the rule that puts a row in one, and each column's bands outside its periods."""

    names: list[Group]
    partition: Crossed
    outer_bands: dict[str, list[str]]


def share_of_each(spec: StatisticSpec) -> float:
    """The share of the charge that finds one column's values."""
    return min(_GROUPS_SHARE, _ALL_GROUPS_SHARE / max(sum(each.declared_width is None for each in spec.by), 1))


def learn_groups(learner: Learner, spec: StatisticSpec) -> Groups:
    """The groups, of which there are at most `spec.most_groups`."""
    # Totals should add up to the whole. The mean of a remainder that may be empty is only noise.
    with_rest = any(each.kind in ("count", "sum", "histogram") for each in spec.statistics)
    sides = [_side(learner, spec, each, with_rest) for each in spec.by]
    learned = [place for place, each in enumerate(spec.by) if each.declared_width is None]
    while math.prod(side.width for side in sides) > spec.most_groups:
        widest = max(learned, key=lambda place: sides[place].width)
        sides[widest] = sides[widest].narrowed()
        learner.notes.append(f"To keep the table small, {sides[widest].column.name!r} has fewer groups than it could.")
    names = [*map(group_of, itertools.product(*(side.names for side in sides)))]
    periodic = (side for side in sides if isinstance(side, _Bands) and side.period)
    outer_bands = {side.column.name: [side.names[0], side.names[len(side.edges)]] for side in periodic}
    return Groups(names, Crossed(sides=tuple(side.partition for side in sides)), outer_bands)


@dataclass(frozen=True)
class _Values:
    """Groups by value. Learned `values` come commonest first."""

    column: Column
    values: list[str]
    with_other: bool

    @property
    def width(self) -> int:
        return len(self.values) + int(self.with_other)

    @property
    def partition(self) -> ByCategory:
        return ByCategory(column=self.column.name, names=in_order(self.column, self.values), with_other=self.with_other)

    @property
    def names(self) -> list[str]:
        return [*self.partition.names, OTHER_NAME][: self.width]

    def narrowed(self) -> Self:
        return replace(self, values=self.values[:-1])


@dataclass(frozen=True)
class _Bands:
    """Groups between `edges`, with an open one at each end."""

    column: Column
    edges: Floats
    with_missing: bool
    period: str | None = None

    @property
    def width(self) -> int:
        return len(self.edges) + 1 + int(self.with_missing)

    @property
    def partition(self) -> ByBin:
        return ByBin(column=self.column, edges=tuple(self.edges.tolist()), closed=False, with_missing=self.with_missing)

    @property
    def names(self) -> list[str]:
        return [*band_names(self.edges, self.column.kind == "date", self.period), MISSING_NAME][: self.width]

    def narrowed(self) -> Self:
        return replace(self, edges=self.edges[1:])


def _side(learner: Learner, spec: StatisticSpec, grouping: Grouping, with_rest: bool) -> _Values | _Bands:
    column = grouping.column
    share = share_of_each(spec)
    if column.bins is not None:
        return _Bands(learner.with_format(column, "number", share * FORMAT_PART), np.array(column.bins), True)
    if grouping.rule is not None or (column.kind != "category" and _suits_bands(learner, column, share)):
        # Bands that were asked for get what the values would have taken.
        part = BANDS_PART if grouping.rule is None else 1
        column = learner.with_format(column, "number", share * FORMAT_PART)
        if bands := _learn_bands(learner, spec, replace(grouping, column=column), share * part):
            return replace(bands, with_missing=bands.with_missing or with_rest)
        if grouping.rule is not None:
            raise NothingFound(f"The noise hid the range of {column.name!r}. Give the edges of its bands in --by.")
    return _Values(column, learner.categories(column, MOST_LEARNED_VALUES, share, "groups"), with_rest)


def _suits_bands(learner: Learner, column: Column, share: float) -> bool:
    """Whether the column holds numbers or dates, and a few common ones don't account for nearly all of them."""
    common = {
        name: count for name, count in learner.values(column.name, share, "groups").items() if name != MISSING_NAME
    }
    if common and guess_format(count_shapes(pl.Series(list(common)))).kind not in ("number", "date"):
        return False
    if learner.with_format(column, "category", share * FORMAT_PART).kind == "category":
        return False
    if not 0 < len(common) <= FEW_VALUES:
        return True
    shapes = learner.shapes(column.name, share * FORMAT_PART)
    # The commonest is set aside, since many amounts are mostly zero.
    others = _filled(shapes) - max(common.values())
    return _filled(shapes) - sum(common.values()) > max(0.2 * others, 5 * shapes.deviation)


def _learn_bands(learner: Learner, spec: StatisticSpec, grouping: Grouping, share: float) -> _Bands | None:
    column = grouping.column
    dates = column.kind == "date"
    units = max(_filled(learner.shapes(column.name, share_of_each(spec) * FORMAT_PART)), 1)

    def histogram(cuts: Floats, cost: PrivacyCost) -> Noisy:
        return learner.backend.ask(Ranges(column=column, cuts=tuple(cuts)), cost)

    bounds = column.bounds or (DAYS if dates else None)
    cost = learner.take(share, "groups")
    if (found := learn_distribution(histogram, units, bool(column.whole_numbers), bounds, cost)) is None:
        return None
    # The more columns are crossed, and the more noise there is, the fewer bands hold enough to tell.
    affordable = (units * learner.privacy_filter.whole.mu / _BAND_IN_DEVIATIONS) ** (1 / len(spec.by))
    count = int(np.clip(affordable, 4, MOST_BANDS))
    learner.notes.append(f"The bands of {column.name!r} were chosen with noise.")
    if not dates:
        located = column.knowing(bounds=found.edges[[0, -1]].tolist())
        return _Bands(located, number_edges(found, count), found.missing > 0)
    edges, period = date_edges(found, count, grouping.rule if grouping.rule in PERIODS else None)
    return _Bands(column, edges, found.missing > 0, period)


def _filled(shapes: Noisy) -> float:
    """About how many units have a number or a date."""
    counts = shapes.values[Shape.INTEGER : Shape.EMAIL]
    return float(counts[counts > 3 * shapes.deviation].sum())
