"""Learning, with noise, the limits on what one unit contributes: its number of rows, and the range of its values.

A model needs only to know where most values lie, which `quantiles` learns. A statistic's noise grows with its limits,
and all that lies past them is lost, so those must reach into the tails and yet almost never take noise for a value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy
from hushfit.table_model.description import DAYS
from hushfit.table_model.encoding import Floats
from hushfit.table_model.queries.backend import Answerer
from hushfit.table_model.queries.definitions import ExtremeRanges, UnitSizes
from hushfit.table_model.schema import Column

# Shares of the charge that `learn_range` takes.
BOUNDS_SHARE = 0.22
_ZOOM_SHARE = 0.04
_ZOOMS = 2
MOST_BOUNDS_SHARE = BOUNDS_SHARE + _ZOOMS * _ZOOM_SHARE

# In deviations. An empty cell taken for a full one can make the noise 2⁶⁰ times too large, so that must be rare.
SURE = 5.3
_LIKELY = 2.0
_POWERS = 2.0 ** np.arange(-32, 65)
_EDGES: Floats = np.concatenate([-_POWERS[::-1], _POWERS], dtype=np.float64)
ZERO_OCTAVE = len(_POWERS) - 1


class NothingFound(Exception):
    """Raised when nothing stands out from the noise. That is itself a noisy result, so it may be told."""


@dataclass(frozen=True)
class Range:
    """Where nearly all of a column's values lie, and the same with room for a tail too thin to see.

    Zeros alone give no scale for such room, so their `padded` range is 0 to 0.
    """

    tight: tuple[float, float]
    padded: tuple[float, float]


def usual_rows(backend: Answerer, cost: PrivacyCost, default: int | None = None) -> int:
    """A power of two that few units have more rows than. If none stands out, `default` or else the likeliest."""
    return usual_rows_in(backend.ask(UnitSizes(), cost), default)


def usual_rows_in(noisy: Noisy, default: int | None = None) -> int:
    """The same, from a noisy histogram of `UnitSizes`."""
    clear = np.flatnonzero(noisy.values > 4 * noisy.deviation)
    if len(clear):
        return 2 ** int(clear[-1])
    return default or 2 ** int(noisy.values.argmax())


def most_rows(backend: Answerer, cost: PrivacyCost, keep: float = 1) -> int:
    """A power of two that nearly no unit exceeds or, with `keep` under 1, that keeps about that share of the rows."""
    noisy = backend.ask(UnitSizes(), cost)
    if (occupied := _occupied(noisy)) is None:
        raise NothingFound("The noise hid how many rows a person has. Declare --max-rows.")
    last = occupied[1]
    if keep == 1:
        # The last cell that shows is seldom the last that holds anyone.
        return 2 ** (last + 1)
    sizes = 2 ** np.arange(last + 1)
    kept = np.minimum.outer(sizes, sizes) @ np.maximum(noisy.values[: last + 1], 0)
    return int(sizes[np.argmax(kept >= keep * kept[-1])])


def octaves_of(column: Column) -> ExtremeRanges:
    """The query that counts each unit's least or greatest value between powers of two."""
    cuts = _EDGES[1:-1]
    # A power of two goes in the cell nearer to zero, so that a column of 0 and 1 ends at 1.
    return ExtremeRanges(column=column, cuts=tuple(np.where(cuts > 0, np.nextafter(cuts, np.inf), cuts)))


def learn_range(backend: Answerer, column: Column, take: Callable[[float], PrivacyCost]) -> Range | None:
    """The range in which nearly all values lie, or None if the noise hid it. `take` pays a share of the charge."""
    noisy = backend.ask(octaves_of(column), take(BOUNDS_SHARE))
    if (occupied := _occupied(noisy)) is None:
        return None
    first, last = occupied
    if np.flatnonzero(noisy.values / noisy.deviation > SURE).tolist() == [ZERO_OCTAVE]:
        return Range((0, 1), (0, 0))
    low = 0.0 if first == ZERO_OCTAVE else _EDGES[first]
    high = 0.0 if last == ZERO_OCTAVE else _EDGES[last + 1]
    widest = (min(2 * low, 0), max(2 * high, 0))
    room = math.inf
    # Years, dates and coordinates huddle far from zero, where an octave is much too wide.
    for _ in range(_ZOOMS):
        if high - low > 0.75 * max(-low, high) or (column.whole_numbers and high - low <= 32):
            break
        cuts = np.linspace(low, high, 33)
        closer = backend.ask(ExtremeRanges(column=column, cuts=tuple(cuts[1:-1])), take(_ZOOM_SHARE))
        full = np.flatnonzero(closer.values > 3.5 * closer.deviation)
        if not len(full) or closer.values[full].sum() < 0.9 * noisy.values[first : last + 1].sum():
            break
        low = cuts[full[0]]
        high = cuts[full[-1] + 1]
        room = high - low
        if full[-1] - full[0] > 3:
            break
    return Range(_fitted(column, low, high), _fitted(column, max(low - room, widest[0]), min(high + room, widest[1])))


def _fitted(column: Column, low: float, high: float) -> tuple[float, float]:
    if column.kind == "date":
        low = min(max(low, DAYS[0]), DAYS[1] - 1)
        high = min(max(high, low + 1), DAYS[1])
    return (math.floor(low), math.ceil(high)) if column.whole_numbers else (float(low), float(high))


def _occupied(noisy: Noisy) -> tuple[int, int] | None:
    """The first and last cells that hold any unit. Beside a cell that surely does, weaker evidence is enough."""
    heights = noisy.values / noisy.deviation
    sure = np.flatnonzero(heights > SURE)
    if not len(sure):
        return None
    first = int(sure[0])
    last = int(sure[-1])
    while first > 0 and heights[first - 1] > _LIKELY:
        first -= 1
    while last + 1 < len(heights) and heights[last + 1] > _LIKELY:
        last += 1
    return first, last
