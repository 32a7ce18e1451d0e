"""Base OT on libsodium's Ed25519 group: Chou and Orlandi's protocol, read against libOTe's `SimplestOT`.

The sender offers A = aG. For each choice c, the receiver answers B = bG + cA, which is uniform whatever c is. The
sender's two keys are hashes of aB and a(B - A), and the receiver can compute only the one that equals bA, if
computational Diffie-Hellman is hard and SHA-256 acts as a random oracle. Each key also hashes the whole transcript.
"""

import hashlib
import os
from collections.abc import Iterable

from nacl import bindings as sodium

from hushfit.errors import ProtocolError
from hushfit.multiparty.ot.blocks import BLOCK

POINT = 32
_times = sodium.crypto_scalarmult_ed25519_noclamp
_times_base = sodium.crypto_scalarmult_ed25519_base_noclamp


def exactly(message: bytes, length: int) -> bytes:
    if len(message) != length:
        raise ProtocolError(
            "A message from the partner has the wrong length. Check that both sides run the same Hushfit."
        )
    return message


def transcript(context: bytes, offer: bytes, answer: bytes) -> bytes:
    return hashlib.sha256(b"hushfit base ot 1" + hashlib.sha256(context).digest() + offer + answer).digest()


class BaseSender:
    """Sends `offer`, and gets a pair of random keys for each point of the answer. `context` names their use."""

    def __init__(self, context: bytes) -> None:
        self._context = context
        self._secret = _scalar()
        self.offer: bytes = _times_base(self._secret)

    def keys(self, answer: bytes, count: int) -> list[tuple[bytes, bytes]]:
        bound = transcript(self._context, self.offer, answer)
        square = _times(self._secret, self.offer)
        shared = [_times(self._secret, point) for point in _points(answer, count)]
        return [
            (_key(bound, index, point), _key(bound, index, sodium.crypto_core_ed25519_sub(point, square)))
            for index, point in enumerate(shared)
        ]


def choose(context: bytes, offer: bytes, choices: Iterable[int]) -> tuple[bytes, list[bytes]]:
    """The receiver's answer to `offer`, and the key that each choice picks."""
    _points(offer, 1)
    points, shared = [], []
    for choice in choices:
        secret = _scalar()
        point = _times_base(secret)
        # Both are computed, so that the time taken doesn't count the choices.
        points.append((point, sodium.crypto_core_ed25519_add(point, offer))[choice])
        shared.append(_times(secret, offer))
    answer = b"".join(points)
    bound = transcript(context, offer, answer)
    return answer, [_key(bound, index, point) for index, point in enumerate(shared)]


def _scalar() -> bytes:
    return sodium.crypto_core_ed25519_scalar_reduce(os.urandom(64))


def _points(message: bytes, count: int) -> list[bytes]:
    """Canonical points of the prime-order subgroup, other than the identity."""
    exactly(message, count * POINT)
    points = [bytes(message[start : start + POINT]) for start in range(0, len(message), POINT)]
    if not all(map(sodium.crypto_core_ed25519_is_valid_point, points)):
        raise ProtocolError(
            "The partner sent values that aren't in the group. Check that both sides run the same Hushfit."
        )
    return points


def _key(bound: bytes, index: int, point: bytes) -> bytes:
    return hashlib.sha256(bound + index.to_bytes(4, "little") + point).digest()[:BLOCK]
