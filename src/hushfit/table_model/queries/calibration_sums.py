"""What each unit adds to the sums that calibrate a model."""

import math
from typing import TYPE_CHECKING

import numpy as np

from hushfit.table_model.encoding import Floats
from hushfit.table_model.outcomes import hazard_by_period
from hushfit.table_model.queries.unit_sums import ScoredRows, UnitSum

if TYPE_CHECKING:
    from hushfit.table_model.schema import Task

ERROR_LIMITS = 2.0 ** np.arange(10)
LEVER = 0.8  # What the slope's error weighs beside the shift's.


class ErrorSizes(UnitSum):
    """A histogram of the size of each unit's mean weighted error, in powers of two."""

    def by_unit(self, scored: ScoredRows) -> Floats:
        outcomes = scored.outcomes
        errors = scored.targets - outcomes.baselines[:, None] * scored.model.expectations(scored.scores)
        sizes = np.abs(scored.units.totals(np.nan_to_num(outcomes.weights[:, None] * errors))[:, 0])
        places = np.searchsorted(ERROR_LIMITS[:-1], sizes / self.rows_per_unit)
        return np.eye(len(ERROR_LIMITS))[places]


class AdjustedSum(UnitSum):
    """A weighted sum over the model whose scores are `slope` · score + `shift`.

    Curvatures are multiplied by `curvature_weight`, and capped so that they can't crowd an error out of the bound.
    """

    if TYPE_CHECKING:
        slope: float
        shift: tuple[float, ...]
        largest_error: float
        curvature_weight: float

    def expected(self, scored: ScoredRows) -> Floats:
        """What the model predicts for each row, if its baseline is 1."""
        return scored.model.expectations(self.slope * scored.scores + np.array(self.shift))

    def weighed(self, scored: ScoredRows, targets: Floats, expected: Floats) -> tuple[Floats, Floats]:
        """Each row's errors and curvatures."""
        weights = scored.outcomes.weights[:, None]
        curvatures = self.curvature_weight * weights * curvature_of(scored.model.task, expected)
        return weights * (targets - expected), np.minimum(curvatures, 0.7 * self.largest_error)


class ShiftErrors(AdjustedSum):
    """The sums of the errors and then of the curvatures, for each output or, in survival, for each period."""

    @property
    def bound(self) -> float:
        return self.largest_error * self.rows_per_unit

    def values(self, scored: ScoredRows) -> Floats:
        task = scored.model.task
        outcomes = scored.outcomes
        if task.kind != "survival":
            return np.hstack(self.weighed(scored, scored.targets, outcomes.baselines[:, None] * self.expected(scored)))
        ends_in = np.searchsorted(task.times, outcomes.times)[:, None] == np.arange(len(task.hazards))
        events = np.where(ends_in, scored.targets, 0)
        return np.hstack(self.weighed(scored, events, hazard_by_period(task, outcomes.times) * self.expected(scored)))


class SlopeErrors(AdjustedSum):
    """The sums for a Newton step on the scores' shift and on their slope about `pivot`, together.

    For each output there are the errors, the curvatures, and the curvatures times the lever. Then come the slope's own
    gradient and curvature. A lever is a score's distance from the pivot, in units of `reach`.
    """

    if TYPE_CHECKING:
        pivot: tuple[float, ...]
        reach: float

    @property
    def bound(self) -> float:
        return self.largest_error * math.sqrt((1 + LEVER**2) * self.rows_per_unit)

    def values(self, scored: ScoredRows) -> Floats:
        expected = scored.outcomes.baselines[:, None] * self.expected(scored)
        errors, curvatures = self.weighed(scored, scored.targets, expected)
        distances = self.slope * (scored.scores - np.array(self.pivot)) / self.reach
        levers, stiffness = levers_of(distances, expected)
        # A long tail is cut here, since cutting the whole row would take most from where the lever is longest.
        errors = np.clip(errors, -self.largest_error, self.largest_error)
        gradient = LEVER * (errors * levers).sum(axis=1, keepdims=True)
        curvature = (curvatures * stiffness).sum(axis=1, keepdims=True)
        return np.hstack([errors, curvatures / 2, curvatures * levers / 2, gradient, curvature / 4])


def levers_of(distances: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """Each row's levers, and what its curvatures are multiplied by to give the slope's."""
    several = distances.shape[1] > 1
    if several:
        distances = distances - (expected * distances).sum(axis=1, keepdims=True)
    # Any bounded function of the scores leaves the estimate unbiased, and a bound is what privacy needs.
    levers = np.clip(distances, -1, 1)
    stiffness = levers * np.clip(distances, -4, 4)
    return levers, stiffness / np.maximum(1 - expected, 1e-6) if several else stiffness


def curvature_of(task: "Task", expected: Floats) -> Floats:
    """The second derivative of the loss with respect to each score."""
    if task.has_log_link:
        return expected
    return np.ones_like(expected) if task.kind == "regression" else expected * (1 - expected)
