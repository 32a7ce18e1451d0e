"""The tree that makes a comparison of two numbers from comparisons of their digits."""

import numpy as np

from hushfit.multiparty.sharing.correlations import Arrays
from hushfit.multiparty.sharing.link import Link


def is_above(link: Link, state: np.ndarray, gates: Arrays, products: Arrays) -> np.ndarray:
    """XOR shares, eight to a byte, of whether one number is above another. Each level of AND triples takes a round.

    `state[0]` shares whether each digit is above the other's, lowest first, and `state[1]` whether it is equal.
    """
    for gate, product in zip(gates, products, strict=True):
        paired = 2 * gate.shape[1]
        low = state[:, 0:paired:2]
        high = state[:, 1:paired:2]
        high_equal, low_masked = link.reveal("and", high[1] ^ gate[0], low ^ gate[1:])
        merged = product ^ (high_equal & low) ^ (gate[0] & low_masked)
        merged[0] ^= high[0]
        state = np.concatenate([merged, state[:, paired:]], axis=1)
    return state[0, 0]
