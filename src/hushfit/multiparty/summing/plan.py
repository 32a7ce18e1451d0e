"""The public plan of an intersection-sum: its grid, and how its charge is divided. The noise is drawn from it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushfit.privacy.dummies import dummy_counts, mean_dummies
from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.mechanisms import noisy_counts
from hushfit.privacy.randomness import Keystream
from hushfit.privacy.scales import count_scale

STEPS = 4096  # From the middle of the range to either end. Decryption takes time in proportion to its square root.
# Changing a person's values moves the total twice as far as adding them does, which costs four times the share.
TOTAL_SHARE = 0.25
SIZE_SHARE = 0.04
_MOST_DEVIATIONS = 40  # The two sides' noise together passes this with probability under 10⁻¹⁷⁰.


@dataclass(frozen=True)
class Grid:
    """The levels from −STEPS to STEPS that a person's total is put on. They span the bounds, and 0 for no value."""

    low: float
    high: float

    @property
    def ends(self) -> tuple[float, float]:
        return min(self.low, 0), max(self.high, 0)

    @property
    def middle(self) -> float:
        return sum(self.ends) / 2

    @property
    def step(self) -> float:
        return (self.ends[1] - self.middle) / STEPS

    def levels(self, totals: NDArray[np.float64]) -> NDArray[np.int64]:
        """Each total, clamped and rounded up or down by a coin of its own, so that no bias adds up. NaN is 0."""
        values = np.nan_to_num(totals.clip(self.low, self.high), nan=0.0)
        coins = (Keystream().words(len(totals)) >> 11) / 2**53
        return np.floor((values - self.middle) / self.step + coins).clip(-STEPS, STEPS).astype(np.int64)


@dataclass(frozen=True)
class Plan:
    """What each noisy value costs. The holder has the column, and the counter counts the matches.

    The holder's people pay for `padding` and `total`, and the counter's for `size`, `count` and `total`. Either adds
    up to the whole charge.
    """

    padding: PrivacyCost
    size: PrivacyCost
    count: PrivacyCost
    total: PrivacyCost

    @classmethod
    def of(cls, cost: PrivacyCost) -> "Plan":
        holders, counters = PrivacyFilter(cost), PrivacyFilter(cost)
        holders.take(TOTAL_SHARE, "total")
        total = counters.take(TOTAL_SHARE, "total")
        size = counters.take(SIZE_SHARE, "size")
        return cls(holders.take_rest("padding"), size, counters.take_rest("count"), total)

    @property
    def mean_matches(self) -> int:
        """The mean number of dummies that match. The counter brings twice as many, so that any number can."""
        return mean_dummies(self.padding)

    @property
    def most_dummies(self) -> int:
        """The most that either side adds to its list."""
        return 2 * self.mean_matches + 2 * max(self.mean_matches, mean_dummies(self.size))

    @property
    def count_deviation(self) -> float:
        """Of both sides' noise on the count."""
        return float(np.hypot(count_scale(self.padding.mu), count_scale(self.count.mu)))

    @property
    def total_scale(self) -> float:
        """Of one side's noise on the total, in levels."""
        return count_scale(self._one_level.mu)

    @property
    def _one_level(self) -> PrivacyCost:
        # A person moves the total by STEPS levels at most, and μ grows no faster than the distance.
        return self.total.share(STEPS**-2)

    def reach(self, entries: int) -> int:
        """How far from 0 the noisy total of a list can be, whatever its values are."""
        return entries * STEPS + round(_MOST_DEVIATIONS * self.total_scale)

    def draw_dummies(self, is_holder: bool) -> tuple[int, int]:
        """How many dummies a side takes from the common pool, and how many of its own, which match nothing."""
        if is_holder:
            pooled, own = dummy_counts(2, self.padding)
            return pooled, own
        return 2 * self.mean_matches, dummy_counts(1, self.size)[0]

    def draw_count_noise(self) -> int:
        return _noise(self.count)

    def draw_total_noise(self) -> int:
        return _noise(self._one_level)


def _noise(cost: PrivacyCost) -> int:
    return int(noisy_counts(np.zeros(1, np.int64), cost).values[0])
