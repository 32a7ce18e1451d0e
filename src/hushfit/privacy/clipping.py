"""Clipping what each unit contributes to a sum, so that the sum's sensitivity is known."""

import math

import numpy as np
from numpy.typing import NDArray


def clipped(contributions: NDArray[np.floating], bound: float) -> NDArray[np.float64]:
    """One row a unit, each clipped to L2 norm `bound`. A non-finite row becomes zero."""
    rows = np.asarray(contributions, dtype=np.float64)
    usable, scales = _scales(rows, bound)
    result = np.zeros_like(rows)
    result[usable] = scales[:, None] * rows[usable]
    return result


def clipped_total(contributions: NDArray[np.floating], bound: float) -> NDArray[np.float64]:
    """The sum of the `clipped` rows."""
    rows = np.asarray(contributions, dtype=np.float64)
    usable, scales = _scales(rows, bound)
    return scales @ rows[usable]


def _scales(rows: NDArray[np.float64], bound: float) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Which rows have a finite norm, and what each of those is multiplied by."""
    if not 0 < bound < math.inf:
        raise ValueError("The bound must be positive and finite.")
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    usable = np.isfinite(norms)
    return usable, bound / np.maximum(norms[usable], bound)
