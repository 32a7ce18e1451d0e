"""The fully linear proof that a vector of integers has a norm of at most `NORM`.

A measurement is the bits of the entries, in two's complement and lowest plane first, and then the bits of the slack,
NORM² - Σx². The circuit has two outputs, and both are zero for a valid measurement:

1. Σ aₖ · bⱼ · m · (m - 1) over all elements m, where m is element j of chunk k, and a and b are joint randomness.
2. Σx² + slack - NORM². If all elements are bits, this is far smaller than the modulus, so it can't wrap around.
"""

import numpy as np

from hushfit.device.vdaf import field
from hushfit.device.vdaf.fixed_point import BITS, NORM
from hushfit.device.vdaf.gadget import Gadget, half_of

_ENTRY_PLACES = np.array([[*(2**bit for bit in range(BITS - 1)), -(2 ** (BITS - 1))]])
_SLACK_BITS = (NORM**2).bit_length()
_SLACK_PLACES = 2 ** np.arange(_SLACK_BITS)[None]


class BoundedNorm:
    """The circuit and its FLP. Arrays have an axis of reports, and then one of proofs if they differ between proofs."""

    # One element to weigh each output, and one query point for each gadget.
    query_randomness_length = 4

    def __init__(self, width: int) -> None:
        self.width = width
        self.measurement_length = BITS * width + _SLACK_BITS
        self.bits = Gadget(self.measurement_length, shift=1)
        self.squares = Gadget(width, shift=0)
        self.joint_randomness_length = self.bits.chunk + self.bits.calls
        self.prove_randomness_length = self.bits.arity + self.squares.arity
        self.proof_length = self.bits.proof_length + self.squares.proof_length
        self.verifier_length = 1 + (self.bits.arity + 1) + (self.squares.arity + 1)

    def encode(self, integers: np.ndarray) -> np.ndarray:
        planes = integers[:, None, :] >> np.arange(BITS)[:, None] & 1
        slack = NORM**2 - np.square(integers).sum(axis=1, keepdims=True)
        return np.hstack([planes.reshape(len(integers), -1), slack >> np.arange(_SLACK_BITS) & 1]).astype(np.uint64)

    def truncate(self, measurements: np.ndarray) -> np.ndarray:
        """The entries, or shares of them from shares of their bits."""
        planes = measurements[:, :-_SLACK_BITS].reshape(len(measurements), BITS, self.width)
        return field.combine(_ENTRY_PLACES, planes)[:, 0]

    def prove(self, measurements: np.ndarray, seeds: np.ndarray, joint: np.ndarray) -> np.ndarray:
        """The proofs for measurements that `encode` made."""
        entries = field.to_integers(self.truncate(measurements))
        of_bits = self.bits.prove(measurements, joint[..., : self.bits.chunk], seeds[..., : self.bits.arity])
        of_squares = self.squares.prove(entries, self._ones(joint), seeds[..., self.bits.arity :])
        return np.concatenate([of_bits, of_squares], axis=-1)

    def query(self, measurements: np.ndarray, proofs: np.ndarray, query: np.ndarray, joint: np.ndarray) -> np.ndarray:
        """Shares of the verifiers, from shares of the measurements and proofs. Check `exposes` before sending one."""
        of_places, of_calls = np.split(joint, [self.bits.chunk], axis=-1)
        of_bits, of_squares = np.split(proofs, [self.bits.proof_length], axis=-1)
        bits = self.bits.query(measurements, of_places, of_bits, query[..., 2])
        squares = self.squares.query(self.truncate(measurements), self._ones(joint), of_squares, query[..., 3])
        slack = field.combine(_SLACK_PLACES, measurements[:, -_SLACK_BITS:, None])[:, 0]
        excess = field.subtract(field.add(field.total(squares.outputs), slack), half_of(NORM**2))
        outputs = np.stack([field.dot(bits.outputs, of_calls), excess], axis=-1)
        return np.concatenate([field.dot(outputs, query[..., :2])[..., None], bits.test, squares.test], axis=-1)

    def exposes(self, query: np.ndarray) -> np.ndarray:
        """Whether the verifier for this query randomness would give away part of the measurement."""
        return self.bits.exposes(query[..., 2]) | self.squares.exposes(query[..., 3])

    def decide(self, verifiers: np.ndarray) -> np.ndarray:
        output, bits, squares = np.split(verifiers, [1, self.bits.arity + 2], axis=-1)
        return (output[..., 0] == 0) & self.bits.passes(bits) & self.squares.passes(squares)

    def _ones(self, joint: np.ndarray) -> np.ndarray:
        return np.ones((*joint.shape[:2], self.squares.chunk), np.uint64)
