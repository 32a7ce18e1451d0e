"""All but one of 2^k seeds from k base OTs, by a tree of Goldreich, Goldwasser and Micali.

For each level, the tree's owner sends the XOR of its left children under one key of an OT, and that of its right
children under the other. The partner, who holds the key for the side that its path doesn't take, rebuilds every node
off that path. Bit j of a leaf's index is the side taken at level j.
"""

import hashlib
import os
from collections.abc import Sequence

from hushfit.multiparty.ot.blocks import BLOCK

LEVEL_BYTES = 2 * BLOCK


def grow(key_pairs: Sequence[tuple[bytes, bytes]]) -> tuple[list[bytes], bytes]:
    """All the leaves of a fresh tree, and the message for the partner."""
    nodes, message = [os.urandom(BLOCK)], b""
    for pair in key_pairs:
        left, right = ([_child(node, side) for node in nodes] for side in (0, 1))
        message += _xor(pair[0], *left) + _xor(pair[1], *right)
        nodes = left + right
    return nodes, message


def regrow(path: Sequence[int], keys: Sequence[bytes], message: bytes) -> list[bytes | None]:
    """The leaves, given the key for the other side at each step of `path`.

    Entry y is the leaf whose index is y ⊕ path. So the first, where the path ends, is the unknown one.
    """
    nodes: list[bytes] = []  # Entries 1 and up.
    for level, (side, key) in enumerate(zip(path, keys, strict=True)):
        along, across = ([_child(node, turn) for node in nodes] for turn in (side, 1 - side))
        start = level * LEVEL_BYTES + (1 - side) * BLOCK
        nodes = [*along, _xor(message[start : start + BLOCK], key, *across), *across]
    return [None, *nodes]


def _child(node: bytes, side: int) -> bytes:
    return hashlib.sha256(node + bytes([side])).digest()[:BLOCK]


def _xor(*blocks: bytes) -> bytes:
    total = 0
    for block in blocks:
        total ^= int.from_bytes(block, "little")
    return total.to_bytes(BLOCK, "little")
