"""Whole arrays of numbers modulo a product of primes, held as a row of residues for each prime."""

import math
from collections.abc import Sequence

import numpy as np

from hushfit.multiparty.bfv.parameters import WORD_BITS

DIGITS = 5
"""A number switched to the modulus 2⁸⁰ is this many 16-bit digits: a fraction, and then a word."""


class Modulus:
    """The ciphertext modulus Q. Its primes have the same number of bits, at most 60."""

    def __init__(self, primes: Sequence[int]) -> None:
        self.value = math.prod(primes)
        self._primes = list(primes)
        self._column = np.array(primes, np.uint64)[:, None]
        self._whole_bytes, self._odd_bits = divmod(primes[0].bit_length(), 8)
        # By the Chinese remainder theorem, x / Q is a sum of the residues' digits times these fractions, modulo 1.
        fractions = [
            ((pow(self.value // prime, -1, prime) << shift) % prime << 128) // prime
            for prime in primes
            for shift in range(0, 64, 16)
        ]
        self._fractions = np.array([[part >> shift & 0xFFFFFFFF for part in fractions] for shift in range(0, 128, 32)])

    def add(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        total = left + right
        return np.asarray(np.minimum(total, total - self._column))

    def small(self, values: np.ndarray) -> np.ndarray:
        """The residues of signed words that are smaller than the primes."""
        words = values.view(np.uint64)
        return np.asarray(np.minimum(words, words + self._column))

    def combination(self, limbs: np.ndarray, weights: Sequence[int]) -> np.ndarray:
        """The residues of the sum of a few rows of signed integers, each below 2³² in size, times their weights."""
        reduced = np.array([[weight % prime for weight in weights] for prime in self._primes])
        primes = self._column.view(np.int64)
        # Floats give the quotient to within 1, so the remainder fits a word although its terms wrap.
        quotients = np.rint(reduced / primes @ limbs.astype(np.float64)).astype(np.int64)
        return self.small(np.einsum("pk,kn->pn", reduced, limbs) - quotients * primes)

    def scaled(self, words: np.ndarray) -> np.ndarray:
        """The residues of the integer nearest to each word times Q / 2⁶⁴."""
        # That integer is (word · Q - rest) / 2⁶⁴, and the first term is 0 modulo Q.
        rest = (words * np.uint64(self.value % 2**WORD_BITS)).view(np.int64)
        weight = -pow(2, -WORD_BITS, self.value)
        return self.combination(np.stack([rest & 0xFFFFFFFF, rest >> 32]), [weight, weight << 32])

    def switched(self, residues: np.ndarray) -> np.ndarray:
        """A row of digits for each number times 2⁸⁰ / Q. It is rounded down, by less than 1 + 2⁻²⁸."""
        digits = np.ascontiguousarray(residues.T, "<u8").view("<u2")
        # Exact in floats: twelve products of 16 bits by 32 add up to less than 2⁵³.
        sums = (self._fractions.astype(np.float64) @ digits.T.astype(np.float64)).astype(np.int64)
        for limb in range(1, len(sums)):
            sums[limb] += sums[limb - 1] >> 32
        return np.ascontiguousarray(sums.T, "<u4").view("<u2")[:, -DIGITS:]

    def packed_bytes(self, count: int) -> int:
        return len(self._primes) * count * (8 * self._whole_bytes + self._odd_bits) // 8

    def pack(self, residues: np.ndarray) -> bytes:
        """Each residue's whole bytes, and then a plane for each bit that is left. The count is a multiple of 8."""
        octets = residues.astype("<u8").reshape(-1, 1).view(np.uint8)
        top = octets[:, self._whole_bytes].copy()
        planes = [np.packbits(top & 1 << bit).tobytes() for bit in range(self._odd_bits)]
        return b"".join([octets[:, : self._whole_bytes].view(f"V{self._whole_bytes}").tobytes(), *planes])

    def unpack(self, content: bytes | memoryview, count: int) -> np.ndarray | None:
        """Undoes `pack` on `packed_bytes(count)` bytes. None if a residue isn't below its prime."""
        size = len(self._primes) * count
        whole = f"V{self._whole_bytes}"
        octets = np.zeros((size, 8), np.uint8)
        octets[:, : self._whole_bytes].view(whole)[:, 0] = np.frombuffer(content, whole, size)
        planes = np.unpackbits(np.frombuffer(content, np.uint8)[size * self._whole_bytes :]).reshape(-1, size)
        octets[:, self._whole_bytes] = sum(plane << bit for bit, plane in enumerate(planes))
        residues = octets.view("<u8").reshape(-1, count)
        return residues if (residues < self._column).all() else None
