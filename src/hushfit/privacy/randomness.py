"""Secret randomness: AES-256 in counter mode, keyed by the operating system.

Every draw takes a fresh key and keeps nothing, so there is no state to seed, to share across `fork` or to save.
Where there is no `cryptography`, as in a browser, every byte comes from the operating system itself, which is slower.
"""

import math
import os
import platform

import numpy as np
from numpy.typing import NDArray

try:
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
except ModuleNotFoundError:
    _HAS_CIPHER = False
else:
    _HAS_CIPHER = True

_ZEROS = memoryview(bytes(1 << 16))  # The cipher refuses to work in place.
# GCM's ciphertext is counter mode's, from block 2 on. On x86, OpenSSL's code for it can be twice as fast, which
# matters in a long stream. It refuses to go past 64 GiB.
_GCM_LENGTHS = range(1 << 20, 1 << 35) if platform.machine().lower() in ("x86_64", "amd64") else range(0)


def fresh_key() -> bytes:
    return os.urandom(32)


class Keystream:
    """A cipher stream under a fresh key, for one draw. Make one where it's needed and let it go.

    `expected` is roughly how many bytes will be read, which only affects the speed.
    """

    def __init__(self, expected: int = 0) -> None:
        self._cipher = None
        if _HAS_CIPHER:
            mode = modes.GCM(bytes(12)) if int(expected) in _GCM_LENGTHS else modes.CTR(bytes(16))
            self._cipher = Cipher(algorithms.AES256(fresh_key()), mode).encryptor()

    def words(self, count: int) -> NDArray[np.uint64]:
        words = np.empty(count, dtype=np.uint64)
        self.fill(words)
        return words

    def fill(self, array: NDArray[np.integer]) -> None:
        """Overwrites a contiguous array of one dimension with the next bytes of the stream."""
        buffer = array.view(np.uint8).data
        for start in range(0, len(buffer), len(_ZEROS)):
            part = buffer[start : start + len(_ZEROS)]
            if self._cipher is None:
                part[:] = os.urandom(len(part))
            else:
                self._cipher.update_into(_ZEROS[: len(part)], part)


def poisson_sample(population: int, rate: float) -> NDArray[np.intp]:
    """Sorted indices, each present independently with a probability of at most `rate` (within 2⁻³² of it)."""
    if not 0 < rate <= 1:
        raise ValueError("A sampling rate lies above 0 and at most at 1.")
    draws = Keystream().words((population + 1) // 2).view(np.uint32)[:population]
    return np.flatnonzero(draws < math.floor(rate * 2**32))


def pick_below(limits: NDArray[np.int64]) -> NDArray[np.int64]:
    """An independent, near-uniform integer in [0, limit) for each limit."""
    return (Keystream().words(len(limits)) % limits.astype(np.uint64)).astype(np.int64)


def keyed_words(key: bytes, identities: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """Four repeatable random words for each 128-bit identity, given as a row of two words.

    To anyone without `key`, all words of distinct identities are independent. The key must be secret and used for
    one run only.
    """
    cipher = Cipher(algorithms.AES256(key), modes.ECB()).encryptor()
    return np.frombuffer(cipher.update(identities.astype("<u8").tobytes()), dtype="<u4").reshape(-1, 4)


def is_drawn(words: NDArray[np.uint32], probability: float) -> NDArray[np.bool_]:
    """A coin for each random word."""
    return words < math.floor(probability * 2**32)
