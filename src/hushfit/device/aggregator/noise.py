"""The noise that each aggregator adds to a round, and what the trainer makes of the two answers."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushfit.device.client.contribution import local_noise
from hushfit.device.learning.collector import Collected
from hushfit.device.task import Task
from hushfit.device.vdaf import NORM
from hushfit.privacy.gdp import PrivacyCost, cost_under_cap
from hushfit.privacy.mechanisms import noisy_counts, noisy_total
from hushfit.privacy.scales import count_scale

# Replacing a vector of norm 1 moves the sum by 2, so adding or removing one costs a quarter of the round's μ². The
# trainer sees two counts, and each gets half of the rest.
_REPLACEMENT = 2
_COUNT_SHARE = 3 / 8
_MARGIN = 1 - 2e-9  # A task's rounds may add up to a rounding error over its μ².


@dataclass(frozen=True, repr=False)
class Noise:
    """What one aggregator adds to its share of the sum, in units of 1 / NORM, and to its count."""

    total: NDArray[np.int64]
    count: int


def draw_noise(task: Task, number: int, width: int) -> Noise:
    """One aggregator's noise for a round. Owed by the caller: the task is paid for, and no round is shown twice.

    Privacy claim: the sum of vectors of norm at most NORM, plus `total`, costs the round's μ² for replacing one of
    them. The sum is whole, so rounding the noise is rounding the Gaussian mechanism's output. With both aggregators'
    counts, it costs at most as much for adding or removing one. Under local noise the devices have paid for the sum.
    """
    cost = _cost(task, number)
    total = np.zeros(width)
    if task.noise != "local":
        total = noisy_total(total, _REPLACEMENT * NORM, cost).values
    (count,) = noisy_counts(np.zeros(1, np.int64), cost.share(_COUNT_SHARE)).values
    # Rounding halves to even would favour even noise, and so tell of the sum's parity.
    return Noise(np.floor(total + 0.5).astype(np.int64), int(count))


def collected(task: Task, number: int, total: NDArray[np.int64], counts: tuple[int, int]) -> Collected:
    """A round's result, from the sum with both aggregators' noise in it, and their two noisy counts."""
    cost = _cost(task, number)
    count = sum(counts) / 2
    count_deviation = count_scale(cost.share(_COUNT_SHARE).mu) / math.sqrt(2)
    if task.noise != "local":
        return Collected(total / NORM, math.sqrt(2) * _REPLACEMENT / cost.mu, count, count_deviation)
    deviation, scale = local_noise(task, number, len(total))
    return Collected(total / (NORM * scale), deviation * math.sqrt(max(count, 1)), count, count_deviation)


def _cost(task: Task, number: int) -> PrivacyCost:
    return cost_under_cap(task.rounds[number].mu_squared * _MARGIN, task.mu_squared, task.delta)
