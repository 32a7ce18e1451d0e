"""The two spellings of a boolean. A file says true and false where SQLite says 1 and 0, and a folder may have both.

Ledgers hold hashes of `category_keys`, which must therefore keep the two apart. Everything here reads each cell alone.
"""

import numpy as np
import polars as pl

from hushfit.io.cells import category_keys
from hushfit.io.keys import BOOLEAN_WORDS, with_other_spellings


def keys_meaning(*values: str) -> list[str]:
    """The category keys of the cells that say one of these values."""
    return with_other_spellings(category_keys(pl.Series(values, dtype=pl.String)).to_list())


def says(cells: pl.Series, value: str) -> pl.Series:
    """Whether each cell says `value`, and null where it is missing."""
    return category_keys(cells).is_in(keys_meaning(value))


def parse_booleans(cells: pl.Series) -> np.ndarray:
    """1 for each cell that says true, 0 for false, and NaN for any other."""
    values = {word: float(digit) for digit, word in BOOLEAN_WORDS.items()}
    return category_keys(cells).replace_strict(values, default=None, return_dtype=pl.Float64).to_numpy()
