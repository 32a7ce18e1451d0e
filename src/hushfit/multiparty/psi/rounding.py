"""Telling that long numeric IDs have lost their last digits, though each still looks whole.

A spreadsheet keeps 15 digits and a floating-point number about 17. Rounded IDs join strangers and miss the true match.
One ID can't show it, since a tenth of 16-digit numbers end in 0 anyway, but a column can. So this never drops a row: it
only refuses the whole table, or warns the operator.
"""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushfit.errors import InputError
from hushfit.system.terminal import say

_KEPT_DIGITS = 15
_FLOAT_DIGITS = 17
_LONGEST = 40
_DOUBTFUL = 0.01
_CERTAIN = 1e-6
_REMEDY = "Export them again from their source, as text."


def check_rounding(cells: pl.Series) -> None:
    """Refuses a column whose long numbers were surely all rounded, and warns if some seem to have been."""
    numbers = _long_numbers(cells.cast(pl.String))
    if numbers.is_empty():
        return
    count, chance = _zeros_after(numbers, _KEPT_DIGITS)
    if count == len(numbers) and chance < _CERTAIN:
        raise InputError(
            "Every ID of 16 or more digits has only zeros after the 15th, as a spreadsheet leaves them, so they would "
            f'match the wrong people. {_REMEDY} If they really end so, write each as ="…". Nothing was sent or charged.'
        )
    signs = [(count, chance), _zeros_after(numbers, _FLOAT_DIGITS), _floats(numbers)]
    if doubtful := [found for found, odds in signs if odds < _DOUBTFUL or found == len(numbers)]:
        say(
            f"IDs here of 16 or more digits that look rounded: {max(doubtful):,} of {len(numbers):,}. If they were "
            f"ever saved as numbers, they will miss their people or match others. {_REMEDY}"
        )


def _long_numbers(cells: pl.Series) -> pl.Series:
    """The distinct numbers too long for a spreadsheet, as plain digits."""
    numbers = cells.filter((cells.str.len_bytes() > _KEPT_DIGITS) & cells.str.contains(r"^[\s'’+\-.,0-9]+$"))
    numbers = numbers.str.replace(r"[.,]0{1,2}\s*$", "").str.strip_chars().str.strip_chars_start("'+-")
    grouped = r"^(?:[0-9]+|[0-9]{1,4}(?:[\s'’.,][0-9]{3})+|[0-9]{4}(?:[\s-][0-9]{4})+)$"
    digits = numbers.filter(numbers.str.contains(grouped)).str.replace_all("[^0-9]", "").str.strip_chars_start("0")
    return digits.filter(digits.str.len_bytes().is_between(_KEPT_DIGITS + 1, _LONGEST)).unique()


def _zeros_after(numbers: pl.Series, kept: int) -> tuple[int, float]:
    ends = numbers.str.slice(kept)
    ends = ends.filter(ends != "")
    return _surprise(ends.str.strip_chars("0") == "", 0.1 ** ends.str.len_bytes().cast(pl.Float64).to_numpy())


def _floats(numbers: pl.Series) -> tuple[int, float]:
    """Past 2^53, only some whole numbers are floats."""
    values = numbers.cast(pl.Int128, strict=False).drop_nulls()
    values = values.filter(values > 2**53)
    floats = values.cast(pl.Float64)
    return _surprise(floats.cast(pl.Int128, strict=False) == values, 1 / np.spacing(floats.to_numpy()))


def _surprise(signs: pl.Series, chances: NDArray[np.float64]) -> tuple[int, float]:
    """How many IDs show a sign of rounding, and Chernoff's bound on the chance that so many would by accident."""
    count, total, expected = int(signs.sum()), len(signs), float(chances.sum())
    if count <= expected:
        return count, 1
    rest = (total - count) * math.log((total - expected) / (total - count)) if count < total else 0
    return count, math.exp(count * math.log(expected / count) + rest)
