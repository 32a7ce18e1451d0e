"""The backend that puts each of the table learner's queries to devices, as the task's next round of its kind."""

import math
from typing import Any

import numpy as np

from hushfit.device.learning.collector import Collected, Collector
from hushfit.device.learning.resuming import answer_to
from hushfit.device.queries import write_query
from hushfit.device.schedule import CALIBRATION, METRICS, TRAINING
from hushfit.device.task import Task
from hushfit.errors import InputError
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy
from hushfit.table_model.fit.monotone import made_monotone
from hushfit.table_model.model import TableModel
from hushfit.table_model.plain import model_to_bytes
from hushfit.table_model.queries.calibration import AdjustedSum
from hushfit.table_model.queries.definitions import Query
from hushfit.table_model.queries.gradient import DesignQuery, Gradient
from hushfit.table_model.queries.scores import ScoreQuery

# A signal is the number of devices with an outcome, over the deviation of the noise in their sum. Below the first, over
# all passes, a model is hardly better than a constant. A pass with the second counts half.
LEAST_SIGNAL = 20.0
_FAINT_SIGNAL = 20.0


class DeviceBackend:
    """A `TrainingBackend` whose answers cost what the task pins for their rounds, whatever cost is asked for.

    A different crowd takes part in each round, so an answer is scaled to the `uploads` of the first, of which
    `with_outcomes` had an outcome. `measured` is the model that the held-out devices were asked about.
    """

    has_groups = False
    spread = 1.0

    def __init__(self, task: Task, collector: Collector, uploads: float, with_outcomes: float) -> None:
        self._task = task
        self._collector = collector
        self._uploads = uploads
        self._usable = with_outcomes / uploads
        self._signal = 0.0
        self._published = b""
        self.measured: TableModel | None = None
        self.asked = [0]

    @property
    def has_signal(self) -> bool:
        """Whether enough devices have surely trained the model so far for it to be more than noise."""
        return self._signal >= LEAST_SIGNAL

    def ask(self, query: Query, cost: PrivacyCost) -> Noisy:
        assert isinstance(query, ScoreQuery)
        is_held_out = query.side.name == "held out"
        number = self._next(METRICS if is_held_out else TRAINING if isinstance(query, DesignQuery) else CALIBRATION)
        self.publish(_model_so_far(query))
        data = write_query(query.kind, _fields_of(query), query.model)  # type: ignore[attr-defined]
        answer, announced = answer_to(data, number, self._collector, query.described)
        self.asked.append(number)
        if is_held_out and self.measured is None:
            self.measured = announced.model  # type: ignore[attr-defined]
        usual = self._uploads * (self._task.held_out if is_held_out else 1 - self._task.held_out)
        turnout = _turnout(answer, usual)
        values = answer.total * query.bound / turnout
        if isinstance(query, Gradient):
            per_device = self._usable / answer.deviation
            self._signal = math.hypot(self._signal, max(answer.count - 2 * answer.count_deviation, 0) * per_device)
            # Descent paces itself for the usual noise, so a thin round's magnified noise would undo the others' work.
            values[:-2] *= min(_weight(turnout * usual * per_device) / _weight(usual * per_device), 1)
        return Noisy(values, answer.deviation * query.bound / turnout)

    def publish(self, model: TableModel) -> None:
        """Offers devices the model, unless it may be mere noise, or is the one that they were last offered."""
        if self.has_signal and (content := model_to_bytes(model)) != self._published:
            self._collector.publish(self.asked[-1], content)
            self._published = content

    def _next(self, name: str) -> int:
        rounds = self._task.rounds
        for number in range(self.asked[-1] + 1, len(rounds)):
            if rounds[number].name == name:
                return number
        raise InputError(f"The task has too few rounds for {name}. Write a new one with `hushfit device init`.")


def _turnout(answer: Collected, usual: float) -> float:
    """The round's devices as a multiple of the `usual` number. A difference that noise explains is ignored."""
    gap = answer.count - usual
    trust = max(1 - 2 * answer.count_deviation**2 / max(gap**2, 1e-9), 0)
    # At the floor, a round that may have been empty is scaled until its noise swamps any sum.
    return max(1 + trust * gap / usual, min(answer.count_deviation / 2 / usual, 1))


def _weight(signal: float) -> float:
    return signal**2 / (signal**2 + _FAINT_SIGNAL**2)


def _model_so_far(query: ScoreQuery) -> TableModel:
    if isinstance(query, Gradient):
        return made_monotone(query.design.added_to(query.model, query.step)) if query.step.any() else query.model
    if isinstance(query, AdjustedSum):
        return query.model.adjusted(query.slope, np.array(query.shift))
    return query.model


def _fields_of(query: ScoreQuery) -> dict[str, Any]:
    fields = dict(query) | {"most_records": query.described.rows_per_unit or 0}
    if isinstance(query, DesignQuery):
        design = query.design
        fields |= dict(design) | {"products": [(each.terms, each.bases) for each in design.products]}
    return fields
