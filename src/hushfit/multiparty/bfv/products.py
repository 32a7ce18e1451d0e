"""Products of two parties' columns and a shared vector, by coefficient packing, as in OpenCheetah's hom_fc_ss.cc."""

import copy
import hashlib
import itertools
import math
from collections.abc import Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hushfit.errors import InputError, ProtocolError
from hushfit.multiparty.bfv.parameters import (
    DEGREE,
    LONGEST_ROW,
    PRIME_BITS,
    Blocks,
    most_exposure,
    prime_bits_for,
)
from hushfit.multiparty.bfv.scheme import Plaintext, Scheme, SecretKey, reply_bytes
from hushfit.multiparty.sharing.ring import FRACTION_BITS, Shared, dot, product_bits, to_ring
from hushfit.net.channel import Channel
from hushfit.privacy.randomness import Keystream

_PROTOCOL = "hushfit bfv products 1"
_TAG_BYTES = 8
_KEPT_BLOCKS = 1300  # About 256 MB. Further blocks are transformed again for each product.
_CIPHERTEXTS_AT_ONCE = 128
_Read = TypeVar("_Read")


class BfvKeys:
    """This party's secret key and the peer's public key, for one link. Making them takes one round.

    Args:
        channel: The channel to the other party.
        number: This party, 0 or 1.
        people: The most rows of any matrix. With `features`, it picks the smallest modulus that covers 64 products each
            way with rows of norm 16. Without them the modulus is the largest.
        features: The most columns that either party has.

    Raises:
        InputError: TenSEAL is missing, or the sizes are too large.
        ProtocolError: The peer's key is malformed, or is for other sizes.
    """

    def __init__(self, channel: Channel, number: int, people: int = 0, features: int = 0) -> None:
        self.channel = channel
        self.number = number
        prime_bits = prime_bits_for(people, features) if people and features else PRIME_BITS[-1]
        self.scheme = Scheme(prime_bits)
        self.secret = SecretKey(self.scheme)
        self._exposure_left = most_exposure(prime_bits)
        self._rounds = 0
        own = self.secret.encrypt(np.zeros(0, np.uint64))
        (theirs,) = self.trade(prime_bits, [own], [len(own)])
        self.peer_key = self.valid(self.scheme.query(theirs))

    def spend(self, exposure: int) -> None:
        """Counts replies against what the flood can hide. Both parties count alike, so both refuse alike."""
        if exposure > self._exposure_left:
            raise InputError(
                "These products are too many or too large to hide with no dealer. Use fewer or shorter rows."
            )
        self._exposure_left -= exposure

    def trade(self, step: object, parts: list[bytes], due: list[int]) -> list[memoryview]:
        """Sends `parts` and receives parts of the `due` sizes, in one round. `step` is public, and names the round."""
        self._rounds += 1
        tag = hashlib.sha256(repr((_PROTOCOL, self._rounds, step)).encode()).digest()[:_TAG_BYTES]
        ends = list(itertools.accumulate(due, initial=_TAG_BYTES))
        message = memoryview(self.channel.exchange(b"".join([tag, *parts]), ends[-1]))
        if len(message) != ends[-1] or message[:_TAG_BYTES] != tag:
            raise ProtocolError(
                f"A message from {self.channel.peer} isn't the step of the encrypted product that is due. Check that "
                "both run the same job and the same Hushfit."
            )
        return [message[start:end] for start, end in itertools.pairwise(ends)]

    def valid(self, read: _Read | None) -> _Read:
        if read is None:
            raise ProtocolError(
                f"A key or ciphertext from {self.channel.peer} is malformed. Check that both run the same Hushfit."
            )
        return read


class EncryptedProducts:
    """A matrix of party 0's columns and then party 1's, to multiply shared vectors by. Making it sends nothing.

    Each party encrypts its share under its own key. The owner of the columns multiplies that by them, and sends it
    back under a uniform mask, whose negative is the owner's share.

    Args:
        keys: The link's keys.
        columns: This party's block, with a row for each person and `widths[keys.number]` columns.
        widths: How many columns each party has.
        norm: A public bound, at most 2²⁰, on the norm of either party's part of a row once it is rounded to the grid.

    Raises:
        InputError: The block has another shape, or a row is longer than `norm`.

    Guarantee:
        If both follow the protocol, and ring-LWE is hard, a party learns nothing of the other's columns or shares. The
        statistical part of that is within 2⁻⁴³ over all the products of one `keys`. The sizes and number of messages
        depend on the shape alone.
    """

    def __init__(self, keys: BfvKeys, columns: ArrayLike, widths: tuple[int, int], norm: float) -> None:
        words = to_ring(columns, FRACTION_BITS)
        if words.ndim != 2 or words.shape[1] != widths[keys.number]:
            raise InputError(f"This party's block needs {widths[keys.number]} columns, but has shape {words.shape}.")
        entries = words.view(np.int64)
        squares = np.einsum("ij,ij->i", entries, entries, dtype=np.float64)
        if not 0 <= norm <= LONGEST_ROW or (squares > (norm * 2**FRACTION_BITS) ** 2 * (1 + 1e-9)).any():
            raise InputError(f"The rows must be no longer than their stated norm, which is at most {LONGEST_ROW:,}.")
        self._keys = keys
        self._widths = (int(widths[0]), int(widths[1]))
        self._norm = float(norm)
        self._people = len(words)
        self._sides = (_Side(keys.scheme, words), _Side(keys.scheme, words.T))
        self._cuts = (
            [Blocks.of(self._people, width) for width in self._widths],
            [Blocks.of(width, self._people) for width in self._widths],
        )
        self._transposed = False  # It picks from `_sides` and `_cuts`.

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        columns = sum(self._widths)
        return (columns, self._people) if self._transposed else (self._people, columns)

    @property
    def T(self) -> "EncryptedProducts":
        """The transpose, which is free."""
        turned = copy.copy(self)
        turned._transposed = not self._transposed
        return turned

    def times(self, x: Shared) -> Shared:
        """Multiplies a shared array by this matrix, in two rounds. Many vectors go in groups, of two rounds each.

        Args:
            x: A shared vector or matrix.

        Returns:
            Shares of `self @ x`, exact modulo 2⁶⁴, with all the product's fraction bits.

        Raises:
            InputError: The shapes don't match, or the keys have made all the products that they can hide.
            ProtocolError: The peer is at another step, or sent something malformed.
        """
        if x.shape[:1] != self.shape[1:]:
            raise InputError(f"A matrix of shape {self.shape} can't multiply an array of shape {x.shape}.")
        bits = product_bits(FRACTION_BITS, x.bits)
        vectors = x.words.reshape(x.shape[0], math.prod(x.shape[1:]))
        count = vectors.shape[1]
        cuts = self._cuts[self._transposed]
        self._keys.spend(count * max(cut.exposure(self._norm, self._transposed) for cut in cuts))
        together = max(_CIPHERTEXTS_AT_ONCE // max(1, *(cut.queries + cut.replies for cut in cuts)), 1)
        words = np.empty((self.shape[0], count), np.uint64)
        for start in range(0, count, together):
            words[:, start : start + together] = self._product(vectors[:, start : start + together])
        return Shared(words.reshape(self.shape[0], *x.shape[1:]), self._keys.number, bits)

    def _product(self, vectors: np.ndarray) -> np.ndarray:
        """This party's share of the product by each column of `vectors`."""
        keys = self._keys
        transposed = self._transposed
        order = -1 if keys.number else 1
        own, theirs = self._cuts[transposed][::order]
        side = self._sides[transposed]
        count = vectors.shape[1]
        for_own, for_theirs = [vectors, vectors] if transposed else np.split(vectors, self._widths[:1])[::order]
        step = (self._people, self._widths, self._norm, transposed, count)

        sent = [
            keys.secret.encrypt(vector[start : start + theirs.width])
            for vector in for_theirs.T
            for start in range(0, theirs.inputs, theirs.width)
        ]
        queries = iter(keys.trade(step, sent, [keys.scheme.query_bytes] * own.queries * count))
        masks = Keystream().words(count * own.outputs).reshape(count, own.outputs)
        sent = [reply for mask in masks for reply in self._replies(side, own, queries, mask)]
        places = [theirs.places(reply) for reply in range(theirs.replies)] * count
        replies = keys.trade(step, sent, [reply_bytes(len(range(DEGREE)[where])) for where in places])
        opened = [keys.valid(keys.secret.decrypt(*pair)) for pair in zip(replies, places, strict=True)]

        of_own = dot(side.words, for_own)
        of_own[: own.outputs] -= masks.T
        of_theirs = np.zeros((self._widths[1 - keys.number] if transposed else self._people, count), np.uint64)
        if opened:
            of_theirs[:] = np.concatenate(opened).reshape(count, -1).T
        return np.concatenate([of_own, of_theirs][::order]) if transposed else of_own + of_theirs

    def _replies(self, side: "_Side", cut: Blocks, received: Iterator[memoryview], masks: np.ndarray) -> list[bytes]:
        """The replies to the next vector's queries."""
        keys = self._keys
        queries = [keys.valid(keys.scheme.query(part)) for part in itertools.islice(received, cut.queries)]
        return [
            keys.scheme.reply(
                keys.peer_key,
                ((query, side.block(cut, row, column)) for column, query in enumerate(queries)),
                cut.places(row),
                masks[row * cut.height : (row + 1) * cut.height],
            )
            for row in range(cut.replies)
        ]


class _Side:
    """One party's columns, or their transpose, with the blocks that have been turned into polynomials."""

    def __init__(self, scheme: Scheme, words: np.ndarray) -> None:
        self._scheme = scheme
        self.words = words
        self._kept: dict[tuple[int, int], Plaintext] = {}

    def block(self, cut: Blocks, row: int, column: int) -> Plaintext:
        """A block's rows, each reversed, end to end. Times a query, each row's last place holds its inner product."""
        if (row, column) in self._kept:
            return self._kept[row, column]
        entries = self.words[row * cut.height :, column * cut.width :][: cut.height, : cut.width]
        coefficients = np.zeros(DEGREE, np.uint64)
        rows = coefficients[: len(entries) * cut.width].reshape(-1, cut.width)
        rows[:, ::-1][:, : entries.shape[1]] = entries
        # This term reaches no output. With it no block is zero, so all blocks are treated alike.
        coefficients[-1] = 1
        factor = self._scheme.factor(coefficients)
        if len(self._kept) < _KEPT_BLOCKS:
            self._kept[row, column] = factor
        return factor
