"""Lifted ElGamal in libsodium's Ed25519 group. Under the key X = xG, the integer v becomes (rG, rX + vG).

Ciphertexts add. Decryption gives vG, and a search finds v, so the sums must lie in a known range.
"""

import math
from collections.abc import Iterable
from typing import Self

from hushfit.errors import ProtocolError
from hushfit.multiparty.ed25519 import (
    POINT,
    add,
    checked_points,
    negative,
    random_scalar,
    scalar_bytes,
    times,
    times_base,
)
from hushfit.multiparty.messages import exactly

CIPHERTEXT = 2 * POINT
_ZERO = (1).to_bytes(POINT, "little")


class SecretKey:
    """A key for one run. `content` is what restores it."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._x = int.from_bytes(content, "little")
        self.public = times_base(self._x)

    @classmethod
    def fresh(cls) -> Self:
        return cls(scalar_bytes(random_scalar()))

    def encrypt(self, values: Iterable[int]) -> bytes:
        """A ciphertext for each value. Knowing x, both halves are multiples of G, for which libsodium has tables."""
        halves: list[bytes] = []
        for value in values:
            nonce = random_scalar()
            halves += times_base(nonce), times_base(nonce * self._x + value)
        return b"".join(halves)

    def decrypt(self, ciphertext: bytes, offset: int, reach: int) -> int:
        """The value plus `offset`, which must lie within ±`reach`, by baby steps and giant steps.

        The search sees only the sum with `offset`, and takes the same steps for any sum.
        """
        exactly(ciphertext, CIPHERTEXT)
        mask = times(self._x, ciphertext[:POINT])
        point = add(add(ciphertext[POINT:], negative(mask)), _lifted(offset))
        # jG and −jG differ only in their sign bit, so each baby step stands for two.
        width = math.isqrt(reach) + 1
        babies = {_ZERO: 0}
        baby, base = _ZERO, times_base(1)
        for step in range(1, width + 1):
            baby = add(baby, base)
            babies[baby], babies[negative(baby)] = step, -step
        stride = 2 * width + 1
        giants = reach // stride + 1
        point, back = add(point, _lifted(giants * stride)), _lifted(-stride)
        found = None
        for giant in range(-giants, giants + 1):
            if point in babies:
                found = giant * stride + babies[point]
            point = add(point, back)
        if found is None or abs(found) > reach:
            raise ProtocolError("The partner's sum isn't valid. Check that both sides run the same Hushfit.")
        return found


class EncryptedSum:
    """A sum of chosen ciphertexts under the partner's key."""

    def __init__(self, public: bytes) -> None:
        (self._public,) = checked_points(public, 1)
        # The others are summed too, so that neither the time nor a refusal tells how many were chosen, or which.
        self._sums = [[times_base(random_scalar()), times_base(random_scalar())], [*self._encrypted(0)]]

    def add(self, ciphertexts: bytes, chosen: Iterable[int]) -> None:
        """Adds each ciphertext for which `chosen` has a 1."""
        for start, is_chosen in zip(range(0, len(ciphertexts), CIPHERTEXT), chosen, strict=True):
            halves = self._sums[is_chosen]
            halves[0] = add(halves[0], ciphertexts[start : start + POINT])
            halves[1] = add(halves[1], ciphertexts[start + POINT : start + CIPHERTEXT])

    def plus(self, value: int) -> bytes:
        """The sum plus `value`. It is re-randomised, so it doesn't tell the key's holder what went into it."""
        return b"".join(map(add, self._sums[1], self._encrypted(value)))

    def _encrypted(self, value: int) -> tuple[bytes, bytes]:
        nonce = random_scalar()
        return times_base(nonce), add(times(nonce, self._public), _lifted(value))


def _lifted(value: int) -> bytes:
    """vG, as a difference of two random points, since libsodium refuses to multiply by 0."""
    nonce = random_scalar()
    return add(times_base(value + nonce), times_base(-nonce))
