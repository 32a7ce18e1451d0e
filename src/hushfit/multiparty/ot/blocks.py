"""Arrays of 128-bit blocks, each a row of two words, and what AES does to them."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import NDArray

from hushfit.privacy.randomness import Keystream

Blocks = NDArray[np.uint64]

BLOCK = 16
_SWAPS = [(np.uint64(s), np.uint64(sum(1 << bit for bit in range(64) if not bit & s))) for s in (32, 16, 8, 4, 2, 1)]


def random_bits(count: int) -> NDArray[np.uint8]:
    return np.unpackbits(Keystream().words(-(-count // 64)).view(np.uint8), count=count)


def random_blocks(count: int) -> Blocks:
    return Keystream(BLOCK * count).words(2 * count).reshape(count, 2)


def bytes_of(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def stream(seed: bytes) -> CipherContext:
    """The pseudorandom generator: encrypting zeros gives the next bytes that `seed` stands for."""
    return Cipher(algorithms.AES(seed), modes.CTR(bytes(BLOCK))).encryptor()


class Permutation:
    """AES under one key, on every block of an array."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()

    def __call__(self, blocks: Blocks) -> Blocks:
        out = np.empty(blocks.size + 2, np.uint64)  # The cipher wants room for one more block.
        self._cipher.update_into(bytes_of(blocks), bytes_of(out))
        return out[:-2].reshape(blocks.shape)


class Hash:
    """The tweakable circular correlation-robust hash π(π(x) ⊕ tweak) ⊕ π(x), as in emp-tool's `TCCRH`.

    To someone who knows x and not Δ, the hashes of x ⊕ Δ look random, if AES under the session's public key acts as a
    random permutation π. Owed by the caller: each tweak comes from `tweaks`, and serves one pair x and x ⊕ Δ.
    """

    def __init__(self, key: bytes) -> None:
        self._permute = Permutation(key)
        self._used = 0

    def tweaks(self, count: int) -> Blocks:
        """The next unused tweaks. Two ends that ask for the same counts get the same ones."""
        tweaks = np.zeros((count, 2), np.uint64)
        tweaks[:, 0] = np.arange(self._used, self._used + count, dtype=np.uint64)
        self._used += count
        return tweaks

    def __call__(self, blocks: Blocks, tweaks: Blocks) -> Blocks:
        once = self._permute(blocks)
        twice = self._permute(once ^ tweaks)
        twice ^= once
        return twice


def transpose(columns: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Turns a bit matrix of (64g, w) words into one of (64w, g), lowest bits first. It may overwrite `columns`."""
    groups, width = len(columns) // 64, columns.shape[1]
    rows = np.empty((width, 64, groups), np.uint64)
    spare = np.empty(32 * width, np.uint64)
    for group, square in enumerate(np.ascontiguousarray(columns).reshape(groups, 64, width)):
        # Eklundh's method, on all 64 × 64 squares at once: swap the off-diagonal quarters, at every scale.
        for shift, mask in _SWAPS:
            halves = square.reshape(32 // int(shift), 2, int(shift) * width)
            low, high = halves[:, 0], halves[:, 1]
            moved = np.right_shift(low, shift, out=spare.reshape(low.shape))
            moved ^= high
            moved &= mask
            high ^= moved
            moved <<= shift
            low ^= moved
        rows[:, :, group] = square.T
    return rows.reshape(-1, groups)
