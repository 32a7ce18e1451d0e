"""Round bands for a column of numbers or dates, chosen from its noisy distribution."""

import math

import numpy as np

from hushfit.stats.numbers import Bins, round_grid
from hushfit.table_model.description import DAYS
from hushfit.table_model.encoding import Floats
from hushfit.table_model.profile.quantiles import Distribution

# Each period as a number of NumPy's units of time, shortest first.
_PERIODS = {"day": (1, "D"), "month": (1, "M"), "quarter": (3, "M"), "year": (1, "Y")}
_MOST_PERIODS = 1000
_TAIL = 0.02
_NOTHING = 0.005


def number_edges(distribution: Distribution, count: int) -> Floats:
    """The inner edges of about `count` bands: evenly spaced, unless one band would then hold most units."""
    whole = distribution.whole_numbers
    sample = distribution.sample()
    # The distribution spreads zeros over a narrow cell, which reaches to both sides.
    sample[np.abs(sample) < _NOTHING * min(np.ptp(sample), 1)] = 0
    low, high = np.quantile(sample, [_TAIL, 1 - _TAIL], method="nearest")
    grid = round_grid(low, high, count, whole)
    even = grid[(grid > low) & (grid <= high)]
    if len(even) and np.bincount(np.searchsorted(even, sample, side="right")).max() <= len(sample) * max(
        0.5, 2 / count
    ):
        return even
    knots = distribution.knots(count, distribution.counts.sum() * _TAIL)
    if len(knots) < 3:
        return even if len(even) else grid[-1:]
    edges = [_round(knot, gap) for knot, gap in zip(knots[1:-1], np.gradient(knots)[1:-1], strict=True)]
    if high > 2 and np.mean(sample == 0) > 0.2:  # Those who have none are a group of their own.
        edges = [1, *(edge for edge in edges if not -_NOTHING < edge < 1)]
    return np.unique(edges) + 0.0


def date_edges(distribution: Distribution, count: int, period: str | None) -> tuple[Floats, str | None]:
    """The starts of the periods that the dates span, and the period: by default the shortest that makes about `count`.

    Where even years are too many, bands hold several, and there is no period.
    """
    low, high = distribution.knots(4 * count, distribution.counts.sum() * _TAIL)[[0, -1]].clip(*DAYS)
    for each in [period] if period else _PERIODS:
        starts = _without_slivers(_starts(low, high, each), distribution)
        if period or len(starts) <= 1.5 * count + 1:
            return starts[-_MOST_PERIODS:], each
    first, last = (np.array([low, high]).astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970).tolist()
    years = round_grid(first, last, count, whole=True)
    return _days((years[(years > first) & (years <= last)] - 1970).astype("datetime64[Y]")), None


def band_names(edges: Floats, dates: bool, period: str | None) -> list[str]:
    """A name for each band, the open ones at both ends included."""
    if period is None:
        return Bins(edges, closed=False).names(dates)
    starts = edges.astype("datetime64[D]").astype(f"datetime64[{_PERIODS[period][1]}]")
    names = [
        f"{str(start)[:4]}-Q{start.astype(int) % 12 // 3 + 1}" if period == "quarter" else str(start)
        for start in starts
    ]
    return [f"< {names[0]}", *names[:-1], f">= {names[-1]}"]


def _starts(low: float, high: float, period: str) -> Floats:
    step, unit = _PERIODS[period]
    first, last = np.array([low, high]).astype("datetime64[D]").astype(f"datetime64[{unit}]").astype(int) // step
    return _days((np.arange(first, last + 2) * step).astype(f"datetime64[{unit}]"))


def _without_slivers(starts: Floats, distribution: Distribution) -> Floats:
    """The starts, less an outermost period that noise may have made up. The open band beside it takes its units."""
    counts = np.histogram(distribution.sample(), starts)[0]
    first, last = (int(end < 0.15 * counts.mean()) for end in counts[[0, -1]])
    return starts[first : len(starts) - last]


def _days(moments: np.ndarray) -> Floats:
    return moments.astype("datetime64[D]").astype(np.float64)


def _round(knot: float, gap: float) -> float:
    """The knot without the digits that are finer than the distance to its neighbours, or than its own first."""
    return float(round(knot, -math.floor(math.log10(min(gap, abs(knot) or gap)))))
