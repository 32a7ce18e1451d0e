"""The plain form of a cell's text, on which numbers, dates and categories are all read."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushfit.io.keys import MISSING, PADDING

_TIDY = "^[!-~]+(?: [!-~]+)*$"  # Printable ASCII with single spaces, which needs only its letter case changed.
# With a larger share of different values, finding the repeats takes longer than reading them again.
_MOSTLY_DIFFERENT = 0.8
_FEW_VALUES = 1000  # With so many rows for each value, Polars groups them more quickly than they can be sorted.


def trimmed(cells: pl.Series) -> pl.Series:
    """Cells without their padding, and null where nothing is left."""
    return empty_as_null(cells.str.strip_chars(PADDING))


def empty_as_null(cells: pl.Series) -> pl.Series:
    return cells.set(cells == "", None)


def folded(cells: pl.Series) -> pl.Series:
    """Cells in NFKC and one letter case, with single spaces."""
    return amended(cells, ~cells.str.contains(_TIDY), _tidied).str.to_lowercase()


def _tidied(cells: pl.Series) -> pl.Series:
    if cells.str.contains(r"[^\x00-\x7f]").any():  # These slow steps would change no ASCII cell's result.
        cells = (
            cells.str.replace_all("([0-9])([⁰¹²³⁴-⁹])", "${1}^${2}")  # or NFKC would turn 10² into 102
            .str.normalize("NFKC")
            .str.to_uppercase()  # by way of capitals, ß meets ss
        )
    return cells.str.replace_all(r"\s{2,}|[\s&&[^ ]]", " ").str.strip_chars(PADDING)


def plain(cells: pl.Series) -> pl.Series:
    """Folded cells, and null for those that say that the value is missing."""
    text = folded(cells)
    return text.set(text.is_in(MISSING), None)


@lru_cache(maxsize=4096)  # A wide table's names are looked up again and again.
def fold_name(name: str) -> str:
    """A column's name, apart from letter case, Unicode form and spacing."""
    return folded(pl.Series([name.encode(errors="replace").decode()], dtype=pl.String)).item()


def amended(cells: pl.Series, which: pl.Series, change: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Cells with a slow `change` made to some. Telling which need it is much quicker than trying it on all."""
    if not which.any():
        return cells
    places = which.arg_true()
    return cells.clone().scatter(places, change(cells.gather(places)))


def factorise(cells: pl.Series) -> tuple[pl.Series, NDArray[np.unsignedinteger]]:
    """A column's different values in the order in which they appear, and each row's index among them."""
    rows = np.arange(len(cells), dtype=np.uint32)
    has_few_values = cells.approx_n_unique() * _FEW_VALUES < len(cells)  # type: ignore[operator]
    if has_few_values or (firsts := _firsts_by_hash(cells, rows)) is None:
        numbered = cells.to_frame("value").with_row_index()
        firsts = numbered.select(pl.col("index").first().over("value")).to_series().to_numpy()
    is_first = firsts == rows
    values = cells.alias("value").filter(is_first)
    return values, (np.cumsum(is_first, dtype=np.min_scalar_type(len(values))) - 1).take(firsts)


def _firsts_by_hash(cells: pl.Series, rows: NDArray[np.uint32]) -> NDArray[np.uint32] | None:
    """For each row the first with its value, or None if two values' hashes collide.

    Sorting numbers is quicker than grouping many texts. Each is a hash with its row's index in the low bits.
    """
    bits = len(cells).bit_length()
    packed = cells.hash().to_numpy() >> bits << bits | rows
    packed.sort()
    hashes = packed >> bits
    if not len(later := np.flatnonzero(hashes[1:] == hashes[:-1]) + 1):
        return rows
    order = (packed & (2**bits - 1)).astype(np.uint32)
    starts = rows.copy()
    starts[later] = 0
    firsts = np.empty_like(rows)
    firsts[order] = order[np.maximum.accumulate(starts)]
    return firsts if cells.gather(firsts).equals(cells) else None


def is_mostly_different(cells: pl.Series) -> bool:
    """Whether few cells repeat another. It is an estimate, on which only speed may depend."""
    return bool(cells.approx_n_unique() > _MOSTLY_DIFFERENT * len(cells))  # type: ignore[operator]


def per_distinct(cells: pl.Series, read: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply `read`, which must treat each cell alone, without reading a common text again. Null stays null."""
    text = cells.cast(pl.String).alias("cell")
    filled = text.drop_nulls()
    if is_mostly_different(filled):
        results = read(filled)
    else:
        distinct, codes = factorise(filled)
        results = read(distinct).gather(codes)
    if text.has_nulls():
        results = results.gather((text.is_not_null().cum_sum().cast(pl.Int64) - 1).set(text.is_null(), None))
    return results.alias(cells.name)


def names_of(names: str | Iterable[Any] | None) -> list[str]:
    """An option's names as a list, whether it gave one string, several or None."""
    return [names] if isinstance(names, str) else [str(name) for name in (() if names is None else names)]
