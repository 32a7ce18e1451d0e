"""What each unit adds to the sums behind a model's metrics."""

import math
from typing import TYPE_CHECKING

import numpy as np

from hushfit.table_model.encoding import Floats
from hushfit.table_model.queries.unit_sums import ScoredRows, UnitSum

if TYPE_CHECKING:
    from hushfit.table_model.schema import Task

_TOTALS = {"predicted": 1.0, "predicted_over": 0.4, "observed": 0.8, "observed_over": 0.5, "rows": 0.3}
# Each kind of task's figures, with their scales in the one sum that carries them all.
FIGURES = {
    "binary": {"error": 0.7, "brier": 1.0, "mean_prediction": 0.8, "observed_rate": 0.55, "rows": 0.45},
    "multiclass": {"accuracy": 1.0, "brier": 1.0, "rows": 0.6},
    "regression": {"error": 0.45, "square": 1.0, "level": 0.4, "level_square": 0.7, "over": 0.55, "rows": 0.35},
    "count": _TOTALS,
    "amount": _TOTALS,
    "survival": {"predicted": 1.0, "predicted_over": 0.3, "observed": 0.4, "rows": 0.25},
}
# The quantities of each kind of task whose sizes `Survey` counts between `OCTAVES`.
SIZES = {
    "regression": ("error",),
    "count": ("predicted", "observed"),
    "amount": ("predicted", "observed"),
    "survival": ("predicted",),
}
OCTAVES = 2.0 ** np.arange(-13, 9)
EXPOSURE_SCALE = 0.5
LOST_SCALE = 0.35


class QualitySum(UnitSum):
    """The weighted sum of `values` over the rows that have an outcome.

    Each unit's own sum is clipped to the norm of `most_rows` rows. Where that can take anything off, a last entry says
    how many rows it took, so that the intervals can allow for them.
    """

    if TYPE_CHECKING:
        most_rows: float

    @property
    def task(self) -> "Task":
        assert self.described.task is not None
        return self.described.task

    @property
    def row_norm(self) -> float:
        """The largest norm of one row's values."""
        return 1.0

    @property
    def can_lose(self) -> bool:
        return self.usual_rows is not None or self.task.weight is not None

    @property
    def bound(self) -> float:
        return self.most_rows * self.row_norm * (math.hypot(1, LOST_SCALE) if self.can_lose else 1)

    def by_unit(self, scored: ScoredRows) -> Floats:
        weights = np.where(scored.outcomes.known, scored.outcomes.weights, 0)
        totals = self.unit_totals(scored, weights)
        if self.can_lose:
            limit = self.most_rows * self.row_norm
            kept = limit / np.maximum(np.linalg.norm(totals, axis=1), limit)
            lost = np.minimum((1 - kept) * scored.units.totals(weights), self.most_rows)
            totals = np.column_stack([kept[:, None] * totals, LOST_SCALE * self.row_norm * lost])
        return totals

    def unit_totals(self, scored: ScoredRows, weights: Floats) -> Floats:
        return scored.units.totals(np.where(weights[:, None] > 0, weights[:, None] * self.values(scored), 0))


class Survey(QualitySum):
    """A first look, from which bins and caps are chosen: a histogram of scores, then one for each of `SIZES`.

    A task that is ranked by no score has one cell in the first, for the number of rows. Where units differ in their
    weighted rows, one more entry adds up the squares of those, over `most_rows`.
    """

    if TYPE_CHECKING:
        cuts: tuple[float, ...]

    @property
    def row_norm(self) -> float:
        entries = len(SIZES.get(self.task.kind, ())) + (1 if self.can_lose else 0)
        return math.sqrt(self.scores_scale(self.task) ** 2 + entries)

    def unit_totals(self, scored: ScoredRows, weights: Floats) -> Floats:
        totals = super().unit_totals(scored, weights)
        if not self.can_lose:
            return totals
        return np.column_stack([totals, np.minimum(scored.units.totals(weights), self.most_rows) ** 2 / self.most_rows])

    @staticmethod
    def scores_scale(task: "Task") -> float:
        return 0.3 if task.kind == "regression" else 1.0

    def values(self, scored: ScoredRows) -> Floats:
        predicted, observed = _predicted_and_observed(scored)
        sizes = {"error": np.abs(predicted - observed), "predicted": predicted, "observed": observed}
        histograms = [cells_of(sizes[name], OCTAVES) for name in SIZES.get(self.task.kind, ())]
        return np.hstack([self.scores_scale(self.task) * cells_of(scored.scores[:, 0], self.cuts), *histograms])


class Figures(QualitySum):
    """The sums of `FIGURES`, each of which lies in [0, 1] for a row.

    The caps are in the task's spreads. A regression's targets and predictions are both cut off at `target_cap` from its
    centre. A figure named "over" counts the rows that a cap changed.
    """

    if TYPE_CHECKING:
        target_cap: float
        error_cap: float
        prediction_cap: float

    @property
    def scales(self) -> Floats:
        return np.array([*FIGURES[self.task.kind].values()])

    @property
    def row_norm(self) -> float:
        return float(np.linalg.norm(self.scales))

    def values(self, scored: ScoredRows) -> Floats:
        figures = self._of_classes(scored) if self.task.classes else self._of_numbers(*_predicted_and_observed(scored))
        figures["rows"] = np.ones(len(scored.scores))
        return np.column_stack([figures[name] for name in FIGURES[self.task.kind]]) * self.scales

    def _of_classes(self, scored: ScoredRows) -> dict[str, np.ndarray]:
        chances = scored.model.expectations(scored.scores)
        targets = scored.targets
        squares = ((chances - targets) ** 2).sum(axis=1)
        if self.task.kind == "multiclass":
            return {"accuracy": chances.argmax(axis=1) == targets.argmax(axis=1), "brier": squares / 2}
        return {
            "error": (chances[:, 0] > 0.5) != targets[:, 0],
            "brier": squares,
            "mean_prediction": chances[:, 0],
            "observed_rate": targets[:, 0],
        }

    def _of_numbers(self, predicted: Floats, observed: Floats) -> dict[str, np.ndarray]:
        if self.task.has_log_link:
            return {
                "predicted": np.minimum(predicted / self.prediction_cap, 1),
                "predicted_over": predicted > self.prediction_cap,
                "observed": np.minimum(observed / self.target_cap, 1),
                "observed_over": observed > self.target_cap,
            }
        guess, level = (np.clip(each / self.target_cap, -1, 1) for each in (predicted, observed))
        error = np.minimum(np.abs(guess - level) * self.target_cap / self.error_cap, 1)
        furthest = np.maximum(np.abs(predicted), np.abs(observed))
        return {
            "error": error,
            "square": error**2,
            "level": (level + 1) / 2,
            "level_square": level**2,
            "over": (error >= 1) | (furthest > self.target_cap),
        }


class OutcomesByScore(QualitySum):
    """Two histograms of scores between `cuts`: of the rows without the outcome, and of those with it.

    For survival, each has a set of bins for each period between `times`. For a count or an amount, the first adds up
    exposures, as shares of their upper bound, and the second targets, as shares of `target_cap`.
    """

    if TYPE_CHECKING:
        cuts: tuple[float, ...]
        times: tuple[float, ...]
        target_cap: float

    @property
    def row_norm(self) -> float:
        return math.hypot(EXPOSURE_SCALE, 1) if self.task.family else 1.0

    def values(self, scored: ScoredRows) -> Floats:
        task = self.task
        cells = cells_of(scored.scores[:, 0], self.cuts)
        observed = np.minimum(scored.targets[:, :1] / self.target_cap, 1)
        if task.family:
            bounds = self.described.column(task.exposure).bounds if task.exposure else None
            exposures = scored.outcomes.baselines * task.spread / task.centre / (bounds[1] if bounds else 1)
            return np.hstack([EXPOSURE_SCALE * exposures[:, None] * cells, observed * cells])
        cells = np.hstack([period[:, None] * cells for period in cells_of(scored.outcomes.times, self.times).T])
        return np.hstack([(1 - observed) * cells, observed * cells])


def _predicted_and_observed(scored: ScoredRows) -> tuple[Floats, Floats]:
    return scored.outcomes.baselines * scored.model.expectations(scored.scores)[:, 0], scored.targets[:, 0]


def cells_of(values: Floats, cuts: np.ndarray | tuple[float, ...]) -> Floats:
    """A line for each value, with 1 in the cell that it falls in. A cell includes its upper cut."""
    return np.eye(len(cuts) + 1)[np.searchsorted(np.sort(cuts), values)]
