"""The ciphers of `messages.py` in CPython: HPKE (RFC 9180) and Ed25519, from `cryptography`."""

import functools

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from hushfit.errors import ProtocolError

# WebCrypto has had P-256 for far longer than X25519, so older phones can seal too.
CURVE = ec.SECP256R1()
_SUITE = hpke.Suite(hpke.KEM.P256, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)


def seal(public_key: bytes, info: bytes, plaintext: bytes) -> bytes:
    """The encapsulated key, then the ciphertext."""
    return _SUITE.encrypt(plaintext, hpke_key(public_key), info)


def unseal(private_key: ec.EllipticCurvePrivateKey, info: bytes, sealed: bytes) -> bytes:
    try:
        return _SUITE.decrypt(sealed, private_key, info)
    except (InvalidTag, ValueError):
        raise ProtocolError("A message wasn't sealed to this key for this purpose.") from None


def verify(public_key: bytes, signature: bytes, message: bytes) -> bool:
    """Whether the signature is right. It answers as WebCrypto's `verify` does, so that a device can use either."""
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return True


@functools.lru_cache(maxsize=8)
def hpke_key(point: bytes) -> ec.EllipticCurvePublicKey:
    """The public key with this encoding. Raises `ValueError` if it isn't on the curve."""
    return ec.EllipticCurvePublicKey.from_encoded_point(CURVE, point)


def public_bytes(private_key: ec.EllipticCurvePrivateKey) -> bytes:
    return private_key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
