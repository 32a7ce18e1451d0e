"""Finding masks that cancel, which a count of each bit or byte on its own can't."""

import numpy as np


def are_unrelated(bits):
    """Whether no XOR of some columns is the same in every row. Uniform bits fail with probability below 2⁻⁶³."""
    assert len(bits) >= bits.shape[1] + 64
    basis = {}
    for column in np.packbits(np.column_stack([np.ones(len(bits), np.uint8), bits]).T, axis=1):
        rest = int.from_bytes(column.tobytes())
        while rest.bit_length() in basis:
            rest ^= basis[rest.bit_length()]
        if not rest:
            return False
        basis[rest.bit_length()] = rest
    return True


def bits_of(words):
    """Each row's bits, lowest first."""
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=-1, bitorder="little")
