"""A matrix that is masked once, and then multiplied at the cost of the vectors alone."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from hushfit.errors import InputError
from hushfit.multiparty.sharing.correlations import MatrixProduct, NewMatrix
from hushfit.multiparty.sharing.dealt import Dealt
from hushfit.multiparty.sharing.party import Party
from hushfit.multiparty.sharing.ring import FRACTION_BITS, Shared, dot, product_bits
from hushfit.multiparty.sharing.supply import checked


@dataclass(frozen=True, eq=False, repr=False)
class MaskedMatrix:
    """A matrix of party 0's columns and then party 1's, which is masked once and then cheap to multiply by.

    Each party holds its own columns in the clear, and the other's under a uniform mask. `MaskedMatrix.mask` makes one.
    `matrix[start:stop]` is a block of rows and `matrix.T` the transpose, both free.

    Attributes:
        party: This party.
        own: This party's columns, as words.
        theirs: The peer's columns, masked.
        widths: How many columns each party has.
        index: The matrix's number at the dealer.
        start: The first row of this block.
        transposed: Whether this is the transpose.

    Example:
        >>> from hushfit.multiparty.sharing import MaskedMatrix, run_locally
        >>> def program(party):
        ...     matrix = MaskedMatrix.mask(party, [[party.number + 1]], rows=1, widths=(1, 1))
        ...     return party.open(matrix.times(party.constant([10, 1])))
        >>> run_locally(program, program)[0]
        array([12.])
    """

    party: Party
    own: np.ndarray
    theirs: np.ndarray
    widths: tuple[int, int]
    index: int
    start: int = 0
    transposed: bool = False

    @classmethod
    def mask(cls, party: Party, columns: ArrayLike | None, rows: int, widths: tuple[int, int]) -> "MaskedMatrix":
        """Masks both parties' columns, in one round.

        Args:
            party: This party.
            columns: This party's block, of `rows` by `widths[party.number]`, or None if that width is 0.
            rows: The number of rows.
            widths: How many columns each party has.

        Returns:
            The matrix.

        Raises:
            InputError: The block has another shape or is too large, or there is no dealer.
        """
        source = _dealt(party)
        operation = checked(NewMatrix, rows=rows, widths=widths)
        shape = (rows, widths[party.number])
        own = party.input(party.number, columns if shape[1] else np.empty(shape), shape).words
        (mask,) = source.supply.masks(operation)
        (theirs,) = party.trade(operation, [own - mask], operation.masks(1 - party.number))
        source.supply.derived(operation)
        source.matrices += 1
        return cls(party, own, theirs, widths, source.matrices - 1)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        rows = len(self.own)
        columns = sum(self.widths)
        return (columns, rows) if self.transposed else (rows, columns)

    @property
    def T(self) -> "MaskedMatrix":
        """The transpose."""
        return replace(self, transposed=not self.transposed)

    def __getitem__(self, rows: slice) -> "MaskedMatrix":
        start, _, step = rows.indices(len(self.own))
        if step != 1 or self.transposed:
            raise InputError("Take consecutive rows of a masked matrix, and transpose afterwards.")
        return replace(self, own=self.own[rows], theirs=self.theirs[rows], start=self.start + start)

    def times(self, x: Shared, *, truncate: bool = True) -> Shared:
        """Multiplies a shared array by this matrix. Rounds, range and rounding are those of `Party.matmul`.

        Args:
            x: A shared vector or matrix.
            truncate: False keeps all the product's fraction bits, and saves a round.

        Returns:
            Shares of `self @ x`.

        Raises:
            InputError: The shapes don't match.
        """
        if x.shape[:1] != self.shape[1:]:
            raise InputError(f"A matrix of shape {self.shape} can't multiply an array of shape {x.shape}.")
        bits = product_bits(FRACTION_BITS, x.bits)
        party = self.party
        source = _dealt(party)
        vectors = x.words.reshape(x.shape[0], math.prod(x.shape[1:]))
        operation = checked(
            MatrixProduct,
            matrix=self.index,
            start=self.start,
            rows=len(self.own),
            widths=self.widths,
            vectors=vectors.shape[1],
            transposed=self.transposed,
        )
        order = -1 if party.number else 1
        for_own, for_theirs = [vectors, vectors] if self.transposed else np.split(vectors, self.widths[:1])[::order]
        (mask,) = source.supply.masks(operation)
        (received,) = party.trade(operation, [for_theirs - mask], operation.masks(1 - party.number))
        # The owner multiplies the vector less the peer's mask, and the peer its mask by the masked matrix.
        # What is missing, the product of the two masks, comes from the dealer.
        if self.transposed:
            words = np.concatenate([dot(self.own.T, for_own + received), dot(self.theirs.T, mask)][::order])
        else:
            words = dot(self.own, for_own + received) + dot(self.theirs, mask)
        words += source.supply.derived(operation)[0]
        product = Shared(words.reshape(self.shape[0], *x.shape[1:]), party.number, bits)
        return party.truncate(product) if truncate else product


def _dealt(party: Party) -> Dealt:
    if not isinstance(party.source, Dealt):
        raise InputError("A net on shares, like any MaskedMatrix, needs a dealer. Party.matmul works without one.")
    return party.source
