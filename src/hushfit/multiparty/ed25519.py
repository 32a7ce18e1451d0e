"""The prime-order group of Ed25519, from libsodium. A point is its 32 bytes, and a bad one raises `ProtocolError`."""

import secrets
from collections.abc import Callable

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from hushfit.errors import ProtocolError
from hushfit.multiparty.messages import exactly

POINT = 32
NOT_IN_GROUP = "The partner sent values that aren't in the group. Check that both sides run the same Hushfit."
_ORDER = 2**252 + 27742317777372353535851937790883648493


def random_scalar() -> int:
    return 1 + secrets.randbelow(_ORDER - 1)


def scalar_bytes(scalar: int) -> bytes:
    return (scalar % _ORDER).to_bytes(32, "little")


def checked_points(message: bytes, count: int) -> list[bytes]:
    """The message's points, if all are canonical, in the prime-order subgroup and other than the identity."""
    exactly(message, count * POINT)
    points = [bytes(message[start : start + POINT]) for start in range(0, len(message), POINT)]
    if not all(map(sodium.crypto_core_ed25519_is_valid_point, points)):
        raise ProtocolError(NOT_IN_GROUP)
    return points


def times_base(scalar: int) -> bytes:
    return sodium.crypto_scalarmult_ed25519_base_noclamp(scalar_bytes(scalar))


def times(scalar: int, point: bytes) -> bytes:
    return _refusing(sodium.crypto_scalarmult_ed25519_noclamp, scalar_bytes(scalar), point)


def add(one: bytes, other: bytes) -> bytes:
    """It checks only that both are on the curve."""
    return _refusing(sodium.crypto_core_ed25519_add, one, other)


def negative(point: bytes) -> bytes:
    return point[:-1] + bytes([point[-1] ^ 0x80])


def _refusing(operation: Callable[[bytes, bytes], bytes], one: bytes, other: bytes) -> bytes:
    try:
        return operation(one, other)
    except CryptoError:
        raise ProtocolError(NOT_IN_GROUP) from None
