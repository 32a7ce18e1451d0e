"""The ledger's currency: Gaussian differential privacy (Dong, Roth and Su), and its conversion to and from ε.

A mechanism costs `PrivacyCost(mu_squared, slack)` if, in both directions between neighbouring data sets and for
every ε ≥ 0, its privacy curve obeys δ(ε) ≤ slack + (1 − slack) · δ_μ(ε). Under fully adaptive composition both
parts add (arXiv 2210.17520), which is why people may choose each run after seeing the last.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushfit.errors import InputError

DEFAULT_DELTA = 1e-6
SLACK_SHARE = 0.1
MIN_EPSILON = 0.01
MAX_EPSILON = 100.0
MIN_DELTA = 1e-10
MAX_DELTA = 1e-2
_FAR_TAIL = -37.0  # A little further out, erfc underflows.


@dataclass(frozen=True)
class PrivacyCost:
    """A privacy cost in Gaussian DP: the μ² and the slack that a run, or one stage of it, may spend."""

    mu_squared: float
    slack: float

    def __post_init__(self) -> None:
        if not (0 < self.mu_squared < math.inf and 0 < self.slack < 1):
            raise ValueError("A privacy cost needs a positive μ² and a slack between 0 and 1.")

    @property
    def mu(self) -> float:
        return math.sqrt(self.mu_squared)

    def share(self, fraction: float) -> "PrivacyCost":
        if not 0 < fraction <= 1:
            raise ValueError("A share lies above 0 and at most at 1.")
        return PrivacyCost(self.mu_squared * fraction, self.slack * fraction)


def check_epsilon(epsilon: float) -> None:
    if not MIN_EPSILON <= epsilon <= MAX_EPSILON:
        raise InputError(f"ε must lie between {MIN_EPSILON:g} and {MAX_EPSILON:g}, not {epsilon:g}. A usual ε is 1.")


def check_delta(delta: float) -> None:
    if not MIN_DELTA <= delta <= MAX_DELTA:
        raise InputError(f"δ must lie between {MIN_DELTA:g} and {MAX_DELTA:g}, not {delta:g}. A usual δ is 1e-6.")


def log_normal_cdf(x: float) -> float:
    """The logarithm of the chance that a standard normal value is under `x`, accurate in both tails."""
    if x > -1:
        return math.log1p(-math.erfc(x / math.sqrt(2)) / 2)
    if x > _FAR_TAIL:
        return math.log(math.erfc(-x / math.sqrt(2)) / 2)
    # The asymptotic series of Mills' ratio. Here its ninth term is under 1e-19.
    series = 1.0
    for odd in range(15, 0, -2):
        series = 1 - odd * series / (x * x)
    return -x * x / 2 - math.log(-x * math.sqrt(2 * math.pi)) + math.log(series)


def _log_cdfs(x: NDArray[np.float64]) -> NDArray[np.float64]:
    if not x.ndim:
        return np.float64(log_normal_cdf(float(x)))  # type: ignore[return-value]
    return np.reshape([log_normal_cdf(each) for each in x.ravel().tolist()], x.shape)


def gaussian_delta(
    mu: float, epsilon: ArrayLike, log_cdf: Callable[[NDArray[np.float64]], NDArray[np.float64]] = _log_cdfs
) -> NDArray[np.float64]:
    """δ_μ(ε), the privacy curve of μ-GDP. Worked in logarithms, so that e^ε can't overflow.

    For a long array, SciPy's `log_ndtr` is a quicker `log_cdf`. A phone has no SciPy.
    """
    epsilon = np.asarray(epsilon, dtype=np.float64)[()]
    first = log_cdf(mu / 2 - epsilon / mu)
    second = epsilon + log_cdf(-mu / 2 - epsilon / mu)
    return np.exp(first) * -np.expm1(np.minimum(second - first, 0))


def mu_for(epsilon: float, delta: float) -> float:
    """The largest μ whose curve stays under (ε, 0.9 δ). The other tenth of δ is slack."""
    target = (1 - SLACK_SHARE) * delta
    return _boundary(lambda mu: gaussian_delta(mu, epsilon) > target)[0]


def epsilon_for(mu: float, delta: float) -> float:
    """The ε that users see for μ: the inverse of `mu_for`, rounded up."""
    target = (1 - SLACK_SHARE) * delta
    if mu == 0 or gaussian_delta(mu, 0) <= target:
        return 0.0
    return _boundary(lambda epsilon: gaussian_delta(mu, epsilon) <= target)[1]


def cost_under_cap(mu_squared: float, cap_mu_squared: float, delta: float) -> PrivacyCost:
    """The cost of a charge of μ², with the part of the budget's slack that it owns."""
    return PrivacyCost(mu_squared, SLACK_SHARE * delta * min(1.0, mu_squared / cap_mu_squared))


def _boundary(is_past: Callable[[float], bool | np.bool_ | NDArray[np.bool_]]) -> tuple[float, float]:
    """Two close numbers on either side of where `is_past` turns true, so that callers can round the safe way."""
    low = 0.0
    high = 1.0
    while not is_past(high):
        low = high
        high = 2 * high
    while high - low > 1e-14 * high:
        middle = (low + high) / 2
        if is_past(middle):
            high = middle
        else:
            low = middle
    return low, high
