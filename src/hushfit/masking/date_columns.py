"""Recognising a column of dates: written out, counted in days or seconds, or split into day, month and year."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from hushfit.io.cells import Shape
from hushfit.masking.sampled import Choice, Sampled
from hushfit.parts import Part
from hushfit.redact.masking.dates import COMPACT_DATE, COMPACT_TIME, COUNTS, days_of_counts, read_counts

_MONTH_NAME = r"^(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|月"
_DAY_AND_MONTH = r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]"
_WITH_YEAR = r"(?:19|20)[0-9]{2}\D*[0-9]|[0-9]\D+(?:19|20)[0-9]{2}"
_YEAR_LAST = r"^[0-3]?[0-9][0-3][0-9](?:19|20)[0-9]{2}$"
_DAY_OF_MONTH = r"^(?:0?[1-9]|[12][0-9]|3[01])(?:\.0)?$"
_LONG_NUMBER = r"^-?(?:[0-9]{5}|[0-9]{1,3}[,.\s'’][0-9]{3}(?:\D|$)|[0-9.,]+[eE]\+?[0-9])"
_SERIAL_DAY = r"^[0-9]{4,5}(?:\.0+)?$"
_FLAG = r"^[01](?:\.0)?$"


def birth_choice(column: Sampled) -> Choice | None:
    """The rule for a date of birth, which in any form gives its year or nothing."""
    if not column.header.is_birth or column.mostly(_FLAG, 0.99):
        return None
    if not (column.mostly("[0-9]", 0.2) or column.mostly(_MONTH_NAME)):
        return None
    part, _ = column.header.date_part or ("", "")
    if part != "year" and column.mostly(r"^[0-9]{1,2}(?:\.0)?$|^\D+$"):
        return "the day or month of a birth", {"action": "drop"}
    this_year = datetime.date.today().year
    settings = _rule(column, "year") | {"latest": this_year}
    return _with_numbers("dates of birth", settings, _unit(column, 1925, this_year + 1, share=0.7))


def date_choice(column: Sampled) -> Choice | None:
    """The rule for other dates. The less that the name says, the closer to today must numbers lie to count as dates."""
    to = "year" if column.header.label == "BIRTH_DATE" else "month"
    is_named = bool(column.topics & {"date", "time"})
    is_number = column.format.kind == "number"
    this_year = datetime.date.today().year
    is_written = 2 * column.counts[Shape.DATE : Shape.EMAIL].sum() > len(column.sample)
    # Under such a name, a form that can't be read is dropped. Short numbers there are years or durations.
    is_announced = "date" in column.topics and column.mostly(_LONG_NUMBER if is_number else "[0-9]")
    if is_written and not is_named and _span_lifetimes(column, this_year):
        return "dates that could be births", _rule(column, "year") | {"latest": this_year}
    if is_written or is_announced or column.mostly(COMPACT_DATE, 0.9):
        return _with_numbers("dates", _rule(column, to), _unit(column, 1970, this_year + 50, share=0.5))
    could_be_dates = "amount" not in column.topics and not column.hint and column.mostly("^[0-9]{5}", 1 / 3)
    if could_be_dates and len(column.sample) >= (2 if is_named else 10):
        if unit := _unit(column, 1985 if is_named else 2000, this_year + 5, share=0.95):
            return _with_numbers("numbers that seem to be dates", _rule(column, to), unit)
        if column.mostly(_YEAR_LAST, 0.95):
            return "numbers that seem to be dates", {"action": "drop"}
    if is_named and not is_number and column.mostly(_WITH_YEAR):
        return "dates", _rule(column, "year")
    return None


def possible_births(column: Sampled) -> Choice | None:
    """The rule for numbers of no known meaning that could be births in serial days.

    They may as well be amounts, so they get bands, which are true of either and wider than a year.
    """
    if "amount" in column.topics or len(column.sample) < 10 or not column.mostly(_SERIAL_DAY, 0.9):
        return None
    this_year = datetime.date.today().year
    if column.mostly(r"0(?:\.0+)?$") or _unit(column, this_year - 110, this_year, share=0.95) != "serial":
        return None
    return "numbers that could be births in serial days", {"action": "band", "width": 500, "quasi": True}


def split_dates(columns: Sequence[Sampled]) -> dict[str, Choice]:
    """Drops the day of a date that lies in several columns, so that it keeps its month as other dates do."""
    parts = {column.header.date_part for column in columns}
    choices: dict[str, Choice] = {}
    for column in columns:
        part, stem = column.header.date_part or ("", "")
        # A bare day and month of no year are more often a season's features than an event.
        is_split = ("month", stem) in parts and (stem or ("year", stem) in parts)
        if part == "day" and is_split and column.mostly(_DAY_OF_MONTH, 0.8):
            choices[column.name] = "the day of a date that is split over columns", {"action": "drop"}
    return choices


def _span_lifetimes(column: Sampled, this_year: int) -> bool:
    """Whether written dates are spread over past decades, as births are and visits aren't."""
    years = column.sample.str.extract(r"\b((?:19|20)[0-9]{2})(?:\D|$)").cast(pl.Int32).drop_nulls().to_numpy()
    if not len(years):
        short = column.sample.str.extract(r"^\w+[-/. ]\w+[-/. ]([0-9]{2})$").cast(pl.Int32, strict=False)
        years = this_year - (this_year - short.drop_nulls().to_numpy()) % 100
    if len(years) < 5:
        return False
    early, middle, late = np.percentile(years, [10, 50, 90])
    return bool(late - early >= 20 and middle <= this_year - 18)


def _rule(column: Sampled, to: str) -> dict[str, Any]:
    return {"action": "date", "to": to, "order": _order(column), "quasi": True}


def _with_numbers(reason: str, settings: dict[str, Any], unit: str | None) -> Choice:
    if unit is None:
        return reason, settings
    form = "a spreadsheet's serial days" if unit == "serial" else f"{unit} since 1970" if unit in COUNTS else unit
    return f"{reason}, read as {form}", settings | {"numbers": unit}


def _unit(column: Sampled, first_year: int, last_year: int, share: float) -> str | None:
    """The unit in which most of a column's numbers are dates of these years."""
    if column.mostly(COMPACT_TIME, share):
        return "yyyymmdd"
    numbers = read_counts(column.sample)
    numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
    if not len(numbers):
        return None
    first, last = np.array([str(first_year), str(last_year + 1)], "datetime64[D]").astype(np.int64)
    for unit in COUNTS:
        days = days_of_counts(numbers, unit)
        # Any small number is a moment of early 1970, in a unit that is fine enough.
        is_spread = unit == "serial" or np.median(np.abs(days)) > 1000
        if is_spread and np.mean((days >= first) & (days < last)) > share:
            return unit
    return None


def _order(column: Sampled) -> str:
    """The order of day and month, judged on the whole column, since few of its dates may show it."""
    dates = column.values.different(lambda cells: cells.filter(cells.str.contains(_DAY_AND_MONTH)))
    first, second = sum(dates.map(_above_twelve), np.zeros(2))
    return "mdy" if second > first else "dmy"


def _above_twelve(dates: Part) -> np.ndarray:
    """How many dates have a first number that can't be a month, and how many a second."""
    numbers = dates.table.cells.to_series().str.extract_groups(_DAY_AND_MONTH).struct.unnest()
    return np.array([(column.cast(pl.Int8) > 12).sum() for column in numbers])
