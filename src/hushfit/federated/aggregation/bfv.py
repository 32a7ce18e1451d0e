"""BFV for sums, through `tenseal.sealapi`. The parameters are fixed here, so no peer has a say in them."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hushfit.errors import ProtocolError
from hushfit.system.extras import require
from hushfit.system.seal_format import checked_ciphertext, load, save

Ciphertext = Any

# SEAL's 128-bit level. The plain modulus is a prime that is 1 modulo 2 · SLOTS and holds the sum of 4,095 limbs,
# more than a roster has sites.
SLOTS = 4096
_PRIME_BITS = [60, 49]
_PLAIN_MODULUS = 2**44 - 16383


class SecretKey:
    """A fresh secret key, which is never saved or sent."""

    def __init__(self) -> None:
        api = load_tenseal()
        generator, public = api.KeyGenerator(_context()), api.PublicKey()
        generator.create_public_key(public)
        self.public = save(public)
        self._decryptor = api.Decryptor(_context(), generator.secret_key())

    def decrypt(self, ciphertext: Ciphertext) -> list[int]:
        api = load_tenseal()
        plaintext = api.Plaintext()
        self._decryptor.decrypt(ciphertext, plaintext)
        return list(api.BatchEncoder(_context()).decode_uint64(plaintext))


class PublicKey:
    """The key holder's public key, from its bytes."""

    def __init__(self, content: bytes) -> None:
        api = load_tenseal()
        with _refusing_unsound():
            key = load(api.PublicKey(), _context(), checked_ciphertext(content, SLOTS, len(_PRIME_BITS)))
            self._encryptor = api.Encryptor(_context(), key)

    def encrypt(self, limbs: list[int]) -> bytes:
        api = load_tenseal()
        plaintext, ciphertext = api.Plaintext(), api.Ciphertext()
        api.BatchEncoder(_context()).encode(limbs, plaintext)
        self._encryptor.encrypt(plaintext, ciphertext)
        return save(ciphertext)


def read(content: bytes) -> Ciphertext:
    """A peer's ciphertext, which must have the form of a fresh one."""
    with _refusing_unsound():
        checked = checked_ciphertext(content, SLOTS, len(_PRIME_BITS) - 1)
        ciphertext = load(load_tenseal().Ciphertext(), _context(), checked)
        if ciphertext.is_ntt_form() or ciphertext.is_transparent():
            raise ValueError
    return ciphertext


def add(total: Ciphertext, term: Ciphertext) -> Ciphertext:
    """Adds to `total` in place, and returns it."""
    with _refusing_unsound():
        load_tenseal().Evaluator(_context()).add_inplace(total, term)
    return total


def load_tenseal() -> Any:
    require("Homomorphic aggregation", "tenseal", "zstandard", extra="encrypted")
    from tenseal import sealapi

    return sealapi


@functools.cache
def _context() -> Any:
    api = load_tenseal()
    settings = api.EncryptionParameters(api.SCHEME_TYPE.BFV)
    settings.set_poly_modulus_degree(SLOTS)
    settings.set_coeff_modulus(api.CoeffModulus.Create(SLOTS, _PRIME_BITS))
    settings.set_plain_modulus(api.Modulus(_PLAIN_MODULUS))
    return api.SEALContext(settings, False, api.SEC_LEVEL_TYPE.TC128)


@contextmanager
def _refusing_unsound() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, IndexError):
        raise ProtocolError("A peer's BFV key or ciphertext is malformed.") from None
