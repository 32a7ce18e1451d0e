"""How large an effect training would give a column that says nothing. An approximation, from released facts alone.

Near its optimum, descent pulls each uncorrelated feature's weight back in proportion to its curvature. Two things push
it away: the privacy noise, which is new at each step, and the luck of the sample, which is the same at all of them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincinv, ndtri

from hushfit.tables.basis import basis_for
from hushfit.tables.encoding import typical_places
from hushfit.tables.explanation import ColumnEffect
from hushfit.tables.levels import Floats
from hushfit.tables.model import TableModel

_CONFIDENCE = 0.99
_LEFT_OUT = 1.15  # Widens the band for what isn't modelled: the interactions and the calibration of the slope.
_AVERAGE_FROM = 0.65


@dataclass(frozen=True)
class Descent:
    """`travel` is how far a constant mean gradient of 1 would move a weight over the whole run.

    `noise` is the standard deviation of the privacy noise in the mean of all the steps' mean gradients.
    `accelerated_steps` is given for a run that keeps the last of so many steps of Nesterov's method, and no average.
    """

    travel: float
    noise: float
    units: float
    clarity: float
    largest_residual: float
    refocused: bool
    accelerated_steps: int = 0


@dataclass(frozen=True)
class NoiseBand:
    """What a useless column seldom passes: in `strength`, and either way at each level of each term."""

    strength: float
    by_level: list[Floats]


def noise_bands(model: TableModel, effects: list[ColumnEffect], descent: Descent) -> list[NoiseBand]:
    if not effects:
        return []
    terms, outputs = model.terms, model.task.outputs
    bases = [basis_for(term, descent.clarity) for term in terms]
    variances = [term.shares @ basis**2 for term, basis in zip(terms, bases, strict=True)]
    scales = _squared_scales(effects, np.array([variance.sum() for variance in variances]), descent.refocused)
    curvature, scatter = _residual_moments(model, descent.largest_residual)
    freedom = max(outputs - 1, 1)

    bands, features = [], zip(bases, variances, scales, strict=True)
    for effect in effects:
        parts, by_level = [], []
        for _, (basis, variance, scale) in zip(effect.terms, features, strict=False):
            doubt = scale * _weight_variances(scale * variance, curvature, scatter, descent) * freedom / outputs
            parts.append(doubt * variance)
            by_level.append(_LEFT_OUT * ndtri((1 + _CONFIDENCE) / 2) * np.sqrt(basis**2 @ doubt))
        bands.append(NoiseBand(_LEFT_OUT * _largest_strength(np.concatenate(parts), freedom), by_level))
    return bands


def _squared_scales(effects: list[ColumnEffect], sizes: Floats, refocused: bool) -> Floats:
    """Each term's share of a row's norm, as training would have set it from the effects that it ended with."""
    moved = np.array(
        [
            (term.shares @ levels**2).mean()
            for effect in effects
            for term, levels in zip(effect.terms, effect.by_level, strict=True)
        ]
    )
    wanted = np.ones(len(sizes))
    if refocused and moved.any() and sizes.any():
        importance = moved / np.maximum(sizes, 0.2 * sizes.mean())
        wanted = np.sqrt(importance / importance.mean() + 0.1)
    return wanted / (wanted @ sizes or 1)


def _residual_moments(model: TableModel, limit: float) -> tuple[float, float]:
    """How fast a clipped residual answers a change of score, and its variance, if the model were right."""
    scores = model.scores(typical_places(model.terms, 500))
    if model.task.kind == "regression":
        variance = max(1 - float(scores.var()), 0.05)
        errors = np.sqrt(variance) * ndtri(np.linspace(0.0025, 0.9975, 200))
        clipped = errors.clip(-limit, limit)
        return float((clipped * errors).mean() / variance), float((clipped**2).mean())
    chances = model.expectations(scores)
    if model.task.kind == "binary":
        chances = np.hstack([1 - chances, chances])
        sizes = 1 - chances
    else:
        sizes = np.sqrt(np.maximum(1 - 2 * chances + (chances**2).sum(axis=1, keepdims=True), 0))
    weights, clipped = chances / len(chances) / (chances.shape[1] - 1), np.minimum(sizes, limit)
    return float((weights * clipped * sizes).sum()), float((weights * clipped**2).sum())


def _weight_variances(variances: Floats, curvature: float, scatter: float, descent: Descent) -> Floats:
    pulls = descent.travel * curvature * variances[:, None]
    steps = descent.accelerated_steps
    reach = descent.travel * (_left_at_last(pulls, steps) if steps else _left_in_average(pulls + 1))
    return descent.noise**2 * (reach**2).mean(axis=1) + scatter * variances / descent.units * reach.mean(axis=1) ** 2


def _left_in_average(pulls: Floats) -> Floats:
    """How much of a push at each moment of the run is left in the mean of the last steps' weights."""
    moments = np.linspace(0.001, 0.999, 500)
    kept = np.exp(-pulls * np.maximum(_AVERAGE_FROM - moments, 0)) - np.exp(-pulls * (1 - moments))
    return kept / pulls / (1 - _AVERAGE_FROM)


def _left_at_last(pulls: Floats, steps: int) -> Floats:
    """The same for the last weights of Nesterov's method, whose momentum carries the noise further."""
    rate = 8 / (steps * (steps + 6))
    weights = ahead = np.zeros((len(pulls), steps))
    for step, push in enumerate(np.eye(steps)):
        moved = ahead + rate * (push - pulls * ahead)
        weights, ahead = moved, moved + step / (step + 3) * (moved - weights)
    return weights * steps


def _largest_strength(parts: Floats, freedom: int) -> float:
    """The quantile of a sum of squared Gaussians, by the gamma distribution with its mean and variance."""
    if not parts.any():
        return 0.0
    shape = freedom * parts.sum() ** 2 / (2 * (parts**2).sum())
    return float(np.sqrt(parts.sum() * gammaincinv(shape, _CONFIDENCE) / shape))
