"""One of the two parties: inputs, opening, products and truncation."""

import math
from collections.abc import Iterator
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from hushfit.errors import InputError
from hushfit.multiparty.sharing.correlations import BeaverTriple, Slot, Truncation
from hushfit.multiparty.sharing.dealt import Dealt
from hushfit.multiparty.sharing.link import Link
from hushfit.multiparty.sharing.oblivious import Oblivious
from hushfit.multiparty.sharing.ring import (
    FRACTION_BITS,
    RANGE_BITS,
    Shared,
    check_bits,
    from_ring,
    product_bits,
    to_ring,
)
from hushfit.multiparty.sharing.supply import checked
from hushfit.net.channel import Channel

_FACTOR_BITS = 20


class Party(Link):
    """One of the two parties to a computation on secret shares.

    Use it in a `with` block, and keep results only once that has ended: a dealer then confirms the job. Both parties
    make the same calls in the same order. The caller closes the channels.

    The rounds that each method states are those with a dealer. With none, the parties use oblivious transfer, which
    sends more and now and then takes a round to restock. A product of two numbers then costs about 1.5 kB, so use
    `select` for flags. `MaskedMatrix` needs a dealer.

    Args:
        number: 0 or 1.
        peer: The channel to the other party.
        dealer: The channel to the dealer, if both parties use one.

    Raises:
        InputError: The number is neither, or the partner is also the dealer.
        ProtocolError: The two parties reached different dealers, or only one uses a dealer.

    Guarantee:
        Everything sent to the peer, but for shares being opened, is hidden by a fresh mask or by encryption. That holds
        against a peer that follows the protocol and, if there is a dealer, doesn't collude with it.

    Example:
        >>> from hushfit.multiparty.sharing import run_locally
        >>> def program(party):
        ...     return party.open(party.multiply(party.input(0, [2], (1,)), party.input(1, [3], (1,))))
        >>> run_locally(program, program)[0]
        array([6.])
    """

    def __init__(self, number: int, peer: Channel, dealer: Channel | None = None) -> None:
        super().__init__(number, peer)
        self.dealer = dealer
        self.source = Oblivious(self) if dealer is None else Dealt(self, dealer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is None:
            self.source.finish()
        else:
            cause = "it met an error" if self.dealer is None else "it met an error, or lost the dealer"
            self.peer.refuse(f"{cause}. Ask its operator, and start again.")

    @property
    def rounds(self) -> int:
        """How often this party has waited for the peer, since its channel was opened."""
        return self.peer.traffic.rounds

    @property
    def bytes(self) -> int:
        """The bytes sent to and received from the peer. `dealer.traffic` counts the rest."""
        return self.peer.traffic.sent + self.peer.traffic.received

    def repeat(self, times: int) -> Iterator[int]:
        """Counts the passes of a loop that does the same operations each time, and which runs to its end.

        After the first pass a dealer streams ahead, so that nobody waits for a round trip to it.

        Args:
            times: The number of passes.

        Returns:
            An iterator like `range(times)`.
        """
        return self.source.repeat(times)

    def input(self, owner: int, values: ArrayLike | None, shape: tuple[int, ...], bits: int = FRACTION_BITS) -> Shared:
        """Shares one party's private array, with no traffic.

        Args:
            owner: The party that holds it.
            values: The array. The other party's is ignored.
            shape: Its public shape.
            bits: The fraction bits that it is rounded to.

        Returns:
            This party's share.

        Raises:
            InputError: The array has another shape, or a value is missing or too large.
        """
        check_bits(bits)
        if owner != self.number:
            return Shared(np.zeros(shape, np.uint64), self.number, bits)
        if values is None or np.shape(values) != tuple(shape):
            raise InputError(f"The array to share must have the agreed shape, {shape}.")
        return Shared(to_ring(values, bits), self.number, bits)

    def constant(self, values: ArrayLike, bits: int = FRACTION_BITS) -> Shared:
        """Shares public values, with no traffic.

        Args:
            values: The values, which both parties give alike.
            bits: The fraction bits that they are rounded to.

        Returns:
            This party's share.
        """
        check_bits(bits)
        return Shared.public(values, self.number, bits)

    def open(self, x: Shared) -> np.ndarray:
        """Reveals an array to both parties, in one round.

        Args:
            x: This party's share.

        Returns:
            The values.
        """
        return from_ring(np.asarray(np.add(x.words, self.swap(("open", x.bits), x.words)[0])), x.bits)

    def open_to(self, receiver: int, x: Shared) -> np.ndarray | None:
        """Reveals an array to one party, in one round.

        Args:
            receiver: The party that learns it.
            x: This party's share.

        Returns:
            The values at the receiver, and None at the other party.
        """
        step = ("open to", receiver, x.shape, x.bits)
        if receiver != self.number:
            self.trade(step, [x.words], [])
            return None
        return from_ring(np.asarray(np.add(x.words, self.trade(step, [], [Slot(x.shape)])[0])), x.bits)

    def multiply(self, x: Shared, y: Shared, *, truncate: bool = True) -> Shared:
        """Multiplies element by element, broadcasting, in one exact round and then one to truncate.

        Owed by the caller: each product is below PRODUCT_LIMIT in size.

        Args:
            x: One factor.
            y: The other.
            truncate: False keeps all `x.bits + y.bits` fraction bits, and saves a round.

        Returns:
            A share of the product.

        Raises:
            InputError: The factors have more than 40 fraction bits together.
        """
        product = self._product("multiply", x.holding(np.atleast_1d(x.words)), y.holding(np.atleast_1d(y.words)))
        product = product.reshape(*np.broadcast_shapes(x.shape, y.shape))
        return self.truncate(product) if truncate else product

    def select(self, flags: Shared, x: Shared) -> Shared:
        """Keeps the values whose flag is 1, and gives 0 for the rest, exactly and in one round. It broadcasts.

        With no dealer, it sends a sixtieth of what `multiply` does.

        Args:
            flags: Shares of 0 or 1 with no fraction bits, such as `at_least` gives.
            x: The values.

        Returns:
            A share of `flags * x`.

        Raises:
            InputError: The flags have fraction bits, or the shapes don't match.
        """
        if flags.bits:
            raise InputError("Flags have no fraction bits. Share them with bits=0.")
        left, right = np.atleast_1d(flags.words, x.words)
        operation = checked(BeaverTriple, kind="multiply", left=left.shape, right=right.shape)
        return x.holding(self.source.select(operation, left, right).reshape(np.broadcast_shapes(flags.shape, x.shape)))

    def matmul(self, x: Shared, y: Shared, *, truncate: bool = True) -> Shared:
        """Multiplies vectors or matrices, with the rounds and range of `multiply`. Each sum is truncated once.

        Args:
            x: The left factor.
            y: The right factor.
            truncate: False keeps all `x.bits + y.bits` fraction bits, and saves a round.

        Returns:
            A share of `x @ y`.

        Raises:
            InputError: The shapes don't match, or the factors have more than 40 fraction bits together.
        """
        product = self._product("matmul", x.holding(np.atleast_2d(x.words)), y if len(y.shape) > 1 else y[:, None])
        product = product.reshape(*x.shape[:-1], *y.shape[1:])
        return self.truncate(product) if truncate else product

    def scale(self, x: Shared, factor: float, bound: float = math.inf) -> Shared:
        """Multiplies by a public number, in two rounds; three for a factor below 2⁻²², and none from 2¹⁹ up.

        Args:
            x: This party's share.
            factor: The number, which is cut towards zero to 20 significant bits.
            bound: A public promise that no value is larger in size. Up to PRODUCT_LIMIT at the usual bits, it makes
                this one round.

        Returns:
            A share with the fraction bits of `x`, and at least the usual ones. It is the step just below or just above
            the product, wherever that and `x` are in range.

        Raises:
            InputError: The factor is missing or too large.
        """
        if not abs(factor) < 2.0**RANGE_BITS:
            raise InputError(f"A factor is missing, or isn't below 2^{RANGE_BITS} in size. Rescale it.")
        x = x.widened(FRACTION_BITS)
        fraction, exponent = math.frexp(factor)
        mantissa = int(fraction * 2**_FACTOR_BITS)
        shift = _FACTOR_BITS - exponent
        if shift <= 0:
            return x * (mantissa << -shift)
        if bound * 2**x.bits <= 2 ** (RANGE_BITS - _FACTOR_BITS):
            return self._shifted_down(x * mantissa, shift)
        # A whole word times the mantissa could overflow, so its high and low parts are multiplied apart.
        split = min(shift, RANGE_BITS - _FACTOR_BITS - 1)
        high = self._shifted_down(x, split)
        low = x - high * (1 << split)
        product = high * mantissa + self._shifted_down(low * mantissa, split)
        return self._shifted_down(product, shift - split)

    def _shifted_down(self, x: Shared, shift: int) -> Shared:
        """x / 2^shift, rounded as `truncate` does. Any shift past a word's range leaves less than a step alike."""
        return x.holding(self.truncate(Shared(x.words, self.number, min(shift, RANGE_BITS)), 0).words)

    def truncate(self, x: Shared, bits: int = FRACTION_BITS) -> Shared:
        """Rounds to fewer fraction bits, in one round, or none if `x` has no more.

        The rounding is unbiased, but both parties see the coins that decide it, so a privacy proof must take it as the
        worst case and not as noise.

        Args:
            x: This party's share. The value times 2^x.bits must be at least -2⁶² and below 2⁶².
            bits: The fraction bits to keep.

        Returns:
            For every mask, a share of the multiple of 2^-bits just below or just above x, and of x itself if it is one.
        """
        if x.bits <= bits:
            return x
        operation = checked(Truncation, count=x.words.size, shift=x.bits - bits)
        return Shared(self.source.truncate(operation, x.words.ravel()).reshape(x.shape), self.number, bits)

    def _product(self, kind: Literal["multiply", "matmul"], x: Shared, y: Shared) -> Shared:
        bits = product_bits(x.bits, y.bits)
        operation = checked(BeaverTriple, kind=kind, left=x.shape, right=y.shape)
        return Shared(self.source.product(operation, x.words, y.words), self.number, bits)
