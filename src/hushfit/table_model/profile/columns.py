"""Learning, with noise, whatever a schema leaves open about a table's columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy, count_scale, key_threshold
from hushfit.table_model.description import DAYS
from hushfit.table_model.encoding import Floats, level_weights, places_between
from hushfit.table_model.identifiers import Hint, hint_for
from hushfit.table_model.prefixes import keys_of
from hushfit.table_model.profile.beginnings import common_beginnings, pooled, suits_threshold
from hushfit.table_model.profile.formats import format_is_open, learn_format, merge_booleans
from hushfit.table_model.profile.quantiles import Distribution, learn_distribution
from hushfit.table_model.queries.backend import QueryBackend
from hushfit.table_model.queries.definitions import MISSING, Beginnings, DistinctValues, KeyCounts, Levels, Ranges
from hushfit.table_model.schema import Column

_MOST_BINS = 24
_MOST_BINS_WITH_SIGNAL = 48
_MANY_BINS_FROM = 250  # In units for each of `least_in_bin`.
_HIGH_THRESHOLD = 0.06  # The share of units from which a threshold hides too many categories.
_FIRST_LOOK = 0.2
_MOST_CATEGORIES = 100
OTHER_HIDDEN = 2  # Fewer other values than this many standard deviations are taken for none.


@dataclass(frozen=True)
class Profiler:
    """The column profiler: it completes columns by asking `backend` about one row of each unit.

    Privacy claim: each query gets its cost from `spend(weight)`. All else is post-processing of the answers, of the
    header and of `units`, the noisy or declared count.
    """

    backend: QueryBackend
    units: float
    units_doubt: float
    spend: Callable[[float], PrivacyCost]
    least_in_bin: float

    # What one column's queries weigh, relative to each other.
    FORMAT = 0.2
    DISTINCT = 0.15
    VALUES = 1.0
    SHARES = 0.3

    @classmethod
    def weight(cls, column: Column, overhead: float) -> float:
        """The most that completing this column can spend."""
        if column.kind == "dropped":
            return 0
        weight = cls.FORMAT * overhead if format_is_open(column) else 0
        if column.bins is not None or column.categories is not None:
            return weight + (cls.SHARES if column.shares is None else 0)
        return (
            weight
            + cls.VALUES * (overhead if column.kind in (None, "category") else 1)
            + (cls.DISTINCT if column.kind is None else 0)
        )

    def feature(self, declared: Column, keep: bool) -> Column:
        """The column ready for use, or dropped. With `keep`, or a declared kind, it isn't taken for an identifier."""
        column = self.with_format(declared, may_identify=not keep)
        if column.kind == "dropped":
            return column
        doubted = declared.kind is None and not keep and column.kind != "date"
        hint = hint_for(column.name) if doubted else None
        named_as_key = hint in (Hint.KEY, Hint.SERIAL)
        if named_as_key and self._distinct_share(column) > 0.6:
            return column.dropped("a direct identifier: its name and its values are those of a row key")
        if hint is Hint.CONTACT or (hint in (Hint.KEY, Hint.CODE) and column.whole_numbers):
            column = Column(name=column.name, kind="category")
        column = self.with_levels(column, by_beginning=hint is None)
        if hint is Hint.CONTACT and not _is_one_of_a_few(column):
            return column.dropped(f"a direct identifier: by its name, {hint.value}")
        if doubted and not named_as_key and self._is_counter(column):
            return column.dropped("a direct identifier: it numbers the rows")
        if column.shares is not None and max(column.shares) > 0.9999:
            return column.dropped("too few units differ from the rest to learn from it at this ε")
        return column

    def with_format(self, column: Column, may_identify: bool) -> Column:
        if not format_is_open(column):
            return column
        cost = self.spend(self.FORMAT * self.backend.overhead)
        return learn_format(self.backend, column, cost, may_identify=may_identify)

    def with_levels(self, column: Column, by_beginning: bool = False) -> Column:
        """The column with its levels and shares. With `by_beginning`, rare values may be grouped by how they begin."""
        if column.shares is not None:
            return column
        if column.bins is not None or column.categories is not None:
            return self.with_shares(column, self.spend(self.SHARES))
        if column.kind == "category":
            column = self._with_common_values(column, by_beginning and column.prefix is None)
            return column if column.categories else column.dropped("no value is shared by enough units at this ε")
        return self.with_bins(column, self.spend(self.VALUES), is_target=False)

    def _with_common_values(self, column: Column, by_beginning: bool) -> Column:
        budget = PrivacyFilter(self.spend(self.VALUES * self.backend.overhead))
        threshold = key_threshold(budget.whole.share((1 - _FIRST_LOOK) / self.backend.overhead)) * self.backend.spread
        if by_beginning and threshold > _HIGH_THRESHOLD * self.units:
            query = Beginnings(column=column.name)
            first = self.backend.ask(query, budget.take(_FIRST_LOOK, "look"))
            if not suits_threshold(first, self.units, threshold):
                common, prefix = common_beginnings(pooled(first, self.backend.ask(query, budget.take_rest("count"))))
                # Names and free text begin in every way, and hardly any two are the same.
                is_varied = prefix and (len(common) > 10 or sum(common.values()) < 0.4 * self.units)
                grouped = Column(name=column.name, kind="category", prefix=prefix)
                return self.with_categories(grouped, {} if is_varied else common, _MOST_CATEGORIES, budget.whole)
        cost = budget.take_rest("keys")
        common = self.backend.common_keys(KeyCounts(column=column.name, spelt=False, prefix=column.prefix), cost)
        return self.with_categories(column, common, _MOST_CATEGORIES, cost)

    def with_bins(self, column: Column, cost: PrivacyCost, is_target: bool) -> Column:
        def histogram(cuts: Floats, part: PrivacyCost) -> Noisy:
            return self.backend.ask(Ranges(column=column, cuts=tuple(cuts)), part)

        whole = bool(column.whole_numbers) or column.kind == "date"
        bounds = column.bounds or (DAYS if column.kind == "date" else None)
        distribution = learn_distribution(histogram, self.units, whole, bounds, cost, wide_cells=is_target)
        if distribution is None:
            return column.dropped("too few units have a value to learn from it at this ε")
        return self.with_distribution(column, distribution, is_target)

    def with_distribution(
        self, column: Column, distribution: Distribution, is_target: bool, zeros: float | None = None
    ) -> Column:
        """The column with its bins, bounds and shares. With `zeros`, `distribution` has the positive values alone."""
        bounds = column.bounds or (DAYS if column.kind == "date" else None)
        most = _MOST_BINS_WITH_SIGNAL if self.units > _MANY_BINS_FROM * self.least_in_bin else _MOST_BINS
        # A target's tail counts towards its mean, so it is followed further than an input's.
        bins = distribution.knots(most, self.least_in_bin / (4 if is_target else 1), reach=4 if is_target else 2)
        bins = np.unique(bins.clip(*bounds)) if bounds else bins
        weights = level_weights(places_between(distribution.sample(), bins), len(bins))
        counts = weights / weights.sum() * distribution.counts.sum()
        low, high = distribution.edges[[0, -1]].tolist()
        if not is_target and len(bins) > 2:
            # The outermost cells may be octaves wide, and nearly empty.
            room = np.maximum(3 * np.diff(bins)[[0, -1]], (bins[-1] - bins[0]) / 2).tolist()
            low = max(low, float(bins[0]) - room[0])
            high = min(high, float(bins[-1]) + room[1])
        if zeros is not None:
            counts = np.append(zeros + counts[bins <= 0].sum(), counts[bins > 0])
            bins = np.append(0, bins[bins > 0])
            low = 0
        bounds = column.bounds or ((math.ceil(low), math.ceil(high)) if distribution.whole_numbers else (low, high))
        return column.knowing(
            bins=bins.tolist(), bounds=bounds, shares=shares_of(np.append(counts, distribution.missing))
        )

    def with_shares(self, column: Column, cost: PrivacyCost) -> Column:
        return with_noisy_shares(column, self.backend.ask(Levels(column=column), cost))

    def with_categories(self, column: Column, common: dict[str, float], most: int, cost: PrivacyCost) -> Column:
        common = merge_booleans(common)
        names = [name for name in common if name != MISSING][:most]
        keys = _keys(names, column.prefix)
        names = sorted(name for name, key in zip(names, keys, strict=True) if key and name == names[keys.index(key)])
        counts = [common[name] for name in names]
        other = self.units - sum(counts) - common.get(MISSING, 0)
        doubt = math.hypot(count_scale(cost.mu) * math.sqrt(len(names) + 1), self.units_doubt)
        counts += [other if other > OTHER_HIDDEN * doubt or not names else 0, common.get(MISSING, 0)]
        shares = shares_of(np.array(counts))
        return Column(name=column.name, kind="category", prefix=column.prefix, categories=tuple(names), shares=shares)

    def _distinct_share(self, column: Column) -> float:
        noisy = self.backend.ask(DistinctValues(column=column.name), self.spend(self.DISTINCT))
        return float(noisy.values[0]) / self.units

    def _is_counter(self, column: Column) -> bool:
        """Whether the column numbers the rows: whole numbers, nearly all different, with hardly room for that."""
        if column.kind != "number" or not column.whole_numbers or not column.bins:
            return False
        # The middle half's span, since the outermost bins can lie far past the last value.
        shares = np.array(column.shares)[:-1]
        low, high = np.interp([0.25, 0.75], np.cumsum(shares) - shares / 2, column.bins)
        room = 2 * float(high - low) / self.units
        return 0.5 < room < 2 and self._distinct_share(column) > 0.9


def with_noisy_shares(column: Column, noisy: Noisy) -> Column:
    """The column with the shares that a noisy histogram of its levels shows."""
    counts = noisy.values.copy()
    named = len(column.categories or column.bins or ())
    counts[:named] = np.maximum(counts[:named], noisy.deviation / 4)
    counts[named:] = np.where(counts[named:] > 4 * noisy.deviation, counts[named:], 0)
    return column.knowing(shares=shares_of(counts))


def _is_one_of_a_few(column: Column) -> bool:
    """Whether a column has only a few values. `telephone` may hold numbers, or just say whether there is one."""
    return column.shares is not None and len(column.categories or ()) <= 5 and column.shares[-2] < 0.3


def _keys(texts: list[str], prefix: int | None = None) -> list[str | None]:
    return keys_of(pl.Series(texts, dtype=pl.String), prefix).to_list()


def shares_of(counts: Floats) -> tuple[float, ...]:
    counts = np.maximum(counts, 0) + 1e-9
    return tuple((counts / counts.sum()).round(5).tolist())
