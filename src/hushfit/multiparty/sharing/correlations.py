"""All that the dealer is ever told: operations and shapes, and the correlated randomness that each calls for.

Each party draws its `masks` from a seed that it has in common with the dealer. Party 0 draws its shares of the
`derived` values too, so that only party 1's shares of those travel. Words of 64 bits are shared by addition, and
narrower ones by XOR.
"""

import math
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from pydantic import Field, model_validator

from hushfit.multiparty.sharing.ring import RANGE_BITS, dot
from hushfit.system.wire import Message

VERSION = 1
SEED_BYTES = 32
JOB_BYTES = 16
MOST_WORDS = 1 << 24
MOST_MATRIX_WORDS = 1 << 27
MOST_MULTIPLICATIONS = 1 << 34
MOST_OPERATIONS = 1 << 14
MOST_THRESHOLDS = 64
DIGIT_BITS = 4

Side = Annotated[int, Field(ge=0, le=MOST_WORDS)]
Shape = Annotated[tuple[Side, ...], Field(min_length=1, max_length=8)]
Arrays = list[np.ndarray]
Matrices = list[Arrays]


class Slot(NamedTuple):
    """The shape and type of an array that is drawn or sent."""

    shape: tuple[int, ...]
    kind: str = "<u8"

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.kind).itemsize


class MaskStream:
    """AES-256 in counter mode under a seed from the dealer's operating system. No part of it is drawn twice."""

    def __init__(self, seed: bytes) -> None:
        self._cipher = Cipher(algorithms.AES256(seed), modes.CTR(bytes(16))).encryptor()

    def draw(self, slots: list[Slot]) -> Arrays:
        return [np.frombuffer(self._cipher.update(bytes(slot.bytes)), slot.kind).reshape(slot.shape) for slot in slots]


def _at_most(size: int, most: int) -> None:
    if size > most:
        raise ValueError("too large")


class BeaverTriple(Message):
    """A Beaver triple."""

    kind: Literal["multiply", "matmul"]
    left: Shape
    right: Shape

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "matmul":
            if len(self.left) != 2 or len(self.right) != 2 or self.left[1] != self.right[0]:
                raise ValueError("the shapes don't match")
            _at_most(math.prod(self.left) * self.right[1], MOST_MULTIPLICATIONS)
        _at_most(max(math.prod(slot.shape) for slot in self.masks(0) + self.derived()), MOST_WORDS)
        return self

    def times(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return dot(left, right) if self.kind == "matmul" else left * right

    def masks(self, number: int) -> list[Slot]:
        return [Slot(self.left), Slot(self.right)]

    def derived(self) -> list[Slot]:
        if self.kind == "matmul":
            return [Slot((self.left[0], self.right[1]))]
        return [Slot(np.broadcast_shapes(self.left, self.right))]

    def derive(self, first: Arrays, second: Arrays, matrices: Matrices) -> Arrays:
        return [self.times(first[0] + second[0], first[1] + second[1])]


class Truncation(Message):
    """The randomness for a truncation: a mask, its high part and its top bit."""

    kind: Literal["truncate"] = "truncate"
    count: Side
    shift: Annotated[int, Field(ge=1, le=RANGE_BITS)]

    def masks(self, number: int) -> list[Slot]:
        return [Slot((self.count,))]

    def derived(self) -> list[Slot]:
        return self.masks(0) * 2

    def derive(self, first: Arrays, second: Arrays, matrices: Matrices) -> Arrays:
        mask = first[0] + second[0]
        return [mask >> self.shift, mask >> 63]


class Comparison(Message):
    """The randomness for a comparison.

    It is a mask with a table for each of its digits, AND triples to merge the digits, and coins to hide the answers.
    """

    kind: Literal["compare"] = "compare"
    count: Side
    thresholds: Annotated[int, Field(ge=1, le=MOST_THRESHOLDS)]
    width: Annotated[int, Field(ge=1, le=63)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        _at_most(self.count * self.thresholds, MOST_WORDS)
        return self

    def digits(self, words: np.ndarray) -> np.ndarray:
        """The digits of the low `width` bits, lowest first, on a new first axis."""
        low = words & ((1 << self.width) - 1)
        return np.stack([(low >> shift).astype(np.uint8) & 15 for shift in range(0, self.width, DIGIT_BITS)])

    def masks(self, number: int) -> list[Slot]:
        gates = [Slot((3, *level), "u1") for level in self.levels()]
        return [Slot((self.count,)), Slot(self._plane(), "u1"), *gates]

    def derived(self) -> list[Slot]:
        tables = Slot((-(-self.width // DIGIT_BITS), self.count), "<u2")
        coins = Slot((self.thresholds, self.count))
        gates = [Slot((2, *level), "u1") for level in self.levels()]
        return [tables, Slot(self._plane()[1:], "u1"), coins, coins, *gates]

    def derive(self, first: Arrays, second: Arrays, matrices: Matrices) -> Arrays:
        mask = first[0] + second[0]
        packed, *gates = (one ^ other for one, other in zip(first[1:], second[1:], strict=True))
        coins = np.unpackbits(packed.view(np.uint8), axis=-1, count=self.count).astype(np.uint64)
        # Bit v of a table says whether the mask's digit is above v.
        tables = (np.uint16(1) << self.digits(mask)) - np.uint16(1)
        return [tables, self.top_bits(mask), coins, coins * mask, *(gate[0] & gate[1:] for gate in gates)]

    def top_bits(self, words: np.ndarray) -> np.ndarray:
        return np.packbits((words >> self.width).astype(np.uint8) & 1, axis=-1)

    def _plane(self) -> tuple[int, int]:
        return self.thresholds, -(-self.count // 8)

    def levels(self) -> list[tuple[int, ...]]:
        """The shape in bytes of the AND gates at each level of the tree that merges the digits."""
        levels: list[tuple[int, ...]] = []
        digits = -(-self.width // DIGIT_BITS)
        while digits > 1:
            levels.append((digits // 2, *self._plane()))
            digits -= digits // 2
        return levels


class NewMatrix(Message):
    """The randomness for a masked matrix: a mask for each party's columns, which the dealer keeps."""

    kind: Literal["matrix"] = "matrix"
    rows: Side
    widths: tuple[Side, Side]

    @model_validator(mode="after")
    def _check(self) -> Self:
        _at_most(self.rows * sum(self.widths), MOST_MATRIX_WORDS)
        return self

    def masks(self, number: int) -> list[Slot]:
        return [Slot((self.rows, self.widths[number]))]

    def derived(self) -> list[Slot]:
        return []

    def derive(self, first: Arrays, second: Arrays, matrices: Matrices) -> Arrays:
        _at_most(sum(mask.size for masks in [*matrices, first, second] for mask in masks), MOST_MATRIX_WORDS)
        _at_most(len(matrices), MOST_OPERATIONS)
        matrices.append(first + second)
        return []


class MatrixProduct(Message):
    """The randomness for a matrix product: fresh masks for the vectors, and their products with a kept mask."""

    kind: Literal["matrix product"] = "matrix product"
    matrix: Side
    start: Side
    rows: Side
    widths: tuple[Side, Side]
    vectors: Side
    transposed: bool

    @model_validator(mode="after")
    def _check(self) -> Self:
        _at_most(max(self.rows, sum(self.widths)) * self.vectors, MOST_WORDS)
        _at_most(self.rows * sum(self.widths) * self.vectors, MOST_MULTIPLICATIONS)
        return self

    def masks(self, number: int) -> list[Slot]:
        theirs = self.widths[1 - number]
        return [Slot((self.rows if self.transposed else theirs, self.vectors))]

    def derived(self) -> list[Slot]:
        return [Slot((sum(self.widths) if self.transposed else self.rows, self.vectors))]

    def derive(self, first: Arrays, second: Arrays, matrices: Matrices) -> Arrays:
        _at_most(self.matrix, len(matrices) - 1)
        left, right = (mask[self.start : self.start + self.rows] for mask in matrices[self.matrix])
        if (len(left), left.shape[1], right.shape[1]) != (self.rows, *self.widths):
            raise ValueError("the shapes don't match")
        if self.transposed:
            return [np.concatenate([dot(left.T, second[0]), dot(right.T, first[0])])]
        return [dot(left, second[0]) + dot(right, first[0])]


Operation = BeaverTriple | Truncation | Comparison | NewMatrix | MatrixProduct


class DealerHello(Message):
    """A party's first message to the dealer."""

    version: int
    number: Literal[0, 1]


class Order(Message):
    """A request to the dealer for these operations, so many times over. An order for none ends the job."""

    operations: Annotated[list[Annotated[Operation, Field(discriminator="kind")]], Field(max_length=MOST_OPERATIONS)]
    times: Annotated[int, Field(ge=1, le=MOST_WORDS)] = 1
