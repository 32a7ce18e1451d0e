"""What happened to each row, on the scale that the model works in. A row's outcome depends on that row alone."""

import math
import numbers
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushfit.errors import InputError
from hushfit.table_model.description import Described, DescribedColumn, DescribedTask
from hushfit.table_model.encoding import Floats, Values, column_places

_LARGEST_TARGET = 1e6  # In spreads. No gradient or metric tells larger values apart.
_LARGEST_EXPOSURE = 1e100  # Keeps a prediction finite, as JSON needs.


@dataclass(frozen=True)
class Outcomes:
    """The outcomes of some rows. A row is expected to have the target `baselines` × the model's `expectations`.

    `targets` has a column for each of the model's outputs, and is all NaN where a row has no usable outcome. It holds
    a class as 0 and 1, a regression's number in spreads from the centre, a count or an amount in spreads, and for
    survival whether the event was seen. `baselines` is 1 unless the task has a log link, where it is the target that
    a score of 0 predicts for the row's exposure or time. `weights` lie between 0 and 1. `times` are survival times.
    """

    targets: Floats
    baselines: Floats
    weights: Floats
    times: Floats

    @classmethod
    def plain(cls, targets: Floats) -> "Outcomes":
        """Outcomes with no exposure, weight or time."""
        return cls(targets, np.ones(len(targets)), np.ones(len(targets)), np.zeros(len(targets)))

    def __getitem__(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> "Outcomes":
        return Outcomes(self.targets[rows], self.baselines[rows], self.weights[rows], self.times[rows])

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def known(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.targets[:, 0])


@np.errstate(all="ignore")  # A warning of an overflow would depend on the rows.
def outcomes_from(rows: Values, schema: Described) -> Outcomes:
    """Each row's outcome. A row has none if a part is missing or negative, or if its exposure is 0.

    An exposure past its bound is cut to that, and the target in proportion, which keeps the row's rate.
    """
    assert schema.task is not None
    task = schema.task
    values = targets_from(rows, schema)
    baselines = np.ones(len(values))
    weights = np.ones(len(values))
    times = np.zeros(len(values))
    if task.kind == "survival":
        assert task.event is not None
        targets = (rows.events(task.event) if task.positive is None else rows.says(task.event, task.positive))[:, None]
        recorded = np.where(values >= 0, values, np.nan)
        times = np.where(targets[:, 0] == 1, _event_times(recorded, schema.column(task.target)), recorded)
        baselines = cumulative_hazard(task, times)
    elif task.has_log_link:
        exposures = exposures_from(rows, schema)
        kept = exposures if task.exposure is None else np.minimum(exposures, _largest(schema, task.exposure))
        baselines = task.centre / task.spread * kept
        sizes = np.where(values >= 0, values, np.nan) * (kept / exposures) / task.spread
        targets = np.minimum(sizes, _LARGEST_TARGET)[:, None]
    elif task.kind == "regression":
        reach = _LARGEST_TARGET * task.spread
        targets = (np.clip(values[:, None], task.centre - reach, task.centre + reach) - task.centre) / task.spread
    elif task.kind == "binary":
        targets = values[:, None]
    else:
        targets = np.where(np.isnan(values[:, None]), np.nan, values[:, None] == np.arange(task.outputs))
    if task.weight is not None:
        weights = np.minimum(_non_negative(rows, schema, task.weight) / _largest(schema, task.weight), 1)
    usable = ~np.isnan(baselines + weights + targets[:, 0])
    baselines = np.minimum(baselines, _LARGEST_TARGET)
    targets = np.where(usable[:, None], targets, np.nan)
    return Outcomes(targets, np.where(usable, baselines, 0), np.where(usable, weights, 0), np.nan_to_num(times))


def exposures_from(rows: Values, schema: Described) -> Floats:
    """Each row's exposure, as its cell has it. It is NaN where the cell is missing or negative."""
    assert schema.task is not None
    return np.ones(len(rows)) if schema.task.exposure is None else _non_negative(rows, schema, schema.task.exposure)


def mean_weight(schema: Described) -> float:
    """Roughly the mean of `Outcomes.weights`, from the schema alone."""
    assert schema.task is not None
    name = schema.task.weight
    return 1.0 if name is None else float(np.clip(schema.column(name).mean / _largest(schema, name), 1e-3, 1))


def shortest_time(column: DescribedColumn) -> float:
    """The span within which a column of times can't tell events apart."""
    return 1.0 if column.whole_numbers else min((each for each in column.bins or () if each > 0), default=0) / 2


def _event_times(recorded: Floats, column: DescribedColumn) -> Floats:
    """When events most likely came, since times are rounded. An event after no time would call for an endless risk."""
    times = recorded - 0.5 if column.whole_numbers else recorded
    return np.where(times <= 0, shortest_time(column) / 4, times)


def hazard_by_period(task: DescribedTask, times: Floats) -> Floats:
    """For each time, the events that a score of 0 predicts in each period up to it. The last period never ends."""
    starts = np.array([0, *task.times])
    return np.clip(times[:, None] - starts, 0, np.diff(starts, append=np.inf)) * np.array(task.hazards)


def cumulative_hazard(task: DescribedTask, times: Floats) -> Floats:
    """The events that a score of 0 predicts by each time."""
    return hazard_by_period(task, times).sum(axis=1)


def check_horizon(task: DescribedTask, horizon: float | None) -> None:
    if horizon is None:
        return
    if task.kind != "survival":
        raise InputError("Only a model that was trained with --event predicts for a time. Leave out --horizon.")
    if not isinstance(horizon, numbers.Real) or not 0 < horizon < math.inf:
        raise InputError(f"--horizon is a positive time, in the units of {task.target!r}, and not {horizon!r}.")


def number_columns(
    predictions: Floats, task: DescribedTask, exposures: Floats | None, horizon: float | None
) -> dict[str, Floats]:
    """What users get for numbers that were predicted for an exposure of 1, which also stands in for a missing one."""
    sizes = 1.0 if exposures is None else np.minimum(np.nan_to_num(exposures, nan=1), _LARGEST_EXPOSURE)
    columns = {"prediction": predictions * sizes}
    if horizon is not None:
        columns["p_event"] = -np.expm1(-predictions * cumulative_hazard(task, np.array([horizon])))
    return columns


def targets_from(rows: Values, schema: Described) -> Floats:
    """Each row's class index or number, and NaN where it has none that the schema knows."""
    assert schema.task is not None
    task = schema.task
    column = schema.column(task.target)
    if task.classes is None:
        return rows.numbers(column)
    if task.positive is not None:
        return rows.says(column.name, task.positive)
    places = column_places(rows, column)
    return np.where(places < len(task.classes), places, np.nan)


def _non_negative(rows: Values, schema: Described, name: str) -> Floats:
    values = rows.numbers(schema.column(name))
    return np.where(values >= 0, values, np.nan)


def _largest(schema: Described, name: str) -> float:
    bounds = schema.column(name).bounds
    assert bounds is not None
    return bounds[1]
