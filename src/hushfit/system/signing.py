"""This user's signing key, by which runs are signed and a team's ledger knows its members."""

import getpass
import hashlib
import os
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

from hushfit.errors import InputError, VerificationError
from hushfit.system.keys import secret
from hushfit.system.paths import expanded


@dataclass(frozen=True)
class PublicKey:
    """An Ed25519 public key, as 64 hexadecimal digits."""

    hex: str

    @classmethod
    def read(cls, source: str | os.PathLike[str]) -> "PublicKey":
        """Reads a key from a PEM file, as `hushfit key` prints it."""
        try:
            key = load_pem_public_key(expanded(source).read_bytes())
        except OSError as error:
            raise InputError(f"Can't read the key {source}: {error.strerror}.") from None
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PublicKey):
            raise InputError(f"{source} isn't an Ed25519 public key. Its owner makes one with `hushfit key > FILE`.")
        return cls(key.public_bytes_raw().hex())

    @property
    def fingerprint(self) -> str:
        """128 bits of the key's SHA-256: short enough to compare by eye, and too long to forge a match."""
        return hashlib.sha256(bytes.fromhex(self.hex)).hexdigest()[:32]

    def to_pem(self) -> str:
        return self._key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()

    def verify(self, signature: bytes, message: bytes) -> None:
        try:
            self._key().verify(signature, message)
        except (InvalidSignature, ValueError):
            raise VerificationError("A signature doesn't match what it is said to sign.") from None

    def _key(self) -> Ed25519PublicKey:
        return Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.hex))


def private_key() -> Ed25519PrivateKey:
    """This user's signing key, made on first use. Each kind of message that it signs needs its own prefix."""
    return Ed25519PrivateKey.from_private_bytes(secret("signing"))


def own_key() -> PublicKey:
    return PublicKey(private_key().public_key().public_bytes_raw().hex())


def chosen_name() -> str:
    """The name that this user chose to publish, or an empty one. Anyone can claim any name: only a key is proof."""
    return os.environ.get("HUSHFIT_USER", "")


def own_name() -> str:
    """This user's name in a ledger. It may be their login name, so it doesn't belong in a release."""
    try:
        return chosen_name() or getpass.getuser()
    except (KeyError, OSError):
        return "unnamed"
