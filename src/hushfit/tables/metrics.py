"""A model's quality on the held-out units, with noise, and with intervals for both the noise and the sampling."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from hushfit.privacy.gdp import Allowance
from hushfit.tables.calibration import Part
from hushfit.tables.encoding import typical_places
from hushfit.tables.levels import Floats
from hushfit.tables.model import TableModel
from hushfit.tables.quantiles import Distribution, refine

_DRAWS = 2000


@dataclass(frozen=True)
class Estimate:
    """A noisy figure and a 95% interval."""

    value: float
    low: float
    high: float


def measure(model: TableModel, part: Part, allowance: Allowance) -> dict[str, Estimate]:
    """Costs each unit of `part` the allowance. `part.scores` are `model`'s."""
    expected, targets = model.expectations(part.scores), np.nan_to_num(part.targets)
    rows = model.schema.rows_per_unit or 1
    if model.task.kind == "regression":
        return _regression(model, expected[:, 0], targets[:, 0], part, allowance)
    if model.task.kind == "multiclass":
        figures = {
            "accuracy": expected.argmax(axis=1) == targets.argmax(axis=1),
            "brier": ((expected - targets) ** 2).sum(axis=1) / 2,
        }
        return {name: _estimate(draws) for name, draws in _means(figures, figures, part, rows, allowance).items()}
    figures = {
        "error": (expected[:, 0] > 0.5) != targets[:, 0],
        "brier": (expected - targets)[:, 0] ** 2,
        "mean_prediction": expected[:, 0],
        "observed_rate": targets[:, 0],
    }
    means = _means(figures, (), part, rows, allowance.share(0.3))
    # The error rate is the smaller of the two, so the noise in the count of rows moves it less.
    means = {"accuracy": 1 - means.pop("error")} | means
    return {"auc": _auc(model, part, rows, allowance.share(0.7))} | {name: _estimate(means[name]) for name in means}


def _regression(
    model: TableModel, expected: Floats, actual: Floats, part: Part, allowance: Allowance
) -> dict[str, Estimate]:
    rows, task, column = model.schema.rows_per_unit or 1, model.task, model.schema.column(model.task.target)
    # Values and errors are cut off at this many standard deviations, as few as will do: noise grows with the square.
    sizes = np.abs(np.array(column.bins) - task.centre) / task.spread
    long_tail = np.quantile(sizes, 0.98, weights=np.array(column.shares)[:-1] + 1e-6, method="inverted_cdf")
    largest = max(3 if part.count * allowance.mu / rows > 300 else 2, 0.7 * float(long_tail))
    error = np.minimum(np.abs(np.clip(expected, -largest, largest) - np.clip(actual, -largest, largest)) / largest, 1)
    centred = np.clip(actual / largest, -1, 1)
    figures = {"error": error, "square": error**2, "level": (centred + 1) / 2, "level_square": centred**2}
    means = _means(figures, ("square", "level_square"), part, rows, allowance)
    variance = means["level_square"] - (2 * means["level"] - 1) ** 2
    return {
        "r2": _estimate(_ratio(variance - means["square"], variance, (-1, 1))),
        "rmse": _estimate(np.sqrt(means["square"]) * largest * task.spread),
        "mae": _estimate(means["error"] * largest * task.spread),
    }


def _means(
    figures: dict[str, np.ndarray], main: Collection[str], part: Part, rows: int, allowance: Allowance
) -> dict[str, Floats]:
    """For each figure in [0, 1], its noisy mean per row, followed by draws of what the true mean might be.

    The `main` figures get most of the allowance. The bound never clips a single row, so the means are unbiased.
    """
    weights = np.array([1 if name in main else 0.4 for name in figures] + [0.4])
    values = np.column_stack([*figures.values(), np.ones(len(part.targets))]) * weights
    noisy = part.release(values, float(np.linalg.norm(weights)) * rows, allowance)
    totals, noise = noisy.values / weights, noisy.deviation / weights
    count = max(totals[-1], noise[-1])
    means = np.clip(totals[:-1] / count, 0, 1)
    # No figure in [0, 1] varies more than a coin with its mean, and no unit tells less than one row.
    doubt = means * (1 - means) / min(part.count, count) + (noise[:-1] ** 2 + (means * noise[-1]) ** 2) / count**2
    return dict(zip(figures, np.clip(_around(totals[:-1] / count, np.sqrt(doubt)), 0, 1).T, strict=True))


def _auc(model: TableModel, part: Part, rows: int, allowance: Allowance) -> Estimate:
    """From one noisy histogram of scores by class."""
    typical = model.scores(typical_places(model.terms))
    reach = np.array([typical.min() - 0.1, typical.max() + 0.1])
    one_each = part.scores[part.units.starts, 0]
    distribution = refine(one_each, Distribution(reach, np.array([part.count]), False), allowance.share(0.15))
    for_counts = allowance.share(0.85)
    bins = int(np.clip(math.sqrt(part.count * for_counts.mu / rows) / 2, 4, 32))
    cuts, tie_wins = _score_bins(distribution.sample(), bins)
    cells = np.searchsorted(cuts, part.scores[:, 0]) + bins * np.nan_to_num(part.targets[:, 0]).astype(int)
    # A person's rows spread over the cells, so their norm is nearer the root of their number than the number.
    noisy = part.release(np.eye(2 * bins, dtype=np.float32)[cells], math.sqrt(rows), for_counts)
    doubt = np.sqrt(noisy.deviation**2 + np.maximum(noisy.values, 0) * math.sqrt(rows))
    negatives, positives = np.split(_around(noisy.values, doubt), 2, axis=1)
    wins = (positives * (np.cumsum(negatives, axis=1) - negatives * (1 - tie_wins))).sum(axis=1)
    return _estimate(_ratio(wins, positives.sum(axis=1) * negatives.sum(axis=1), (0, 1)))


def _score_bins(scores: Floats, bins: int) -> tuple[Floats, Floats]:
    """Cuts for these rising scores, and how often a positive should outrank a negative in the same bin.

    Bins are wide where the model is sure, since a nearly empty cell would add noise to the AUC and nothing else.
    """
    chances = np.clip(expit(scores), 1e-6, 1 - 1e-6)
    doubt = np.cumsum((chances * (1 - chances)) ** 0.8)
    ends = np.searchsorted(doubt, doubt[-1] * np.arange(1, bins) / bins)
    tie_wins = [
        part @ (np.cumsum(1 - part) - (1 - part) / 2) / (part.sum() * (1 - part).sum()) if len(part) else 0.5
        for part in np.split(chances, ends)
    ]
    return scores[ends], np.array(tie_wins)


def _ratio(above: Floats, below: Floats, reach: tuple[float, float]) -> Floats:
    """Draws of a ratio that lies within `reach`. Where the noise has swamped its denominator, nothing is known."""
    if np.mean(below > 0) < 0.95:
        return np.append(np.mean(reach), np.linspace(*reach, _DRAWS))
    ratios = above / np.maximum(below, 1e-12)
    possible = ratios[1:][(ratios[1:] >= reach[0]) & (ratios[1:] <= reach[1])]
    # Noise that carries the figure out of reach shouldn't read as a perfect score.
    ratios[0] = np.median(possible) if len(possible) else ratios[0]
    return np.clip(ratios, *reach)


def _around(values: Floats, deviations: Floats) -> Floats:
    """`values`, and then normal draws around them. This is post-processing, so it needs no secret randomness."""
    draws = np.random.default_rng(0).normal(values, deviations, (_DRAWS, len(values)))
    return np.vstack([values, draws])


def _estimate(draws: Floats) -> Estimate:
    return Estimate(*(float(f"{figure:.4g}") for figure in (draws[0], *np.quantile(draws, [0.025, 0.975]))))
