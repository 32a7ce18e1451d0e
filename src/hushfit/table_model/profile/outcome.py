"""Learning, with noise, a run's task and the columns that make up its outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.io.cells import category_keys
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy
from hushfit.table_model.encoding import Floats
from hushfit.table_model.profile.columns import Profiler, shares_of
from hushfit.table_model.profile.formats import format_is_open, merge_spellings
from hushfit.table_model.profile.quantiles import learn_distribution
from hushfit.table_model.profile.survival import baseline_hazard, time_cuts
from hushfit.table_model.profile.task_choice import (
    FEW_OTHERS,
    FEW_VALUES,
    LONG_TAILED,
    MOST_NUMERIC_CLASSES,
    SMALL_CUTS,
    Choice,
    KnownWords,
    SmallValues,
    has_long_tail,
)
from hushfit.table_model.queries.definitions import EventTimes, KeyCounts, Query, Ranges, Spellings
from hushfit.table_model.schema import Column, Schema, Task

MOST_CLASSES = 100
# Shares of the run that are spent only on a target that nearly always has the same value.
RECOUNT_SHARE = 0.03
RARE_VALUES_SHARE = 0.04
PUBLIC_CELLS = 0.6  # What a histogram on public cells weighs, beside the target's other queries.
_RARE_VALUES_SIGNAL = 40
_SMALLEST_POSITIVE = 1e-9


@dataclass(frozen=True)
class Outcome:
    """A complete task and the columns of its `roles`. `choice` is there if the target's values decided the task."""

    task: Task
    columns: tuple[Column, ...]
    choice: Choice | None


def label_weight(declared: Schema) -> float:
    return max(3, len(declared.features) / 4)


def outcome_weight(declared: Schema, overhead: float) -> float:
    """The most that `OutcomeProfiler` can pass to `spend`, in all."""
    task = declared.task
    if task is None:
        return 0
    label = label_weight(declared)
    target = declared.column(task.target)
    weight = sum(Profiler.weight(declared.column(name), overhead) for name in (task.exposure, task.weight) if name)
    if task.event is not None:
        weight += label
    if target.shares is not None:
        return weight + Profiler.weight(target, overhead)
    weight += Profiler.FORMAT * overhead if format_is_open(target) else 0
    weight += PUBLIC_CELLS * label if target.categories is None and task.event is None else 0
    if target.has_levels:
        return weight + Profiler.SHARES
    as_classes = 0 if target.kind == "number" else label * overhead + Profiler.VALUES
    as_number = 0 if target.kind == "category" else label
    return weight + as_classes + as_number


@dataclass(frozen=True)
class OutcomeProfiler:
    """The profiler of an outcome. It reads no feature.

    Privacy claim: that of `Profiler`, except that `reserve(share)` pays for one recount and for one range of rare
    values, each with at most the share named above. `mu` is the run's.
    """

    profiler: Profiler
    declared: Schema
    reserve: Callable[[float], PrivacyCost]
    mu: float

    @property
    def _task(self) -> Task:
        assert self.declared.task is not None
        return self.declared.task

    def complete(self) -> Outcome:
        task = self._task
        target = self.profiler.with_format(self.declared.column(task.target), may_identify=False)
        measures = {name: self._measure(name) for name in (task.exposure, task.weight) if name is not None}
        if task.event is not None:
            target = self._with_bins(target)
            task, event = self._with_hazards(target)
            return Outcome(task, (target, event, *measures.values()), None)
        target, choice = self._number(target) if target.kind == "number" else (self._classes(target), None)
        family = choice.kind if choice else task.family or ("amount" if task.exposure else None)
        if target.kind == "number" and family in ("count", "amount"):
            task = with_rate(task.model_copy(update={"family": family}), target, measures.get(task.exposure or ""))
        else:
            task = plain_task(task.model_copy(update={"family": None}), target)
        return Outcome(task, (target, *measures.values()), choice)

    def _measure(self, name: str) -> Column:
        """An exposure or a weight, with the bound at which it is capped."""
        declared = self.declared.column(name)
        column = self.profiler.with_levels(self.profiler.with_format(declared, may_identify=False))
        if not column.bins or column.bins[-1] <= 0:
            _fail(f"The noise hid the values of {name!r}", "declare its bins with --schema")
        if declared.bounds is not None:
            return column
        # A weight's bound scales all the others down, so it leaves less room than an exposure's.
        room = 1.5 if name == self._task.weight else 4
        return column.knowing(bounds=(0, room * column.bins[-1]))

    def _number(self, column: Column) -> tuple[Column, Choice | None]:
        """The target as a number, or as classes if it is nearly always one of a few."""
        task = self._task
        may_be_classes = self.declared.column(column.name).kind is None
        if column.shares is not None or (task.family == "regression" and not may_be_classes):
            return self._with_bins(column), None
        query = Ranges(column=column, cuts=SMALL_CUTS)
        values = SmallValues(self._on_public_cells(query))
        if np.count_nonzero(values.counts) < 2 and values.others == 0:
            values = SmallValues(self.profiler.backend.ask(query, self.reserve(RECOUNT_SHARE)))
        if task.family in ("count", "amount"):
            return self._with_zeros(column, values), None
        choice = values.choose(task, bool(column.whole_numbers), may_be_classes)
        if choice.kind == "classification":
            counts = {str(value): count for value, count in values.whole.items()}
            return _as_classes(column, counts, values.others, values.missing), choice
        # Codes such as 100 and 200 have no public cell.
        may_be_codes = may_be_classes and choice.kind != "count" and values.others and not values.has_fractions
        if may_be_codes and (codes := self._codes(column)):
            return codes, FEW_VALUES
        if choice.kind != "regression":
            return self._with_zeros(column, values), choice
        # Learned bins end where the values do, but declared ones may reach far past them.
        top = 1 if column.bins is None else 0.98
        column = self._with_bins(column)
        bins = np.array(column.bins)
        shares = np.array(column.shares)[:-1] + 1e-6
        median, largest = np.quantile(bins, [0.5, top], weights=shares, method="inverted_cdf")
        is_long = task.family is None and not values.has_negatives and has_long_tail(bins[0], median, largest)
        return column, LONG_TAILED if is_long else choice

    def _codes(self, column: Column) -> Column | None:
        labels = self._labels(column, spelt=False)
        names = labels.categories or ()
        most = 2 if self._task.increasing or self._task.decreasing else MOST_NUMERIC_CLASSES
        if not (2 <= len(names) <= most and all(name.lstrip("-").isdigit() for name in names)):
            return None
        labels = self._measured(labels)
        return labels if labels.shares and labels.shares[-2] < FEW_OTHERS else None

    def _classes(self, column: Column) -> Column:
        if column.categories is not None:
            return self.profiler.with_levels(column)
        query = Spellings(column=column.name)
        known = KnownWords(self._on_public_cells(query))
        if len(known.words) == 1 and not known.others:
            known = KnownWords(self.profiler.backend.ask(query, self.reserve(RECOUNT_SHARE)))
        if known.are_all_classes:
            return _as_classes(column, known.words, 0, known.missing)
        return self._measured(self._labels(column, spelt=True))

    def _on_public_cells(self, query: Query) -> Noisy:
        return self.profiler.backend.ask(query, self._spend(PUBLIC_CELLS))

    def _labels(self, column: Column, spelt: bool) -> Column:
        """The target with its classes, each in its commonest spelling, since predictions will show it."""
        cost = self._spend(self.profiler.backend.overhead)
        common = self.profiler.backend.common_keys(KeyCounts(column=column.name, spelt=spelt), cost)
        merged = merge_spellings(common, category_keys(pl.Series(list(common), dtype=pl.String)))
        return self.profiler.with_categories(column, merged, MOST_CLASSES, cost)

    def _measured(self, labels: Column) -> Column:
        # Whether any other class is left decides the task, so that is measured, not inferred from the count.
        return self.profiler.with_shares(labels, self.profiler.spend(Profiler.VALUES))

    def _with_bins(self, column: Column) -> Column:
        if column.bins is None:
            column = self.profiler.with_bins(column, self._spend(1), is_target=True)
        else:
            column = self.profiler.with_levels(column)
        return column if len(column.bins or ()) > 1 else _fail_on_target(column)

    def _with_zeros(self, column: Column, values: SmallValues) -> Column:
        """A count or an amount. Its positive values are located apart from its zeros, which would hide them."""
        if column.bins is not None:
            return self.profiler.with_levels(column)
        if not values.others and values.positives:
            counts = {0: 0.0} | {value: count for value, count in values.whole.items() if value >= 0}
            shares = shares_of(np.array([*counts.values(), values.missing]))
            return column.knowing(bins=list(counts), bounds=column.bounds or (0, 4 * max(counts)), shares=shares)

        def histogram(cuts: Floats, cost: PrivacyCost) -> Noisy:
            noisy = self.profiler.backend.ask(Ranges(column=column, cuts=(_SMALLEST_POSITIVE, *cuts)), cost)
            return Noisy(noisy.values[1:], noisy.deviation)

        positives = max(values.positives, 2 * values.histogram.deviation)
        # Enough for the rare values to stand out, and no less than any other target's bins get.
        needed = min((_RARE_VALUES_SIGNAL / (positives * self.mu)) ** 2, RARE_VALUES_SHARE)
        is_rare = needed * self.mu**2 > 1 / (PUBLIC_CELLS * values.histogram.deviation**2)
        cost = self.reserve(needed) if is_rare else self._spend(1)
        whole = bool(column.whole_numbers)
        found = learn_distribution(histogram, positives, whole, column.bounds, cost, wide_cells=True, positive=True)
        if found is None:
            _fail_on_target(column)
        return self.profiler.with_distribution(column, found, is_target=True, zeros=values.zeros)

    def _with_hazards(self, target: Column) -> tuple[Task, Column]:
        """The task with its periods and their first hazards, and the event's column."""
        task = self._task
        assert task.event is not None and target.bins is not None
        if target.bins[-1] <= 0:
            _fail_on_target(target)
        cost = self._spend(1)
        cuts = time_cuts(target, cells=int(np.clip(self.profiler.units * cost.mu / 20, 2, 12)))
        query = EventTimes(column=target, event=task.event, positive=task.positive, cuts=tuple(cuts))
        noisy = self.profiler.backend.ask(query, cost)
        censored, events = np.maximum(noisy.values[:-1], noisy.deviation / 4).reshape(2, -1)
        unknown = float(noisy.values[-1]) if noisy.values[-1] > 4 * noisy.deviation else 0
        if unknown > 2 * censored.sum() + 4 * noisy.deviation and unknown > 0.1 * events.sum() and not task.positive:
            _fail(f"Many cells of {task.event!r} say neither yes nor no", "name the event's value with --positive")
        edges = np.array([0, *cuts, target.bins[-1]])
        times, hazards = baseline_hazard(target, edges, events, censored, self.mu)
        if task.positive is None:
            counts = {"0": censored.sum(), "1": events.sum()}
            event = _as_classes(Column(name=task.event), counts, 0, unknown)
        else:
            event = _as_classes(Column(name=task.event), {task.positive: events.sum()}, censored.sum(), unknown)
        return task.model_copy(update={"times": tuple(times.tolist()), "hazards": tuple(hazards.tolist())}), event

    def _spend(self, labels: float) -> PrivacyCost:
        return self.profiler.spend(labels * label_weight(self.declared))


def _as_classes(column: Column, counts: dict[str, float], others: float, missing: float) -> Column:
    names = sorted(counts)
    shares = shares_of(np.array([*(counts[name] for name in names), others, missing]))
    return Column(name=column.name, kind="category", categories=tuple(names), shares=shares)


def with_rate(task: Task, target: Column, exposure: Column | None) -> Task:
    """A count's or an amount's task, with its mean for an exposure of 1 and the usual size of a positive value."""
    bins = np.array(target.bins)
    if bins[-1] <= 0:
        _fail_on_target(target)
    shares = np.array(target.shares)[:-1] + 1e-6
    spread = float(np.average(bins[bins > 0], weights=shares[bins > 0]))
    return task.model_copy(update={"centre": target.mean / (exposure.mean if exposure else 1), "spread": spread})


def plain_task(task: Task, target: Column) -> Task:
    """A classification's task with its classes, or a regression's with its scale."""
    if task.positive is not None:
        key = category_keys(pl.Series([task.positive]))[0]
        spelt = dict(enumerate(target.categories or ()))
        positive = spelt.pop(target.level_of_key.get(key, -1), task.positive)
        one_other = len(spelt) == 1 and target.shares is not None and target.shares[-2] < FEW_OTHERS
        negative = next(iter(spelt.values())) if one_other else f"not {positive}"
        return task.model_copy(update={"classes": (negative, positive), "positive": positive})
    if target.kind == "number":
        centre, spread = _scale(target)
        return task.model_copy(update={"centre": centre, "spread": spread})
    if len(target.categories or ()) < 2:
        _fail_on_target(target)
    if len(target.categories or ()) > 2 and (task.increasing or task.decreasing):
        _fail(f"{target.name!r} has over two classes, so no effect can be monotone", "name a class with --positive")
    return task.model_copy(update={"classes": target.categories})


def _scale(target: Column) -> tuple[float, float]:
    """The mean and standard deviation, without the outermost bins if that leaves any: noise misplaces those most."""
    bins = np.array(target.bins)
    shares = np.array(target.shares)[:-1] + 1e-6
    low, high = np.quantile(bins, [0.03, 0.97], weights=shares, method="inverted_cdf")
    values = bins.clip(low, high) if low < high else bins
    centre = np.average(values, weights=shares)
    return float(centre), float(np.sqrt(np.average((values - centre) ** 2, weights=shares)))


def _fail_on_target(target: Column) -> NoReturn:
    _fail(
        f"The noise hid the values of the target {target.name!r}",
        "declare its categories or bounds with --schema, name a class with --positive, or raise --epsilon",
    )


def _fail(fault: str, remedy: str) -> NoReturn:
    raise InputError(f"{fault}, so no model was made. The run's budget is spent. Next time, {remedy}.")
