"""The draft's ParallelSum(Mul) gadget, proved and queried as in its FLP (Boneh and others, CRYPTO 2019).

Arrays have an axis of reports first. Those that differ between a report's proofs have an axis of proofs second.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from hushfit.device.vdaf import field


class Queried(NamedTuple):
    """An aggregator's shares of what one gadget's proof says."""

    outputs: np.ndarray  # of each call, as the prover claims them
    test: np.ndarray  # the wire polynomials, then the gadget polynomial, at the query point


class Gadget:
    """Cuts `length` values into chunks. Its call on a chunk x gives Σ (weightⱼ · xⱼ) · (xⱼ - shift).

    Each of the two factors of each term is a wire. A wire's polynomial takes a random seed at the first root of unity,
    and the wire's value in call k at root k. The proof is the seeds, and the gadget applied to those polynomials.
    """

    def __init__(self, length: int, shift: int) -> None:
        self.length, self.shift = length, shift
        # The proof is shortest with about as many calls as a chunk has values.
        self.order = min((2**power for power in range(1, 11)), key=lambda order: order + -(-length // (order - 1)))
        self.chunk = -(-length // (self.order - 1))
        self.calls = -(-length // self.chunk)
        self.arity = 2 * self.chunk
        self.proof_length = self.arity + 2 * self.order - 1

    def prove(self, integers: np.ndarray, weights: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """The proofs for integers of magnitude at most 2¹¹."""
        basis = _doubling(self.order)
        of_seed, of_calls = basis[0], basis[1 : self.calls + 1]
        # Apart from their seeds and weights, the wires are the same in every proof, so they are interpolated once.
        left = field.combine(self._chunks(integers).swapaxes(1, 2), of_calls)
        right = field.subtract(left, field.combine(np.full(self.calls, self.shift), of_calls))
        left_seeds, right_seeds = seeds[..., 0::2], seeds[..., 1::2]
        # Σ (weight · left + of_seed · left seed) · (right + of_seed · right seed), by powers of `of_seed`.
        constant = field.matmul(weights, field.multiply(left, right))
        linear = field.add(field.matmul(field.multiply(weights, right_seeds), left), field.matmul(left_seeds, right))
        quadratic = field.dot(left_seeds, right_seeds)[..., None]
        seeded = field.multiply(field.add(field.multiply(quadratic, of_seed), linear), of_seed)
        return np.concatenate([seeds, field.add(constant, seeded)], axis=-1)

    def query(self, shares: np.ndarray, weights: np.ndarray, proofs: np.ndarray, points: np.ndarray) -> Queried:
        """Works on one of two additive shares of the values and the proofs. No point may be one that `exposes`."""
        seeds, values = proofs[..., : self.arity], proofs[..., self.arity :]
        basis = field.lagrange(points, self.order)
        of_seed, of_calls = basis[..., :1], basis[..., 1 : self.calls + 1]
        plain = field.matmul(of_calls, self._chunks(shares))
        shift = field.multiply(field.total(of_calls)[..., None], half_of(self.shift))
        wires = np.stack([field.multiply(weights, plain), field.subtract(plain, shift)], axis=-1).reshape(seeds.shape)
        wires = field.add(wires, field.multiply(of_seed, seeds))
        # The value at the last root is the one that keeps the polynomial's degree at 2 · order - 2.
        last = field.dot(values, field.MODULUS - field.roots_of_unity(2 * self.order)[1:])
        polynomial = np.concatenate([values, last[..., None]], axis=-1)
        at_point = field.dot(polynomial, field.lagrange(points, 2 * self.order))
        return Queried(values[..., 2 : 2 * self.calls + 1 : 2], np.concatenate([wires, at_point[..., None]], axis=-1))

    def exposes(self, points: np.ndarray) -> np.ndarray:
        """Whether each point is in the wires' domain, where a wire's value is a call's input that no seed masks."""
        return (points[..., None] == field.roots_of_unity(self.order)).any(axis=-1)

    def passes(self, tests: np.ndarray) -> np.ndarray:
        """Whether the gadget, on the wires' values at the query point, gives the value that the proof claims."""
        return field.dot(tests[..., 0:-1:2], tests[..., 1:-1:2]) == tests[..., -1]

    def _chunks(self, values: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(values), self.calls * self.chunk), values.dtype)
        padded[:, : self.length] = values
        return padded.reshape(len(values), self.calls, self.chunk)


def half_of(constant: int) -> np.ndarray:
    """Each aggregator's share of a public constant."""
    return np.array([constant * pow(2, -1, field.MODULUS) % field.MODULUS], np.uint64)


@cache
def _doubling(order: int) -> np.ndarray:
    """Row k is root k's Lagrange polynomial at all but the last of the roots of twice the order."""
    return np.ascontiguousarray(field.lagrange(field.roots_of_unity(2 * order)[:-1], order).T)
