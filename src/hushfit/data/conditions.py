"""Conditions on rows, such as `age >= 18`: parsing one, which rows meet it, and whether it may be published."""

import datetime
import itertools
import math
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushfit.data.consent import NO, YES
from hushfit.errors import InputError
from hushfit.io.booleans import keys_meaning
from hushfit.io.cells import category_keys, parse_dates, parse_numbers
from hushfit.io.numbers import is_accounting
from hushfit.io.table import Table
from hushfit.io.text import fold_name, plain
from hushfit.parts import Part, Parts
from hushfit.parts.part import side
from hushfit.table_model.encoding import Floats
from hushfit.table_model.identifiers import Hint, hint_for, names_people
from hushfit.table_model.schema import Column, Schema

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?P<time>[T ][0-9]{2}:[0-9]{2}[0-9:.+Z-]*)?")
_IDENTIFYING = (Hint.PERSON_KEY, Hint.CONTACT, Hint.FULL_NAME, Hint.DETAIL)
_DAY = 86_400_000  # Times are compared in whole milliseconds.

_TWO_READINGS = {
    "date": ("01/02/2024", 'date_order = "dmy" or "mdy"'),
    "number": ("1,234 or 1.234", 'decimal = "." or ","'),
}

_MEETS = side("meets")
_APPLIES = side("applies")
_IN_DOUBT = side("in doubt")
# For each row or for all: whether it meets a condition, whether that applies to it, and whether its reading matters.
_Marks = tuple[NDArray[np.bool_], NDArray[np.bool_] | bool, NDArray[np.bool_] | bool]

Clause = tuple[str, str, tuple[str, ...]]  # column, operator, values

_LONGEST = 10_000
_SYNONYMS = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
_OPERATOR = re.compile(r"(?i)==|!=|<>|<=|>=|[=<>≠≤≥]|(?<=\s)(?:is\s+(?:not\s+)?missing\b|(?:not\s+)?in(?=\s*[(\[（]))")
# A quote inside quotes is doubled, as in SQL and CSV.
_QUOTED = re.compile(r"""\s*(?:"((?:[^"]|"")*)"|'((?:[^']|'')*)'|`((?:[^`]|``)*)`|“([^”]*)”|‘([^’]*)’)\s*""")
_JOINT = r"\s*+(?:\Z|(?<=[\s)\]）\"'])(?P<more>and(?:\s+|\Z)))"
_END = re.compile(rf"(?i){_JOINT}")
_LISTS = {
    opening: re.compile(rf"(?i)(?P<comma>[,，、])|{re.escape(closing)}{_JOINT}")
    for opening, closing in ("()", "[]", "（）")
}
_ALTERNATIVE = re.compile(r"(?i)(?<=\S)\s+or\b|(?<=[)\]\"'])or\b|^\s*or\s+\S|\||或")
# Signs that what looks like one value is more: `a, b`, `a & b` or `a sex = f`.
_RUNS_ON = re.compile(r"(?i)[&;且]|[^=<>≤≥][=<>≠≤≥]|(?<![0-9])[,，、]|[,，、](?![0-9])|^[\"'`“‘]|\sand\s|^not\s|^=")
_PLAIN = re.compile(r"(?i)(?!(?:and|or|not|in|is)\Z)(?!.*[或且])[\w.:+/-]+")


@dataclass(frozen=True)
class Condition:
    """One test on a column, such as `age >= 18`.

    `column` is spelt as in the table. `operator` is =, !=, <, <=, >, >=, (not) in or is (not) missing.
    """

    column: str
    operator: str
    values: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """The spelling that is published. It parses back to this condition."""
        return write_clause(self.column, self.operator, self.values)

    def marking(self, parts: Parts, schema: Schema, is_first: bool = True) -> Parts:
        """The rows, with a mark on those that meet this condition and, unless it `is_first`, the earlier ones.

        A cell that is missing, or can't be ordered, fails every comparison.

        Privacy claim: if this returns, each row's mark depends only on its own cells, the conditions and `schema`,
        which must be public. No format is guessed from other rows. Refusals are exact, and for the operator alone.
        """
        name = parts.header.column(self.column)
        said = (column for column in schema.columns if fold_name(column.name) == fold_name(self.column))
        declared = next(said, Column(name=self.column))

        def mark(part: Part) -> pl.DataFrame:
            marks = self._in_order(part[name], declared) if self.operator in _ORDERS else self._by_key(part[name])
            holds, applies, in_doubt = np.broadcast_arrays(*marks)
            return pl.DataFrame(
                {_MEETS: holds & (is_first or meets(part)), _APPLIES: applies.copy(), _IN_DOUBT: in_doubt.copy()}
            )

        marked = parts.with_columns(mark)
        if not any(marked.map(lambda part: part[_APPLIES].any())):
            raise self._applies_to_none()
        if row := marked.first_row(lambda part: part[_IN_DOUBT].to_numpy()):
            raise self._in_doubt(row)
        return marked

    def is_newly_read(self, cells: pl.Series) -> NDArray[np.bool_]:
        """The cells that release 0.1.0 judged otherwise: amounts in Accounting format, and `1` for `true`."""
        if self.operator in _ORDERS:
            return is_accounting(plain(cells)).to_numpy()
        respelt = set(keys_meaning(*self.values)) - set(_keys(self.values))
        return category_keys(cells).is_in(list(respelt)).fill_null(False).to_numpy()

    def _by_key(self, cells: pl.Series) -> _Marks:
        keys = category_keys(cells)
        filled = keys.is_not_null().to_numpy()
        if not self.values:
            return ~filled if self.operator == "is missing" else filled, True, False
        named = keys.is_in(keys_meaning(*self.values)).fill_null(False).to_numpy()
        return (named, True, False) if self.operator in ("=", "in") else (filled & ~named, named, False)

    def _in_order(self, cells: pl.Series, declared: Column) -> _Marks:
        if date := _DATE.fullmatch(self.values[0]):
            # A day stands for all of it, so noon on 30 June is <= 2024-06-30.
            step = 1 if date["time"] else _DAY
            limit = _milliseconds(parse_dates(pl.Series(self.values), "dmy"))[0] // step
            readings = [
                np.floor(_milliseconds(parse_dates(cells, order, numeric=True)) / step)
                for order in ("dmy", "mdy")
                if declared.date_order in (order, "ymd", None)
            ]
        else:
            limit = float(self.values[0])
            readings = [parse_numbers(cells, mark) for mark in (".", ",") if declared.decimal in (mark, None)]
        first, last = (_ORDERS[self.operator](readings[index], limit) for index in (0, -1))
        return first, ~np.isnan(readings[0]), first != last

    @property
    def _kind(self) -> str:
        return "date" if _DATE.fullmatch(self.values[0]) else "number"

    def _applies_to_none(self) -> InputError:
        if self.operator not in _ORDERS:
            return InputError(
                f"No row has a value that {self.text!r} leaves out. Check its spelling, or remove the condition. "
                "Nothing was charged."
            )
        return InputError(
            f"No cell of {self.column!r} is a {self._kind}, so none can meet {self.text!r}. Compare numbers with a "
            "number and dates with a date like 2024-07-01, or list categories with `in (a, b)`. Nothing was charged."
        )

    def _in_doubt(self, row: int) -> InputError:
        like, remedy = _TWO_READINGS[self._kind]
        return InputError(
            f"{self.column!r} has {self._kind}s written like {like}, and whether they meet {self.text!r} depends on "
            f"how they are read (the first is row {row:,} of the data). Declare the column's {remedy} "
            "in a schema, or write it like 2024-01-31 or 1234.5. Nothing was charged."
        )


def meets(part: Part) -> NDArray[np.bool_]:
    """The marks that `Condition.marking` made."""
    return part[_MEETS].to_numpy()


def parse_conditions(texts: Sequence[str], table: Table) -> list[Condition]:
    """The conditions that must all hold. A text may join several with `and`. Reads the header and no cell."""
    texts = [texts] if isinstance(texts, str) else texts
    return list(dict.fromkeys(_checked(Condition(*clause)) for text in texts for clause in read_clauses(text, table)))


def check_publishable(condition: Condition, unit_column: str | None) -> None:
    """Refuses a condition whose text could name a person, going by its column's name."""
    name = condition.column
    is_unit = unit_column is not None and fold_name(unit_column) == fold_name(name)
    # `student = yes` and `telephone = no` name nobody, but `patient = 1` may.
    only_answers = all(key in (*YES, *NO) and not key.isdigit() for key in _keys(condition.values))
    identifies = (hint_for(name) in _IDENTIFYING or names_people(name)) and not only_answers
    if condition.values and (is_unit or identifies):
        raise InputError(
            f"Conditions are published with the model, and a value of {name!r} could name a person. Remove those "
            "rows from the file, or mark them in a column of their own and use that. Nothing was charged."
        )


def _checked(condition: Condition) -> Condition:
    if None in _keys(condition.values):
        raise InputError(
            f"{condition.text!r} compares with a missing value, which nothing equals. Use `is missing` or "
            "`is not missing`."
        )
    if condition.operator in _ORDERS and not _has_order(condition.values[0]):
        raise InputError(
            f"{condition.text!r} needs a number like 1234.5 or a date like 2024-07-01 after the {condition.operator}. "
            "For categories, use = or `in (a, b)`."
        )
    return condition


def _has_order(value: str) -> bool:
    if not _DATE.fullmatch(value):
        return bool(_NUMBER.fullmatch(value)) and math.isfinite(float(value))
    try:
        datetime.datetime.fromisoformat(value)
    except ValueError:
        return False
    return bool(np.isfinite(parse_dates(pl.Series([value]), "dmy")[0]))


def _milliseconds(days: Floats) -> Floats:
    return np.round(days * _DAY)


def _keys(values: Sequence[str]) -> list[str]:
    return category_keys(pl.Series(values, dtype=pl.String)).to_list()


def read_clauses(text: str, table: Table) -> Iterator[Clause]:
    """Parses a text into its clauses, which `and` joins."""
    if not isinstance(text, str) or len(text) > _LONGEST:
        raise InputError(f"A condition is text such as 'age >= 18', of at most {_LONGEST:,} characters.")
    text = text.encode(errors="replace").decode().strip()
    position = 0
    more = True
    while more:
        column, sign = _column(text, position, table)
        written = " ".join(sign[0].lower().split())
        operator = _SYNONYMS.get(written, written)
        values, end = _values(text, sign.end(), operator)
        yield column, operator, tuple(values)
        position = end.end()
        more = bool(end["more"])


def write_clause(column: str, operator: str, values: Sequence[str]) -> str:
    name = _written(column)
    listed = ", ".join(map(_written, values))
    return f"{name} {operator} ({listed})" if operator in ("in", "not in") else f"{name} {operator} {listed}".rstrip()


def _written(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else '"' + text.replace('"', '""') + '"'


def _unquoted(quoted: re.Match[str]) -> str:
    assert quoted.lastindex
    quote = quoted[0].lstrip()[0]
    return quoted[quoted.lastindex].replace(quote * 2, quote)


def _column(text: str, start: int, table: Table) -> tuple[str, re.Match[str]]:
    """The column that a clause starts with, and its operator.

    A name may hold an operator, so the header decides where it ends. The longest name wins.
    """
    if (quoted := _QUOTED.match(text, start)) and (sign := _OPERATOR.match(text, quoted.end())):
        return table.column(_unquoted(quoted)), sign
    names = {fold_name(name) for name in table.cells.columns}
    # Trying every later operator as the name's end would be quadratic in the number of clauses.
    most_in_a_name = max((len(_OPERATOR.findall(name)) for name in names), default=0)
    signs = list(itertools.islice(_OPERATOR.finditer(text, start), most_in_a_name + 2))
    if not signs or not text[start:].strip():
        raise _unreadable(
            text,
            "Write a column, then =, !=, <, <=, > or >= and a value; or `in (a, b)`, `not in (a, b)`, `is missing` or "
            "`is not missing`. Put a value that holds `and` in quotes.",
        )
    sign = next((sign for sign in reversed(signs) if fold_name(text[start : sign.start()]) in names), signs[0])
    return table.column(text[start : sign.start()].strip()), sign


def _values(text: str, start: int, operator: str) -> tuple[list[str], re.Match[str]]:
    if operator.endswith("missing"):
        return [], _next(text, start, _END)
    if operator not in ("in", "not in"):
        if operator == "=" and re.match(r"[<>]\s", text[start:]):
            raise _unreadable(text, "Write <= or >=, or put the value in quotes.")
        value, end = _value(text, start, _END)
        return [value], end
    start = len(text) - len(text[start:].lstrip())
    ending = _LISTS[text[start]]
    value, end = _value(text, start + 1, ending)
    values = [value]
    while end["comma"]:
        value, end = _value(text, end.end(), ending)
        values.append(value)
    return values, end


def _value(text: str, start: int, ending: re.Pattern[str]) -> tuple[str, re.Match[str]]:
    if quoted := _QUOTED.match(text, start):
        return _unquoted(quoted), _next(text, quoted.end(), ending)
    end = ending.search(text, start)
    value = text[start : end.start() if end else None].strip()
    _refuse_alternative(text, value)
    if end is None:
        raise _unreadable(text, "End its list with a closing bracket.")
    if not value:
        raise _unreadable(text, "A value is left out. For empty cells, write `is missing`.")
    if _RUNS_ON.search(value):
        raise _unreadable(
            text, f"If {value!r} is one value, put it in quotes. Join conditions with `and`; list values `in (a, b)`."
        )
    return value, end


def _next(text: str, start: int, ending: re.Pattern[str]) -> re.Match[str]:
    if end := ending.match(text, start):
        return end
    _refuse_alternative(text, text[start:])
    raise _unreadable(text, "Close each quote and list, and join conditions with `and`.")


def _refuse_alternative(text: str, part: str) -> None:
    if _ALTERNATIVE.search(part):
        raise _unreadable(text, "There is no `or`: list values as `in (a, b)`, and put one that holds `or` in quotes.")


def _unreadable(text: str, remedy: str) -> InputError:
    return InputError(f"The condition {text!r} can't be read. {remedy}")
