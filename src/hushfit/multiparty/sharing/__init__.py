"""Two parties compute on additive shares in the ring of 64-bit words, alone or with a dealer's help.

A party learns only shapes and what is opened to it, provided that all follow the protocol and that any dealer
colludes with neither party. Both parties make the same calls in the same order:

    with Party(number, peer) as party:
        x = party.input(0, rows if number == 0 else None, (100, 5))
        w = party.input(1, weights if number == 1 else None, (5,))
        scores = party.open(sigmoid(party, party.matmul(x, w)))

Nobody can see an overflow, so the caller owes the ranges that each function states.
"""

from hushfit.multiparty.sharing.comparison import at_least, clamp, relu, sigmoid
from hushfit.multiparty.sharing.dealer import deal
from hushfit.multiparty.sharing.local import run_locally
from hushfit.multiparty.sharing.matrix import MaskedMatrix
from hushfit.multiparty.sharing.party import Party
from hushfit.multiparty.sharing.ring import FRACTION_BITS, PRODUCT_LIMIT, UNIT, Shared, concatenate

__all__ = [
    "FRACTION_BITS",
    "PRODUCT_LIMIT",
    "UNIT",
    "MaskedMatrix",
    "Party",
    "Shared",
    "at_least",
    "clamp",
    "concatenate",
    "deal",
    "relu",
    "run_locally",
    "sigmoid",
]
