"""A phone's records as the table model's places and outcomes.

Privacy claim: a record's results depend on that record and the schema alone, and nothing that a record holds makes
these functions raise or warn. A value of the wrong type counts as missing.
"""

import datetime
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hushfit.io.keys import key_of, with_other_spellings
from hushfit.table_model.answers import EVENTS
from hushfit.table_model.description import DAYS, Described, DescribedColumn, as_days
from hushfit.table_model.encoding import Floats, column_places
from hushfit.table_model.texts import mentions, redactor_of

if TYPE_CHECKING:
    from hushfit.redact.redactor import Redacted

# A float for a number, an ISO date for a date, text for a category or a text column, and None where it is missing.
Record = Mapping[str, Any]


class Records:
    """The `Values` of some records."""

    def __init__(self, records: Sequence[Record], schema: Described) -> None:
        self._records = records
        self._schema = schema
        self._mentions: dict[str, dict[str, NDArray[np.bool_]]] = {}

    def __len__(self) -> int:
        return len(self._records)

    def places(self, column: DescribedColumn) -> Floats:
        return column_places(self, column)

    def numbers(self, column: DescribedColumn) -> Floats:
        read = _day if column.kind == "date" else _number
        return np.array([read(record.get(column.name)) for record in self._records], dtype=np.float64)

    def levels(self, column: DescribedColumn) -> Floats:
        if column.mention is not None:
            name, word = column.mention
            if all(isinstance(record.get(name), frozenset) for record in self._records):
                return np.array([word in record[name] for record in self._records], dtype=np.float64)
            if name not in self._mentions:
                self._mentions[name] = mentions([text or "" for text in self._texts(name)], name, self._schema)
            return self._mentions[name][word].astype(np.float64)
        known, other = column.level_of_key, len(column.keys)
        return self._by_key(column.name, lambda key: known.get(key, other), other + 1, column.prefix)

    def says(self, name: str, value: str) -> Floats:
        meant = with_other_spellings([key_of(value) or ""])
        return self._by_key(name, lambda key: key in meant, math.nan)

    def events(self, name: str) -> Floats:
        return self._by_key(name, lambda key: EVENTS.get(key, math.nan), math.nan)

    def _by_key(self, name: str, read: Callable[[str], float], missing: float, prefix: int | None = None) -> Floats:
        @cache
        def value_of(text: str | None) -> float:
            key = None if text is None else key_of(text, prefix)
            return missing if key is None else read(key)

        return np.array([value_of(text) for text in self._texts(name)], dtype=np.float64)

    def _texts(self, name: str) -> list[str | None]:
        return [_text(record.get(name)) for record in self._records]


def words_in(record: Record, name: str, schema: Described) -> frozenset[str]:
    """The words of one of its texts, which may stand in for that text. Finding them is the slow part of encoding."""
    found = mentions([_text(record.get(name)) or ""], name, schema)
    return frozenset(word for word in found if found[word][0])


def mask_text(text: str, name: str, schema: Described) -> "Redacted":
    """The value of the text column `name`, as a phone may store it."""
    return redactor_of(schema, name).redact(text, field=name)


def category_of(text: str, column: DescribedColumn) -> str | None:
    """The declared category that a text spells, if any."""
    level = column.level_of_key.get(key_of(text, column.prefix) or "")
    return None if level is None or column.categories is None else column.categories[level]


def _text(value: Any) -> str | None:
    """A value as a table's cell would spell it. An event or a coded category may be held as a number."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    return None if math.isnan(number := _number(value)) else np.format_float_positional(number, trim="-")


def _number(value: Any) -> float:
    if isinstance(value, float | np.floating | np.integer):
        return float(value) if math.isfinite(value) else math.nan
    return float(value) if isinstance(value, int) and value.bit_length() < 1000 else math.nan


def _day(value: Any) -> float:
    if not isinstance(value, str | datetime.date):
        return math.nan
    try:
        return float(min(max(as_days(str(value)[:10]), DAYS[0]), DAYS[1]))
    except ValueError:
        return math.nan
