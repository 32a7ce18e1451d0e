"""Lifted ElGamal in libsodium's Ed25519 group. Under the key X = xG, the integer v becomes (rG, rX + vG).

Ciphertexts add. Decryption gives vG, and a search finds v, so the sums must lie in a known range.
"""

import math
import secrets
from collections.abc import Iterable
from typing import Self

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from hushfit.errors import ProtocolError

POINT = 32
CIPHERTEXT = 2 * POINT
_ORDER = 2**252 + 27742317777372353535851937790883648493
_ZERO = (1).to_bytes(POINT, "little")
_BAD = "The partner sent a key or a ciphertext that isn't valid. Check that both sides run the same Hushfit."


class SecretKey:
    """A key for one run. `content` is what restores it."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._x = int.from_bytes(content, "little")
        self.public = _times_base(self._x)

    @classmethod
    def fresh(cls) -> Self:
        return cls(_scalar(_nonce()))

    def encrypt(self, values: Iterable[int]) -> bytes:
        """A ciphertext for each value. Knowing x, both halves are multiples of G, for which libsodium has tables."""
        halves: list[bytes] = []
        for value in values:
            nonce = _nonce()
            halves += _times_base(nonce), _times_base(nonce * self._x + value)
        return b"".join(halves)

    def decrypt(self, ciphertext: bytes, offset: int, reach: int) -> int:
        """The value plus `offset`, which must lie within ±`reach`, by baby steps and giant steps.

        The search sees only the sum with `offset`, and takes the same steps for any sum.
        """
        if len(ciphertext) != CIPHERTEXT:
            raise ProtocolError(_BAD)
        mask = _times(self.content, ciphertext[:POINT])
        point = _add(_add(ciphertext[POINT:], _negative(mask)), _lifted(offset))
        # jG and −jG differ only in their sign bit, so each baby step stands for two.
        width = math.isqrt(reach) + 1
        babies = {_ZERO: 0}
        baby, base = _ZERO, _times_base(1)
        for step in range(1, width + 1):
            baby = _add(baby, base)
            babies[baby], babies[_negative(baby)] = step, -step
        stride = 2 * width + 1
        giants = reach // stride + 1
        point, back = _add(point, _lifted(giants * stride)), _lifted(-stride)
        found = None
        for giant in range(-giants, giants + 1):
            if point in babies:
                found = giant * stride + babies[point]
            point = _add(point, back)
        if found is None or abs(found) > reach:
            raise ProtocolError(_BAD)
        return found


class EncryptedSum:
    """A sum of chosen ciphertexts under the partner's key."""

    def __init__(self, public: bytes) -> None:
        if len(public) != POINT or not sodium.crypto_core_ed25519_is_valid_point(public):
            raise ProtocolError(_BAD)
        self._public = public
        # The others are summed too, so that neither the time nor a refusal tells how many were chosen, or which.
        self._sums = [[_times_base(_nonce()), _times_base(_nonce())], [*self._encrypted(0)]]

    def add(self, ciphertexts: bytes, chosen: Iterable[int]) -> None:
        """Adds each ciphertext for which `chosen` has a 1."""
        for start, is_chosen in zip(range(0, len(ciphertexts), CIPHERTEXT), chosen, strict=True):
            halves = self._sums[is_chosen]
            halves[0] = _add(halves[0], ciphertexts[start : start + POINT])
            halves[1] = _add(halves[1], ciphertexts[start + POINT : start + CIPHERTEXT])

    def plus(self, value: int) -> bytes:
        """The sum plus `value`. It is re-randomised, so it doesn't tell the key's holder what went into it."""
        return b"".join(map(_add, self._sums[1], self._encrypted(value)))

    def _encrypted(self, value: int) -> tuple[bytes, bytes]:
        nonce = _nonce()
        return _times_base(nonce), _add(_times(_scalar(nonce), self._public), _lifted(value))


def _nonce() -> int:
    return 1 + secrets.randbelow(_ORDER - 1)


def _scalar(number: int) -> bytes:
    return (number % _ORDER).to_bytes(32, "little")


def _times_base(number: int) -> bytes:
    return sodium.crypto_scalarmult_ed25519_base_noclamp(_scalar(number))


def _lifted(value: int) -> bytes:
    """vG, as a difference of two random points, since libsodium refuses to multiply by 0."""
    nonce = _nonce()
    return _add(_times_base(value + nonce), _times_base(-nonce))


def _negative(point: bytes) -> bytes:
    return point[:-1] + bytes([point[-1] ^ 0x80])


def _times(scalar: bytes, point: bytes) -> bytes:
    try:
        return sodium.crypto_scalarmult_ed25519_noclamp(scalar, point)
    except CryptoError:
        raise ProtocolError(_BAD) from None


def _add(one: bytes, other: bytes) -> bytes:
    try:
        return sodium.crypto_core_ed25519_add(one, other)
    except CryptoError:
        raise ProtocolError(_BAD) from None
