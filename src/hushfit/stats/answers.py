"""Noisy statistics, worked out from the answers of a backend. It reads no row and draws no noise itself."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.stats import numbers, ranks
from hushfit.stats.figures import (
    OTHER_NAME,
    Answer,
    Bounds,
    Figure,
    Measure,
    count_figure,
    group_of,
    rounded_figure,
)
from hushfit.stats.groups import Groups, learn_groups
from hushfit.stats.learning import CATEGORIES_SHARE, ONLY_ZEROS, Learner, in_order, lists_answers, thrift
from hushfit.stats.ordering import Order, Ordered
from hushfit.stats.spec import Statistic, StatisticSpec
from hushfit.table_model.encoding import Floats
from hushfit.table_model.profile.limits import NothingFound, Range
from hushfit.table_model.queries.backend import SummingBackend
from hushfit.table_model.queries.statistics import (
    MISSING_NAME,
    AnyPartition,
    ByBin,
    ByCategory,
    ByInterval,
    ClampedUnits,
    Commonest,
    Counts,
    Crossed,
    EveryRow,
    HasValue,
    Numeric,
    Sums,
    Tabulation,
    Totals,
    YesNo,
)
from hushfit.table_model.schema import Column

_CLAMPED_SHARE = 0.04
_MOST_LEARNED_CATEGORIES = 500
_NARROW = 0.05  # A share of the bounds. A quantile's interval of this width holds its value close to the data.
_MOST_SUMMED_CANDIDATES = 1 << 19  # For all groups and quantiles together. Each is a value that every site sends.

_Limit = tuple[Numeric, tuple[float, float]]
_Margined = tuple[Floats, float]
# What turns the answers to a statistic's queries into its figures, or into its winners, their counts and the margin.
_Figures = Callable[[], list[Figure]]
_Ranked = Callable[[], tuple[np.ndarray, Floats, float]]


def answer(backend: SummingBackend, spec: StatisticSpec, cost: PrivacyCost) -> Answer:
    """The noisy statistics, after learning with noise whatever `spec` leaves open. They divide the rest equally.

    Unless the spec is `sums_only`, the backend must be a `StatisticsBackend`.

    Privacy claim: it costs `cost` for adding or removing one unit, given that the header and `spec` are public.
    """
    privacy_filter = PrivacyFilter(cost)
    learner = Learner(backend, privacy_filter)
    order = Order(backend)
    result = unanswered(spec)
    plans = []
    try:
        groups = learn_groups(learner, spec)
        result.outer_bands = groups.outer_bands
        learner.thrift = thrift(spec, privacy_filter.left)
        max_rows = learner.max_rows(spec)
    except NothingFound as nothing:
        learner.notes.append(str(nothing))
    else:
        for statistic, measure in zip(spec.statistics, result.statistics, strict=True):
            answering = _Answering(learner, order, spec, statistic, measure, groups, max_rows)
            try:
                plans.append((answering, answering.plan()))
            except NothingFound as nothing:
                learner.notes.append(str(nothing))
    ordered = []
    for done, (answering, ask) in enumerate(plans):
        answering.room = privacy_filter.left / (len(plans) - done)
        ordered.append((answering, ask()))
    order.place()
    for answering, figures in ordered:
        if clamped := answering.clamped:
            answering.measure.clamped = count_figure(clamped.values[0], clamped.margin)
        found = [replace(figure, statistic=answering.measure.name) for figure in figures()]
        if all(_is_hidden(figure, answering.statistic) for figure in found):
            learner.notes.append(_all_hidden(spec, answering.statistic))
        result.figures += found
    result.notes = list(dict.fromkeys(learner.notes))
    result.shares = {purpose: round(share, 6) for purpose, share in privacy_filter.taken.items()}
    return result


def unanswered(spec: StatisticSpec) -> Answer:
    """An answer that only says what was asked."""
    return Answer(statistics=[*map(_measure, spec.statistics)], by=group_of([each.column.name for each in spec.by]))


def _is_hidden(figure: Figure, statistic: Statistic) -> bool:
    """Whether a figure is absent, or is a sum or a ratio that can't be told from nothing."""
    return figure.value is None or (statistic.kind in ("sum", "ratio") and figure.low == 0 != figure.high)


def _all_hidden(spec: StatisticSpec, statistic: Statistic) -> str:
    """What to change when no figure of a statistic stands clear of the noise."""
    remedies = ["ask for fewer groups"] if spec.by else []
    if spec.max_rows is None:
        remedies.append("declare --max-rows")
    if any(column.kind != "category" and column.bounds is None for column in statistic.columns):
        remedies.append("declare the bounds")
    choices = ", or ".join([*remedies, "use a larger --epsilon"])
    return f"The noise hid every figure of {statistic.name!r}. Next time, {choices}."


def _measure(statistic: Statistic) -> Measure:
    column, per = (each.name if each else None for each in (statistic.column, statistic.per))
    return Measure(name=statistic.name, statistic=statistic.kind, column=column, per=per, mechanism=statistic.mechanism)


class _Answering:
    """The steps of one statistic, which write its limits into `measure`. Its figures cost `room` of the charge."""

    def __init__(
        self,
        learner: Learner,
        order: Order,
        spec: StatisticSpec,
        statistic: Statistic,
        measure: Measure,
        groups: Groups,
        rows: int,
    ) -> None:
        self.learner = learner
        self.order = order
        self.spec = spec
        self.statistic = statistic
        self.measure = measure
        self.groups = groups
        self.max_rows = min(rows, len(groups.names)) if statistic.counts_people else rows
        self.room = 0.0
        self.clamped: Ordered | None = None
        measure.max_rows = None if spec.unit is None else self.max_rows

    def plan(self) -> Callable[[], _Figures]:
        """Learns what the statistic needs, and returns the step that pays for its queries and orders them."""
        statistic = self.statistic
        column = statistic.column
        if column is None or statistic.counts_people:
            return partial(self._counts, [None], EveryRow())
        if statistic.kind == "count":
            return partial(self._counts, [None], HasValue(column=column.name))
        if statistic.kind == "share":
            return partial(self._shares, self._yes_no(column, statistic.positive))
        if statistic.kind in ("histogram", "top"):
            column = self.learner.with_format(column, "number" if statistic.bin_count else "category")
            return self._plan_categories(column) if column.kind == "category" else self._plan_bins(column)
        limit = self._limit(column)
        if statistic.per is not None:
            divisor = self._limit(statistic.per)
            self.measure.bounds, self.measure.per_bounds = _shown(limit), _shown(divisor)
            return partial(self._ratios, limit, divisor)
        self.measure.bounds = _shown(limit)
        if limit[1] == ONLY_ZEROS and statistic.kind != "sum":
            return partial(self._zeros, limit)
        if isinstance(limit[0], YesNo) and statistic.kind == "mean":
            return partial(self._shares, limit[0])
        ask = partial({"sum": self._sums, "mean": self._means, "quantile": self._quantiles}[statistic.kind], limit)
        return (lambda: partial(_in_dates, ask())) if _holds_dates(limit[0]) else ask

    def _limit(self, declared: Column) -> _Limit:
        column = self.learner.numeric(declared)
        if isinstance(column, YesNo):
            return self._yes_no(declared, None), (0, 1)
        column, found = self._bounded(column)
        return column, found.padded

    def _bounded(self, column: Column) -> tuple[Column, Range]:
        """The column with the bounds that hold nearly all of its values, and its range."""
        found = self.learner.range(column, self.statistic)
        return column.knowing(bounds=found.tight), found

    def _yes_no(self, column: Column, positive: str | None) -> YesNo:
        if positive is None:
            # One table's cells are checked before the charge. Those of a federation's sites can't be.
            if self.spec.sums_only and not lists_answers(column):
                self.learner.check_answers(column.name)
            self.learner.notes.append(f"In {column.name!r} a yes counts as 1 and a no as 0. Other cells are left out.")
        return YesNo(name=column.name, positive=positive)

    def _plan_categories(self, column: Column) -> Callable[[], _Figures]:
        fitting = (self.statistic.cells - 2) * self.spec.most_groups // len(self.groups.names)
        most = min(_MOST_LEARNED_CATEGORIES, fitting)
        names = in_order(column, self.learner.categories(column, most, CATEGORIES_SHARE, "categories"))
        if self.statistic.kind == "top":
            return partial(self._top, ByCategory(column=column.name, names=names))
        return partial(self._counts, [*names, OTHER_NAME], ByCategory(column=column.name, names=names, with_other=True))

    def _plan_bins(self, column: Column) -> Callable[[], _Figures]:
        if column.bins:
            bins = numbers.Bins(np.array(column.bins), closed=False)
        else:
            column, found = self._bounded(column)
            bins = numbers.Bins.dividing(*found.tight, self.statistic.bin_count, bool(column.whole_numbers))
        cells = ByBin(column=column, edges=tuple(bins.edges.tolist()), closed=bins.closed)
        return partial(self._counts, [*bins.names(column.kind == "date"), MISSING_NAME], cells)

    def _tabulate(self, cells: AnyPartition, *limits: _Limit) -> Tabulation:
        """The groups by `cells`. Also counts, with noise, the units that its limit on rows or `limits` change."""
        tabulation = self._groups_by(cells)
        limits = tuple(limit for limit in limits if not isinstance(limit[0], YesNo))
        if limits or self.spec.unit is not None:
            share = min(_CLAMPED_SHARE / len(self.spec.statistics), self.room / 8)
            if any(bounds == ONLY_ZEROS for _, bounds in limits):  # How many aren't zero is then most of the answer.
                share = self.room if self.statistic.kind == "sum" else self.room / 2
            query = ClampedUnits(tabulation=tabulation, limits=limits)
            self.clamped = self.order.gaussian(query, self._pay(share, "clamped units"))
        return tabulation

    def _groups_by(self, cells: AnyPartition) -> Tabulation:
        once = self.statistic.counts_people
        return Tabulation(groups=self.groups.partition, cells=cells, max_rows=self.max_rows, once_per_group=once)

    def _totals(self, query: Totals, of_what_is_left: float = 1) -> Ordered:
        ask = self.order.laplace if self.statistic.mechanism == "laplace" else self.order.gaussian
        return ask(query, self._take(of_what_is_left))

    def _take(self, of_what_is_left: float) -> PrivacyCost:
        purpose = self.statistic.name if len(self.spec.statistics) > 1 else self.statistic.kind
        return self._pay(self.room * of_what_is_left, purpose)

    def _pay(self, share: float, purpose: str) -> PrivacyCost:
        self.room -= share
        return self.learner.privacy_filter.take(min(share, self.learner.privacy_filter.left), purpose)

    def _counts(self, names: list[str | None], cells: AnyPartition) -> _Figures:
        tabulation = self._tabulate(cells)
        counts = self._totals(Counts(tabulation=tabulation))
        return lambda: [
            replace(count_figure(count, counts.margin), group=group, key=name)
            for group, line in zip(self.groups.names, counts.values.reshape(tabulation.shape), strict=True)
            for name, count in zip(names, line, strict=True)
        ]

    def _top(self, cells: ByCategory) -> _Figures:
        """Picks the winners, and counts them afresh, so that luck doesn't inflate their counts."""
        tabulation = self._tabulate(cells)
        named = np.tile(np.flatnonzero([name != MISSING_NAME for name in cells.names]), (len(self.groups.names), 1))
        ranked = (self._top_of_sums if self.spec.sums_only else self._top_by_picks)(tabulation, named)

        def figures() -> list[Figure]:
            winners, counts, margin = ranked()
            return [
                replace(count_figure(line[rank], margin), group=group, key=cells.names[chosen[rank]])
                for group, line, chosen in zip(self.groups.names, counts, winners, strict=True)
                for rank in np.argsort(-line)
            ]

        return figures

    def _votes(self, tabulation: Tabulation) -> Tabulation:
        # A learned limit leaves room for the busiest people, which ranking can do without.
        most = self.spec.max_rows or max(self.max_rows // 8, 1)
        return Tabulation(groups=tabulation.groups, cells=tabulation.cells, max_rows=most)

    def _top_by_picks(self, tabulation: Tabulation, left: np.ndarray) -> _Ranked:
        k = self.statistic.k
        winners = left
        if left.shape[1] > k:
            each = self._take(0.6).share(1 / k)
            picked = []
            for _ in range(k):
                best = self.order.selector.select(Commonest(tabulation=self._votes(tabulation), candidates=left), each)
                picked.append(np.take_along_axis(left, best[:, None], axis=1))
                left = left[left != picked[-1]].reshape(len(left), left.shape[1] - 1)
            winners = np.hstack(picked)
        counts = self._totals(Counts(tabulation=tabulation, only=winners))
        return lambda: (winners, counts.values.reshape(winners.shape), counts.margin)

    def _top_of_sums(self, tabulation: Tabulation, named: np.ndarray) -> _Ranked:
        """Counts every value twice: once to pick the winners, and once for their figures."""
        k = self.statistic.k
        votes = self._totals(Counts(tabulation=self._votes(tabulation)), 0.4) if named.shape[1] > k else None
        counts = self._totals(Counts(tabulation=tabulation))

        def ranked() -> tuple[np.ndarray, Floats, float]:
            heights = np.take_along_axis((votes or counts).values.reshape(tabulation.shape), named, axis=1)
            winners = np.take_along_axis(named, np.argsort(-heights, axis=1)[:, :k], axis=1)
            return winners, np.take_along_axis(counts.values.reshape(tabulation.shape), winners, axis=1), counts.margin

        return ranked

    def _summed(self, tabulation: Tabulation, limit: _Limit, of_what_is_left: float = 1) -> Callable[[], _Margined]:
        column, (low, high) = limit
        if not (size := max(-low, high)):
            return lambda: (np.zeros(len(self.groups.names)), 0)
        query = Sums(tabulation=tabulation, column=column, bounds=(low, high), centre=0, size=size)
        sums = self._totals(query, of_what_is_left)
        return lambda: (size * sums.values, size * sums.margin)

    def _sums(self, limit: _Limit) -> _Figures:
        summed = self._summed(self._tabulate(ByInterval(column=limit[0]), limit), limit)

        def figures() -> list[Figure]:
            sums, margin = summed()
            return [
                _possible(rounded_figure(total, total - margin, total + margin, group), limit)
                for group, total in zip(self.groups.names, sums, strict=True)
            ]

        return figures

    def _means(self, limit: _Limit) -> _Figures:
        column, (low, high) = limit
        tabulation = self._tabulate(ByInterval(column=column), limit)
        query = Sums(
            tabulation=tabulation, column=column, bounds=limit[1], centre=(low + high) / 2, size=(high - low) / 2
        )
        sums = self._totals(query, 0.6)
        counts = self._totals(Counts(tabulation=tabulation))
        return lambda: self._quotients((sums.values, sums.margin), (counts.values, counts.margin), limit[1])

    def _zeros(self, limit: _Limit) -> _Figures:
        """A mean or a quantile of values that are all clamped to 0, for each group that has any."""
        counts = self._totals(Counts(tabulation=self._tabulate(ByInterval(column=limit[0]), limit)))
        keys = self.statistic.q if self.statistic.kind == "quantile" else [None]
        return lambda: [
            replace(figure, key=key)
            for figure in self._quotients((np.zeros_like(counts.values), 0), (counts.values, counts.margin))
            for key in keys
        ]

    def _shares(self, column: YesNo) -> _Figures:
        """Counts yeses and noes with one dose of noise. Their difference and their sum then have unrelated noise."""
        counts = self._totals(Counts(tabulation=self._tabulate(ByInterval(column=column, cuts=(0.5,)))))

        def figures() -> list[Figure]:
            noes, yeses = counts.values.reshape(-1, 2).T
            margin = counts.margin * math.sqrt(2)
            return self._quotients((yeses - noes, margin), (yeses + noes, margin), (0, 1))

        return figures

    def _ratios(self, top: _Limit, bottom: _Limit) -> _Figures:
        with_both = Crossed(sides=(ByInterval(column=top[0]), ByInterval(column=bottom[0])))
        tabulation = self._tabulate(with_both, top, bottom)
        above = self._summed(tabulation, top, 0.5)
        below = self._summed(tabulation, bottom)

        def figures() -> list[Figure]:
            (tops, top_margin), (bottoms, bottom_margin) = above(), below()
            signs = np.sign(bottoms) if bottom[1][0] < 0 else 1
            ratios = self._quotients((signs * tops, top_margin), (signs * bottoms, bottom_margin))
            return [_possible(figure, top, bottom) for figure in ratios]

        return figures

    def _quotients(
        self, tops: _Margined, bottoms: _Margined, within: tuple[float, float] | None = None
    ) -> list[Figure]:
        """Each group's quotient of two noisy totals with their margins. `within` is what −1 to 1 stands for."""
        figures = []
        for group, top, bottom in zip(self.groups.names, tops[0], bottoms[0], strict=True):
            ends = numbers.ratio_interval(top, tops[1], bottom, bottoms[1])
            if ends is None or (within and ends[0] <= -1 and ends[1] >= 1):
                figures.append(Figure(None, None, None, group))
                continue
            points = np.array([top / bottom, *ends])
            value, low, high = np.interp(points, (-1, 1), np.array(within, float)) if within else points
            figures.append(rounded_figure(value, low, high, group))
        return figures

    def _quantiles(self, limit: _Limit) -> _Figures:
        column, (low, high) = limit
        candidates = numbers.quantile_candidates(low, high, isinstance(column, YesNo) or bool(column.whole_numbers))
        if self.spec.sums_only:
            quantiles = sum(each.kind == "quantile" for each in self.spec.statistics)
            candidates = ranks.thinned(candidates, _MOST_SUMMED_CANDIDATES // (quantiles * len(self.groups.names)))
        cuts = np.concatenate([[low], (candidates[:-1] + candidates[1:]) / 2, [high]])
        tabulation = self._tabulate(ByInterval(column=column, cuts=tuple(cuts[1:-1])), limit)
        picked = (self._quantiles_of_sums if self.spec.sums_only else self._quantiles_by_picks)(tabulation, column)
        return lambda: self._quantile_figures(picked(), limit, candidates, cuts)

    def _quantiles_by_picks(self, tabulation: Tabulation, column: Numeric) -> Callable[[], ranks.Picks]:
        levels = self.statistic.q
        counts = self._totals(Counts(tabulation=self._groups_by(ByInterval(column=column))), 0.04)
        each = self._take(1).share(1 / len(levels))
        cells = [numbers.noisy_quantile(self.order.selector, tabulation, level, each) for level in levels]
        margins = [numbers.rank_margin(tabulation, level, each) for level in levels]
        return lambda: ranks.Picks(np.stack(cells, axis=1), margins, counts.values, counts.margin)

    def _quantiles_of_sums(self, tabulation: Tabulation, column: Numeric) -> Callable[[], ranks.Picks]:
        assert isinstance(tabulation.cells, ByInterval)
        tree = ranks.Tree(tabulation.cells.cuts)
        each = self._take(1).share(1 / len(tree.cuts))
        tiers = [
            self.order.gaussian(Counts(tabulation=self._groups_by(ByInterval(column=column, cuts=cuts))), each)
            for cuts in tree.cuts
        ]
        return lambda: tree.picks([tier.noisy for tier in tiers], self.statistic.q)

    def _quantile_figures(self, picks: ranks.Picks, limit: _Limit, candidates: Floats, cuts: Floats) -> list[Figure]:
        column, (low, high) = limit
        usual = (column.bounds if isinstance(column, Column) else None) or (low, high)
        # An empty group's picks may look real, so a group counts only if it clearly has values.
        sizes = np.where(picks.sizes > numbers.CLEAR_OF_ZERO * picks.size_margin, picks.sizes, 0)
        # Quantiles rise with their level. Sorting keeps that, and the interval is stretched to hold the result.
        picks.cells[:, :, 1].sort(axis=1)
        figures = []
        for group, line, size in zip(self.groups.names, picks.cells, sizes, strict=True):
            for level, chosen, margin in zip(self.statistic.q, line, picks.rank_margins, strict=True):
                least, most = (float(f"{cut:.15g}") for cut in cuts[[chosen.min(), chosen.max() + 1]])
                value = float(candidates[chosen[1]])
                # All candidates past the last value are equally good, so noise that gets there may land anywhere.
                may_stray = min(level, 1 - level) * size < margin
                has_strayed = value < usual[0] <= most or least <= usual[1] < value
                span = np.ptp(candidates[chosen]) / (high - low)
                # The end that faces the bulk of the values is sound if enough of them lie beyond it.
                has_sound_end = max(level, 1 - level) * size > 2 * margin
                gap = abs(value - candidates[chosen[0 if level > 0.5 else 2]]) / (high - low) if has_sound_end else span
                hidden = not size or span == 1 or (may_stray and gap > _NARROW) or (has_strayed and span > _NARROW)
                figure = Figure(None, None, None) if hidden else Figure(value, min(least, value), max(most, value))
                figures.append(replace(figure, group=group, key=level))
        return figures


def _possible(figure: Figure, *limits: _Limit) -> Figure:
    """A sum or a ratio of values that can't be negative, raised to 0 where noise took it under."""
    if figure.value is None or any(low < 0 for _, (low, _) in limits):
        return figure
    value, low, high = (max(float(end or 0), 0.0) for end in (figure.value, figure.low, figure.high))
    return replace(figure, value=value, low=low, high=high)


def _holds_dates(column: Numeric) -> bool:
    return isinstance(column, Column) and column.kind == "date"


def _shown(limit: _Limit) -> Bounds:
    column, (low, high) = limit
    if isinstance(column, YesNo):
        return None
    return (numbers.written(low, True), numbers.written(high, True)) if _holds_dates(column) else (low, high)


def _in_dates(figures: _Figures) -> list[Figure]:
    return [*map(_as_dates, figures())]


def _as_dates(figure: Figure) -> Figure:
    if figure.value is None:
        return figure
    value, low, high = (float(end or 0) for end in (figure.value, figure.low, figure.high))
    days = (numbers.written(day, True) for day in (round(value), math.floor(low), math.ceil(high)))
    return replace(figure, value=next(days), low=next(days), high=next(days))
