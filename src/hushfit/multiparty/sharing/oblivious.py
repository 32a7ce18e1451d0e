"""Products, truncation, comparison and table look-ups between two parties alone, by oblivious transfer.

The comparison, the selection and the look-up were read against `MillionaireProtocol` and `AuxProtocols` in EzPC's SCI
library, which implements CrypTFlow2 and SiRnn. Products are Gilboa's, with one transfer for each bit of a factor, and
were read against MP-SPDZ's `OTCorrelator` and ABY's `ArithSharing`.
"""

import hashlib
import math
from collections.abc import Iterator

import numpy as np

from hushfit.errors import ProtocolError
from hushfit.multiparty.sharing.carries import is_above
from hushfit.multiparty.sharing.correlations import (
    DIGIT_BITS,
    JOB_BYTES,
    BeaverTriple,
    Comparison,
    MaskStream,
    Slot,
    Truncation,
)
from hushfit.multiparty.sharing.link import Link
from hushfit.multiparty.sharing.ring import RANGE_BITS
from hushfit.multiparty.sharing.transfers import Transfers
from hushfit.privacy.randomness import Keystream

_PROTOCOL = "shares with no dealer 1"
_AT_ONCE = 1 << 21  # Transfers in one direction, which bounds the memory.
_PLACES = np.arange(64, dtype=np.uint64)[:, None]
# A digit's table is 16 bits, one for each value of the peer's digit.
_DIGIT_LAYOUT = np.array([[0xAAAA], [0xCCCC], [0xF0F0], [0xFF00]], np.uint16)


class Oblivious:
    """The operations on words that need the peer, with no dealer. `Dealt` has the same ones with one.

    Privacy claim: all that it sends goes through `Transfers`, or under the AND triples from there. Every result is
    exact, with no chance of failure.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._first = link.number == 0
        own = _random((JOB_BYTES,), np.uint8)
        try:
            (seed,) = link.reveal(_PROTOCOL, own)
        except ProtocolError:
            raise ProtocolError(
                "The partner uses a dealer, or runs another Hushfit. Both sides give --dealer, or neither does."
            ) from None
        # Both parties know these coins. They make rounding unbiased, and hide nothing.
        self._coins = MaskStream(hashlib.sha256(seed.tobytes()).digest())
        self._transfers = Transfers(link)

    def repeat(self, times: int) -> Iterator[int]:
        return iter(range(times))

    def finish(self) -> None:
        """There is no third party to confirm the job."""

    def product(self, operation: BeaverTriple, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if operation.kind == "multiply":
            x, y = np.broadcast_arrays(x, y)
            words = np.empty(x.shape, np.uint64)
            for part in _parts(x.size, 64):
                words.flat[part] = self._times(operation, x.flat[part], y.flat[part])
            return words
        shape = (*x.shape, y.shape[1])
        words = np.zeros(shape[::2], np.uint64)
        for part in _parts(math.prod(shape), 64):
            row, inner, column = np.unravel_index(np.arange(part.start, part.stop), shape)
            np.add.at(words, (row, column), self._times(operation, x[row, inner], y[inner, column]))
        return words

    def select(self, operation: object, flags: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Shares of the words whose flag is 1, and of 0 elsewhere. The lowest bits of a flag's shares XOR to it."""
        flags, words = np.broadcast_arrays(flags, words)
        shape = words.shape
        bits = flags.astype(np.uint8).ravel() & 1
        words = words.ravel()
        kept = bits * words
        for part in _parts(len(words), 2):
            # (a XOR b) · x = a · x + b · (x - 2 · a · x), for this party's a and x, and the peer's b.
            received, sent = self._transfers.times_bits(operation, bits[part], words[part] - 2 * kept[part])
            kept[part] += received + sent
        return np.asarray(kept.reshape(shape))

    def truncate(self, operation: Truncation, words: np.ndarray) -> np.ndarray:
        shift = operation.shift
        offset = 1 << RANGE_BITS if self._first else 0
        words = self._reshared(words + offset)
        return self._shifted(words, shift) - (self._wrapped(operation, words) << (64 - shift)) - (offset >> shift)

    def compare(self, operation: Comparison, words: np.ndarray, limits: np.ndarray, excess: bool) -> np.ndarray:
        """For each of a column of limits, max(x - limit, 0) if `excess`, and else [x >= limit]."""
        values = words - limits * self._first if excess else np.array(self._first, np.uint64)
        return self.select(operation, self._reached(words, limits, operation.width), values)

    def look_up(self, words: np.ndarray, shift: int, reach: int, table: np.ndarray) -> np.ndarray:
        """Shares of the entry of a public table at x / 2^shift, counted from its middle and stopped at its ends.

        The place is rounded as in `truncate`, and is at most `reach` in size. The table has 2 to 128 entries, a power
        of two, each below 2¹⁵. Whatever the shares are, the result is one of them.
        """
        # These shares lack the correction for a wrap, which only changes bits above the place's range.
        places = self._shifted(self._reshared(words), shift)
        half = len(table) // 2
        limits = np.array([[-half], [half - 1]]).view(np.uint64)
        flags = self._reached(places, limits, min((reach + half).bit_length(), 63 - shift))
        over_low, over_high = self.select("place", flags, (places - limits * self._first).astype(np.uint8))
        indices = (over_low - over_high) % len(table)

        entries = np.arange(len(table))
        bits = half.bit_length()
        layout = -(entries >> np.arange(bits)[:, None] & 1).astype(np.uint16)
        turned = table.astype(np.uint16)[(entries[:, None] + entries) % len(table)]
        found = _random(words.shape, np.uint16)
        for part in _parts(len(words), 4 * bits):
            if self._first:
                self._transfers.send_tables("look-up", turned[indices[part]] - found[part, None], layout)
            else:
                tables = self._transfers.receive_tables("look-up", indices[part], layout)
                found[part] = tables[np.arange(len(tables)), indices[part]]
        return np.asarray(found - (self._wrapped("look-up", found) << 16))

    def _times(self, step: object, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        bits = (x >> _PLACES).astype(np.uint8) & 1
        received, sent = self._transfers.times_bits(step, bits.ravel(), (y << _PLACES).ravel())
        return np.asarray(x * y + (received + sent).reshape(bits.shape).sum(0))

    def _reshared(self, words: np.ndarray) -> np.ndarray:
        (coins,) = self._coins.draw([Slot(words.shape)])
        return np.asarray(words + coins if self._first else words - coins)

    def _shifted(self, words: np.ndarray, shift: int) -> np.ndarray:
        """One party rounds its share down and the other up, so that the sum is a neighbour of the exact quotient."""
        down = words >> shift
        return down if self._first else down + ((down << shift) != words)

    def _wrapped(self, step: object, shares: np.ndarray) -> np.ndarray:
        """Shares of whether two shares overflow their type. Their value has no top bit, so it is whether either has."""
        tops = (shares >> (8 * shares.itemsize - 1)).astype(np.uint64)
        for part in _parts(len(tops), 2):
            own, none = tops[part], tops[:0]
            bits, values = (none, own) if self._first else (own, none)
            tops[part] -= np.concatenate(self._transfers.times_bits(step, bits.astype(np.uint8), values))
        return np.asarray(tops)

    def _reached(self, words: np.ndarray, limits: np.ndarray, width: int) -> np.ndarray:
        """XOR shares of x >= limit, which is bit `width` of x - limit + 2^width."""
        flags = np.empty((len(limits), len(words)), np.uint8)
        for part in _parts(len(words), -(-width // DIGIT_BITS) * (DIGIT_BITS + len(limits))):
            operation = Comparison(count=part.stop - part.start, thresholds=len(limits), width=width)
            own = words[part] - limits + (1 << width) if self._first else words[part]
            # The low bits carry exactly if party 0's are above the complement of party 1's.
            state = self._compare_digits(operation, operation.digits(own if self._first else ~own))
            carry = is_above(self._link, state, *self._transfers.triples(operation.levels()))
            flags[:, part] = np.unpackbits(carry ^ operation.top_bits(own), axis=-1, count=operation.count)
        return flags

    def _compare_digits(self, operation: Comparison, digits: np.ndarray) -> np.ndarray:
        """What `is_above` starts from. Party 1's digits are the same for all limits, so one look-up serves them all."""
        shape = (2, len(digits), operation.thresholds, operation.count)
        layout = np.tile(_DIGIT_LAYOUT, 2 * operation.thresholds)
        if not self._first:
            received = self._transfers.receive_tables(operation, digits.ravel(), layout)
            tables = np.ascontiguousarray(received.reshape(*shape[1::2], *shape[::2]).transpose(2, 0, 3, 1))
            return np.packbits((tables >> digits[:, None]).astype(np.uint8) & 1, axis=-1)
        shares = _random((*shape[:3], -(-operation.count // 8)), np.uint8)
        equal = np.uint16(1) << digits
        tables = np.stack([equal - 1, equal]) ^ -np.unpackbits(shares, axis=-1, count=shape[3]).astype(np.uint16)
        self._transfers.send_tables(operation, tables.transpose(1, 3, 0, 2).reshape(-1, layout.shape[1]), layout)
        return shares


def _random(shape: tuple[int, ...], kind: type[np.unsignedinteger]) -> np.ndarray:
    array = np.empty(math.prod(shape), kind)
    Keystream().fill(array)
    return array.reshape(shape)


def _parts(count: int, transfers_each: int) -> list[slice]:
    size = _AT_ONCE // transfers_each
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
