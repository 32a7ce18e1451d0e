"""Real vectors as small integers whose norm is within a bound, exactly."""

import os

import numpy as np

BITS = 10
NORM = 2 ** (BITS - 1) - 1

_TIE_BITS = 8
_COIN_BITS = 32 - _TIE_BITS


def fixed_point(vectors: np.ndarray) -> np.ndarray:
    """Each row clipped to norm 1, multiplied by `NORM` and rounded at random. A row that isn't finite counts as zeros.

    A row's squares add up to at most `NORM`², whatever it held. The rounding is unbiased, except where it would pass
    that bound. The same operations run for all values, and none raises or warns.
    """
    with np.errstate(all="ignore"):
        scaled = NORM * _clipped(vectors.astype(np.float64))
        magnitudes = np.abs(scaled)
        random = np.frombuffer(os.urandom(4 * vectors.size), np.uint32).reshape(vectors.shape)
        # Rounding towards zero is within the bound: its sum of squares is whole, and float64's error is far below 1.
        floors = magnitudes.astype(np.int32)
        raised = (random >> _TIE_BITS) + 0.5 < (magnitudes - floors) * 2**_COIN_BITS
    ties = (random & 2**_TIE_BITS - 1).astype(np.int32)
    return (floors + (raised & _affordable(floors, raised, ties))) * np.sign(scaled).astype(np.int64)


def _clipped(vectors: np.ndarray) -> np.ndarray:
    vectors = np.where(np.isfinite(vectors).all(axis=1, keepdims=True), vectors, 0.0)
    # Dividing by the largest entry first keeps the squares finite.
    vectors = vectors / np.abs(vectors).max(axis=1, keepdims=True, initial=1.0)
    return vectors / np.maximum(np.sqrt(np.square(vectors).sum(axis=1, keepdims=True)), 1.0)


def _affordable(floors: np.ndarray, raised: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """Which entries may be rounded away from zero: all but the largest few, whose rounding would pass the bound.

    Holding back a large entry frees the most room for the least change. The limit is found bit by bit, since a sort's
    time depends on the values.
    """
    room = NORM**2 - np.square(floors).sum(axis=1, dtype=np.int32)
    costs = (2 * floors + 1) * raised
    ranks = floors << _TIE_BITS | ties
    limits = np.zeros(len(floors), np.int32)
    for bit in reversed(range(BITS - 1 + _TIE_BITS)):
        tried = limits | 1 << bit
        fits = (costs * (ranks < tried[:, None])).sum(axis=1, dtype=np.int32) <= room
        limits |= fits.astype(np.int32) << bit
    return ranks < limits[:, None]
