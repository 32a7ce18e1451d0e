"""BFV with 64-bit words as plaintexts, on SEAL's keys, encryption and polynomial products.

SEAL's own plaintext modulus stops at 60 bits, so it encrypts zero and the scaled words are added here. Its keys, seeds
and errors come from BLAKE2Xb, which the operating system seeds afresh for each. A peer's bytes never reach SEAL's
parser: they are numbers of fixed sizes, which are checked and then framed here, uncompressed.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hushfit.multiparty.bfv.modulus import DIGITS, Modulus
from hushfit.multiparty.bfv.parameters import DEGREE, LARGEST_ERROR, PRIMES, flood_bits, require_bfv
from hushfit.privacy.randomness import Keystream, pick_below
from hushfit.system import seal_format

Ciphertext = Any
Plaintext = Any

_ENTRY_MODULUS = 1 << 42  # SEAL's plaintext modulus, which only carries a matrix's signed entries.
_SPARE_PRIME_BITS = 38  # SEAL sets one prime aside for switching keys. Nothing that is sent uses it.
_STEP = 1 << 16  # between two words, after switching
# The flood takes a quarter of a step. Switching loses under 1 + 2⁻²⁸ in each of DEGREE + 1 terms.
_MOST_NOISE = _STEP // 4 + DEGREE + 16
_HALF = DEGREE // 2
_TWIST = np.exp(1j * np.pi * np.arange(_HALF) / DEGREE)


class Scheme:
    """What needs no secret key. SEAL checks its parameters against the standard's table for 128-bit security."""

    def __init__(self, prime_bits: int) -> None:
        require_bfv()
        from tenseal import sealapi

        self.api = sealapi
        primes = sealapi.CoeffModulus.Create(DEGREE, [prime_bits] * PRIMES + [_SPARE_PRIME_BITS])
        settings = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.BFV)
        settings.set_poly_modulus_degree(DEGREE)
        settings.set_coeff_modulus(primes)
        settings.set_plain_modulus(sealapi.Modulus(_ENTRY_MODULUS))
        self.context = sealapi.SEALContext(settings, False, sealapi.SEC_LEVEL_TYPE.TC128)
        self._evaluator = sealapi.Evaluator(self.context)
        self._level = self.context.first_parms_id()
        self.modulus = Modulus([prime.value() for prime in primes[:PRIMES]])
        self.flood_bits = flood_bits(prime_bits)
        self.query_bytes = seal_format.SEED_BYTES + self.modulus.packed_bytes(DEGREE)

    def ciphertext(self, residues: np.ndarray, seed: bytes = b"") -> Ciphertext:
        content = seal_format.ciphertext_bytes(self._level, residues, seed)
        return seal_format.load(self.api.Ciphertext(), self.context, content)

    def query(self, content: bytes | memoryview) -> Ciphertext | None:
        """A peer's `query_bytes` bytes, ready to multiply. None if they aren't a ciphertext."""
        residues = self.modulus.unpack(content[seal_format.SEED_BYTES :], DEGREE)
        if residues is None:
            return None
        query = self.ciphertext(residues[None], bytes(content[: seal_format.SEED_BYTES]))
        self._evaluator.transform_to_ntt_inplace(query)
        return query

    def factor(self, coefficients: np.ndarray) -> Plaintext:
        """A polynomial of small signed integers, ready to multiply by. SEAL refuses one that is all zeros."""
        content = seal_format.plaintext_bytes(coefficients & _ENTRY_MODULUS - 1)
        factor = seal_format.load(self.api.Plaintext(), self.context, content)
        self._evaluator.transform_to_ntt_inplace(factor, self._level)
        return factor

    def reply(
        self, public_key: Ciphertext, terms: Iterable[tuple[Ciphertext, Plaintext]], places: slice, masks: np.ndarray
    ) -> bytes:
        """The sum of the terms' products, plus `masks`, in a form that decrypts only at `places`.

        Privacy claim: a fresh encryption of zero makes the second polynomial pseudorandom, by ring-LWE. Of the first,
        only `places` are sent, each masked and flooded. Switching the modulus comes last, so it is post-processing.
        """
        total, term = self.api.Ciphertext(), self.api.Ciphertext()
        self._evaluator.multiply_plain(public_key, self.factor(_ternary()), total)
        for query, factor in terms:
            self._evaluator.multiply_plain(query, factor, term)
            self._evaluator.add_inplace(total, term)
        self._evaluator.transform_from_ntt_inplace(total)
        (first, second), _ = seal_format.ciphertext_parts(total)
        modulus = self.modulus
        first = modulus.add(modulus.add(first[:, places], modulus.scaled(masks)), self.flood(len(masks)))
        second = modulus.add(second, modulus.small(_errors()))
        return modulus.switched(np.hstack([second, first])).tobytes()

    def flood(self, count: int) -> np.ndarray:
        """The residues of integers that are uniform over 2^`flood_bits` values around 0."""
        shifts = range(0, self.flood_bits, 32)
        limbs = Keystream().words(len(shifts) * count).view(np.int64).reshape(-1, count)
        limbs[:-1] &= 0xFFFFFFFF
        limbs[-1] >>= 64 - (self.flood_bits - shifts[-1])
        return self.modulus.combination(limbs, [1 << shift for shift in shifts])


class SecretKey:
    """A fresh secret key, which is never saved or sent."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme = scheme
        api = scheme.api
        generator = api.KeyGenerator(scheme.context)
        self._encryptor = api.Encryptor(scheme.context, generator.secret_key())
        # SEAL holds the key transformed. The pair (0, 1), scaled, decrypts to its coefficients.
        pair = np.zeros((2, PRIMES, DEGREE), np.uint64)
        pair[1, :, :1] = scheme.modulus.scaled(np.array([2**64 // _ENTRY_MODULUS], np.uint64))
        plaintext = api.Plaintext()
        api.Decryptor(scheme.context, generator.secret_key()).decrypt(scheme.ciphertext(pair), plaintext)
        plaintext.resize(DEGREE)
        self.coefficients = (np.fromiter(map(plaintext.data, range(DEGREE)), np.int64) + 1) % _ENTRY_MODULUS - 1
        self._spectrum = _spectrum(self.coefficients)

    def encrypt(self, words: np.ndarray) -> bytes:
        """A query whose first coefficients are these words. With none, it is a public key."""
        modulus = self._scheme.modulus
        (first,), seed = seal_format.ciphertext_parts(self._encryptor.encrypt_symmetric(self._scheme.api.Plaintext()))
        first[:, : len(words)] = modulus.add(first[:, : len(words)], modulus.scaled(words))
        return seed + modulus.pack(first)

    def phase(self, reply: bytes | memoryview, places: slice) -> tuple[np.ndarray, np.ndarray]:
        """The words at a reply's places, and the noise on each, in 2⁻¹⁶ of a step."""
        digits = np.frombuffer(reply, "<u2").reshape(-1, DIGITS).T
        # Sums stay below 2²⁹, where the transform's rounding errors are far below a half.
        folded = np.fft.ifft(_spectrum(digits[:, :DEGREE]) * self._spectrum) * _TWIST.conj()
        sums = np.rint(np.hstack([folded.real, folded.imag])[:, places]).astype(np.int64) + digits[:, DEGREE:]
        carry, fraction = np.divmod(sums[0] + _STEP // 2, _STEP)
        words = carry + sum(sums[digit] << 16 * (digit - 1) for digit in range(1, DIGITS))
        return words.view(np.uint64), fraction - _STEP // 2

    def decrypt(self, reply: bytes | memoryview, places: slice) -> np.ndarray | None:
        """The words at a reply's places. None if it has more noise than a true reply can."""
        words, noise = self.phase(reply, places)
        return words if np.abs(noise).max() <= _MOST_NOISE else None


def reply_bytes(outputs: int) -> int:
    return 2 * DIGITS * (DEGREE + outputs)


def _spectrum(polynomials: np.ndarray) -> np.ndarray:
    """Values at half the roots of X^DEGREE + 1, which for real coefficients fix those at the others."""
    folded = np.empty((*polynomials.shape[:-1], _HALF), np.complex128)
    folded.real, folded.imag = polynomials[..., :_HALF], polynomials[..., _HALF:]
    return np.fft.fft(folded * _TWIST)


def _ternary() -> np.ndarray:
    return pick_below(np.full(DEGREE, 3)) - 1


def _errors() -> np.ndarray:
    """Errors of SEAL's own distribution: the heads among twice LARGEST_ERROR coins, less their mean."""
    coins = Keystream().words(DEGREE) >> np.uint64(64 - 2 * LARGEST_ERROR)
    return np.bitwise_count(coins).astype(np.int64) - LARGEST_ERROR
