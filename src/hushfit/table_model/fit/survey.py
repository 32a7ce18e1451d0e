"""A noisy first look at a model's scores and errors, from which the metrics' bins and caps are chosen."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.encoding import Floats, typical_places
from hushfit.table_model.estimates import histogram_draws
from hushfit.table_model.fit.gauge import Gauge, Sums
from hushfit.table_model.profile.quantiles import to_total
from hushfit.table_model.queries.metrics import Survey
from hushfit.table_model.queries.quality_sums import OCTAVES, SIZES

# In deviations of the noise: a cell that surely holds rows, and one that likely does, if the cell below it does.
_SURE = 4.2
_LIKELY = 2.3
# A tail is taken to thin out as a power of its size, and no faster than this one.
_TAIL_POWER = 3
_STARTS = np.append(OCTAVES[0] / 2, OCTAVES)
_MIDDLES = np.append(0, OCTAVES * math.sqrt(2))  # The first cell mostly holds zeros.


@dataclass(frozen=True)
class Sizes:
    """A noisy histogram of some quantity's size in `OCTAVES`, as far up as anything stands out from the noise."""

    counts: Floats

    @classmethod
    def of(cls, noisy: Floats, noise: float) -> "Sizes":
        sure = np.flatnonzero(noisy > _SURE * noise)
        end = sure[-1] + 1 if len(sure) else 0
        while 0 < end < len(noisy) and noisy[end] > _LIKELY * noise:
            end += 1
        return cls(np.maximum(noisy[:end], 0))

    def reach(self, beyond: float) -> float:
        """The size that about `beyond` rows are likely to pass. It is infinite if nothing stood out."""
        if not len(self.counts):
            return math.inf
        return float(_STARTS[len(self.counts) - 1] * max((self.counts[-1] / beyond) ** (1 / _TAIL_POWER), 2))

    def total(self, cap: float = math.inf, power: int = 1) -> float:
        """Roughly the sum of the capped sizes, each raised to `power`."""
        return float(self.counts @ np.minimum(_MIDDLES[: len(self.counts)], cap) ** power)

    def typical(self, cap: float, unseen: float, power: int = 1) -> float:
        """The mean square over the mean of (size / cap) ** `power`, with `unseen` more rows at the cap."""
        squares, plain = (self.total(cap, each) / cap**each + unseen for each in (2 * power, power))
        return squares / plain


@dataclass(frozen=True)
class Surveyed:
    """What the first look found. `scores` are evenly spaced quantiles, and `made_up` those of made-up rows."""

    gauge: Gauge
    rows: float
    scores: Floats
    made_up: Floats
    sizes: dict[str, Sizes]

    def draws(self, counts: Sums, sizes: Floats | float = 1) -> Floats:
        """Draws of a histogram of these units, to whose cells a row typically adds `sizes`."""
        sampling = np.maximum(counts.totals, 0) * sizes * self.gauge.clump
        return histogram_draws(counts.totals, counts.noise, sampling, counts.lost_rows / self.rows)


def survey(gauge: Gauge, cost: PrivacyCost) -> Surveyed:
    """Takes the first look, at `cost` to each of the gauge's units."""
    model = gauge.model
    made_up = np.sort(model.scores(typical_places(model.terms))[:, 0])
    cuts = np.zeros(0)
    if model.task.kind not in ("regression", "multiclass"):
        # Real columns aren't independent, so real scores may crowd into the tails of made-up ones.
        cells = int(np.clip(math.sqrt(gauge.part.count * cost.mu / gauge.most_rows) * 1.2, 4, 24))
        cuts = cuts_at(made_up, ndtr(np.linspace(-2.4, 2.4, cells + 1)[1:-1]))
    sums = gauge.sums(Survey, cost, cuts=tuple(cuts))
    names = SIZES.get(model.task.kind, ())
    counts, rest, squares = np.split(sums.totals, np.cumsum([len(cuts) + 1, len(names) * (len(OCTAVES) + 1)]))
    scale = Survey.scores_scale(model.task)
    least = min(sums.noise * math.sqrt(len(counts)) / scale, gauge.part.count * gauge.most_rows)
    rows = max(counts.sum() / scale, least)

    shares = to_total(counts / scale / rows, 1) + 1e-6
    places = np.concatenate([[0], np.searchsorted(made_up, cuts), [len(made_up) - 1]]).clip(0, len(made_up) - 1)
    levels = (np.arange(len(made_up)) + 0.5) / len(made_up)
    scores = made_up[np.interp(levels, np.append(0, np.cumsum(shares)), places).astype(int)]
    histograms = zip(names, rest.reshape(-1, len(OCTAVES) + 1), strict=True)
    sizes = {name: Sizes.of(noisy, sums.noise) for name, noisy in histograms}
    # Noise mustn't pass for unevenness, so each figure in it is taken at the end of its range that tells against it.
    whole = rows + sums.lost_rows
    unevenness = (squares.sum() - sums.noise) * gauge.most_rows * gauge.part.count / (whole + least) ** 2
    return Surveyed(gauge.having_seen(whole, unevenness, cost), rows, scores, made_up, sizes)


def cuts_at(scores: Floats, levels: Floats) -> Floats:
    """Distinct cuts at these quantiles of rising scores. Each lies between two scores, so that it parts no tie."""
    distinct = np.unique(scores)
    between = np.append((distinct[1:] + distinct[:-1]) / 2, distinct[-1] + 0.1)
    below = scores[np.maximum((levels * len(scores)).round().astype(int) - 1, 0)]
    return np.unique(between[np.searchsorted(distinct, below)])
