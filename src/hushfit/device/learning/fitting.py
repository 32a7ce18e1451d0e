"""Learning a task's model in its rounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from hushfit.device.learning.backend import LEAST_SIGNAL, DeviceBackend
from hushfit.device.learning.collector import Collector
from hushfit.device.learning.profile import profile
from hushfit.device.schedule import TRAINING, check_rounds
from hushfit.device.task import Task
from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.fit.fitting import Fit, fit
from hushfit.table_model.fit.learner import Ration
from hushfit.table_model.model import TableModel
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
    too_few: bool  # If so, the model may be mere noise, and no device was offered it.


def learn(task: Task, collector: Collector, warn: Callable[[str], None] | None = None) -> Learned:
    """Profiles, trains, calibrates and measures, and publishes the model as it goes.

    Each query follows from the task and the earlier answers alone, so a second call goes on where a first stopped.

    Privacy claim: it is post-processing of what `collector` returns.
    """
    declared = read_schema(task.schema)
    check_rounds(declared, task.rounds)
    first = task.rounds[0].mu_squared
    schema, precision, answer = profile(declared, collector, first, task.mu_squared)
    backend = DeviceBackend(task, collector, max(answer.count, answer.count_deviation, 1), precision.units)
    # The learner sizes its model by the cost at which one trusted curator would add this much noise.
    left = math.fsum(each.mu_squared for each in task.rounds if each.side == "training")
    as_if = PrivacyCost(left / (first * answer.deviation**2), task.delta / 10)
    if warn and (1 - task.held_out) * precision.units * as_if.mu < LEAST_SIGNAL:
        warn(
            "The first round had too few devices with an outcome to stand out from the noise. Phones will probably get "
            "no model. Ctrl-C spares the rest of their ε for a new task, once more people have joined."
        )
    ration = Ration(sum(each.name == TRAINING for each in task.rounds), _USUAL_WIDTH)
    fitted = fit(schema, backend, task.held_out, as_if, lambda _: None, ration=ration)
    if backend.measured is not None:  # After a restart elsewhere, the figures are still for this very model.
        fitted = replace(fitted, model=TableModel.of(fitted.model.schema, backend.measured.tensors()))
    backend.publish(fitted.model)
    return Learned(fitted, tuple(backend.asked), answer.count, precision, not backend.has_signal)
