"""From the first round's noisy answer to a complete schema. All of it is post-processing."""

import math

import numpy as np

from hushfit.device.learning.collector import Collected, Collector
from hushfit.device.learning.resuming import answer_to
from hushfit.device.queries import write_query
from hushfit.device.queries.profile import Profile
from hushfit.errors import InputError
from hushfit.privacy.scales import Noisy
from hushfit.table_model.profile.columns import with_noisy_shares
from hushfit.table_model.profile.limits import usual_rows_in
from hushfit.table_model.profile.outcome import plain_task, with_rate
from hushfit.table_model.profile.survival import baseline_hazard, time_cuts
from hushfit.table_model.schema import Column, Precision, Schema, Task

_TIME_CELLS = 6
# The share of devices that are taken to have an outcome where noise hides it, and the doubt in that.
_USUAL_USABLE = 0.8
_USABLE_DOUBT = 0.4


def profile(
    declared: Schema, collector: Collector, mu_squared: float, whole: float
) -> tuple[Schema, Precision, Collected]:
    """The complete schema, its noise, and the answer. `mu_squared` is the first round's, and `whole` the task's."""
    assert declared.task is not None
    task = declared.task
    cuts = time_cuts(declared.column(task.target), _TIME_CELLS).tolist() if task.event else []
    answer, query = answer_to(write_query("profile", {"cuts": cuts}), 0, collector, declared)
    assert isinstance(query, Profile)
    cuts = list(query.cuts)
    parts = np.split(answer.total, np.cumsum([block.cells for block in query.blocks])[:-1])
    usable, sizes, *rest = (
        Noisy(part / scale, answer.deviation / scale) for part, scale in zip(parts, query.scales, strict=True)
    )
    histograms = iter(rest)
    usable = _pooled_total([usable, sizes, *rest])
    count = _devices_with_outcomes(usable, answer)
    columns = tuple(
        column if column.kind == "dropped" else _with_shares(column, next(histograms), count)
        for column in declared.columns
    )
    rows = usual_rows_in(sizes, default=1)
    schema = declared.model_copy(
        update={"columns": columns, "count": count, "rows_per_unit": rows if rows > 1 else None}
    )
    target = schema.column(task.target)
    if task.event:
        mu = math.sqrt(whole / mu_squared) / answer.deviation
        task = _with_hazards(task, target, cuts, next(histograms), mu)
    elif task.family:
        task = with_rate(task, target, schema.column(task.exposure) if task.exposure else None)
    elif task.classes is None:
        task = _with_scale(task, target)
    noise, count_noise = (
        float(f"{deviation / count:.3g}") for deviation in (max(each.deviation for each in rest), usable.deviation)
    )
    precision = Precision(units=count, noise=noise, count_noise=count_noise)
    return schema.model_copy(update={"task": task}), precision, answer


def _pooled_total(histograms: list[Noisy]) -> Noisy:
    """Every histogram adds up to the number of devices with an outcome, so each is a reading of that."""
    precisions = np.array([1 / (len(each.values) * each.deviation**2) for each in histograms])
    total = np.average([each.values.sum() for each in histograms], weights=precisions)
    return Noisy(np.array([total]), float(precisions.sum() ** -0.5))


def _devices_with_outcomes(usable: Noisy, answer: Collected) -> float:
    seen = float(usable.values[0])
    uploads = max(answer.count, answer.count_deviation, 1)
    if seen < 2 * usable.deviation and seen + 5 * usable.deviation < 0.5 * uploads:
        raise InputError(
            "Hardly any device had a record with an outcome in the first round, so the other rounds weren't opened. "
            "Write a new task, and train once people have entered their outcomes."
        )
    trust = 1 / (1 + (usable.deviation / (_USABLE_DOUBT * uploads)) ** 2)
    estimate = _USUAL_USABLE * uploads + trust * (seen - _USUAL_USABLE * uploads)
    return float(max(min(estimate, uploads), min(usable.deviation, uploads / 4), 1))


def _with_shares(column: Column, noisy: Noisy, count: float) -> Column:
    """The column with its shares, which are drawn towards even ones as far as noise hides them."""
    named = len(column.categories or column.bins or ())
    even = count / max(named, 1)
    trust = 1 / (1 + (noisy.deviation / (1.5 * even)) ** 2)
    counts = noisy.values.copy()
    counts[:named] = even + trust * (counts[:named] - even)
    counts[named:] = np.where(counts[named:] > 4 * noisy.deviation, counts[named:], 0)
    return with_noisy_shares(column, Noisy(counts, noisy.deviation * trust))


def _with_scale(task: Task, target: Column) -> Task:
    scaled = plain_task(task, target)
    bins = np.array(target.bins)
    return scaled.model_copy(update={"spread": max(scaled.spread, float(np.diff(bins).min()) / 10)})


def _with_hazards(task: Task, target: Column, cuts: list[float], noisy: Noisy, mu: float) -> Task:
    censored, events = np.maximum(noisy.values, noisy.deviation / 4).reshape(2, -1)
    times, hazards = baseline_hazard(target, np.array([0, *cuts, max(target.bins or ())]), events, censored, mu)
    return task.model_copy(update={"times": tuple(times.tolist()), "hazards": tuple(hazards.tolist())})
