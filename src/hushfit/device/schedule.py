"""What a schema must declare before devices can be asked about it, and the rounds that its task then pins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hushfit.device.queries import MOST_WIDTH
from hushfit.device.task import Round
from hushfit.errors import InputError
from hushfit.io.cells import category_keys
from hushfit.table_model.profile.outcome import MOST_CLASSES, plain_task
from hushfit.table_model.schema import Column, Schema, Task
from hushfit.table_model.vocabulary import events_of

USUAL_ROUNDS = 14
MOST_ROUNDS = 64
PROFILE, TRAINING, CALIBRATION, METRICS = "profile", "training", "calibration", "metrics"

_BINS = 12
_FEWEST_PASSES = 2
_USUAL_DEVICES = 20_000
_USUAL_HELD_OUT = 3000
_CALIBRATION_SHARE = 0.1
# Each query's part, in the order in which `calibrate` and `measure` ask them.
_NUMBER_CALIBRATION = (0.1, 0.25, 0.35, 0.3)
_CALIBRATION = {
    "binary": (0.25, 0.35, 0.4),
    "multiclass": (0.25, 0.35, 0.4),
    "regression": _NUMBER_CALIBRATION,
    "count": _NUMBER_CALIBRATION,
    "amount": (0.1, 0.12, 0.2, 0.58),
    "survival": (0.25, 0.2, 0.35, 0.2),
}
_METRICS = {
    "binary": (0.06, 0.64, 0.3),
    "multiclass": (0.03, 0.97),
    "regression": (0.13, 0.87),
    "count": (0.09, 0.18, 0.73),
    "amount": (0.09, 0.18, 0.73),
    "survival": (0.09, 0.35, 0.56),
}
_OTHER_ENTRIES = 64  # In the first round, beside the columns' levels.
# A query has a square matrix for each column, and one more for the features that mix them. Base 64 makes 6 MB of these.
_MOST_QUERY_ENTRIES = 1_100_000
_MIXED_FEATURES = 40


@dataclass(frozen=True)
class Schedule:
    """A task's rounds, and the chance that a device measures the model and doesn't train it."""

    held_out_share: float
    rounds: tuple[Round, ...]


def schedule_for(schema: Schema, mu_squared: float, rounds: int | None = None, expected: int | None = None) -> Schedule:
    """The rounds for a schema from `declared_for_devices`. `expected` is a public guess at the number of devices.

    Privacy claim: everybody's rounds and one side's add up to at most `mu_squared`.
    """
    assert schema.task is not None
    calibration, metrics = _CALIBRATION[schema.task.kind], _METRICS[schema.task.kind]
    others = 1 + len(calibration) + len(metrics)
    rounds = USUAL_ROUNDS if rounds is None else rounds
    if not others + _FEWEST_PASSES <= rounds <= MOST_ROUNDS:
        raise InputError(f"--rounds must lie between {others + _FEWEST_PASSES} and {MOST_ROUNDS} for this task.")
    if expected is not None and expected < 1:
        raise InputError("--devices is the number of devices that you expect, so it must be at least 1.")
    devices = expected or _USUAL_DEVICES
    # A small crowd, or a wide form, needs more of its budget to tell common levels from rare ones.
    profile = float(np.clip(1.5 * math.sqrt(len(schema.features) / devices / math.sqrt(mu_squared)), 0.03, 0.2))
    rest = mu_squared * (1 - profile) * (1 - 1e-9)
    passes = rounds - others
    listed = (
        Round(PROFILE, "everybody", mu_squared * profile),
        *[Round(TRAINING, "training", rest * (1 - _CALIBRATION_SHARE) / passes)] * passes,
        *(Round(CALIBRATION, "training", rest * _CALIBRATION_SHARE * part) for part in calibration),
        *(Round(METRICS, "held_out", rest * part) for part in metrics),
    )
    return Schedule(round(float(np.clip(_USUAL_HELD_OUT / devices, 0.05, 0.15)), 3), listed)


def check_rounds(schema: Schema, rounds: Sequence[Round]) -> None:
    """Refuses rounds that the learner would run out of, before any is opened."""
    usual = schedule_for(schema, 1.0, len(rounds)).rounds
    if [(each.name, each.side) for each in rounds] != [(each.name, each.side) for each in usual]:
        raise InputError("The task's rounds aren't those that training needs. Write it with `hushfit device init`.")


def declared_for_devices(schema: Schema) -> Schema:
    """The schema with bins in place of mere bounds, and its kind of task settled. Nothing else is left to learn.

    Raises:
        InputError: Something must still be declared. The message lists all of it.
    """
    task = schema.task
    assert task is not None
    if schema.learned_by:
        raise InputError(
            "This schema was learned from people's data by an earlier run, and a task for devices is public and "
            "counts no earlier ε. Declare the bins and categories from common knowledge."
        )
    columns = tuple(_with_levels(column, task) for column in schema.columns)
    if wanted := [f"  {column.name!r}: {need}" for column in columns if (need := _need(column, task))]:
        raise InputError(
            "Devices can only be asked about levels that are public, so the schema must still declare:\n"
            + "\n".join(wanted)
            + '\nOr leave a column out, as "dropped".'
        )
    settled = schema.model_copy(update={"columns": columns, "count": None})
    settled = settled.model_copy(update={"task": _settled(task, settled)})
    _check_width(settled)
    return settled


def _with_levels(column: Column, task: Task) -> Column:
    if column.kind == "dropped":
        return column
    if column.name == task.event and column.categories is None:
        return Column(name=column.name, kind="category", categories=None if task.positive else ("no", "yes"))
    bins = column.bins
    if bins is None and column.bounds and column.kind != "category":
        even = np.linspace(*column.bounds, _BINS + 1)
        bins = tuple(np.unique(even.round() if column.whole_numbers or column.kind == "date" else even).tolist())
    bounds = column.bounds
    if bins and bins[-1] > 0 and bounds is None and column.name in (task.exposure, task.weight):
        bounds = (0, bins[-1])
    return column.knowing(bins=bins, bounds=bounds, shares=None)


def _need(column: Column, task: Task) -> str | None:
    if column.kind == "dropped":
        return None
    if column.has_levels:
        if column.name == task.target and task.exposure and column.bins and column.bins[-1] <= 0:
            return "a bin above 0"
        is_short = column.name in (task.target, task.event) and len(column.bins or column.categories or ()) < 2
        return "a second bin or category" if is_short else None
    if column.kind == "category":
        return "its categories"
    return "its bounds or bins" if column.kind else "its categories, or its bounds or bins"


def _settled(task: Task, schema: Schema) -> Task:
    target = schema.column(task.target)
    if task.event is not None:
        words = pl.Series(schema.column(task.event).categories, dtype=pl.String)
        if not (events_of(words, task.positive) == 1).any():
            raise InputError(f"No category of {task.event!r} says that the event came. Name it with --positive.")
        return task
    if target.kind == "number":
        family = task.family or ("amount" if task.exposure else "regression")
        return task.model_copy(update={"family": None if family == "regression" else family})
    names = target.categories or ()
    if task.positive is not None and category_keys(pl.Series([task.positive]))[0] not in target.level_of_key:
        raise InputError(f"--positive {task.positive!r} isn't among the categories of {task.target!r}. Name one.")
    if task.positive is None and len(names) > MOST_CLASSES:
        raise InputError(f"{task.target!r} has over {MOST_CLASSES} classes. Join some, or name one with --positive.")
    if task.positive is None and len(names) > 2 and (task.increasing or task.decreasing):
        raise InputError(f"{task.target!r} has over two classes, so no effect can be monotone. Use --positive.")
    # A form offers its categories and no others.
    even = target.knowing(shares=(*[1 / len(names)] * len(names), 0, 0))
    return plain_task(task.model_copy(update={"family": None}), even)


def _check_width(schema: Schema) -> None:
    assert schema.task is not None
    levels = sum(column.levels for column in schema.columns if column.kind != "dropped")
    cycles = 21 * sum(column.kind == "date" for column in schema.features)  # weekdays and months
    if (width := (levels + cycles) * schema.task.outputs + _OTHER_ENTRIES) > MOST_WIDTH:
        raise InputError(
            f"An upload for this schema could hold {width:,} numbers, and the limit is {MOST_WIDTH:,}. "
            "Declare fewer bins, categories, words or classes."
        )
    if sum(column.levels**2 for column in schema.features) + levels * _MIXED_FEATURES > _MOST_QUERY_ENTRIES:
        raise InputError(
            "A round's question for this schema would be too large for a phone. Declare fewer bins or categories for "
            "the columns that have hundreds."
        )
