"""Any number of OTs from 128 base OTs: Roy's SoftSpokenOT, read against yacl's `softspoken_ote.cc`.

The sender's secret Δ is cut into pieces of k bits. For each piece the receiver holds 2^k streams, and the sender all
but the one that the piece names. The receiver sends its choices under the XOR of all 2^k, which costs 128/k bits an OT.
The sender ends with a block q, and the receiver with t = q ⊕ choice · Δ.

Privacy claim: a sender who follows the protocol learns nothing of the choices, and such a receiver nothing of Δ but its
lowest bit, which is 1. It rests on the base OT, on AES as a generator and, for random OT, on `Hash`. There is no
consistency check, so a receiver who deviates can learn Δ.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hushfit.errors import ProtocolError
from hushfit.multiparty.ed25519 import POINT
from hushfit.multiparty.messages import exactly
from hushfit.multiparty.ot import base, trees
from hushfit.multiparty.ot.blocks import BLOCK, Blocks, Hash, bytes_of, random_bits, stream, transpose
from hushfit.net.channel import Channel

Bits = NDArray[np.bool_] | NDArray[np.uint8]

_WIDTH = 128
_WORDS = 1024  # Of each stream at a time: enough to hide the cost of a call, and few enough to stay in the cache.
_HASHED = 8192
_OFFER_BYTES = 64
_ANSWER_BYTES = _WIDTH * POINT
_TREE_BYTES = _WIDTH * trees.LEVEL_BYTES


class _End:
    """What both ends do alike. They must make matching calls in the same order, each from one thread."""

    hash: Hash

    def __init__(self, channel: Channel, k: int) -> None:
        if k not in (1, 2, 4, 8):
            raise ValueError("k is 1, 2, 4 or 8.")
        self._channel = channel
        self._k = k
        self._name = b"hushfit softspoken 1 k=%d" % k

    def message_bytes(self, count: int) -> int:
        """The length of the receiver's message for `count` OTs."""
        return _WIDTH // self._k * 8 * -(-count // 64)

    def _start(self, offer: bytes, answer: bytes, seeds: Sequence[Sequence[bytes | None]]) -> None:
        self.hash = Hash(base.transcript(self._name, offer, answer)[:BLOCK])
        self._streams = [[stream(seed).update_into if seed else None for seed in piece] for piece in seeds]

    def _expand(self, words: int, sums: NDArray[np.uint64] | None = None) -> NDArray[np.uint64]:
        """For each piece and each j below k, the XOR of the streams whose index has bit j. `sums` gets that of all."""
        k = self._k
        zeros = bytes(8 * words)
        buffer = np.zeros((words << k) + 2, np.uint64)
        places = [bytes_of(buffer)[8 * words * index :] for index in range(1 << k)]
        drawn = buffer[:-2].reshape(-1, words)
        levels = [(j, drawn[: 1 << j], drawn[1 << j : 2 << j]) for j in reversed(range(1, k))]
        columns = np.empty((_WIDTH // k, k, words), np.uint64)
        for piece, streams in enumerate(self._streams):
            for fill, place in zip(streams, places, strict=True):
                if fill:
                    fill(zeros, place)
            # The sender's missing stream has index 0, and so is in no column.
            for j, low, high in levels:
                np.bitwise_xor.reduce(high, axis=0, out=columns[piece, j])
                low ^= high
            columns[piece, 0] = drawn[1]
            if sums is not None:
                np.bitwise_xor(drawn[0], drawn[1], out=sums[piece])
        return columns

    def _pads(self, rows: Blocks, blocks: int, delta: Blocks | None = None) -> NDArray[np.uint64]:
        """Each row's hash under `blocks` fresh tweaks and, given `delta`, that of row ⊕ delta under the same."""
        pads = np.empty((1 if delta is None else 2, len(rows) * blocks, 2), np.uint64)
        step = max(1, _HASHED // blocks)
        deltas = None if delta is None else np.tile(delta, (min(step, len(rows)) * blocks, 1))
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            part = part if blocks == 1 else np.repeat(part, blocks, axis=0)
            tweaks = self.hash.tweaks(len(part))
            out = pads[:, start * blocks : start * blocks + len(part)]
            out[0] = self.hash(part, tweaks)
            if deltas is not None:
                out[1] = self.hash(part ^ deltas[: len(part)], tweaks)
        return pads.reshape(len(pads), len(rows), 2 * blocks)


class Sender(_End):
    """The end that holds both values of every OT. Make it with `over` or `both_ways`."""

    def __init__(self, channel: Channel, k: int) -> None:
        super().__init__(channel, k)
        self._bits = random_bits(_WIDTH)
        self._bits[0] = 1  # For point-and-permute: the two blocks of an OT differ in their lowest bit.
        self.delta: Blocks = np.packbits(self._bits, bitorder="little").view(np.uint64)
        self._masks = (-self._bits.astype(np.uint64)).reshape(-1, k, 1)

    @classmethod
    def over(cls, channel: Channel, k: int = 4) -> Self:
        """Sets up with a partner who calls `Receiver.over`. A larger `k` sends less and computes more."""
        sender = cls(channel, k)
        channel.send(sender._answer(channel.receive(_OFFER_BYTES)))
        sender._finish(channel.receive(_TREE_BYTES))
        return sender

    def extend(self, message: bytes, count: int) -> Blocks:
        """Correlated OT: the blocks q for choice 0, from the receiver's message. Those for 1 are q ⊕ `delta`."""
        masked = np.frombuffer(exactly(message, self.message_bytes(count)), np.uint64).reshape(len(self._masks), 1, -1)
        rows = np.empty((64 * masked.shape[2], 2), np.uint64)
        for start in range(0, masked.shape[2], _WORDS):
            part = masked[:, :, start : start + _WORDS]
            columns = self._expand(part.shape[2])
            columns ^= part & self._masks
            rows[64 * start : 64 * (start + _WORDS)] = transpose(columns.reshape(_WIDTH, -1))
        return rows[:count]

    def pads(self, rows: Blocks, blocks: int = 1) -> tuple[Blocks, Blocks]:
        """Random OT from correlated OT: two unrelated values of `blocks` blocks for each row of `extend`."""
        zero, one = self._pads(rows, blocks, self.delta)
        return zero, one

    def correlated(self, count: int) -> Blocks:
        """`extend`, on the next message of the channel."""
        return self.extend(self._channel.receive(self.message_bytes(count)), count)

    def random(self, count: int, blocks: int = 1) -> tuple[Blocks, Blocks]:
        return self.pads(self.correlated(count), blocks)

    def _answer(self, offer: bytes) -> bytes:
        if not offer.startswith(self._name):
            raise ProtocolError("The partner runs another oblivious transfer. Check that both run the same Hushfit.")
        point = offer.removeprefix(self._name)
        answer, self._keys = base.choose(self._name, point, (1 - self._bits).tolist())
        self._transcript = point, answer
        return answer

    def _finish(self, message: bytes) -> None:
        exactly(message, _TREE_BYTES)
        k, path = self._k, self._bits.tolist()
        seeds = [
            trees.regrow(path[at : at + k], self._keys[at : at + k], message[at * trees.LEVEL_BYTES :])
            for at in range(0, _WIDTH, k)
        ]
        self._start(*self._transcript, seeds)


class Receiver(_End):
    """The end that chooses. Make it with `over` or `both_ways`. For random choices, pass `random_bits`."""

    @classmethod
    def over(cls, channel: Channel, k: int = 4) -> Self:
        """Sets up with a partner who calls `Sender.over` with the same `k`."""
        receiver = cls(channel, k)
        channel.send(receiver._finish(channel.exchange(receiver._offer(), _ANSWER_BYTES)))
        return receiver

    def extend(self, choices: Bits) -> tuple[bytes, Blocks]:
        """Correlated OT: the message for the sender, and the block t = q ⊕ choice · Δ for each choice."""
        words = -(-len(choices) // 64)
        packed = np.zeros(words, np.uint64)
        packed.view(np.uint8)[: -(-len(choices) // 8)] = np.packbits(choices, bitorder="little")
        masked = np.empty((_WIDTH // self._k, words), np.uint64)
        rows = np.empty((64 * words, 2), np.uint64)
        for start in range(0, words, _WORDS):
            sums = masked[:, start : start + _WORDS]
            columns = self._expand(sums.shape[1], sums)
            rows[64 * start : 64 * (start + _WORDS)] = transpose(columns.reshape(_WIDTH, -1))
        masked ^= packed
        return masked.tobytes(), rows[: len(choices)]

    def pads(self, rows: Blocks, blocks: int = 1) -> Blocks:
        """Random OT from correlated OT: the chosen one of the sender's two values, for each row of `extend`."""
        chosen: Blocks = self._pads(rows, blocks)[0]
        return chosen

    def correlated(self, choices: Bits) -> Blocks:
        """`extend`, with the message sent over the channel."""
        message, rows = self.extend(choices)
        self._channel.send(message)
        return rows

    def random(self, choices: Bits, blocks: int = 1) -> Blocks:
        return self.pads(self.correlated(choices), blocks)

    def _offer(self) -> bytes:
        self._base = base.BaseSender(self._name)
        return self._name + self._base.offer

    def _finish(self, answer: bytes) -> bytes:
        pairs = self._base.keys(answer, _WIDTH)
        seeds, messages = zip(*(trees.grow(pairs[at : at + self._k]) for at in range(0, _WIDTH, self._k)), strict=True)
        self._start(self._base.offer, answer, seeds)
        return b"".join(messages)


def both_ways(channel: Channel, k: int = 4) -> tuple[Sender, Receiver]:
    """Sets up two independent extensions, one in each direction, with a partner who makes the same call."""
    sender, receiver = Sender(channel, k), Receiver(channel, k)
    offer = channel.exchange(receiver._offer(), _OFFER_BYTES)
    answer = channel.exchange(sender._answer(offer), _ANSWER_BYTES)
    sender._finish(channel.exchange(receiver._finish(answer), _TREE_BYTES))
    return sender, receiver
