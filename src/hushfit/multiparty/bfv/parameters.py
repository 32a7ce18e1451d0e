"""The sizes of BFV's modulus, blocks and flood, and the bound on noise that they rest on, all from public inputs."""

import math
from dataclasses import dataclass

from hushfit.errors import InputError
from hushfit.multiparty.sharing.ring import FRACTION_BITS
from hushfit.system import seal_format
from hushfit.system.extras import require

DEGREE = 8192
PRIMES = 3
PRIME_BITS = range(52, 61)
WORD_BITS = 64
LARGEST_ERROR = 21
"""SEAL's errors are centred binomial, from 21 pairs of coins. Built with Gaussian errors, it cuts them off at 19."""
STATISTICAL_BITS = 43
"""All the replies under one key are within 2⁻⁴³ of ones made without the matrix.

In a run with up to four keys a party, those for any two tables are then within 2⁻⁴⁰ of each other.
"""
LONGEST_ROW = 1 << 20
USUAL_ROW = 16
MOST_PRODUCTS = 64
"""Keys are sized for this many products by a matrix with rows of norm USUAL_ROW, and as many by its transpose."""
MOST_ENTRIES = 1 << 28
_QUERY_COST = 2  # A query takes about twice the bytes of a reply.


@dataclass(frozen=True)
class Blocks:
    """How a matrix of `outputs` by `inputs` is cut into blocks of `height` by `width`, which each fill a polynomial."""

    outputs: int
    inputs: int
    height: int
    width: int

    @classmethod
    def of(cls, outputs: int, inputs: int) -> "Blocks":
        """The cut that sends the fewest bytes. It leaves a polynomial's last coefficient free."""
        if not outputs or not inputs:
            return cls(0, 0, 1, 1)
        room = DEGREE - 1
        widths = {-(-inputs // queries) for queries in range(1, min(inputs, room) + 1)} | {1}
        cuts = [cls(outputs, inputs, min(room // width, outputs), width) for width in sorted(widths) if width <= room]
        return min(cuts, key=lambda cut: _QUERY_COST * cut.queries + cut.replies)

    @property
    def queries(self) -> int:
        return -(-self.inputs // self.width)

    @property
    def replies(self) -> int:
        return -(-self.outputs // self.height)

    def places(self, reply: int) -> slice:
        """The coefficients of a reply that hold outputs."""
        count = min(self.height, self.outputs - reply * self.height)
        return slice(self.width - 1, count * self.width, self.width)

    def noise(self, norm: float, transposed: bool) -> int:
        """The most noise in a reply's coefficient before the flood, for any keys, errors, vector and matrix.

        A query's coefficient errs by at most LARGEST_ERROR, and by a half from scaling. A reply's adds up one such
        error for each entry of its blocks, times that entry. Of one person's row, k entries add up to at most √k times
        `norm` in size. Re-randomising adds two products of an error and a ternary polynomial, and scaling the mask and
        the result adds 1.
        """
        people, features = (self.inputs, self.height) if transposed else (self.height, self.inputs)
        entries = people * math.sqrt(features) * norm * 2**FRACTION_BITS + self.queries
        return math.ceil((LARGEST_ERROR + 0.5) * entries * (1 + 1e-6)) + 2 * DEGREE * LARGEST_ERROR + 1

    def exposure(self, norm: float, transposed: bool) -> int:
        """The most noise in all of a product's outputs. Over the flood's width, it bounds the statistical distance."""
        return self.outputs * self.noise(norm, transposed)


def flood_bits(prime_bits: int) -> int:
    """The flood is uniform over 2 to this power of values, which is half the step between two plaintexts."""
    return PRIMES * prime_bits - WORD_BITS - 1


def most_exposure(prime_bits: int) -> int:
    return 1 << flood_bits(prime_bits) - STATISTICAL_BITS


def prime_bits_for(people: int, features: int) -> int:
    """The smallest primes whose flood covers MOST_PRODUCTS products each way, by any matrix up to this size."""
    # No cut has taller blocks or more queries than these.
    forward = Blocks(people, features, min(people, DEGREE), 1).exposure(USUAL_ROW, False)
    backward = Blocks(features, people, min(features, DEGREE), 1).exposure(USUAL_ROW, True)
    enough = [bits for bits in PRIME_BITS if MOST_PRODUCTS * (forward + backward) <= most_exposure(bits)]
    if people * features > MOST_ENTRIES or not enough:
        raise InputError(
            f"{people:,} people by {features:,} features are too many to train on with no dealer. Use fewer people, or "
            "--drop columns."
        )
    return enough[0]


def require_bfv() -> None:
    """Raises `InputError` unless the packages for computing with no dealer are installed."""
    for module in ("tenseal", "zstandard"):
        require("Computing on shares with no dealer", module, otherwise="Or give both sides a --dealer.")
    seal_format.minor_version()


def check_products(people: int, features: int) -> None:
    """Raises `InputError` unless products of this size can be made here. It is quick, and sends nothing."""
    require_bfv()
    prime_bits_for(max(people, 1), max(features, 1))
