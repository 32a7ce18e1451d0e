"""Field64 of the CFRG's VDAF draft, on arrays of uint64.

With φ = 2³², the modulus is φ² - φ + 1. So φ² = φ - 1 and φ³ = -1, and no reduction needs a division. Every element
that goes in or comes out is less than the modulus. Nothing here branches on an element's value.
"""

from functools import cache

import numpy as np

MODULUS = 2**64 - 2**32 + 1
ELEMENT = np.dtype("<u8")
# The most terms in a product of matrices for which float64, and then int64, hold the sums of limbs exactly.
MOST_TERMS = 2**11

_LOW = 2**32 - 1
_GENERATOR = 7


def from_integers(integers: np.ndarray) -> np.ndarray:
    signed = integers.astype(np.int64, copy=False)
    return (signed - ((signed >> 63) & _LOW)).view(np.uint64)


def to_integers(elements: np.ndarray) -> np.ndarray:
    """The integers nearest to zero that the elements stand for."""
    return (elements + (elements > MODULUS // 2) * np.uint64(_LOW)).view(np.int64)


def subtract(a: np.ndarray, b: np.ndarray | np.uint64) -> np.ndarray:
    return a - b - (a < b) * np.uint64(_LOW)


def add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return subtract(a, MODULUS - b)


def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a_low, a_high, b_low, b_high = a & _LOW, a >> 32, b & _LOW, b >> 32
    first = a_high * b_low + (a_low * b_low >> 32)
    second = a_low * b_high + (first & _LOW)
    upper = a_high * b_high + (first >> 32) + (second >> 32)
    return add(subtract(_reduced(a * b), upper >> 32), (upper & _LOW) * _LOW)


def total(elements: np.ndarray, axis: int = -1) -> np.ndarray:
    """The sum along an axis of fewer than 2³⁰ elements."""
    return _join((elements & _LOW).sum(axis).view(np.int64), (elements >> 32).sum(axis).view(np.int64))


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return total(multiply(a, b))


def combine(integers: np.ndarray, elements: np.ndarray) -> np.ndarray:
    """`integers @ elements`, where the magnitudes in each row of `integers` add up to at most 2²¹."""
    sums = (integers.astype(np.float64) @ _limbs(elements, "<u4")).astype(np.int64)
    return _join(sums[..., 0::2], sums[..., 1::2])


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b` for two stacks of matrices, with at most `MOST_TERMS` terms in a sum. Put the smaller one first."""
    stack, rows, terms = a.shape
    left = _limbs(a, "<u2").reshape(stack, rows, terms, 4).swapaxes(2, 3).reshape(stack, 4 * rows, terms)
    products = (left @ _limbs(b, "<u2")).reshape(stack, rows, 4, b.shape[2], 4)
    # The product of limbs i and j counts 2¹⁶ to the power of i + j.
    digits = np.zeros((7, stack, rows, b.shape[2]))
    for i, j in np.ndindex(4, 4):
        digits[i + j] += products[:, :, i, :, j]
    whole = digits.astype(np.int64)
    ones, phis, squares = whole[0:6:2] + (whole[1::2] << 16)
    return _join(ones - squares - whole[6], phis + squares)


@cache
def roots_of_unity(order: int) -> np.ndarray:
    """The powers, from the zeroth, of the draft's root of unity of an order that is a power of two."""
    root = pow(_GENERATOR, (MODULUS - 1) // order, MODULUS)
    powers = [1]
    while len(powers) < order:
        powers.append(powers[-1] * root % MODULUS)
    return np.array(powers, np.uint64)


def lagrange(points: np.ndarray, order: int) -> np.ndarray:
    """The weights, on a new last axis, that give a polynomial at each point from its values at the roots of unity.

    Root k's weight at t is the product of (1 + (t / ωᵏ)ˢ) / 2 over s = 1, 2, 4, … below the order. Roots share most of
    their factors, so the cost is linear, and nothing is inverted.
    """
    powers = [points[..., None]]
    while 2 ** len(powers) < order:
        powers.append(multiply(powers[-1], powers[-1]))
    weights = np.full_like(powers[0], pow(order, -1, MODULUS))
    for power in reversed(powers):
        half = weights.shape[-1]
        turned = multiply(multiply(weights, power), roots_of_unity(2 * half)[-np.arange(half)])
        weights = np.concatenate([add(weights, turned), subtract(weights, turned)], axis=-1)
    return weights


def encode(elements: np.ndarray) -> bytes:
    return elements.astype(ELEMENT, copy=False).tobytes()


def _reduced(words: np.ndarray) -> np.ndarray:
    # Below the modulus, the difference wraps around to something larger.
    return np.minimum(words, words - MODULUS)


def _join(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """low + φ·high, for signed integers of magnitude below 3 · 2⁶¹."""
    high = high + (low >> 32)
    words = (high << 32 | low & _LOW).view(np.uint64)
    return add(_reduced(words), from_integers((high >> 32) * _LOW))


def _limbs(elements: np.ndarray, limb: str) -> np.ndarray:
    """Each element's limbs side by side along the last axis, lowest first, as floats."""
    return np.ascontiguousarray(elements, ELEMENT).view(limb).astype(np.float64)
