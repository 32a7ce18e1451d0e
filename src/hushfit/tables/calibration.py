"""Undoing the bias that clipping leaves in a model's predictions.

Clipping shrinks the largest errors most, which on imbalanced data are the rare class's. A few noisy Newton steps on
unclipped errors refit the two things that this distorts: how far the scores are shifted, and how steep they are.
"""

import math
from dataclasses import dataclass

import numpy as np

from hushfit.privacy.gdp import Allowance
from hushfit.privacy.mechanisms import Noisy, noisy_counts, noisy_sum
from hushfit.privacy.units import Units
from hushfit.tables.encoding import typical_places
from hushfit.tables.levels import Floats
from hushfit.tables.model import TableModel

_LIKELY_SLOPE_ERROR = 0.35


@dataclass(frozen=True)
class Part:
    """The training units or the held-out ones, with the score and target of each entry of `units.rows`.

    `count` is the noisy number of units.
    """

    units: Units
    scores: Floats
    targets: Floats
    count: float

    def release(self, values: Floats, bound: float, allowance: Allowance) -> Noisy:
        """The noisy sum of `values` over rows that have a target. Each unit's own sum is clipped to `bound`."""
        return noisy_sum(self.units.totals(np.where(np.isnan(self.targets[:, :1]), 0, values)), bound, allowance)


def calibrate(
    model: TableModel, training: Part, for_training: Allowance, held_out: Part, for_held_out: Allowance
) -> TableModel:
    """Costs the units of each part that part's allowance. The parts' scores are `model`'s."""
    fit = _Fit(model)
    if model.task.kind == "regression":
        fit.find_largest_error(training, for_training.share(0.2))
        for_training = for_training.share(0.8)
    fit.move_shift(training, for_training.share(0.15))
    fit.move_slope(held_out, for_held_out.share(0.5))
    fit.move_slope(held_out, for_held_out.share(0.5))
    # Only a large table gets anything from this step, and a large table is hardly overfitted.
    fit.move_slope(training, for_training.share(0.2))
    fit.move_shift(training, for_training.share(0.2))
    fit.move_shift(training, for_training.share(0.44))
    return model.adjusted(fit.slope, fit.shift)


class _Fit:
    def __init__(self, model: TableModel) -> None:
        self._model, self._regression = model, model.task.kind == "regression"
        self._rows = model.schema.rows_per_unit or 1
        typical = model.scores(typical_places(model.terms))
        self._spread = max(float(np.sqrt(typical.var(axis=0).sum())), 0.05)
        self._pivot = np.average(typical, axis=0, weights=self._curvature(model.expectations(typical)) + 1e-9)
        self.slope, self.shift = 1.0, np.zeros(model.task.outputs)
        # A class's error is at most 1, or √2 across several.
        self._largest_error = min(model.task.outputs, 2) ** 0.5

    def find_largest_error(self, part: Part, allowance: Allowance) -> None:
        """Where to cut off a number's errors: as far out as a long tail adds more to the mean than noise would."""
        errors = np.nan_to_num(part.targets - self._model.expectations(part.scores))
        sizes = np.abs(part.units.totals(errors)[:, 0]) / self._rows
        limits = 2.0 ** np.arange(1, 10)
        noisy = noisy_counts(np.bincount(np.searchsorted(limits[:-1], sizes), minlength=len(limits)), allowance)
        gains = np.cumsum(np.append(0, noisy.values[1:] - 2.2 * noisy.deviation))
        self._largest_error = 1.5 * float(limits[gains.argmax()])

    def move_shift(self, part: Part, allowance: Allowance) -> None:
        expected = self._model.expectations(self.slope * part.scores + self.shift)
        outputs = expected.shape[1]
        # A number's curvature is a constant, weighted so that it takes a small part of the bound.
        weight = self._largest_error / 4 if self._regression else 1
        values = np.hstack([part.targets - expected, weight * self._curvature(expected)])
        noisy = part.release(values, self._largest_error * self._rows, allowance)
        error, curvature = noisy.values[:outputs], np.maximum(noisy.values[outputs:], 2 * noisy.deviation) / weight
        # Raising one class lowers the others, so their steps would otherwise overshoot together.
        damping = 1 if outputs == 1 else 1 - 1 / outputs
        trust = 1 / (1 + (noisy.deviation / curvature / 0.5) ** 2)
        self.shift = self.shift + np.clip(damping * trust * error / curvature, -1.5, 1.5)

    def move_slope(self, part: Part, allowance: Allowance) -> None:
        expected = self._model.expectations(self.slope * part.scores + self.shift)
        distance = self.slope * (part.scores - self._pivot)
        if distance.shape[1] > 1:
            distance -= (expected * distance).sum(axis=1, keepdims=True)
        # Any bounded function of the scores leaves the estimate unbiased, and a bound is what privacy needs.
        reach = 1.5 * min(self.slope * self._spread, 1.5)
        lever = np.clip(distance / reach, -1, 1)
        weights = expected if distance.shape[1] > 1 else self._curvature(expected)
        errors = np.clip(part.targets - expected, -3, 3)
        values = np.stack([(errors * lever).sum(axis=1), 0.5 * (weights * lever * distance).sum(axis=1)], axis=1)
        noisy = part.release(values, (2 if self._regression else 1.2) * math.sqrt(self._rows), allowance)
        error, curvature = noisy.values[0], max(2 * noisy.values[1], 0)
        doubt = 2 * noisy.deviation**2 + curvature / reach
        step = error * curvature / (curvature**2 + doubt / _LIKELY_SLOPE_ERROR**2)
        slope = self.slope * (1 + float(np.clip(step, -0.5, 0.7)))
        self.slope, self.shift = slope, self.shift + (self.slope - slope) * self._pivot

    def _curvature(self, expected: Floats) -> Floats:
        return np.ones_like(expected) if self._regression else expected * (1 - expected)
