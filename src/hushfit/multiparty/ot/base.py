"""Base OT on libsodium's Ed25519 group: Chou and Orlandi's protocol, read against libOTe's `SimplestOT`.

The sender offers A = aG. For each choice c, the receiver answers B = bG + cA, which is uniform whatever c is. The
sender's two keys are hashes of aB and a(B - A), and the receiver can compute only the one that equals bA, if
computational Diffie-Hellman is hard and SHA-256 acts as a random oracle. Each key also hashes the whole transcript.
"""

import hashlib
from collections.abc import Iterable

from hushfit.multiparty.ed25519 import add, checked_points, negative, random_scalar, times, times_base
from hushfit.multiparty.ot.blocks import BLOCK


def transcript(context: bytes, offer: bytes, answer: bytes) -> bytes:
    return hashlib.sha256(b"hushfit base ot 1" + hashlib.sha256(context).digest() + offer + answer).digest()


class BaseSender:
    """Sends `offer`, and gets a pair of random keys for each point of the answer. `context` names their use."""

    def __init__(self, context: bytes) -> None:
        self._context = context
        self._secret = random_scalar()
        self.offer: bytes = times_base(self._secret)

    def keys(self, answer: bytes, count: int) -> list[tuple[bytes, bytes]]:
        bound = transcript(self._context, self.offer, answer)
        less_square = negative(times(self._secret, self.offer))
        shared = [times(self._secret, point) for point in checked_points(answer, count)]
        return [
            (_key(bound, index, point), _key(bound, index, add(point, less_square)))
            for index, point in enumerate(shared)
        ]


def choose(context: bytes, offer: bytes, choices: Iterable[int]) -> tuple[bytes, list[bytes]]:
    """The receiver's answer to `offer`, and the key that each choice picks."""
    checked_points(offer, 1)
    points, shared = [], []
    for choice in choices:
        secret = random_scalar()
        point = times_base(secret)
        # Both are computed, so that the time taken doesn't count the choices.
        points.append((point, add(point, offer))[choice])
        shared.append(times(secret, offer))
    answer = b"".join(points)
    bound = transcript(context, offer, answer)
    return answer, [_key(bound, index, point) for index, point in enumerate(shared)]


def _key(bound: bytes, index: int, point: bytes) -> bytes:
    return hashlib.sha256(bound + index.to_bytes(4, "little") + point).digest()[:BLOCK]
