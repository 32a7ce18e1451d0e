"""Dates as people write them. Every function here reads each cell alone."""

import re

import numpy as np
import polars as pl

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTHS = {name[:length]: str(number) for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, None)}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|\.)?"
_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:t|,? )(?P<hour>[01]?[0-9]|2[0-3]):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))?"
    r" ?(?P<half>am|pm)? ?(?:z|utc|gmt)?(?:(?P<zone_sign>[+-])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?)?"
)
_FIXED_ORDER = (
    r"(?P<year>[0-9]{4}) ?[-/.年] ?(?P<month>[0-9]{1,2}) ?[-/.月] ?(?P<day>[0-9]{1,2}) ?[日号]?",
    r"(?P<year>(?:19|20)[0-9]{2})[-/年](?P<month>[0-9]{1,2})月?",
    rf"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
    rf"{_WEEKDAY}{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}",
    rf"{_MONTH}[-/ ](?P<year>[0-9]{{4}})",
)
_EITHER_ORDER = (
    rf"(?P<day>[0-9]{{1,2}})[-/](?P<month>[0-9]{{1,2}})[-/]{_YEAR}",
    r"(?P<day>[0-9]{1,2})\. ?(?P<month>[0-9]{1,2})\. ?(?P<year>[0-9]{4})",
    r"(?P<day>[0-9]{2})\.(?P<month>[0-9]{2})\.(?P<year>[0-9]{2})",  # in full, as 1.2.10 is a version
)
_ANY_FORM = re.sub(r"\?P<\w+>", "?:", f"^(?:{'|'.join((*_FIXED_ORDER, *_EITHER_ORDER))}){_TIME}$")
# As programs write them, so that each part has a fixed place.
_ISO = (
    "^[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"(?:[t ](?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?(?:z|\+00:00)?)?$"
)
# Fixed, so that a model reads a cell the same way in every year: 39 is 2039 and 40 is 1940.
CENTURY_PIVOT = 40
# A spreadsheet's serial days from 1927 to 2099. Shorter numbers could be years, and 99999 means "unknown".
_SERIALS = (10_000, 73_051)
SERIAL_OF_1970 = 25_569
_MONTH_STARTS = np.arange(400 * 12 + 1).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def read_dates(text: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each plain cell as days since 1970 (UTC), read day first and read month first. NaN where that isn't a date."""
    day_first, month_first = np.full((2, len(text)), np.nan)
    if text.null_count() == len(text):
        return day_first, month_first
    is_iso = text.str.contains(_ISO)
    if len(found := is_iso.arg_true().to_numpy()):
        day_first[found] = month_first[found] = _iso_days(text.filter(is_iso))
        text = text.set(is_iso, None)
    waiting = text.str.contains(_ANY_FORM).fill_null(False).to_numpy(writable=True)
    for form in reversed((*_FIXED_ORDER, *_EITHER_ORDER)):  # Of two forms that fit, the later counts.
        if not waiting.any():
            break
        pattern = f"^{form}{_TIME}$"
        found = np.flatnonzero(waiting & text.str.contains(pattern).fill_null(False).to_numpy())
        waiting[found] = False
        if not len(found):
            continue
        parts = text.gather(found).str.extract_groups(pattern).struct.unnest()
        year = _numbers(parts["year"])
        year = np.where(parts["year"].str.len_bytes() == 2, year + np.where(year < CENTURY_PIVOT, 2000, 1900), year)
        month = _numbers(parts["month"].replace(_MONTHS))
        day = _numbers(parts["day"]) if "day" in parts else np.ones(len(found))
        time = _time_of_day(parts)
        day_first[found] = _days(year, month, day) + time
        month_first[found] = _days(year, day, month) + time if form in _EITHER_ORDER else day_first[found]
    return day_first, month_first


def _iso_days(text: pl.Series) -> np.ndarray:
    def at(start: int, length: int) -> np.ndarray:
        return text.str.slice(start, length).cast(pl.Int32, strict=False).fill_null(0).to_numpy()

    days = _days(at(0, 4), at(5, 2), at(8, 2))
    if not (text.str.len_bytes() > len("2024-01-31")).any():
        return days
    seconds = text.str.slice(17).str.strip_suffix("z").str.strip_suffix("+00:00").cast(pl.Float64, strict=False)
    return days + ((at(11, 2) * 60 + at(14, 2)) * 60 + _numbers(seconds)) / 86400


def read_numeric_dates(text: pl.Series) -> np.ndarray:
    """Plain cells like 45322 and 20240131 as days since 1970. They are dates only in a column that is known as such."""
    serials = _numbers(text.str.extract(r"^([0-9]{5}(?:[.,][0-9]+)?)$").str.replace(",", ".", literal=True))
    packed = _numbers(text.str.extract(r"^((?:19|20)[0-9]{6})$"))
    is_serial = (serials >= _SERIALS[0]) & (serials < _SERIALS[1])
    return np.where(is_serial, serials - SERIAL_OF_1970, _days(packed // 10_000, packed // 100 % 100, packed % 100))


def _numbers(digits: pl.Series) -> np.ndarray:
    return digits.cast(pl.Float64).fill_null(0).to_numpy()


def _days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    months = ((year - 1970) * 12 + month - 1).astype(np.int64)
    # The calendar repeats every 400 years, and looking months up is quicker than converting each.
    eras, month_of_era = np.divmod(months, len(_MONTH_STARTS) - 1)
    first = _MONTH_STARTS[month_of_era]
    following = _MONTH_STARTS[month_of_era + 1]
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    return np.where(valid, eras * _MONTH_STARTS[-1] + first + day - 1, np.nan)


def _time_of_day(parts: pl.DataFrame) -> np.ndarray:
    hour = _numbers(parts["hour"])
    half = parts["half"]
    hour = np.where(half.is_null(), hour, hour % 12 + np.where(half.eq_missing("pm"), 12, 0))
    zone = _numbers(parts["zone_hour"]) * 60 + _numbers(parts["zone_minute"])
    minutes = hour * 60 + _numbers(parts["minute"]) - np.where(parts["zone_sign"].eq_missing("-"), -zone, zone)
    return (minutes * 60 + _numbers(parts["second"])) / 86400
