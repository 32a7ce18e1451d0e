"""The backend that puts each of the table learner's queries to devices, as the task's next round of its kind."""

from typing import Any

import numpy as np

from hushfit.device.learning.collector import Collected, Collector
from hushfit.device.queries import read_query, write_query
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


class DeviceBackend:
    """A `TrainingBackend` whose answers cost what the task pins for their rounds, whatever cost is asked for.

    A different crowd takes part in each round, so an answer is scaled to the `uploads` of the first.
    """

    has_groups = False
    spread = 1.0

    def __init__(self, task: Task, collector: Collector, uploads: float) -> None:
        self._task = task
        self._collector = collector
        self._uploads = uploads
        self._published = b""
        self.asked = [0]

    def ask(self, query: Query, cost: PrivacyCost) -> Noisy:
        assert isinstance(query, ScoreQuery)
        is_held_out = query.side.name == "held out"
        number = self._next(METRICS if is_held_out else TRAINING if isinstance(query, DesignQuery) else CALIBRATION)
        self.publish(_model_so_far(query))
        data = write_query(query.kind, _fields_of(query), query.model)  # type: ignore[attr-defined]
        answer = self._collector.collect(number, data, read_query(data, query.described).width)
        self.asked.append(number)
        share = self._task.held_out if is_held_out else 1 - self._task.held_out
        scale = query.bound / _turnout(answer, share * self._uploads)
        return Noisy(answer.total * scale, answer.deviation * scale)

    def publish(self, model: TableModel) -> None:
        """Offers devices the model, unless it is the one that they were last offered."""
        if (content := model_to_bytes(model)) != self._published:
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
    return max(1 + trust * gap / usual, 0.02)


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
