"""Frames, Parquet and spreadsheet cells as text. A value's text doesn't depend on the others in its column."""

import contextlib
import datetime
import decimal
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.io import limits
from hushfit.io.numbers import write_numbers
from hushfit.io.text import trimmed

# The years 1 to 9999, which are all that a date can be written in, as days since 1970.
_DAYS = (-719_162, 2_932_897)
_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """A frame with every cell as text."""
    return pl.DataFrame({column.name: _typed_text(column) for column in frame})


def polars_cells(frame: pl.DataFrame) -> tuple[list[str], list[pl.Series]]:
    """A Polars frame's names and columns, for `as_text`. Python objects can't be stored, so they become text now."""
    limits.check_size(0, frame.width)
    for name, dtype in frame.schema.items():
        if dtype.is_nested():
            raise _nested(f"Column {name!r}")
    return frame.columns, [_typed_text(column) if column.dtype == pl.Object else column for column in frame]


def pandas_cells(frame: Any) -> tuple[list[str], list[pl.Series]]:
    """A pandas frame's names and columns, for `as_text`: numbers as they are, and all else as text.

    It goes by way of NumPy, since Polars' own conversion needs pyarrow and guesses one type for a mixed column.
    """
    names = [" ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in frame.columns]
    columns = []
    for name, (_, column) in zip(names, frame.items(), strict=True):
        stored = getattr(column.dtype, "numpy_dtype", column.dtype)
        if isinstance(stored, np.dtype) and stored.kind in "biuf":
            numbers = pl.Series(column.to_numpy(dtype=stored, na_value=stored.type(0)))
            columns.append(numbers.set(pl.Series(column.isna().to_numpy()), None))
        else:
            values = np.where(column.isna().to_numpy(), np.array(None), column.to_numpy(dtype=object))
            columns.append(objects_text(values.tolist(), f"Column {name!r}"))
    return names, columns


def objects_text(values: Sequence[object], place: str) -> pl.Series:
    """Python values, of any mixture of types, as text. `place` names them in errors."""
    if set(map(type, values)) <= {str, type(None)}:
        with contextlib.suppress(UnicodeEncodeError):  # A lone surrogate is mended below.
            return _within_limit(trimmed(pl.Series(values, dtype=pl.String)), place)
    text = trimmed(pl.Series([_object_text(value, place) for value in values], dtype=pl.String))
    is_number = pl.Series(
        [isinstance(value, float | np.floating | decimal.Decimal) for value in values], dtype=pl.Boolean
    )
    return _within_limit(write_numbers(text).zip_with(is_number, text), place)


def _object_text(value: object, place: str) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():.6f}" if _DAYS[0] <= value.days < _DAYS[1] else None
    if isinstance(value, datetime.datetime) and not datetime.MINYEAR <= value.year <= datetime.MAXYEAR:
        return None  # pandas reaches further than Python
    if isinstance(value, list | tuple | set | dict | np.ndarray):
        raise _nested(place)
    return str(value)


def _typed_text(column: pl.Series) -> pl.Series:
    place = f"Column {column.name!r}"
    dtype = column.dtype
    if dtype.is_float() or dtype.is_decimal():
        return write_numbers(column)
    if dtype.is_temporal():
        column = _within_calendar(column)
    if dtype in (pl.Object, pl.Binary, pl.Duration):
        return objects_text(column.to_list(), place)
    return _within_limit(trimmed(column.cast(pl.String)), place)


def _within_calendar(column: pl.Series) -> pl.Series:
    """Times outside the calendar as missing. Exports write "never" as an integer on which Polars panics."""
    if isinstance(column.dtype, pl.Datetime | pl.Duration):
        ticks_a_day = 86_400 * _PER_SECOND[column.dtype.time_unit]
    else:
        ticks_a_day = 1 if column.dtype == pl.Date else 86_400 * _PER_SECOND["ns"]
    first, end = (0, 1) if column.dtype == pl.Time else _DAYS
    ticks = column.to_physical().cast(pl.Int64)
    fits = (ticks // ticks_a_day).is_between(first, end, "left") & ticks.is_between(-(2**63) + 2, 2**63 - 2)
    return pl.select(pl.when(fits).then(column)).to_series().alias(column.name)


def _within_limit(text: pl.Series, place: str) -> pl.Series:
    if (text.str.len_bytes() > limits.MAX_CELL_BYTES).any():
        raise limits.cell_too_large(place)
    return text


def _nested(place: str) -> InputError:
    return InputError(f"{place} holds lists or records. Spread it over plain columns, or leave it out.")
