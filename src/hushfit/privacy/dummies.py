"""Hiding the length of a list by adding a noisy number of dummies to it, which can't be negative."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.mechanisms import noisy_counts
from hushfit.privacy.scales import count_scale


def mean_dummies(cost: PrivacyCost) -> int:
    """The public mean T of `dummy_counts`, which lie between 0 and 2T.

    Cutting the noise Z off at ±T changes the chance of an outcome, on either of two neighbours, only where
    |Z| ≥ T − 1. So it adds at most p = P[|Z| ≥ T − 1] to δ(ε). The curve may rise by slack · (1 − δ_μ(ε)), which is
    least at ε = 0, where it is slack · 2Φ(−μ/2). p takes half of that.
    """
    tail = cost.slack * ndtr(-cost.mu / 2) / 2
    # P[discrete ≥ m] ≤ P[continuous ≥ m − 1].
    return 2 + math.ceil(-ndtri(tail) * count_scale(cost.mu))


def dummy_counts(cells: int, cost: PrivacyCost) -> list[int]:
    """How many dummies to add to each cell of a histogram, so that the padded cells cost `cost`.

    Owed by the caller: adding or removing a unit changes one cell by at most 1, and dummies look like units.
    """
    mean = mean_dummies(cost)
    return [int(count) for count in noisy_counts(np.full(cells, mean), cost).values.clip(0, 2 * mean)]
