"""Asking for the sums behind a model's metrics, and turning them into draws of what the truth might be."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.encoding import Floats
from hushfit.table_model.estimates import DRAWS, lost_draws, ratio, sampled
from hushfit.table_model.model import TableModel
from hushfit.table_model.queries.backend import SplitView
from hushfit.table_model.queries.metrics import Figures, OutcomesByScore, QualitySum
from hushfit.table_model.queries.quality_sums import FIGURES, LOST_SCALE

# The usual limit on what a unit counts for, as a multiple of the mean unit's rows or weight.
_MOST_ROWS = 2.5


@dataclass(frozen=True)
class Sums:
    """Noisy totals, the deviation of the noise on each, and the weighted rows that clipping took off them."""

    totals: Floats
    noise: float
    lost_rows: float


@dataclass(frozen=True)
class Means:
    """The noisy totals of a task's `FIGURES`, by name, with their noise. `clump` is the gauge's."""

    totals: dict[str, float]
    noise: dict[str, float]
    lost_rows: float
    clump: float

    @property
    def rows(self) -> float:
        return max(self.totals["rows"], self.noise["rows"])

    def joined(self, name: str, counts: Sums) -> "Means":
        """These totals, with one improved by a second measurement: the second of the two histograms in `counts`."""
        cells = np.split(counts.totals, 2)[1]
        total = float(cells.sum())
        noise = counts.noise * math.sqrt(len(cells))
        weight = self.noise[name] ** 2 / (self.noise[name] ** 2 + noise**2)
        better = self.totals[name] + weight * (total - self.totals[name])
        lost = max(self.lost_rows, weight * counts.lost_rows)
        return Means(self.totals | {name: better}, self.noise | {name: noise * math.sqrt(weight)}, lost, self.clump)

    def draws(self, **typical: float) -> dict[str, Floats]:
        """Draws of each figure's mean for a row.

        `typical` gives a figure's mean square over its mean. That is at most 1, for a figure that is only ever 0 or 1.
        """
        totals = np.array([*self.totals.values()])
        noise = np.array([*self.noise.values()])
        means = np.clip(totals / self.rows, 0, 1)
        sizes = np.array([typical.get(name, 1) for name in self.totals])
        sampling = self.clump * (self.rows * means * np.maximum(sizes - means, 0) + self.clump * sizes**2)
        # The lost rows are those of unusual units, so their odds may be several times the others', or a part of them.
        theirs = expit(logit(means) + np.random.default_rng(5).normal(0, 1.5, (DRAWS + 1, len(means))))
        whole = sampled(totals, noise, sampling) + lost_draws(self.lost_rows)[:, None] * theirs
        drawn = dict(zip(self.totals, whole.T, strict=True))
        return {name: ratio(each, drawn["rows"]) for name, each in drawn.items()}


@dataclass(frozen=True)
class Gauge:
    """A model, the units to measure it on, and the noisy mean of their rows or weight, once that is known."""

    model: TableModel
    part: SplitView
    mean_rows: float = math.inf
    room: float = _MOST_ROWS

    @property
    def most_rows(self) -> float:
        """The number of rows to whose norm a unit's sums are clipped."""
        return min(self.model.schema.rows_per_unit or 1, self.room * self.mean_rows)

    @property
    def clump(self) -> float:
        """The weighted rows of the unit that a typical row belongs to. Sampling errs as if they were all alike."""
        return math.sqrt(min(self.mean_rows, self.most_rows) * self.most_rows)

    def having_seen(self, rows: float, unevenness: float, cost: PrivacyCost) -> "Gauge":
        """The gauge, once a look at `cost` has found the units' weighted `rows`.

        `unevenness` is the mean square of a unit's weighted rows, over the square of their mean.
        """
        mean = max(rows / max(self.part.count, 1), 1e-6 if self.model.task.weight else 1)
        # Where a few units hold many of the rows, clipping them would change the figures.
        needed = max(unevenness, 1) ** 3.5
        # Clipping less costs nothing while the noise stays under the sampling error.
        free = cost.mu * math.sqrt(self.part.count) / 3
        return replace(self, mean_rows=mean, room=max(_MOST_ROWS, needed, free))

    def sums(self, kind: type[QualitySum], cost: PrivacyCost, **fields: Any) -> Sums:
        query = kind.about(self.model, self.part.split, most_rows=self.most_rows, **fields)
        assert isinstance(query, QualitySum)
        noisy = self.part.backend.ask(query, cost)
        if not query.can_lose:
            return Sums(noisy.values, noisy.deviation, 0)
        # What noise could account for is left out, or it would widen every interval.
        lost = max(noisy.values[-1] - 0.5 * noisy.deviation, 0) / (LOST_SCALE * query.row_norm)
        # A unit's part in that count is clipped too, which hides the more, the more is lost.
        lost *= min(1 + 20 * lost / (self.part.count * self.mean_rows), 2)
        return Sums(noisy.values[:-1], noisy.deviation, float(lost))

    def means(self, cost: PrivacyCost, **caps: float) -> Means:
        sums = self.sums(Figures, cost, **caps)
        scales = FIGURES[self.model.task.kind]
        totals = {name: float(total / scales[name]) for name, total in zip(scales, sums.totals, strict=True)}
        return Means(totals, {name: sums.noise / scale for name, scale in scales.items()}, sums.lost_rows, self.clump)

    def by_score(self, cost: PrivacyCost, cuts: Floats, **fields: Any) -> Sums:
        return self.sums(OutcomesByScore, cost, cuts=tuple(cuts), **fields)

    def noise_at(self, cost: PrivacyCost) -> float:
        """Roughly the doubt in a count of rows, at this cost. However small the noise, a few rows can be chance."""
        return math.hypot(1.4 * self.most_rows / cost.mu, 2 * self.clump)
