"""Refusals made before anything is charged.

They look at the exact data, so they speak to the operator alone. They quote no cell, other than a class that many
units share, and round whatever they suggest.
"""

import math

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.io.booleans import keys_meaning
from hushfit.io.cells import category_keys, count_shapes, guess_format, parse_numbers, spellings
from hushfit.io.table import Table
from hushfit.option_names import quoted
from hushfit.privacy.gdp import DEFAULT_DELTA, MAX_EPSILON, PrivacyCost, epsilon_for
from hushfit.privacy.scales import Noisy, count_scale, key_threshold
from hushfit.privacy.units import Units
from hushfit.table_model.answers import YES_WORDS
from hushfit.table_model.encoding import Floats
from hushfit.table_model.profile.outcome import MOST_CLASSES, PUBLIC_CELLS, RARE_VALUES_SHARE, RECOUNT_SHARE
from hushfit.table_model.profile.preparation import label_cost, open_weight
from hushfit.table_model.profile.quantiles import LOCATING_SHARE
from hushfit.table_model.profile.task_choice import (
    CLEAR,
    EXPECTED,
    FEW_OTHERS,
    FEW_VALUES,
    LONG_TAILED,
    MOST_NUMERIC_CLASSES,
    SMALL_CUTS,
    SMALL_VALUES,
    Choice,
    SmallValues,
    has_long_tail,
)
from hushfit.table_model.queries.definitions import tally
from hushfit.table_model.schema import Column, Schema
from hushfit.table_model.vocabulary import PAIRS, WORDS, events_of, names_no_event

_ROUND_EPSILONS = (0.02, 0.05, 0.1, 0.2, 0.5, 1, 1.5, 2, 3, 5, 8, 10, 20, 50, MAX_EPSILON)


def check_delta_suits(count: int, delta: float, *, is_fixed: bool = False) -> None:
    """Refuses a δ that the user raised past one over the number of units, unless a charge has made it `is_fixed`.

    (ε, δ) holds for any number of units. That rule of thumb guards against mechanisms that publish a record with
    probability δ, and none here does (docs/internals/ledger.md), so it never stands in the way of the default.
    """
    if delta > max(DEFAULT_DELTA, 1 / max(count, 1)) and not is_fixed:
        raise InputError(
            f"δ = {delta:g} is more than one over the number of units, which is too weak a promise for so many. Use "
            f"--delta {DEFAULT_DELTA:g}, the default, which suits any number. If a budget was created with the larger "
            "δ, create another. Nothing was charged."
        )


def check_size(count: int, declared: Schema, cost: PrivacyCost, delta: float) -> None:
    """Refuses a table so small that the noise would drown it."""
    needed = 40 + 16 * math.sqrt(open_weight(declared))
    if count * cost.mu < needed:
        raise InputError(
            "The table is too small to learn anything at this ε: the noise would drown it. What would work: "
            f"{_larger_epsilon(needed / count, delta)}about {_round_up(needed / cost.mu):,} units. A --schema "
            "that declares the columns, or fewer columns, lowers the need. Nothing was charged."
        )
    if declared.count is not None and not 0.5 <= declared.count / count <= 2:
        raise InputError("The schema's `count` is far from this table's. Remove it, and it will be learned with noise.")


def check_target(table: Table, units: Units, declared: Schema, cost: PrivacyCost, delta: float) -> None:
    """Refuses an outcome that the profile would almost surely fail to make out, since that would waste the charge."""
    task = declared.task
    assert task is not None
    column = declared.column(task.target)
    rows = units.one_row_each()
    cells = table.cells[column.name][rows]
    keys = category_keys(cells)
    if keys.drop_nulls().n_unique() < 2 or keys.count() * cost.mu < 30:
        raise InputError(
            f"The target {column.name!r} is nearly empty or has a single value, so there is nothing to learn. "
            "Choose another --target."
        )
    found = guess_format(count_shapes(cells), separator=table.separator)
    kind = column.kind or found.kind
    if kind in ("date", "identifier"):
        raise InputError(f"The target {column.name!r} holds {kind}s. Choose a --target with classes or numbers.")
    if kind == "number" and found.kind != "number":
        raise InputError(
            f"The target {column.name!r} doesn't hold numbers, so it can't be a regression's, a count or a time. "
            "Write it as numbers, with 1 and 0 for yes and no. Nothing was charged."
        )
    _check_other_numbers(table, declared, cost)
    labels = label_cost(declared, len(units), cost)
    if task.event is not None:
        _check_events(table.cells[task.event][rows], task.positive, cost, delta)
    elif task.positive is not None:
        _check_declared_classes(keys, [task.positive], column, cost, delta)
        return
    if kind != "number" and (task.increasing or task.decreasing) and keys.drop_nulls().n_unique() > 2:
        raise InputError(
            f"{column.name!r} has over two classes, so no effect on it can be monotone. Name one with --positive. "
            "Nothing was charged."
        )
    if column.categories is not None:
        _check_declared_classes(keys, list(column.categories), column, cost, delta)
    elif kind != "number" or (column.kind is None and keys.drop_nulls().n_unique() == 2):
        if not shows_on_public_cells(keys, kind == "number", labels, cost):
            _check_classes_show(keys if kind == "number" else spellings(cells), column, labels, cost, delta)
    else:
        values = parse_numbers(cells, column.decimal or found.decimal)
        choice = guess_task(table, units, declared, cost)
        has_zeros = (choice.kind if choice else task.kind) in ("count", "amount")
        if task.has_log_link or task.exposure is not None:
            _check_not_negative(values, column.name)
        if has_zeros and cost.share(RARE_VALUES_SHARE).mu > labels.mu:
            labels = cost.share(RARE_VALUES_SHARE)
        on_public_cells = choice == FEW_VALUES or (has_zeros and np.isin(values[values > 0], SMALL_VALUES).all())
        locating = labels if on_public_cells else labels.share(LOCATING_SHARE)
        _check_numbers_show(values[~np.isnan(values)], column, locating, cost, delta)


def guess_task(table: Table, units: Units, declared: Schema, cost: PrivacyCost) -> Choice | None:
    """The task that a run would likely choose for a number, from its exact values, if it has a choice."""
    task = declared.task
    assert task is not None
    column = declared.column(task.target)
    cells = table.cells[column.name][units.one_row_each()]
    found = guess_format(count_shapes(cells), separator=table.separator)
    if (column.kind or found.kind) != "number" or task.family or task.event or column.shares:
        return None
    values = parse_numbers(cells, column.decimal or found.decimal)
    present = values[~np.isnan(values)]
    is_whole = bool(np.all(present % 1 == 0))
    deviation = count_scale(label_cost(declared, len(units), cost).share(PUBLIC_CELLS).mu)
    counts = tally(values, np.array(SMALL_CUTS)).astype(float)
    if np.count_nonzero(counts[:-1] > CLEAR * deviation) < 2:
        deviation = count_scale(cost.share(RECOUNT_SHARE).mu)
    choice = SmallValues(Noisy(counts, deviation)).choose(task, is_whole, may_be_classes=column.kind is None)
    if choice.kind == "regression" and len(present) and has_long_tail(*np.quantile(present, [0.004, 0.5, 0.996])):
        choice = LONG_TAILED
    sizes = np.sort(np.unique(present, return_counts=True)[1])[::-1][:MOST_NUMERIC_CLASSES]
    are_codes = (
        is_whole and sizes.sum() > (1 - FEW_OTHERS) * len(present) and sizes[1:].sum() > FEW_OTHERS * len(present)
    )
    may_be_codes = column.kind is None and choice.kind != "count" and not (task.increasing or task.decreasing)
    return FEW_VALUES if are_codes and may_be_codes else choice


def _check_other_numbers(table: Table, declared: Schema, cost: PrivacyCost) -> None:
    """Refuses an exposure, a weight or a monotone input that doesn't hold the numbers that it must."""
    task = declared.task
    assert task is not None
    for name in filter(None, (task.exposure, task.weight, *task.increasing, *task.decreasing)):
        found = guess_format(count_shapes(table.cells[name]), separator=table.separator)
        if found.kind != "number":
            raise InputError(
                f"{name!r} doesn't hold numbers, which --exposure, --weight, --increasing and --decreasing need. "
                "Write it as numbers, or name another column. Nothing was charged."
            )
        if name in task.roles:
            values = parse_numbers(table.cells[name], declared.column(name).decimal or found.decimal)
            _check_not_negative(values, name)
            if np.mean(values > 0) < 0.5:
                raise InputError(
                    f"Most rows have no positive {name!r}, so they would count for nothing. Fill those in, or leave "
                    f"them out with --where {quoted(f'{name} > 0')}. Nothing was charged."
                )


def _check_not_negative(values: Floats, name: str) -> None:
    if np.mean(values < 0) > FEW_OTHERS:
        raise InputError(
            f"Many values of {name!r} are negative, which no count, amount, time, exposure or weight can be. Empty "
            "the cells that mean 'unknown', or predict an ordinary number with --task regression. Nothing was charged."
        )


def _check_events(cells: pl.Series, positive: str | None, cost: PrivacyCost, delta: float) -> None:
    events = events_of(cells, positive)
    keys = category_keys(cells)
    if positive is None and names_no_event(cells.name) and keys.is_in(YES_WORDS).any():
        raise InputError(
            f"By its name, a yes or a 1 in {cells.name!r} may mean that the event was not seen. Name the value that "
            f"means the event with --positive. Its common values are: {_common_values(keys)}. Nothing was charged."
        )
    unclear = np.isnan(events).sum() - keys.null_count()
    # Empty cells beside events alone most likely mean that none was seen.
    if unclear > FEW_OTHERS * len(keys) or not np.nansum(events) or keys.null_count() > np.sum(events == 0):
        raise InputError(
            f"It's unclear which values of {cells.name!r} mean that the event was seen. Write 1 or 0, or yes or no, "
            f"in every row, or name the event's value with --positive. Its common values are: {_common_values(keys)}. "
            "Nothing was charged."
        )
    if (seen := np.nansum(events)) * cost.mu < 20:
        raise InputError(
            f"Too few events were seen in {cells.name!r} to learn their times at this ε. What would work: "
            f"{_larger_epsilon(20 / seen, delta)}about {_round_up(20 / cost.mu):,} of them. Nothing was charged."
        )


def shows_on_public_cells(keys: pl.Series, are_numbers: bool, labels: PrivacyCost, whole: PrivacyCost) -> bool:
    """Whether the classes are small whole numbers or known words, and two are large enough to be counted as such."""
    counts = dict(keys.drop_nulls().alias("key").value_counts(sort=True).iter_rows())
    if not counts.keys() <= set(map(str, SMALL_VALUES) if are_numbers else WORDS):
        return False
    first, second, *_ = counts
    is_pair = abs(int(first) - int(second)) == 1 if are_numbers else {first, second} in map(set, PAIRS)
    deviation = count_scale(max(labels.share(PUBLIC_CELLS).mu, whole.share(RECOUNT_SHARE).mu))
    return bool(counts[second] >= ((EXPECTED if is_pair else CLEAR) + 4) * deviation)


def _common_values(keys: pl.Series) -> str:
    counts = keys.drop_nulls().alias("key").value_counts(sort=True).head(8)
    return ", ".join(repr(key) for key, count in counts.iter_rows() if count >= max(50, keys.len() / 50)) or "none"


def _check_numbers_show(
    values: Floats, column: Column, locating: PrivacyCost, whole: PrivacyCost, delta: float
) -> None:
    if reach := column.bounds or column.bins:
        if np.mean((values < reach[0]) | (values > reach[-1])) > (0.25 if column.bounds else 0.6):
            raise InputError(f"Much of the target {column.name!r} lies outside the schema's range for it. Widen that.")
        if column.bins:
            return
    others = len(values) - np.unique(values, return_counts=True)[1].max()
    if (shortfall := 10 * count_scale(locating.mu) / max(others, 1)) > 1:
        raise InputError(
            f"Too few units differ from the commonest value of {column.name!r} to find its range under noise. What "
            f"would work: {_larger_epsilon(1.3 * shortfall * whole.mu, delta)}declaring its bins in a --schema. "
            "Nothing was charged."
        )


def _check_declared_classes(keys: pl.Series, names: list[str], column: Column, cost: PrivacyCost, delta: float) -> None:
    counts = sorted(int(keys.is_in(keys_meaning(name)).sum()) for name in names)
    rarer = min(counts[0], keys.count() - counts[0]) if len(counts) == 1 else counts[-2] if counts else 0
    if not rarer or (len(names) == 1 and column.categories == tuple(names)):
        raise InputError(
            f"The classes named for {column.name!r} don't divide its rows. Check their spelling in --positive or the "
            f"schema. Its common values are: {_common_values(keys)}."
        )
    if rarer * cost.mu < 8:
        raise InputError(
            f"Too few units are in the rarer class of {column.name!r} to learn it at this ε. What would work: "
            f"{_larger_epsilon(8 / rarer, delta)}about {_round_up(8 / cost.mu):,} of them. Nothing was charged."
        )


def _check_classes_show(
    written: pl.Series, column: Column, labels: PrivacyCost, whole: PrivacyCost, delta: float
) -> None:
    counts = written.drop_nulls().alias("label").value_counts()
    classes = counts.group_by(category_keys(counts["label"])).agg(top=pl.max("count"), size=pl.sum("count"))
    classes = classes.sort("top", descending=True).head(MOST_CLASSES)
    needed = key_threshold(labels) + 4 * count_scale(labels.mu)
    sure = classes.filter(pl.col("top") >= needed)
    if sure.height < 2 or sure["size"].sum() < written.count() / 2:
        enough = max(1, int((classes["size"].cum_sum() < written.count() / 2).sum()))
        smallest = classes["top"][enough] if enough < classes.height else 1
        larger = _larger_epsilon(1.3 * whole.mu * needed / smallest, delta)
        raise InputError(
            f"The classes of {column.name!r} are too small to be found under noise: at this ε each needs about "
            f"{_round_up(needed):,} units. What would work: {larger}"
            "naming one class with --positive, or listing them in a --schema. Nothing was charged."
        )


def _larger_epsilon(mu: float, delta: float) -> str:
    needed = epsilon_for(mu, delta)
    epsilon = next((epsilon for epsilon in _ROUND_EPSILONS if epsilon >= needed), None)
    return f"--epsilon {epsilon:g}, or " if epsilon else ""


def _round_up(count: float) -> int:
    step = 10 ** math.floor(math.log10(count))
    return math.ceil(count / step) * step
