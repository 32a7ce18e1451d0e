"""The prime-order group of Curve25519, from libsodium. An element travels as its 32-byte Montgomery u.

An ID costs two Elligator maps, one addition and two X25519 ladders. libsodium's own change of coordinates and its
check of a point each cost more than a ladder, so those two are done here, for a whole batch at once.
"""

import functools
import hashlib
import itertools
import os
from collections.abc import Iterable, Sequence

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from hushfit.errors import ProtocolError
from hushfit.multiparty.ed25519 import NOT_IN_GROUP

ELEMENT = 32
_PRIME = 2**255 - 19
_CURVE_A = 486662
_CHECK_BYTES = 5


def hash_to_group(texts: Iterable[str], domain: bytes) -> list[bytes]:
    """Hashes texts to elements whose logarithms nobody knows. `domain`, of 32 bytes, separates uses and sessions.

    One Elligator map reaches only part of the group. The sum of two, each with its cofactor cleared, is uniform.
    """
    points = []
    for text in texts:
        digest = hashlib.sha512(domain + text.encode(errors="surrogatepass")).digest()
        halves = map(sodium.crypto_core_ed25519_from_uniform, (digest[:32], digest[32:]))
        points.append(sodium.crypto_core_ed25519_add(*halves))
    return to_montgomery(points)


def to_montgomery(points: Sequence[bytes]) -> list[bytes]:
    """u = (1 + y) / (1 - y) of each Edwards point, with one inversion for all."""
    heights = [int.from_bytes(point, "little") % 2**255 for point in points]
    products = list(itertools.accumulate((1 - y for y in heights), _times, initial=1))
    inverse = pow(products.pop(), -1, _PRIME)
    elements = []
    for y, earlier in zip(reversed(heights), reversed(products), strict=True):
        elements.append(((1 + y) * earlier * inverse % _PRIME).to_bytes(ELEMENT, "little"))
        inverse = _times(inverse, 1 - y)
    return elements[::-1]


def multiply(elements: Iterable[bytes], scalar: bytes) -> list[bytes]:
    """Each element times a scalar.

    X25519 makes the scalar a multiple of 8, which removes any small-order part. Small order alone is refused.
    """
    try:
        return [sodium.crypto_scalarmult(scalar, element) for element in elements]
    except CryptoError:
        raise ProtocolError(NOT_IN_GROUP) from None


def check_on_curve(elements: Sequence[bytes]) -> None:
    """Refuses a batch with a non-canonical value, or with a point of the twist, except with probability 2^-40.

    u is on the curve if u³ + Au² + u is a square. If any of those is not, the product of a random subset is not a
    square half of the time. Each bit of a secret byte per element chooses one subset.
    """
    values = [int.from_bytes(element, "little") for element in elements]
    if not all(0 < u < _PRIME for u in values):
        raise ProtocolError(NOT_IN_GROUP)
    squares = [u * (u * (u + _CURVE_A) + 1) % _PRIME for u in values]
    for _ in range(_CHECK_BYTES):
        by_byte: dict[int, int] = {}
        for square, byte in zip(squares, os.urandom(len(squares)), strict=True):
            by_byte[byte] = by_byte.get(byte, 1) * square % _PRIME
        for bit in range(8):
            subset = functools.reduce(_times, (part for byte, part in by_byte.items() if byte >> bit & 1), 1)
            if pow(subset, _PRIME // 2, _PRIME) != 1:
                raise ProtocolError(NOT_IN_GROUP)


def _times(one: int, other: int) -> int:
    return one * other % _PRIME
