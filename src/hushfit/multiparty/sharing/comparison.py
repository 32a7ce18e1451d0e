"""Exact comparison of shared numbers with public ones, and the piecewise functions built on it.

`bound` is a public promise that |x| <= bound. Without one, x may be anywhere in an array's range. Thresholds are
rounded to the nearest step. A comparison takes 6 rounds; 5 if the bound plus the threshold is below 4,096 at the
usual fraction bits; 4 if below 1/16. With no dealer it takes one more. Past its bound an answer is wrong, but still
nothing is revealed.
"""

import math
from collections.abc import Sequence

import numpy as np

from hushfit.errors import InputError
from hushfit.multiparty.sharing.correlations import MOST_THRESHOLDS, Comparison
from hushfit.multiparty.sharing.oblivious import Oblivious
from hushfit.multiparty.sharing.party import Party
from hushfit.multiparty.sharing.ring import FRACTION_BITS, RANGE_BITS, Shared, check_bits, concatenate, to_ring
from hushfit.multiparty.sharing.supply import checked

# The slopes between the knots, in units of 2⁻¹², rise from 0 to exactly 1.
_KNOTS = (-4.625, -2.375, -1.125, 1.125, 2.375, 4.625)
_SLOPES = (0, 139, 526, 958, 526, 139, 0)
_SLOPE_BITS = 12
# The logistic function at each quarter from -8 to 7.75. Its ends stand for all that lies beyond, so they are 0 and 1.
_STEP_BITS = 2
_TABLE_BITS = 14
_TABLE = np.rint(np.r_[0, 1 / (1 + np.exp(-np.arange(-31, 31) / 2**_STEP_BITS)), 1] * 2**_TABLE_BITS)


def at_least(party: Party, x: Shared, threshold: float = 0, bound: float | None = None) -> Shared:
    """Compares each shared value with a public threshold, exactly.

    Args:
        party: This party.
        x: The values.
        threshold: A public number.
        bound: A public promise that no value is larger in size, which can save rounds.

    Returns:
        Shares of 1 where x >= threshold, and else of 0. They have no fraction bits, so multiplying by them is exact and
        takes one round.

    Example:
        >>> from hushfit.multiparty.sharing import at_least, run_locally
        >>> def program(party):
        ...     return party.open(at_least(party, party.input(0, [12, 40], (2,)), 18, bound=150))
        >>> run_locally(program, program)[0]
        array([0., 1.])
    """
    return _compare(party, x, [threshold], bound, excess=False)[0]


def at_least_each(party: Party, x: Shared, thresholds: Sequence[float]) -> Shared:
    """`at_least` for one or more thresholds, on a new first axis. That costs much less than a call for each."""
    starts = range(0, len(thresholds), MOST_THRESHOLDS)
    return concatenate([_compare(party, x, thresholds[at : at + MOST_THRESHOLDS], None, excess=False) for at in starts])


def relu(party: Party, x: Shared, bound: float | None = None) -> Shared:
    """The larger of each shared value and 0, exactly, in the rounds of one comparison.

    Args:
        party: This party.
        x: The values.
        bound: A public promise that no value is larger in size, which can save rounds.

    Returns:
        Shares of max(x, 0).

    Example:
        >>> from hushfit.multiparty.sharing import relu, run_locally
        >>> def program(party):
        ...     return party.open(relu(party, party.input(0, [-1, 2], (2,))))
        >>> run_locally(program, program)[0]
        array([0., 2.])
    """
    return _compare(party, x, [0], bound)[0]


def clamp(party: Party, x: Shared, low: float, high: float, bound: float | None = None) -> Shared:
    """Limits each shared value to a public range, exactly, in the rounds of one comparison.

    Args:
        party: This party.
        x: The values.
        low: The lower limit, which is rounded to the nearest step of x.
        high: The upper limit, rounded alike.
        bound: A public promise that no value is larger in size, which can save rounds.

    Returns:
        Shares of min(max(x, low), high).

    Raises:
        InputError: `low` lies above `high`.

    Example:
        >>> from hushfit.multiparty.sharing import clamp, run_locally
        >>> def program(party):
        ...     return party.open(clamp(party, party.input(0, [-3, 9], (2,)), 0, 5))
        >>> run_locally(program, program)[0]
        array([0., 5.])
    """
    if not low <= high:
        raise InputError("The low limit of a clamp must not lie above the high one.")
    excess = _compare(party, x, [low, high], bound)
    return excess[0] - excess[1] + party.constant(low, excess.bits)


def sigmoid(party: Party, x: Shared, bound: float | None = None) -> Shared:
    """The logistic function of each shared value, within 0.01, in one round more than a comparison.

    Args:
        party: This party.
        x: The values. An untruncated product will do, which saves a round.
        bound: A public promise that no value is larger in size, which can save rounds.

    Returns:
        Shares of values that never leave [0, 1]: the broken line is exact and rises from 0 to 1, and truncation can't
        pass either.

    Example:
        >>> from hushfit.multiparty.sharing import run_locally, sigmoid
        >>> def program(party):
        ...     return party.open(sigmoid(party, party.input(0, [-9, 0, 9], (3,))))
        >>> run_locally(program, program)[0]
        array([0. , 0.5, 1. ])
    """
    check_bits(x.bits)
    excess = _compare(party, x, _KNOTS, bound)
    line = (excess.T * np.diff(_SLOPES)).T.sum(0)
    return party.truncate(Shared(line.words, party.number, excess.bits + _SLOPE_BITS))


def rough_sigmoid(party: Party, x: Shared, bound: float) -> Shared:
    """A cheap logistic function, for sums over many values. It never leaves [0, 1], even past `bound`.

    With a dealer it is `sigmoid`. With none it is a table, read at one of the two nearest quarters. Each result is then
    within 0.07, and its mean over the rounding within 0.001.
    """
    if not isinstance(party.source, Oblivious):
        return sigmoid(party, x)
    check_bits(x.bits)
    x = x.widened(FRACTION_BITS)
    words = party.source.look_up(x.words.ravel(), x.bits - _STEP_BITS, _reach(bound, _STEP_BITS), _TABLE)
    return Shared(words.reshape(x.shape), party.number, _TABLE_BITS).widened(FRACTION_BITS)


def _compare(party: Party, x: Shared, thresholds: Sequence[float], bound: float | None, excess: bool = True) -> Shared:
    """max(x - t, 0), or else [x >= t], for each threshold t, on a new first axis."""
    x = x.widened(FRACTION_BITS)
    limits = to_ring(thresholds, x.bits)[:, None]
    width = 63
    if bound is not None:
        reach = _reach(bound, x.bits) + int(np.abs(limits.view(np.int64)).max())
        width = min(max(reach.bit_length(), 1), width)
    operation = checked(Comparison, count=x.words.size, thresholds=len(thresholds), width=width)
    words = party.source.compare(operation, x.words.ravel(), limits, excess)
    return Shared(words.reshape(len(thresholds), *x.shape), party.number, x.bits if excess else 0)


def _reach(bound: float, bits: int) -> int:
    """A bound in steps of 2^-bits."""
    if not 0 <= bound < math.inf:
        raise InputError("The bound of a comparison is a finite number, 0 or more.")
    return math.ceil(min(bound, 2.0**RANGE_BITS) * (1 << bits))
