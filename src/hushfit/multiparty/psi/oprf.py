"""The batched oblivious PRF of Kolesnikov, Kumaresan, Rosulek and Trieu, read against libOTe's `KkrtNcoOtSender`.

Each bin has a function of its own. The receiver learns its value at one input, and the sender, who doesn't learn which,
can compute it at any. With a pseudorandom code C and a secret s, the sender gets the row q = t ⊕ (C(x) ∧ s) where the
receiver has t. The value at y is the hash of the bin's number and q ⊕ (C(y) ∧ s). For y other than x, that hides
behind the bits of s in which the two codewords differ.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hushfit.multiparty.ed25519 import POINT
from hushfit.multiparty.messages import receive_whole
from hushfit.multiparty.ot import Blocks, base, random_bits, transpose
from hushfit.multiparty.ot.blocks import BLOCK, Permutation, bytes_of, stream
from hushfit.net.channel import Channel

# Two codewords differ in fewer than 128 bits with probability below 2^-66, and a session has under 2^25 pairs.
CODE_BITS = 448
_WORDS = CODE_BITS // 64
_HASHED = 1 << 14

Rows = NDArray[np.uint64]


def keyed(domain: bytes, use: str, blocks: Blocks, words: int) -> Rows:
    """For each block, so many pseudorandom words, which both sides can compute."""
    keys = (hashlib.sha256(domain + f"{use} {index}".encode()).digest()[:BLOCK] for index in range(-(-words // 2)))
    return np.hstack([Permutation(key)(blocks) for key in keys])[:, :words]


class _Matrix:
    """A bit matrix with a stream for each column, read a multiple of 64 rows at a time."""

    def __init__(self, seeds: Sequence[bytes]) -> None:
        self._streams = [stream(seed) for seed in seeds]

    def rows(self, count: int) -> Rows:
        zeros = bytes(count // 8)
        columns = np.empty(_WORDS * count + 2, np.uint64)
        out = bytes_of(columns)
        for index, column in enumerate(self._streams):
            column.update_into(zeros, out[index * len(zeros) :])
        return transpose(columns[:-2].reshape(CODE_BITS, -1))


class OprfReceiver:
    """Learns one value of each bin's function. `domain` is the session's."""

    def __init__(self, channel: Channel, domain: bytes) -> None:
        self._channel, self._domain, self._bins = channel, domain, 0
        offering = base.BaseSender(domain)
        pairs = offering.keys(channel.exchange(offering.offer, CODE_BITS * POINT), CODE_BITS)
        self._zero, self._one = map(_Matrix, zip(*pairs, strict=True))

    def ask(self, inputs: Blocks, wanted: NDArray[np.intp]) -> Blocks:
        """Fixes the inputs of the next bins, a multiple of 64, and gives the values of the `wanted` among them."""
        rows = self._zero.rows(len(inputs))
        masked = rows ^ self._one.rows(len(inputs)) ^ keyed(self._domain, "code", inputs, _WORDS)
        self._channel.send(masked.tobytes())
        first, self._bins = self._bins, self._bins + len(inputs)
        return _hashed(rows[wanted], first + wanted)


class OprfSender:
    """Holds each bin's function, for one batch of bins at a time."""

    def __init__(self, channel: Channel, domain: bytes) -> None:
        self._channel, self._domain, self._bins = channel, domain, 0
        bits = random_bits(CODE_BITS)
        self._secret = np.packbits(bits, bitorder="little").view(np.uint64)
        answer, seeds = base.choose(domain, channel.receive(POINT), bits.tolist())
        channel.send(answer)
        self._chosen = _Matrix(seeds)

    def answer(self, count: int, bins: NDArray[np.integer], inputs: Blocks) -> Blocks:
        """Takes the next `count` bins, and gives the value at each input, in its bin among those."""
        due = count * CODE_BITS // 8
        masked = np.frombuffer(receive_whole(self._channel, due), np.uint64).reshape(count, _WORDS)
        rows = self._chosen.rows(count) ^ (masked & self._secret)
        first, self._bins = self._bins, self._bins + count
        values = np.empty_like(inputs)
        for start in range(0, len(inputs), _HASHED):
            part = slice(start, start + _HASHED)
            codes = keyed(self._domain, "code", inputs[part], _WORDS)
            values[part] = _hashed(rows[bins[part]] ^ (codes & self._secret), first + bins[part])
        return values


def digests(texts: Sequence[bytes]) -> Blocks:
    """The first block of each text's BLAKE2s."""
    joined = b"".join(map(hashlib.blake2s.digest, map(hashlib.blake2s, texts)))
    return np.frombuffer(joined, np.uint64).reshape(-1, 4)[:, :2]


def _hashed(rows: Rows, bins: NDArray[np.integer]) -> Blocks:
    # A row's 128 secret bits are spread over all its blocks, so the AES hash of one block won't do.
    numbered = np.column_stack([rows, bins.astype(np.uint64)])
    return digests(numbered.view(f"V{8 * (_WORDS + 1)}").ravel().tolist())
