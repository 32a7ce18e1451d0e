"""Seeds and field elements from an extendable-output function, with each use kept apart from the others."""

import hashlib
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from hushfit.device.vdaf import field

SEED_SIZE = 32
# The draft's version, its class for VDAFs, and an algorithm ID from its range for private use. A change to the
# circuit or to any encoding needs a new ID.
_ALGORITHM = bytes([18, 0]) + (0xFFFF4801).to_bytes(4, "big")


class Usage(IntEnum):
    MEASUREMENT_SHARE = 1
    PROOF_SHARE = 2
    JOINT_RANDOMNESS = 3
    PROVE_RANDOMNESS = 4
    QUERY_RANDOMNESS = 5
    JOINT_RANDOMNESS_SEED = 6
    JOINT_RANDOMNESS_PART = 7


def stream(message: bytes, size: int) -> bytes:
    """SHAKE128. The draft's TurboSHAKE128 has half its rounds, and isn't in the standard library."""
    return hashlib.shake_128(message).digest(size)


class Xof:
    """The draft's XOF, bound to one application context."""

    def __init__(self, context: bytes) -> None:
        tags = {usage: _ALGORITHM + usage.to_bytes(2, "big") + context for usage in Usage}
        self._prefixes = {
            usage: len(tag).to_bytes(2, "little") + tag + bytes([SEED_SIZE]) for usage, tag in tags.items()
        }

    def seed(self, usage: Usage, seed: bytes, binder: bytes) -> bytes:
        return stream(self._prefixes[usage] + seed + binder, SEED_SIZE)

    def expand(self, usage: Usage, seeds: Sequence[bytes], binders: Sequence[bytes], length: int) -> np.ndarray:
        """A row of uniform elements for each seed and binder."""
        messages = [self._prefixes[usage] + seed + binder for seed, binder in zip(seeds, binders, strict=True)]
        joined = bytearray().join(stream(message, 8 * length) for message in messages)
        rows = np.frombuffer(joined, field.ELEMENT).reshape(len(messages), length)
        for row in np.flatnonzero(rows.max(axis=1) >= field.MODULUS):
            rows[row] = _skipping_large_words(messages[row], length)
        return rows


def _skipping_large_words(message: bytes, length: int) -> np.ndarray:
    """Rejection sampling, which one word in 2³² calls for."""
    drawn = length
    while True:
        drawn *= 2
        words = np.frombuffer(stream(message, 8 * drawn), field.ELEMENT)
        elements = words[words < field.MODULUS]
        if len(elements) >= length:
            return elements[:length]
