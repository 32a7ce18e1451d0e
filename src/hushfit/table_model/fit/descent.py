"""Noisy gradient descent on one design at a time. Every pass is one query, and all else reads only noisy answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.design import Design
from hushfit.table_model.encoding import Floats
from hushfit.table_model.fit.groups import Turns
from hushfit.table_model.model import TableModel, class_shares
from hushfit.table_model.outcomes import mean_weight
from hushfit.table_model.queries.backend import SplitView
from hushfit.table_model.queries.gains import GAUGE
from hushfit.table_model.queries.gradient import Gradient

_MOMENTUM = 0.8
_DECAY = 0.5
_AVERAGE_FROM = 0.6
_STABLE = 0.7  # The largest learning rate, times the curvature that it meets.
_STABLE_IF_SHORT = 1.2  # A few passes end before a swing can grow, and fall short at the usual rate.
_SWING = 0.3  # The cosine of a gradient with the opposite of the last.
_BRAKING = 0.6
_RELEASE = 1.05
_USUAL_NORM = 0.95  # A rare row counts for less by its features alone, which biases less than clipping it would.

_CLASS_GAIN = 2.0
_NUMBER_GAIN = 1.4
_LOG_GAIN = 1.0
_MOST_GAIN = 30
# A load is the mean squared norm of the units' clipped gradients, so it is 1 if all are clipped.
_NUMBER_LOAD = 0.6
_MOST_LOAD = 0.85
_FEW_VARYING = 0.15  # A share of a regression's targets.
# With little noise, clipping is eased by this much.
_RICH_LOAD = 0.1
_RICH_GAIN = 0.4


class Pace(NamedTuple):
    """How fast descent moves each feature of a design.

    `stiffness` is its variance, raised where features overlap. `reach` is its learning rate summed over the passes:
    the less that is, the less noise gets in, and the less of a faint effect is learned.
    """

    variances: Floats
    stiffness: Floats
    reach: Floats


@dataclass(frozen=True)
class Pass:
    """One pass of descent: each feature's learning rate, the deviation of its noise, and its two gauges as read."""

    rate: Floats
    deviation: float
    load: float
    curvature: float


@dataclass(frozen=True)
class Stage:
    """The passes that were made on one design, from which the noise that they left can be worked out."""

    design: Design
    passes: list[Pass]


@dataclass(frozen=True)
class Noise:
    """What blurs a mean gradient: privacy noise of this `deviation`, and the `sampling` variance of a unit feature.

    Its methods take the `variances` of uncorrelated features, and the variances that their `effects` add to the scores.
    """

    deviation: float
    sampling: float
    curvature: float

    def variance(self, variances: Floats) -> Floats:
        return self.deviation**2 + self.sampling * variances

    def precision(self, variances: Floats) -> Floats:
        """One over the variance with which a feature's gradient tells its effect."""
        return self.curvature**2 * variances / self.variance(variances)

    def learned(self, variances: Floats, effects: Floats) -> Floats:
        """How much of the effects' total variance the best linear estimate would recover."""
        ratio = self.precision(variances) * effects
        return (ratio / (1 + ratio)) @ effects

    def reach(self, variances: Floats, effects: Floats) -> Floats:
        """The reach at which descent shrinks each effect as much as that estimate does."""
        return np.log1p(self.precision(variances) * effects) / (self.curvature * variances + 1e-30)


def nesterov(shape: tuple[int, ...], passes: int, step: Callable[[Floats], tuple[Floats, Floats]]) -> Floats:
    """The mean of the last weights of Nesterov's method from 0. `step` gives a gradient, and each row's rate."""
    weights = np.zeros(shape)
    velocity = np.zeros(shape)
    total = np.zeros(shape)
    averaged = range(int(_AVERAGE_FROM * passes), passes)
    for done in range(passes):
        gradient, rate = step(weights)
        velocity = _MOMENTUM * velocity + gradient
        # Decay keeps noise from piling up in directions that the data hardly holds in place.
        weights = weights * (1 - _DECAY / passes) - rate[:, None] * (gradient + _MOMENTUM * velocity)
        weights = np.clip(weights, -1e6, 1e6)
        if done in averaged:
            total += weights
    return total / max(len(averaged), 1)


def _off_the_mode(model: TableModel) -> tuple[float, float]:
    """The share of a regression's targets that lie off their commonest value, and how many spreads away they lie.

    Where most have one value, clipping the others hard would teach the model just that value.
    """
    target = model.schema.column(model.task.target)
    bins = np.array(target.bins)
    shares = np.array(target.shares)[:-1] + 1e-6
    top = int(shares.argmax())
    # A value between two bins is divided between them, but no whole number lies between neighbours.
    near = slice(max(top - 1, 0), top + 2)
    is_whole_mode = target.whole_numbers and (np.diff(bins[near]) == 1).all() and shares[top] > 0.7 * shares.sum()
    if not is_whole_mode and shares[top] < max(0.3, 2.5 / len(bins)) * shares.sum():
        return 1.0, 1.0
    beside = 0 if is_whole_mode else np.delete(shares[near], min(top, 1)).max()
    varying = max(1 - (shares[top] + beside) / shares.sum(), 0.02)
    distance = np.sqrt(np.average((bins - bins[top]) ** 2, weights=shares) / varying) / model.task.spread
    return varying, float(distance)


class _Brake:
    """Slows descent down when it swings, as it does where the curvature lies in a few rows or features overlap much.

    A swing shows as a gradient that points against the last one, by more than their noise explains.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._last = np.zeros(shape)
        self._factor = 1.0

    def applied(self, rate: Floats, gradient: Floats, deviation: float) -> Floats:
        scaled = np.sqrt(rate)[:, None] * gradient
        against = -np.vdot(scaled, self._last)
        by_chance = deviation**2 * np.linalg.norm(rate) * np.sqrt(gradient.shape[1])
        if against > max(_SWING * np.linalg.norm(scaled) * np.linalg.norm(self._last), 4 * by_chance):
            self._factor *= _BRAKING
        else:
            self._factor = min(self._factor * _RELEASE, 1)
        self._last = scaled
        return self._factor * rate


class Descent:
    """Descent on the training units, which tunes the loss's gain and gauges its curvature as it goes.

    The gain sets how hard gradients are clipped: too hard biases the model, and too little wastes the bound on noise.
    `richness` runs from 0 to 1 as noise stops being what limits the model.
    """

    def __init__(
        self, turns: Turns, model: TableModel, richness: float, on_pass: Callable[[], None], *, is_short: bool = False
    ) -> None:
        self._stable = _STABLE_IF_SHORT if is_short else _STABLE
        self._turns = turns
        self._on_pass = on_pass
        self._mean_weight = mean_weight(model.schema)
        self.probed = turns.probed
        self.stages: list[Stage] = []
        task = model.task
        varying = 1.0
        if task.classes:
            shares = class_shares(model.schema)
            curvature = float((shares * (1 - shares)).max())
            self._gain = _CLASS_GAIN / (1 + _RICH_GAIN * richness) / (1 if task.kind == "binary" else 1.3)
        elif task.has_log_link:
            mean = 0.3 if task.event else model.schema.column(task.target).mean / task.spread
            curvature = float(np.clip(mean, 1e-3, 1))
            self._gain = _LOG_GAIN
        else:
            curvature = 1
            varying, distance = _off_the_mode(model)
            self._gain = _NUMBER_GAIN / max(distance, 1)
        # Classes and rare events have errors of one size. A number's shrink as the model improves.
        self._wanted_load = (_NUMBER_LOAD - _RICH_LOAD * richness) * varying**2 if curvature > 0.6 else None
        # Where few targets vary, the wanted load is too small to gauge, and chasing it would leave no gain.
        self._least_gain = self._gain / 4 if varying < _FEW_VARYING else 1e-6
        self._curvature = self._gain * curvature
        self._load = min(self._gain**2 * curvature, _NUMBER_LOAD)

    def noise(self, cost: PrivacyCost) -> Noise:
        """The noise in the mean of gradients that together cost this much."""
        count = self._turns.count
        return Noise(self._turns.dilution / (count * cost.mu), self._load / count, self._curvature)

    def probe(self, model: TableModel, design: Design, cost: PrivacyCost) -> tuple[Floats, Noise]:
        """The design's gradient at `model`, and its noise."""
        gradient, reading = self._ask(model, design, np.zeros((design.width, model.task.outputs)), self.probed, cost)
        return gradient, Noise(reading.deviation, self._load / self.probed.count, self._curvature)

    def run(self, model: TableModel, design: Design, pace: Pace, passes: int) -> tuple[Floats, Floats]:
        """The design's weights after so many passes, and the same without shrinkage.

        The second is the mean of a Newton step from each pass. It is much noisier, but its noise is known.
        """
        stage = Stage(design, [])
        self.stages.append(stage)
        unshrunk = np.zeros((design.width, model.task.outputs))
        brake = _Brake(unshrunk.shape)

        def step(weights: Floats) -> tuple[Floats, Floats]:
            gradient, reading = self._ask(model, design, weights, *self._turns.next())
            unshrunk[:] += (weights - gradient / (self._curvature * pace.variances[:, None])) / passes
            self._retune(reading)
            rate = np.minimum(pace.reach / passes * (1 - _MOMENTUM), self._stable / (self._curvature * pace.stiffness))
            rate = brake.applied(rate, gradient, reading.deviation)
            stage.passes.append(replace(reading, rate=rate))
            return gradient, rate

        return nesterov(unshrunk.shape, passes, step), unshrunk

    @property
    def _most_curvature(self) -> float:
        return 8 * self._curvature

    def _ask(
        self, model: TableModel, design: Design, weights: Floats, units: SplitView, cost: PrivacyCost
    ) -> tuple[Floats, Pass]:
        noisy = units.ask(
            Gradient,
            model,
            cost,
            design=design,
            step=weights.astype(np.float32),
            gain=self._gain / self._mean_weight,
            usual_norm=_USUAL_NORM,
            most_curvature=self._most_curvature,
        )
        self._on_pass()
        means = noisy.values / units.count
        load, curvature = means[-2:] / GAUGE
        reading = Pass(np.zeros(0), noisy.deviation / units.count, load, curvature * self._most_curvature)
        return means[:-2].reshape(weights.shape), reading

    def _retune(self, reading: Pass) -> None:
        """Follows the gauges as far as they stand out from their noise."""
        doubt = reading.deviation / GAUGE
        trust = 1 / (1 + (doubt / 0.05) ** 2)
        # Too high a curvature only slows descent, and too low a one makes it swing.
        seen = np.clip(reading.curvature + doubt * self._most_curvature, self._curvature / 3, self._most_curvature)
        self._curvature *= float(seen / self._curvature) ** (0.7 * trust)
        self._load += 0.7 * trust * (float(np.clip(reading.load, 0.002, 1)) - self._load)
        factor = 1.0
        if reading.load > _MOST_LOAD:
            factor = 0.6**trust
        elif self._wanted_load:
            factor = float(np.clip(self._wanted_load / max(reading.load, 1e-3), 0.25, 4)) ** (0.4 * trust)
        gain = float(np.clip(self._gain * factor, self._least_gain, _MOST_GAIN))
        self._curvature = float(np.clip(self._curvature * max(gain / self._gain, 1), 1e-7, 1e4))
        self._gain = gain
