"""Grouping codes, such as diagnoses and postcodes, by how they begin. A cell's group depends on that cell alone."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from hushfit.errors import InputError
from hushfit.io.cells import category_keys
from hushfit.io.keys import ETC, LONGEST_PREFIX, WHOLE_DIGITS
from hushfit.io.text import fold_name, per_distinct, plain
from hushfit.option_names import either


def keys_of(cells: pl.Series, prefix: int | None) -> pl.Series:
    """What cells are compared by: their group if there's a prefix, else their category. Null for a missing value."""
    return category_keys(cells) if prefix is None else per_distinct(cells, lambda distinct: _groups(distinct, prefix))


def _groups(cells: pl.Series, prefix: int) -> pl.Series:
    # Whether a sigma is final depends on what follows it, which is cut off.
    code = pl.col("cell").str.replace("(?s) .*", "").str.replace_many([",", "ς"], [".", "σ"])
    whole = code.str.extract("^([0-9]*)").str.pad_start(min(prefix, WHOLE_DIGITS), "0").str.slice(0, prefix)
    fraction = code.str.replace("^[0-9]*", "").str.replace_all(".", "", literal=True)
    fraction = fraction.str.slice(0, prefix - whole.str.len_chars()).str.strip_chars_end("0")
    group = (
        pl.when(code.str.contains("^[0-9.]*$"))
        .then((whole + "." + fraction).str.strip_chars_end("."))
        .otherwise(code.str.replace_all(".", "", literal=True).str.slice(0, prefix))
    )
    return plain(cells).to_frame("cell").select(group + ETC).to_series()


def parse_prefixes(items: Sequence[str] | Mapping[str, int]) -> dict[str, int]:
    """Each column's prefix, from texts like `diag_1=3` or from a mapping."""
    pairs = items.items() if isinstance(items, Mapping) else map(_pair, [items] if isinstance(items, str) else items)
    prefixes: dict[str, int] = {}
    seen: dict[str, int] = {}
    for name, given in pairs:
        length = int(given) if re.fullmatch("[0-9]{1,3}", str(given)) else 0
        if not 1 <= length <= LONGEST_PREFIX:
            example = either("--prefix diag_1=3 --prefix diag_2=3", "`prefix={'diag_1': 3, 'diag_2': 3}`")
            raise InputError(
                f"The prefix of {name!r} is how many characters to keep, from 1 to {LONGEST_PREFIX}, so it can't be "
                f"{given!r}. Give each column its own option, as in {example}."
            )
        if seen.setdefault(fold_name(str(name)), length) != length:
            raise InputError(f"--prefix gives {name!r} two lengths. Keep one.")
        prefixes[str(name)] = length
    return prefixes


def _pair(item: str) -> tuple[str, str]:
    name, _, length = str(item).rpartition("=")
    if not name.strip():
        raise InputError(f"--prefix takes a column and a length, as in --prefix diag_1=3, so it can't be {item!r}.")
    return name.strip(), length.strip()
