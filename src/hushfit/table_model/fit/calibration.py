"""Calibration: undoing the bias that clipping and noise leave in a model's predictions.

Clipping shrinks the largest errors most: a rare class's, or a long tail's. A few noisy Newton steps on nearly unclipped
errors refit what this distorts: how far the scores are shifted, how steep they are, and in survival each period's
hazard. Each step is weighed against the doubt that the earlier ones left, so their budgets add up.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy
from hushfit.table_model.encoding import Floats, typical_places
from hushfit.table_model.model import TableModel, class_shares
from hushfit.table_model.outcomes import hazard_by_period, mean_weight
from hushfit.table_model.queries.backend import SplitView
from hushfit.table_model.queries.calibration import AdjustedSum, ErrorSizes, ShiftErrors, SlopeErrors
from hushfit.table_model.queries.calibration_sums import ERROR_LIMITS, LEVER, curvature_of, levers_of
from hushfit.table_model.schema import Schema

PURPOSE = "calibration"
# Standard deviations, before any step. The slope's is relative, and the others are on the scale of the scores.
_SLOPE_DOUBT = 0.7
_AMOUNT_SLOPE_DOUBT = 1.5  # Clipping flattens the scores most where the target is both rare and long-tailed.
_SHIFT_DOUBT = 0.6
_PERIOD_DOUBT = 0.25
_MOST_GROWTH = 4
_NEWTON_ERROR = 0.25  # The part of a step by which it may miss, since the loss isn't quadratic.
# The noise on the level that is worth taking to count more of a tail: in spreads for a regression, and else relative.
_AFFORDABLE_NOISE = {"regression": 0.005, "count": 0.015, "amount": 0.1}


def calibration_share(schema: Schema, signal_to_noise: float) -> float:
    """The share of training's cost that gets the mean prediction within about 2% of a mean, or of the rarest rate."""
    task = schema.task
    assert task is not None
    if task.classes:
        size = class_shares(schema).min()
    elif task.has_log_link:
        size = _baselines(schema).sum() / 3
    else:
        target = schema.column(task.target)
        skewness = np.array(target.shares)[:-1] @ ((np.array(target.bins) - task.centre) / task.spread) ** 3
        size = 0.25 / (1 + 2 * skewness**2)
    signal = 0.02 * signal_to_noise * size * mean_weight(schema) / (schema.rows_per_unit or 1)
    most = {"multiclass": 0.06, "amount": 0.3}.get(task.kind, 0.2)
    if signal_to_noise < 5000 and (schema.rows_per_unit or 1) == 1:
        most = min(most, 0.2 if task.kind == "amount" else 0.1)  # A small table's training needs the budget more.
    return float(np.clip(2.5 / signal**2, 0.025, most))


def calibrate(model: TableModel, training: SplitView, cost: PrivacyCost, mu: float) -> tuple[TableModel, float]:
    """The calibrated model, and the slope by which its scores were multiplied. That is positive. `mu` is training's.

    Privacy claim: a training unit pays at most `cost`, and no other unit is read.
    """
    fit = _Fit(model, training.count * cost.mu)
    budget = PrivacyFilter(cost)
    if model.task.kind in _AFFORDABLE_NOISE:
        fit.find_largest_error(training, budget.take(0.1, PURPOSE))
    has_long_tail = model.task.kind == "amount" or (model.schema.rows_per_unit or 1) > 1
    first, second = (0.12, 0.2) if has_long_tail else (0.25, 0.35)
    fit.move_line(training, budget.take(first, PURPOSE))
    if model.task.kind == "survival":
        # Those at high risk leave first, so the hazards of everybody together flatten with time, and flatten the slope.
        fit.move_shift(training, budget.take(0.2, PURPOSE))
    fit.move_line(training, budget.take(second, PURPOSE))
    fit.undo_overfit(mu)
    last = budget.take_rest(PURPOSE)
    if model.task.kind in _AFFORDABLE_NOISE:
        fit.move_shift_with_tail(training, last)
    else:
        fit.move_shift(training, last)
    return fit.calibrated(), fit.slope


def _baselines(schema: Schema) -> Floats:
    """Roughly the mean of a row's baseline, in survival for each period."""
    task = schema.task
    assert task is not None
    target = schema.column(task.target)
    if task.kind == "survival":
        return np.array(target.shares)[:-1] @ hazard_by_period(task, np.maximum(target.bins or (), 0)) + 1e-6
    return np.array([max(target.mean / task.spread, 1e-6) if task.has_log_link else 1])


class _Fit:
    """The slope and the shift so far, with the variance of their errors."""

    def __init__(self, model: TableModel, signal_to_noise: float) -> None:
        task = model.task
        self._model = model
        self._baselines = _baselines(model.schema)
        self._typical = model.scores(typical_places(model.terms))
        self.slope = 1.0
        # Clipping treats a regression's errors evenly, so with many units its slope is already about right.
        doubts = {"regression": float(np.clip(25 / signal_to_noise, 0.04, 0.35)), "amount": _AMOUNT_SLOPE_DOUBT}
        self._slope_variance = doubts.get(task.kind, _SLOPE_DOUBT) ** 2
        self._information = np.inf
        self._shift = np.zeros(task.outputs)
        self._shift_variance = np.full(task.outputs, _SHIFT_DOUBT**2)
        self._period_variance = _PERIOD_DOUBT**2
        curvatures = curvature_of(task, self._expected) + 1e-9
        self._pivot = np.average(self._typical, axis=0, weights=curvatures)
        # A class's error is at most 1, or √2 across several. A long life at a high risk errs by more than an event.
        self._largest_error = 2.0 if task.kind == "survival" else min(task.outputs, 2) ** 0.5

    @property
    def _expected(self) -> Floats:
        """What is now predicted for made-up, typical rows."""
        return self._baselines.sum() * self._model.expectations(self.slope * self._typical + self._shift)

    @property
    def _curvature_weight(self) -> float:
        """As large as leaves nearly every row's curvature under its cap."""
        task = self._model.task
        if task.kind == "regression":
            return self._largest_error / 4
        usual = float(curvature_of(task, self._expected).mean()) + 1e-6
        return max(0.07 * self._largest_error / usual, 1e-6) if task.has_log_link else max(0.05 / usual, 1.5)

    def calibrated(self) -> TableModel:
        return self._model.adjusted(self.slope, self._shift)

    def find_largest_error(self, part: SplitView, cost: PrivacyCost) -> None:
        """Sets the limit on a number's errors: as far out as a long tail adds more to the mean than noise would."""
        noisy = part.ask(ErrorSizes, self._model, cost)
        least = 0 if self._model.task.kind == "count" else 1
        gains = np.cumsum(np.append(0, noisy.values[least + 1 :] - 2.2 * noisy.deviation))
        self._largest_error = 1.25 * float(ERROR_LIMITS[least + gains.argmax()])

    def move_shift_with_tail(self, part: SplitView, cost: PrivacyCost) -> None:
        """A step on the shift that counts errors as far out as noise allows, since a thin tail may hold much."""
        task = self._model.task
        total = self._rows(part) * float(curvature_of(task, self._expected).mean())
        affordable = _AFFORDABLE_NOISE[task.kind] * total * cost.mu / (self._model.schema.rows_per_unit or 1)
        growth = float(np.clip(affordable / self._largest_error, 1, _MOST_GROWTH))
        kept_before = self._kept_share()
        self._largest_error *= growth
        # The earlier steps left out what now counts.
        self._shift += np.log(self._kept_share() / kept_before)
        self._shift_variance += (2 * _AFFORDABLE_NOISE[task.kind] * np.log2(growth)) ** 2
        self.move_shift(part, cost)
        if growth < _MOST_GROWTH:
            self._shift -= np.log(self._kept_share())

    def _kept_share(self) -> float:
        """Roughly the share of an amount's total that the limit on errors leaves in, going by its bins alone."""
        task = self._model.task
        if task.kind != "amount":
            return 1.0
        target = self._model.schema.column(task.target)
        bins = np.array(target.bins)
        logs = np.log(bins[bins > 0])
        shares = np.array(target.shares)[:-1][bins > 0] + 1e-6
        middle = np.average(logs, weights=shares)
        width = np.sqrt(np.average((logs - middle) ** 2, weights=shares)) + 1e-3
        past = (np.log(self._largest_error * task.spread + target.mean) - middle) / width
        excess = ndtr(width - past) - np.exp(min(width * past - width**2 / 2, 50)) * ndtr(-past)
        # That is a log-normal's excess. Most costs have some ceiling, so half of it is the better guess.
        return float(1 - excess / 2)

    def move_line(self, part: SplitView, cost: PrivacyCost) -> None:
        """A step on the shift and the slope together."""
        task = self._model.task
        reach = float(np.clip(self.slope * np.sqrt(self._typical.var(axis=0).sum()), 0.05, 1.5))
        noisy = self._ask(part, SlopeErrors, cost, pivot=tuple(self._pivot), reach=reach)
        errors, curvatures, moments = noisy.values[:-2].reshape(3, -1)
        scale = 2 / self._curvature_weight
        deviation = scale * noisy.deviation
        typical = self._rows(part) * curvature_of(task, self._expected)
        stiffness = levers_of(self.slope * (self._typical - self._pivot) / reach, self._expected)[1]
        curvatures = _blend(scale * curvatures, deviation, typical.mean(axis=0))
        curvature = float(_blend(2 * scale * noisy.values[-1], 2 * deviation, (typical * stiffness).mean(axis=0).sum()))
        # The mean lever is how far the pivot is from where the shift and the slope don't affect each other.
        levers = np.clip(scale * moments * curvatures / (curvatures**2 + (deviation / 0.3) ** 2), -0.7, 0.7)
        gradient = noisy.values[-2] / LEVER - levers @ errors
        curvature = reach * max(curvature - float(levers**2 @ curvatures), curvature / 2)
        self._information = reach * curvature

        doubt = ((noisy.deviation / LEVER) ** 2 + curvature / reach) / curvature**2
        trust = self._slope_variance / (self._slope_variance + doubt)
        step = float(np.clip(trust * gradient / curvature, -0.6, 1.5))
        self._slope_variance = (1 - trust) * self._slope_variance + (_NEWTON_ERROR * step) ** 2
        self._pivot = self._pivot + levers * reach / self.slope
        self._shift_by(errors, curvatures, noisy.deviation)
        self._steepen(step)
        self._shift_variance += (_NEWTON_ERROR * step * reach) ** 2
        if (self._model.schema.rows_per_unit or 1) > 1:
            self._shift_variance += 0.2**2  # This step cut busy people's errors short, which the last one won't.

    def undo_overfit(self, mu: float) -> None:
        """Flattens the slope by what the training units overstate it: about one unit of information for each weight.

        Noise keeps a model from fitting its own units, so this fades with `mu`. A regression's errors are too small.
        """
        if self._model.task.kind != "regression":
            overfit = min(0.8 * self._model.effects.size / self._information, 0.35) * mu**2 / (1 + mu**2)
            self._steepen(-overfit)
            self._shift_variance += overfit**2

    def _steepen(self, step: float) -> None:
        self._shift = self._shift - step * self.slope * self._pivot
        self.slope *= 1 + step

    def move_shift(self, part: SplitView, cost: PrivacyCost) -> None:
        """A step on the shift alone or, in survival, on each period's hazard."""
        task = self._model.task
        noisy = self._ask(part, ShiftErrors, cost)
        errors, curvatures = noisy.values.reshape(2, -1)
        typical = self._rows(part) * curvature_of(task, self._expected).mean(axis=0)
        typical = typical * self._baselines / self._baselines.sum()
        weight = self._curvature_weight
        curvatures = _blend(curvatures / weight, noisy.deviation / weight, typical)
        if task.kind != "survival":
            self._shift_by(errors, curvatures, noisy.deviation)
            return
        # The earlier steps have settled the periods' mean, but not how they differ.
        prior = self._shift_variance + self._period_variance * (np.eye(len(errors)) - 1 / len(errors))
        gain = prior @ np.linalg.inv(prior + np.diag((noisy.deviation / curvatures) ** 2))
        changes = np.clip(gain @ (errors / curvatures), -0.8, 4)
        left = prior - gain @ prior
        self._shift_variance = np.array([left.mean() + (_NEWTON_ERROR * changes.mean()) ** 2])
        self._period_variance = float(np.diag(left).mean() + _NEWTON_ERROR * changes.var())
        refitted = task.model_copy(update={"hazards": tuple((np.array(task.hazards) * (1 + changes)).tolist())})
        self._model = replace(self._model, schema=self._model.schema.model_copy(update={"task": refitted}))
        self._baselines = _baselines(self._model.schema)

    def _shift_by(self, errors: Floats, curvatures: Floats, deviation: float) -> None:
        trust = self._shift_variance / (self._shift_variance + (deviation / curvatures) ** 2)
        # Raising one class lowers the others, so their steps would otherwise overshoot together.
        damping = 1 if len(errors) == 1 else 1 - 1 / len(errors)
        change = damping * trust * errors / curvatures
        step = np.log1p(np.maximum(change, -0.8)) if self._model.task.has_log_link else np.clip(change, -1.5, 1.5)
        self._shift = self._shift + step
        self._shift_variance = (1 - trust) * self._shift_variance + (_NEWTON_ERROR * step) ** 2

    def _rows(self, part: SplitView) -> float:
        """Roughly the total weight of the split's rows."""
        return part.count * mean_weight(self._model.schema) * (self._model.schema.rows_per_unit or 1) ** 0.25

    def _ask(self, part: SplitView, kind: type[AdjustedSum], cost: PrivacyCost, **fields: Any) -> Noisy:
        sizes = {"largest_error": self._largest_error, "curvature_weight": self._curvature_weight}
        return part.ask(kind, self._model, cost, slope=self.slope, shift=tuple(self._shift), **sizes, **fields)


def _blend(measured: Floats, deviation: float, typical: Floats) -> Floats:
    """A noisy curvature, drawn towards that of typical rows as far as its noise calls for."""
    typical = np.maximum(typical, 1e-6)
    trust = 1 / (1 + (deviation / (0.5 * np.maximum(typical, measured - 3 * deviation))) ** 2)
    return np.maximum(typical + trust * (measured - typical), np.minimum(deviation, typical))
