"""What the text of a cell means: a category, a number, a date or an identifier.

Privacy claim: apart from `identity_format`, each cell's result depends only on that cell and on the arguments, and no
content makes a function raise or warn. So adding a row changes no other row's values, provided that the arguments
are public or were learned with noise.
"""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal

import numpy as np
import polars as pl

from hushfit.io.dates import read_dates, read_numeric_dates
from hushfit.io.numbers import are_simple, canonical_numbers, read_numbers, write_numbers
from hushfit.io.text import amended, is_mostly_different, per_distinct, plain, trimmed

Kind = Literal["number", "date", "category", "identifier", "empty"]
DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]


class Shape(IntEnum):
    """The public list of what a cell can look like. Each cell has exactly one shape."""

    MISSING = 0
    INTEGER = 1  # 0, and from 100 on
    SMALL_INTEGER = 2  # from 1 to 99
    DECIMAL_POINT = 3  # 1.5 and 1,234.5
    DECIMAL_COMMA = 4  # 1,5 and 1.234,5
    AMBIGUOUS_POINT = 5  # 1.234
    AMBIGUOUS_COMMA = 6  # 1,234
    DATE = 7
    DATE_DAY_FIRST = 8
    DATE_MONTH_FIRST = 9
    DATE_AMBIGUOUS = 10
    EMAIL = 11
    PHONE = 12
    ID_NUMBER = 13
    TEXT = 14


INTEGERS = [Shape.INTEGER, Shape.SMALL_INTEGER]


@dataclass(frozen=True)
class ColumnFormat:
    """How to read a column. `decimal` and `date_order` settle only the cells that could be read both ways."""

    kind: Kind
    decimal: DecimalMark = "."
    date_order: DateOrder = "dmy"


_SHAPE_OF_MARK = {
    "": Shape.INTEGER,
    ".": Shape.DECIMAL_POINT,
    ",": Shape.DECIMAL_COMMA,
    ".?": Shape.AMBIGUOUS_POINT,
    ",?": Shape.AMBIGUOUS_COMMA,
}
_EMAIL = r"[^@ ]+@[^@ ]+\.[^@ .]{2,}"
_PHONES = (
    r"\+[0-9](?:[ ()-]{0,2}[0-9]){7,14}",
    r"(?:\+?1[ .-]|001-)?(?:\([0-9]{3}\) ?|[0-9]{3}[ .-])[0-9]{3}[ .-][0-9]{4}(?: ?(?:x|ext\.?) ?[0-9]+)?",
    r"1[3-9][0-9][ -]?[0-9]{4}[ -]?[0-9]{4}",  # mainland mobile
    r"\(?0[1-9](?:[ )/-]{0,2}[0-9]){8,10}",  # with a trunk prefix
)
_ID_NUMBERS = (
    r"[0-9]{13,}|[0-9]{17}x",  # cards and mainland resident IDs
    r"[0-9]{4}(?:[ -][0-9]{4,6}){2,3}(?:[ -][0-9]{1,3})?",
    r"[0-9]{3}-[0-9]{2}-[0-9]{4}",  # SSN
    r"[a-z]{2}[0-9]{2} ?[a-z0-9]{4}(?: ?[0-9]){4}(?: ?[a-z0-9]){3,22}",  # IBAN
    r"\{?[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?",  # UUID
)
_ONLY_A_NUMBER = r"^-?(?:[0-9]{1,9}|[0-9]+\.[0-9]+)$"  # No date and no identifier is written so.
# The share of its filled cells that a column needs to be numbers or dates; the rest then count as missing.
_MOSTLY = 0.7
# Among this many true decimals, some would almost surely have lost a final zero and so shown their mark.
_ENOUGH_TO_OVERRULE = 50
# Among this many thousands and some small integers, there would be hundreds too.
_ENOUGH_FOR_A_GAP = 10


def category_keys(cells: pl.Series) -> pl.Series:
    """One key for all spellings of a category or of a person's ID, and null for a missing value."""
    return per_distinct(cells, lambda distinct: _category_keys(plain(distinct)))


def _category_keys(text: pl.Series) -> pl.Series:
    if text.null_count() == len(text):
        return text
    text = amended(text, text.str.ends_with("."), lambda each: each.str.replace(r"([^. ])\.$", "${1}"))
    return canonical_numbers(text)


def spellings(cells: pl.Series) -> pl.Series:
    """Cells as written, trimmed, and null for a missing value."""
    return per_distinct(cells, lambda distinct: trimmed(distinct).set(plain(distinct).is_null(), None))


def shapes(cells: pl.Series) -> np.ndarray:
    """The `Shape` of each cell."""
    return per_distinct(cells, _shapes).fill_null(Shape.MISSING.value).to_numpy()


def _shapes(cells: pl.Series) -> pl.Series:
    return pl.Series(CellReadings.of(cells).shapes, dtype=pl.Int64)


@dataclass(frozen=True)
class CellReadings:
    """Plain cells, and all the ways to read them. `other` has those that could be something besides a number."""

    text: pl.Series
    numbers: pl.DataFrame
    other: pl.Series
    day_first: np.ndarray
    month_first: np.ndarray

    @classmethod
    def of(cls, cells: pl.Series, *, for_ledger: bool = False) -> "CellReadings":
        text = cells if are_simple(cells) else plain(cells)
        other = text.set(text.str.contains(_ONLY_A_NUMBER), None)
        return cls(text, read_numbers(text, for_ledger=for_ledger), other, *read_dates(other))

    @classmethod
    def for_ledger(cls, cells: pl.Series) -> "CellReadings":
        """The readings that ledgers know tables by, which can't change. In them `$(5.00)` and `$ -` are text."""
        return cls.of(cells, for_ledger=True)

    @property
    def shapes(self) -> np.ndarray:
        marks = self.numbers["mark"]
        shapes = np.full(len(marks), Shape.TEXT, dtype=np.int8)
        # Of the shapes that fit a cell, it gets the last.
        for mark, shape in _SHAPE_OF_MARK.items():
            shapes[marks.eq_missing(mark).to_numpy()] = shape
        size = np.abs(self.numbers["point"].to_numpy())
        shapes[(shapes == Shape.INTEGER) & (size > 0) & (size < 100)] = Shape.SMALL_INTEGER
        if len(places := _fitting(self.other, _EMAIL, *_ID_NUMBERS, *_PHONES)):
            identifiers = self.other.gather(places)
            shapes[places] = Shape.PHONE
            shapes[places[_fitting(identifiers, *_ID_NUMBERS)]] = Shape.ID_NUMBER
            shapes[places[_fitting(identifiers, _EMAIL)]] = Shape.EMAIL
        shapes[np.isfinite(self.month_first)] = Shape.DATE_MONTH_FIRST
        shapes[np.isfinite(self.day_first)] = Shape.DATE_DAY_FIRST
        shapes[np.isfinite(self.day_first + self.month_first)] = Shape.DATE_AMBIGUOUS
        shapes[self.day_first == self.month_first] = Shape.DATE
        shapes[self.text.is_null().to_numpy()] = Shape.MISSING
        return shapes

    def identity_counts(self, repeats: np.ndarray | None = None) -> np.ndarray:
        """The counts that `identity_format` reads, if each cell stands for so many rows. They add up over parts."""
        # Only an identifier that could pass for a number has to be told from text.
        shapes = replace(self, other=self.other.set(self.numbers["mark"].is_null(), None)).shapes
        # Ledgers hold keys that were made with any integer as a sign of grouping, and must go on knowing their tables.
        shapes[shapes == Shape.SMALL_INTEGER] = Shape.INTEGER
        return np.bincount(shapes, repeats, len(Shape))

    def identities(self, column: ColumnFormat) -> pl.Series:
        """One text for each cell that stays the same when the table is saved by another program.

        `column` is the `identity_format`. Ledgers hold hashes of these texts, so they can never change.
        """
        numbers = self.numbers["point" if column.decimal == "." else "comma"].to_numpy()
        is_number = np.abs(numbers) < 2**53  # More digits survive only as text.
        days = _in_order(self.day_first, self.month_first, column.date_order)
        is_date = ~is_number & ~np.isnan(days)
        keys = _category_keys(self.text.set(pl.Series(is_number | is_date), None))
        if is_number.any():
            numbers = numbers[is_number]
            rounded = np.where(numbers == np.floor(numbers), numbers, numbers.astype(np.float32))
            # Adding zero turns -0 into 0.
            keys = keys.scatter(np.flatnonzero(is_number), write_numbers(pl.Series(rounded + 0.0)))
        if is_date.any():
            seconds = pl.Series(np.round(days[is_date] * 86400).astype(np.int64))
            keys = keys.scatter(np.flatnonzero(is_date), "@" + seconds.cast(pl.String))
        return keys


def _fitting(text: pl.Series, *patterns: str) -> np.ndarray:
    if text.null_count() == len(text):
        return np.zeros(0, dtype=np.intp)
    return text.str.contains(f"^(?:{'|'.join(patterns)})$").arg_true().to_numpy()


def count_shapes(cells: pl.Series) -> np.ndarray:
    """How many cells have each `Shape`. The counts are exact, so they are for the operator until noise is added."""
    text = cells.cast(pl.String).alias("cell")
    distinct, repeats = (text, None) if is_mostly_different(text) else text.value_counts()
    return np.bincount(CellReadings.of(distinct).shapes, repeats, len(Shape)).astype(np.intp)


def guess_format(
    counts: np.ndarray, noise: float = 0.0, default: ColumnFormat | None = None, separator: str | None = None
) -> ColumnFormat:
    """A column's format from its count of each `Shape`, exact or with Gaussian noise of deviation `noise`.

    It sees nothing but the counts and the file's separator, so it is post-processing. `default` gives the decimal mark
    and the date order where the counts hold no evidence.
    """
    counts = np.asarray(counts)
    seen = np.where(counts > 3 * noise, counts, 0)
    if counts[INTEGERS].sum() > 3 * math.sqrt(2) * noise:  # together they may show where neither does alone
        seen[INTEGERS] = np.maximum(counts[INTEGERS], 0)
    fallback = default or ColumnFormat("empty")

    decimal = fallback.decimal
    points = seen[Shape.AMBIGUOUS_POINT]
    commas = seen[Shape.AMBIGUOUS_COMMA]
    if seen[Shape.DECIMAL_POINT] != seen[Shape.DECIMAL_COMMA]:
        decimal = "." if seen[Shape.DECIMAL_POINT] > seen[Shape.DECIMAL_COMMA] else ","
    elif seen[INTEGERS].any() and abs(points - commas) >= (_ENOUGH_TO_OVERRULE if default else 1):
        decimal = _decimal_beside_integers(seen, 3 * noise, separator)
    elif separator == ";" and commas > points:
        decimal = ","  # which is why the file doesn't separate by commas

    order = fallback.date_order
    if seen[Shape.DATE_DAY_FIRST] != seen[Shape.DATE_MONTH_FIRST]:
        order = "dmy" if seen[Shape.DATE_DAY_FIRST] > seen[Shape.DATE_MONTH_FIRST] else "mdy"
    return ColumnFormat(_kind(seen), decimal, order)


def _decimal_beside_integers(seen: np.ndarray, hidden: float, separator: str | None) -> DecimalMark:
    """The decimal mark that a column's integers suggest. Counts up to `hidden` may be noise.

    Beside 950 the mark in 1.015 groups thousands, and beside 1 it doesn't.
    """
    points = seen[Shape.AMBIGUOUS_POINT]
    commas = seen[Shape.AMBIGUOUS_COMMA]
    mark: DecimalMark = "." if points > commas else ","
    other: DecimalMark = "," if points > commas else "."
    if mark == "." and separator == ",":
        return mark  # where points group thousands, commas are decimal marks and don't separate cells
    # Beside small integers, a few large ones are more likely codes such as 999.
    least = max(hidden, max(points, commas) / 10) if seen[Shape.SMALL_INTEGER] > seen[Shape.INTEGER] else 0
    if seen[Shape.INTEGER] > least:
        return other
    if max(points, commas) >= max(_ENOUGH_FOR_A_GAP, 2 * hidden):
        return mark
    return "," if separator == ";" else "."


def _kind(seen: np.ndarray) -> Kind:
    numbers = seen[Shape.INTEGER : Shape.DATE].sum()
    dates = seen[Shape.DATE : Shape.EMAIL].sum()
    identifiers = seen[Shape.EMAIL : Shape.TEXT].sum()
    filled = numbers + dates + identifiers + seen[Shape.TEXT]
    if not filled:
        return "empty"
    if 2 * identifiers >= filled:
        return "identifier"
    # Some large amounts look like phone or card numbers.
    if numbers >= _MOSTLY * (filled - identifiers):
        return "number"
    return "date" if dates >= _MOSTLY * filled else "category"


def parse_numbers(cells: pl.Series, decimal: DecimalMark) -> np.ndarray:
    """Each cell's finite value, or NaN. Only a cell like 1.234 or 1,234 is read by `decimal`."""
    if decimal == "." and are_simple(cells):
        return cells.cast(pl.Float64).to_numpy(writable=True)
    return per_distinct(cells, lambda distinct: _numbers(distinct, decimal)).to_numpy(writable=True)


def _numbers(cells: pl.Series, decimal: DecimalMark) -> pl.Series:
    return read_numbers(plain(cells))["point" if decimal == "." else "comma"]


def parse_dates(cells: pl.Series, order: DateOrder, *, numeric: bool = False) -> np.ndarray:
    """Each cell as days since 1970, or NaN. Only a cell that is a date both ways is read by `order`.

    `numeric` is for a column that is known to hold dates, in which a spreadsheet's serial day is one too.
    """

    def read(distinct: pl.Series) -> pl.Series:
        days = _in_order(*read_dates(text := plain(distinct)), order)
        return pl.Series(np.where(np.isnan(days), read_numeric_dates(text), days) if numeric else days)

    return per_distinct(cells, read).to_numpy(writable=True)


def _in_order(day_first: np.ndarray, month_first: np.ndarray, order: DateOrder) -> np.ndarray:
    preferred, other = (day_first, month_first) if order == "dmy" else (month_first, day_first)
    return np.where(np.isnan(preferred), other, preferred)


def identity_format(counts: np.ndarray) -> ColumnFormat:
    """The decimal mark and the date order in which a column with these `identity_counts` is recognised.

    Not private: the whole column decides them. They are for recognising a table on the operator's side, and nothing
    released may depend on them.
    """
    return replace(guess_format(counts), kind="identifier")
