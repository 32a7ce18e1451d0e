"""The loss of each kind of task, by its first two derivatives with respect to a row's scores.

They are the logistic, softmax and squared losses, and Tweedie's for a log link. Survival is piecewise exponential,
which is Poisson's loss with the cumulative hazard as exposure. Each is a sum over rows, so it is one over units too.
"""

import numpy as np

from hushfit.table_model.description import TaskKind
from hushfit.table_model.encoding import Floats
from hushfit.table_model.model import LARGEST_LOG, probabilities
from hushfit.table_model.outcomes import Outcomes

_TWEEDIE_POWER = {"count": 1.0, "survival": 1.0, "amount": 1.5}
_LARGEST = 1e6


def derivatives(kind: TaskKind, scores: Floats, outcomes: Outcomes) -> tuple[Floats, Floats]:
    """Each row's gradient for each score, and its expected curvature. Both are finite, and 0 without an outcome."""
    weights = outcomes.weights[:, None]
    if kind == "regression":
        expected = scores
        curvatures = np.ones_like(scores)
    elif kind in _TWEEDIE_POWER:
        logs = np.clip(scores, -LARGEST_LOG, LARGEST_LOG)
        expected = outcomes.baselines[:, None] * np.exp(logs)
        curvatures = expected
        weights = weights * np.exp((1 - _TWEEDIE_POWER[kind]) * logs)
    else:
        expected = probabilities(scores)
        curvatures = expected * (1 - expected)
    residuals = weights * (expected - outcomes.targets)
    curvatures = np.fmax(weights * curvatures, 0)
    unusable = np.isnan(residuals)
    residuals[unusable] = 0
    curvatures[unusable] = 0
    return np.clip(residuals, -_LARGEST, _LARGEST), np.minimum(curvatures.max(axis=1), _LARGEST)
