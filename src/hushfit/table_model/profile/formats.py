"""Learning, with noise, how a column writes its values: its kind, decimal mark, date order and spellings."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import polars as pl

from hushfit.io.cells import INTEGERS, Shape, category_keys, guess_format
from hushfit.io.keys import BOOLEAN_WORDS
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy
from hushfit.table_model.queries.backend import ProfileBackend
from hushfit.table_model.queries.definitions import Shapes
from hushfit.table_model.schema import Column


def format_is_open(column: Column) -> bool:
    return column.kind is None or {"number": column.decimal, "date": column.date_order}.get(column.kind, "") is None


def learn_format(
    backend: ProfileBackend,
    column: Column,
    cost: PrivacyCost,
    *,
    may_identify: bool = False,
    otherwise: Literal["category", "number"] = "category",
) -> Column:
    """The column `with_format`, for `cost`."""
    noisy = backend.ask(Shapes(column=column.name), cost)
    return with_format(column, noisy, backend.separator, may_identify=may_identify, otherwise=otherwise)


def with_format(
    column: Column,
    noisy: Noisy,
    separator: str | None,
    *,
    may_identify: bool = False,
    otherwise: Literal["category", "number"] = "category",
    for_statistic: bool = False,
) -> Column:
    """The column with its kind and format filled in from one noisy histogram of its cells' shapes.

    If it `may_identify` people and seems to, it is dropped. If it holds neither numbers nor dates, its kind is
    `otherwise`. A statistic has just the one column, so `for_statistic` takes the commonest shape where none stands
    out, and wants more evidence for whole numbers, which would put the interval of a quantile off.
    """
    found = guess_format(noisy.values, noisy.deviation, separator=separator)
    kind = column.kind or found.kind
    if kind == "empty" and for_statistic:
        kind = guess_format(noisy.values, noisy.values[1:].max() / 3.001).kind
    if kind == "identifier" and may_identify:
        return column.dropped("a direct identifier: it holds email addresses, phone numbers or ID numbers")
    if kind == "date":
        in_doubt = noisy.values[Shape.DATE_DAY_FIRST : Shape.DATE_AMBIGUOUS + 1].max() > 3 * noisy.deviation
        return column.knowing(kind="date", date_order=found.date_order if in_doubt else "ymd")
    if kind != "number" and otherwise == "category":
        return column.knowing(kind="category")
    whole = column.whole_numbers
    if whole is None:
        whole = _surely_whole(noisy) if for_statistic else _mostly_whole(noisy, column.decimal or found.decimal)
    return column.knowing(kind="number", decimal=found.decimal, whole_numbers=whole)


def merge_spellings(counts: dict[str, float], keys: Iterable[str | None]) -> dict[str, float]:
    """Noisy counts with each key's spellings added up under its commonest. `counts` has the commonest first."""
    commonest: dict[str | None, str] = {}
    merged: dict[str, float] = defaultdict(float)
    for key, (spelling, count) in zip(keys, counts.items(), strict=True):
        merged[commonest.setdefault(key, spelling)] += count
    return merged


def merge_booleans(counts: dict[str, float]) -> dict[str, float]:
    """Noisy counts, commonest first, with 1 and 0 as true and false if such a word shows and no other number."""
    keys = category_keys(pl.Series(list(counts), dtype=pl.String)).fill_null("")
    numbers = keys.filter(keys.cast(pl.Float64, strict=False).is_not_null())
    if set(keys).isdisjoint(BOOLEAN_WORDS.values()) or not set(numbers) <= BOOLEAN_WORDS.keys():
        return counts
    spelt = dict(zip(keys, counts, strict=True))
    merged: dict[str, float] = defaultdict(float)
    for key, (name, count) in zip(keys, counts.items(), strict=True):
        word = BOOLEAN_WORDS.get(key)
        merged[spelt.get(word, word) if word else name] += count
    return dict(sorted(merged.items(), key=lambda item: -item[1]))


def _mostly_whole(shapes: Noisy, decimal: str) -> bool:
    ambiguous = Shape.AMBIGUOUS_POINT if decimal == "." else Shape.AMBIGUOUS_COMMA
    fractions = shapes.values[[Shape.DECIMAL_POINT, Shape.DECIMAL_COMMA, ambiguous]]
    return bool(fractions.max() < max(4 * shapes.deviation, 0.005 * shapes.values[INTEGERS].sum()))


def _surely_whole(shapes: Noisy) -> bool:
    integers = shapes.values[INTEGERS].sum()
    fractions = shapes.values[Shape.DECIMAL_POINT : Shape.DATE].max()
    return bool(integers > 10 * shapes.deviation and fractions < 3 * shapes.deviation)
