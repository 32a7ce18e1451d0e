"""What a two-class model does at any threshold. All of it is post-processing of a released histogram, so it's free."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from hushfit.errors import InputError
from hushfit.table_model.encoding import Floats
from hushfit.table_model.estimates import NoisyFigure, histogram_draws
from hushfit.table_model.inside_bins import guessed_chances
from hushfit.table_model.profile.quantiles import to_total
from hushfit.table_model.quality import WHY_ABSENT
from hushfit.table_model.schema import Task
from hushfit.table_model.score_histogram import ScoreHistogram

_USUAL_ALERT_RATES = (0.5, 0.3, 0.2, 0.1, 0.05)
# In logits: the least and the most that a cut may move when it is rounded for people to type.
_LEEWAY = (1e-7, 2e-4)
_KNOT_ROUNDING = 1e-5
_WIDEST = 0.7
_WIDEST_AT_AN_END = 0.05
NO_THRESHOLDS = f"Noise swamped the histogram of scores, because {WHY_ABSENT}. More rows or a larger ε would give it."


@dataclass(frozen=True)
class Decision:
    """A model's figures if each row whose probability is at least `threshold` raises an alert.

    A figure is None where there are too few rows to tell.
    """

    threshold: float
    sensitivity: NoisyFigure | None
    specificity: NoisyFigure | None
    precision: NoisyFigure | None
    alert_rate: NoisyFigure | None


@dataclass(frozen=True)
class CalibrationBin:
    """One bin of a calibration curve: the predicted and the observed rate of rows scored from `start` to `end`."""

    start: float
    end: float
    predicted: float
    observed: NoisyFigure | None


def positive_class(task: Task) -> str:
    if task.classes is None or task.kind != "binary":
        does = "predicts a number" if task.classes is None else f"has {len(task.classes)} classes"
        remedy = "" if task.classes is None else " Train with --positive CLASS to set one class against the rest."
        raise InputError(f"A threshold needs a model with two classes, and this one {does}.{remedy}")
    return task.classes[1]


def check_share(value: float, name: str) -> None:
    if not isinstance(value, int | float | np.floating) or not 0 <= value <= 1:
        raise InputError(f"The {name} must be a number from 0 to 1, such as 0.2, not {value!r}.")


class Thresholds:
    """A two-class model's figures at any threshold, estimated from its released histogram.

    Each array of counts or shares holds the best guess first, and then draws of what the truth might be.

    The counts don't say where in a bin its rows lie, and they may all share one score. So at a threshold inside a bin,
    an interval reaches from the figure at one of its cuts to that at the other. For the precision, that assumes that
    higher scores are no less often positive.
    """

    def __init__(self, histogram: ScoreHistogram) -> None:
        noisy = np.array(histogram.negatives + histogram.positives)
        # At worst, a unit's rows all say the same thing.
        sampling = (np.maximum(noisy, 0) + 1) * histogram.rows_per_unit
        draws = histogram_draws(noisy, histogram.deviation, sampling, histogram.lost)
        self._negatives, self._positives = np.split(draws, 2, 1)
        for counts in (self._negatives, self._positives):
            # No guess is below zero, so the curves never turn back. Cutting off the draws too would bias their sums.
            counts[0] = to_total(counts[0], max(counts[0].sum(), 1))
        self._edges = np.concatenate([[0], expit(histogram.cuts), [1]])
        self._cuts = np.array(histogram.cuts)
        # A cut often lies just past a score that many rows share, so it may not move past any made-up row.
        inside = np.array(histogram.inside)
        gaps = np.minimum(self._cuts - inside[:-1, -1], inside[1:, 0] - self._cuts)
        self._leeway = np.clip(gaps - _KNOT_ROUNDING, *_LEEWAY)
        self._chances = guessed_chances(histogram, self._negatives[0] + self._positives[0])

    def at(self, threshold: float) -> Decision:
        check_share(threshold, "threshold")
        negatives = self._negatives.sum(axis=1)
        positives = self._positives.sum(axis=1)
        false_alerts, true_alerts = self._alerts(threshold)
        alerts = true_alerts + false_alerts
        # Part of the top bin may be all positives.
        is_empty = ~alerts.any(axis=1, keepdims=True) & (alerts[0, 0] > 0)
        return Decision(
            float(threshold),
            sensitivity=_share(true_alerts, positives),
            specificity=_share(negatives - false_alerts, negatives),
            precision=_share(true_alerts + is_empty, alerts + is_empty),
            alert_rate=_share(alerts, positives + negatives),
        )

    def for_sensitivity(self, wanted: float) -> Decision:
        """The highest threshold whose estimated sensitivity is at least `wanted`."""
        check_share(wanted, "sensitivity")
        thresholds, _, true_alerts = self._sweep()
        return self.at(thresholds[true_alerts >= wanted * true_alerts[0]][-1])

    def for_alert_rate(self, wanted: float) -> Decision:
        """The lowest threshold whose estimated alert rate is at most `wanted`."""
        check_share(wanted, "alert rate")
        thresholds, false_alerts, true_alerts = self._sweep()
        alerts = false_alerts + true_alerts
        return self.at(thresholds[alerts <= wanted * alerts[0]][0])

    def usual(self) -> list[Decision]:
        """A few cuts, where intervals are narrowest: those nearest to flagging from half of the rows to a twentieth."""
        rows = self._negatives[0] + self._positives[0]
        rates = 1 - np.cumsum(rows)[:-1] / rows.sum()
        nearest = {np.abs(rates - rate).argmin() for rate in _USUAL_ALERT_RATES}
        thresholds = {_rounded(self._cuts[index], self._leeway[index]) for index in nearest}
        return [self.at(threshold) for threshold in sorted(thresholds)]

    def curve(self) -> list[Decision]:
        return [self.at(threshold) for threshold in np.linspace(0, self._chances.max(), 60)]

    def calibration(self) -> list[CalibrationBin]:
        bins = zip(self._edges[:-1], self._edges[1:], self._chances, self._negatives.T, self._positives.T, strict=True)
        return [
            CalibrationBin(float(start), float(end), float(chances.mean()), _share(positives, positives + negatives))
            for start, end, chances, negatives, positives in bins
            if start < end
        ]

    def _alerts(self, threshold: float) -> tuple[Floats, Floats]:
        """The negatives and the positives at or above the threshold, in three lines: as guessed, least and most."""
        if threshold in (0, 1):
            shares = np.full((2, 3, len(self._chances)), 1.0 - threshold)
        else:
            score = logit(threshold)
            least = np.append(-np.inf, self._cuts + self._leeway) >= score
            most = np.append(self._cuts - self._leeway, np.inf) > score
            guesses = (
                np.average(self._chances >= threshold, weights=weights, axis=1)
                for weights in (1 - self._chances, self._chances)
            )
            shares = np.array([[np.where(least == most, least, guess), least, most] for guess in guesses])
        return shares[0] @ self._negatives.T, shares[1] @ self._positives.T

    def _sweep(self) -> tuple[Floats, Floats, Floats]:
        """Rising thresholds from 0 to 1, with the best guess at the negatives and the positives that reach each."""
        chances = self._chances.ravel()
        order = np.argsort(self._chances.ravel())
        distinct = np.unique(chances)
        # Midway between scores, so that rounding can't move the many rows that may share one to the other side.
        thresholds = np.concatenate([[0], ((distinct[1:] + distinct[:-1]) / 2).round(6), [1]])
        first = np.searchsorted(chances[order], thresholds)

        def reaching(counts: Floats, weights: Floats) -> Floats:
            each = (weights * (counts / weights.sum(axis=1))[:, None]).ravel()[order]
            return np.append(np.cumsum(each[::-1])[::-1], 0)[first]

        return thresholds, reaching(self._negatives[0], 1 - self._chances), reaching(self._positives[0], self._chances)


def _rounded(cut: float, leeway: float) -> float:
    """The probability at a cut, in the fewest digits that still count as that cut."""
    exact = float(expit(cut))
    shorter = (float(f"{exact:.{digits}g}") for digits in range(2, 16))
    return next((each for each in shorter if abs(logit(each) - cut) < leeway), exact)


def _share(part: Floats, whole: Floats) -> NoisyFigure | None:
    """A ratio as its first line has it, with an interval that holds every line's, or None if noise has swamped it."""
    part, whole = np.broadcast_arrays(np.atleast_2d(part), whole)
    if whole[0, 0] <= 0 or np.mean(whole > 0, axis=1).min() < 0.975:
        return None
    lines = [np.clip(above[below > 0] / below[below > 0], 0, 1) for above, below in zip(part, whole, strict=True)]
    ends = np.array([np.quantile(line, [0.025, 0.975]) for line in lines])
    value, low, high = lines[0][0], ends.min(), ends.max()
    # A guess of 0 or 1 with much doubt is only noise that was cut off there.
    if high - low > (_WIDEST if 0 < value < 1 else _WIDEST_AT_AN_END):
        return None
    return NoisyFigure(*(round(float(figure), 4) for figure in (value, min(low, value), max(high, value))))
