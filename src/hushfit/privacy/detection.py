"""What μ allows an attacker who tests for one unit's presence."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, ndtri


def best_detection_rate(mu: float, false_alarm_rate: ArrayLike) -> NDArray[np.float64]:
    """The highest true-positive rate of any test for one unit's presence, slack aside."""
    return ndtr(ndtri(false_alarm_rate) + mu)
