"""The ciphers of `messages.py` in CPython: HPKE (RFC 9180) and Ed25519, from `cryptography`."""

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from hushfit.errors import ProtocolError

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)


def seal(public_key: bytes, info: bytes, plaintext: bytes) -> bytes:
    """The encapsulated key, then the ciphertext."""
    return _SUITE.encrypt(plaintext, X25519PublicKey.from_public_bytes(public_key), info)


def unseal(private_key: X25519PrivateKey, info: bytes, sealed: bytes) -> bytes:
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
