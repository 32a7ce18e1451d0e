"""What two parties make directly from oblivious transfers (OTs): products by a bit, AND triples and table look-ups.

Privacy claim: against a peer that follows the protocol, every choice bit is sent under a random choice of `ot`, and
every value under a pad of `ot` that the peer can't compute. Each OT and each bit of a pad is used once.
"""

import math

import numpy as np

from hushfit.multiparty import ot
from hushfit.multiparty.sharing.correlations import Arrays, Slot
from hushfit.multiparty.sharing.link import Link

_LEAST_REFILL = 1 << 14
_MOST_SPARE = 1 << 20
_CACHED_BLOCKS = 1 << 16
_Batch = tuple[ot.Blocks, np.ndarray]


class _Stock:
    """One direction's unused OTs: a block for each and, at the receiver, its random choice."""

    def __init__(self) -> None:
        self._blocks = np.empty((0, 2), np.uint64)
        self._choices = np.empty(0, np.uint8)
        self._made = 0

    def shortfall(self, count: int) -> int:
        """How many to make. The spares double each time, so that a long job seldom spends a round on them."""
        if count <= len(self._blocks):
            return 0
        return count - len(self._blocks) + min(max(self._made, _LEAST_REFILL), _MOST_SPARE)

    def take(self, count: int, new: _Batch | None = None) -> _Batch:
        """The next OTs. `new` ones, as many as `shortfall` asked for, follow the rest."""
        blocks, choices = self._blocks[:count], self._choices[:count]
        if new is None:
            self._blocks, self._choices = self._blocks[count:], self._choices[count:]
            return blocks, choices
        more = count - len(blocks)
        self._blocks, self._choices = new[0][more:], new[1][more:]
        self._made += len(new[0])
        return np.concatenate([blocks, new[0][:more]]), np.concatenate([choices, new[1][:more]])


class Transfers:
    """A party's OTs in both directions. They are made ahead in bulk, with random choices, which saves rounds."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._sender, self._receiver = ot.both_ways(link.peer)
        self._sending = _Stock()
        self._receiving = _Stock()

    def times_bits(self, step: object, bits: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Shares of this party's `bits` times the peer's values, and of the peer's bits times these `values`.

        It takes one round. Both are flat, and either may be empty. The shares add up in the type of `values`.
        """
        choices, chosen, zero, one = self._random(len(bits), len(values), values.dtype)
        flips = bits ^ choices
        due = [Slot((-(-len(values) // 8),), "u1"), Slot(bits.shape, values.dtype.str)]
        packed, hidden = self._link.trade(step, [np.packbits(flips), values + zero - one], due)
        # That gives shares of choice · value, and a flipped choice needs value - choice · value.
        received = (chosen + choices * hidden) * (1 - 2 * flips.astype(values.dtype))
        flipped = np.unpackbits(packed, count=len(values)).astype(values.dtype)
        return received, flipped * (values + 2 * zero) - zero

    def triples(self, levels: list[tuple[int, ...]]) -> tuple[Arrays, Arrays]:
        """For each shape of bytes, XOR shares of random bits (a, b, c), and of (a & b, a & c)."""
        sizes = [math.prod(level) for level in levels]
        count = 8 * sum(sizes)
        choices, chosen, zero, one = self._random(count, count, np.dtype("u1"))
        factors = zero ^ one
        products = (factors & -choices) ^ zero ^ chosen
        planes = np.packbits([choices, factors & 1, factors & 2, products & 1, products & 2], axis=1)
        parts = np.split(planes, np.cumsum(sizes, dtype=int), axis=1)
        shaped = [part.reshape(5, *level) for part, level in zip(parts, levels, strict=False)]
        return [part[:3] for part in shaped], [part[3:] for part in shaped]

    def send_tables(self, step: object, tables: np.ndarray, layout: np.ndarray) -> None:
        """Lets the peer read one entry in each row of `tables`, and doesn't learn which. It takes two rounds.

        Row j of `layout` has ones over the entries whose index has bit j. This is Naor and Pinkas's 1-of-N OT, read
        against `SendChosenMsgChosenChoice` in SPU's Cheetah. An entry is hidden by one pad for each bit of its index,
        so every entry but the chosen one has a pad that the peer lacks. A pad is as long as the table, and each entry
        takes its own part: parts that entries shared would cancel in an XOR of them.
        """
        count, size = tables.shape
        bits = len(layout)
        rows = self._take(0, bits * count)[2].reshape(bits, count, 2)
        (packed,) = self._link.trade(step, [], [Slot((-(-bits * count // 8),), "u1")])
        flips = np.unpackbits(packed, count=bits * count).reshape(bits, count)
        shifts = np.stack([np.zeros(2, np.uint64), self._sender.delta])
        blocks, parts = _in_parts(count, size * tables.itemsize, bits)
        hidden = np.zeros((count, 2 * blocks), np.uint64)
        hidden.view(tables.dtype)[:, :size] = tables
        ones = np.zeros((bits, 2 * blocks), np.uint64)
        ones.view(tables.dtype)[:, :size] = layout
        ones = np.tile(ones, min(parts[0].stop, count))
        for part in parts:
            turned = rows[:, part] ^ shifts.take(flips[:, part], axis=0)
            zero, one = (pads.reshape(bits, -1) for pads in self._sender.pads(turned.reshape(-1, 2), blocks))
            one ^= zero
            one &= ones[:, : one.shape[1]]
            one ^= zero
            hidden[part] ^= np.bitwise_xor.reduce(one).reshape(-1, 2 * blocks)
        self._link.trade(step, [hidden.view(tables.dtype)[:, :size]], [])

    def receive_tables(self, step: object, indices: np.ndarray, layout: np.ndarray) -> np.ndarray:
        """The peer's tables, in each of which only the entry at this party's index is readable."""
        count = len(indices)
        bits, size = layout.shape
        rows, choices, _ = self._take(bits * count, 0)
        wanted = (indices >> np.arange(bits, dtype=np.uint8)[:, None]) & 1
        self._link.trade(step, [np.packbits(wanted.ravel() ^ choices)], [])
        rows = rows.reshape(bits, count, 2)
        blocks, parts = _in_parts(count, size * layout.itemsize, bits)
        pads = np.empty((count, 2 * blocks), np.uint64)
        for part in parts:
            chosen = self._receiver.pads(rows[:, part].reshape(-1, 2), blocks)
            pads[part] = np.bitwise_xor.reduce(chosen.reshape(bits, -1)).reshape(-1, 2 * blocks)
        (hidden,) = self._link.trade(step, [], [Slot((count, size), layout.dtype.str)])
        return np.asarray(hidden ^ pads.view(layout.dtype)[:, :size])

    def _random(self, received: int, sent: int, kind: np.dtype) -> Arrays:
        """The choices and chosen pads of the OTs that this party receives, and both pads of those that it sends."""
        rows, choices, own_rows = self._take(received, sent)
        pads = [self._receiver.pads(rows), *self._sender.pads(own_rows)]
        return [choices, *(pad[:, 0].astype(kind) for pad in pads)]

    def _take(self, received: int, sent: int) -> tuple[ot.Blocks, np.ndarray, ot.Blocks]:
        """Blocks and choices to receive with, and blocks to send with. Making more of either takes a round."""
        to_receive = self._receiving.shortfall(received)
        to_send = self._sending.shortfall(sent)
        receiving = sending = None
        if to_receive or to_send:
            choices = ot.random_bits(to_receive)
            message, rows = self._receiver.extend(choices)
            due = [Slot((self._sender.message_bytes(to_send),), "u1")]
            (theirs,) = self._link.trade("transfers", [np.frombuffer(message, np.uint8)], due)
            if to_receive:
                receiving = rows, choices
            if to_send:
                sending = self._sender.extend(theirs.tobytes(), to_send), choices[:0]
        return *self._receiving.take(received, receiving), self._sending.take(sent, sending)[0]


def _in_parts(count: int, table_bytes: int, bits: int) -> tuple[int, list[slice]]:
    """The blocks that cover a table, and runs of tables whose pads fit the cache."""
    blocks = -(-table_bytes // 16)
    size = _CACHED_BLOCKS // (blocks * bits)
    return blocks, [slice(start, start + size) for start in range(0, count, size)]
