"""What a run's released shares say about its table, and how far they can be trusted. All of it is post-processing.

A schema doesn't record its noise, so that is worked out again from the way that `profile` spends and rounds.
"""

import math
from dataclasses import dataclass

import numpy as np

from hushfit.privacy.gdp import Allowance
from hushfit.tables.levels import Floats
from hushfit.tables.preparation import LARGEST_SHARE, label_allowance
from hushfit.tables.profile import Profiler
from hushfit.tables.quantiles import LOCATING_SHARE, to_total
from hushfit.tables.schema import Column, Schema
from hushfit.tables.score_histogram import ScoreHistogram

_ROUNDING = 0.003
# In standard deviations of the noise: a count below about this may have been released as zero.
_HIDDEN = 7


@dataclass(frozen=True)
class Origin:
    """The units behind a schema's shares, and the noise on a category's count and on their number, as shares."""

    units: float
    noise: float
    count_noise: float

    @classmethod
    def of(cls, schema: Schema, *, had_schema: bool, inflation: float = 1) -> "Origin":
        """Takes the worst case: that the poorest of the runs that learned the schema had every column to learn."""
        if not schema.learned_by:
            return cls(math.inf, 0, 0)
        units, source = schema.count or 1, min(schema.learned_by, key=lambda source: source.mu_squared)
        whole = Allowance(source.mu_squared / LARGEST_SHARE, source.slack)
        blank = Schema(task=schema.task, columns=tuple(Column(name=column.name) for column in schema.columns))
        # A target's labels weigh this much more than a feature's values.
        weight = (Profiler.SHARES if had_schema else Profiler.VALUES) / max(3, len(blank.features) / 4)
        noise = inflation / label_allowance(blank, units, whole).share(weight).mu / units
        return cls(units, noise, inflation / whole.share(0.005).mu / units)


@dataclass(frozen=True)
class Reference:
    """Each line of `sets` marks levels whose total share is compared, and has a `variance` from the run's noise.

    `slack` bounds a set's error that isn't random. `hidden` is the most that each level may hold though given as 0.
    """

    shares: Floats
    sets: Floats
    variance: Floats
    slack: Floats
    hidden: Floats
    units: float
    rows_per_unit: int = 1

    def leeway(self, new_shares: Floats) -> Floats:
        """What the run left out swelled its other shares, or was counted among its other values."""
        left_out = np.clip(new_shares, 0, self.hidden)
        return self.slack + np.maximum(self.sets @ left_out, (self.sets @ self.shares) * left_out.sum())


def of_column(column: Column, origin: Origin) -> Reference:
    shares = np.array(column.shares) / np.sum(column.shares or ())
    return _of_categories(shares, origin) if column.kind == "category" else _of_bins(column, shares, origin)


def of_scores(histogram: ScoreHistogram) -> Reference:
    counts = np.add(histogram.negatives, histogram.positives)
    total, rows = max(counts.sum(), histogram.deviation, 1), histogram.rows_per_unit
    shares, sets = to_total(counts / total, 1), np.tri(len(counts))[:-1]
    variance = 2 * (histogram.deviation / total) ** 2 * ((sets - (sets @ shares)[:, None]) ** 2).sum(axis=1)
    # The run clipped a person's counts by bin and class, which takes a little less off them than by bin alone.
    slack = np.full(len(sets), _ROUNDING if rows == 1 else 0.015)
    return Reference(shares, sets, variance, slack, np.zeros(len(counts)), total / rows, rows)


def _of_categories(shares: Floats, origin: Origin) -> Reference:
    sets, hidden, slack = np.eye(len(shares)), np.zeros(len(shares)), np.full(len(shares), _ROUNDING)
    # The share of other values is what was left of the noisy count.
    remainder = math.hypot(origin.noise * math.sqrt(len(shares)), origin.count_noise)
    variance = origin.noise**2 + (shares * remainder) ** 2
    variance[-2] = remainder**2
    hidden[-2:] = np.array([2 * remainder, _HIDDEN * origin.noise]) * (shares[-2:] == 0)
    slack[-2] += hidden[-1] / 2
    return Reference(shares, sets, variance, slack, hidden, origin.units)


def _of_bins(column: Column, shares: Floats, origin: Origin) -> Reference:
    bins = len(shares) - 1
    sets = np.vstack([np.tri(bins, bins + 1)[:-1], np.eye(bins + 1)[-1]])
    # The shares come from the last of two rounds, on cells of equal share that were each taken as even inside.
    noise = origin.noise / math.sqrt((1 - LOCATING_SHARE - 0.12) / 2)
    cells = float(np.clip(1 / (3 * noise), 5, 128)) if noise else 128
    totals = sets @ shares
    variance = noise**2 * (1 + cells * np.append(totals[:-1] * (1 - totals[:-1]) + 0.05, totals[-1] ** 2))
    # A value that many units share may have been smeared over the bins on both sides of it.
    apart = np.diff(column.bins or ()) > 1 if column.whole_numbers or column.kind == "date" else True
    smear = np.minimum(shares[:-2], shares[1:-1]) / 2 * apart
    hidden = np.append(np.zeros(bins), 3 * noise * (shares[-1] == 0))
    return Reference(shares, sets, variance, np.append(smear, 0) + _ROUNDING, hidden, origin.units)
