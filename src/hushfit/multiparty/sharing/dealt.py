"""Products, truncation and comparison from a dealer's correlated randomness."""

from collections.abc import Iterator

import numpy as np

from hushfit.errors import InputError, ProtocolError
from hushfit.multiparty.sharing.carries import is_above
from hushfit.multiparty.sharing.correlations import BeaverTriple, Comparison, Truncation
from hushfit.multiparty.sharing.link import Link
from hushfit.multiparty.sharing.ring import RANGE_BITS
from hushfit.multiparty.sharing.supply import Supply
from hushfit.net.channel import Channel


class Dealt:
    """The operations on words that need the peer, with a dealer. `Oblivious` has the same ones without."""

    def __init__(self, link: Link, dealer: Channel) -> None:
        if link.peer.key is not None and link.peer.key == dealer.key:
            raise InputError("The partner and the dealer have the same key. The dealer must be a third party.")
        self._link = link
        self.supply = Supply(1 if link.number else 0, dealer)
        self.matrices = 0
        if not np.array_equal(link.swap("job", self.supply.job)[0], self.supply.job):
            raise ProtocolError("The two parties reached different dealers. Give both the same --dealer.")

    def repeat(self, times: int) -> Iterator[int]:
        return self.supply.repeat(times)

    def finish(self) -> None:
        self.supply.finish()

    def product(self, operation: BeaverTriple, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        left_mask, right_mask = self.supply.masks(operation)
        left, right = self._link.reveal(operation, x - left_mask, y - right_mask)
        (product,) = self.supply.derived(operation)
        return np.asarray(product + operation.times(left, y) + operation.times(left_mask, right))

    select = product

    def truncate(self, operation: Truncation, words: np.ndarray) -> np.ndarray:
        first = self._link.number == 0
        shift = operation.shift
        (mask,) = self.supply.masks(operation)
        offset = 1 << RANGE_BITS if first else 0
        (masked,) = self._link.reveal(operation, words + offset + mask)
        high, top = self.supply.derived(operation)
        # The offset value has no top bit, so the sum wrapped exactly if the mask has one and the sum has none.
        words = ((top * (1 - (masked >> 63))) << (64 - shift)) - high
        if first:
            words += (masked >> shift) - (offset >> shift)
        return words

    def compare(self, operation: Comparison, words: np.ndarray, limits: np.ndarray, excess: bool) -> np.ndarray:
        """For each of a column of limits, max(x - limit, 0) if `excess`, and else [x >= limit]."""
        link = self._link
        first = link.number == 0
        mask, packed_coins, *gates = self.supply.masks(operation)
        masked = link.reveal(operation, words + mask)[0] - limits
        tables, top, coins, masked_coins, *products = self.supply.derived(operation)

        # x >= limit is bit `width` of 2^width + masked - mask: the two top bits, flipped, and the borrow from below.
        digits = operation.digits(masked)
        tables = tables[:, None]
        one_hot = tables ^ (tables << 1) ^ np.uint16(first)
        state = np.stack([np.packbits((table >> digits).astype(np.uint8) & 1, axis=-1) for table in (tables, one_hot)])
        answer = is_above(link, state, gates, products) ^ top
        if first:
            answer ^= ~operation.top_bits(masked)
        (hidden,) = link.reveal("answer", answer ^ packed_coins)

        flipped = np.unpackbits(hidden, axis=-1, count=operation.count).astype(np.uint64)
        sign = 1 - 2 * flipped
        # Public terms go into one party's share.
        if excess:
            return np.asarray(flipped * (words - limits * first) + sign * (coins * masked - masked_coins))
        return np.asarray(sign * coins + flipped * first)
