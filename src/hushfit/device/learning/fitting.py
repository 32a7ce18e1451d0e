"""Learning a task's model in its rounds."""

import math
from dataclasses import dataclass

from hushfit.device.learning.backend import DeviceBackend
from hushfit.device.learning.collector import Collector
from hushfit.device.learning.profile import profile
from hushfit.device.schedule import TRAINING, check_rounds
from hushfit.device.task import Task
from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.fit.fitting import Fit, fit
from hushfit.table_model.fit.learner import Ration
from hushfit.table_model.schema import Precision, read_schema

# A proof's cost grows with the entries of an upload, and more of them than this hardly improve a model.
_USUAL_WIDTH = 640


@dataclass(frozen=True)
class Learned:
    """A trained and measured model, the numbers of the rounds that it took, and the first one's noisy count."""

    fit: Fit
    rounds: tuple[int, ...]
    devices: float
    precision: Precision


def learn(task: Task, collector: Collector) -> Learned:
    """Profiles, trains, calibrates and measures, and publishes the model as it goes.

    Each query follows from the task and the earlier answers alone, so a second call asks closed rounds the same.

    Privacy claim: it is post-processing of what `collector` returns.
    """
    declared = read_schema(task.schema)
    check_rounds(declared, task.rounds)
    first = task.rounds[0].mu_squared
    schema, precision, answer = profile(declared, collector, first, task.mu_squared)
    backend = DeviceBackend(task, collector, max(answer.count, answer.count_deviation, 1))
    # The learner sizes its model by the cost at which one trusted curator would add this much noise.
    left = math.fsum(each.mu_squared for each in task.rounds if each.side == "training")
    as_if = PrivacyCost(left / (first * answer.deviation**2), task.delta / 10)
    ration = Ration(sum(each.name == TRAINING for each in task.rounds), _USUAL_WIDTH)
    fitted = fit(schema, backend, task.held_out, as_if, lambda _: None, ration=ration)
    backend.publish(fitted.model)
    return Learned(fitted, tuple(backend.asked), answer.count, precision)
