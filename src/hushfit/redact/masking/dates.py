"""The `date` action: a date in any of its forms becomes its year, quarter or month."""

import numpy as np
import polars as pl

from hushfit.io.cells import parse_dates
from hushfit.io.dates import SERIAL_OF_1970
from hushfit.io.text import plain
from hushfit.redact.masking.policy import Rule

_COMPACT = "^((?:19|20)[0-9]{2})(0[1-9]|1[0-2])([0-3][0-9])"
COMPACT_DATE = rf"{_COMPACT}(?:\.0)?$"
COMPACT_TIME = f"(?i){_COMPACT}[t _]?[0-2][0-9][0-5][0-9](?:[0-5][0-9])?z?$"
_GROUPED = "^(?P<whole>-?[0-9]{1,3}(?:[,. '’][0-9]{3})+)(?P<fraction>[.,][0-9]+)?$"
COUNTS = {"serial": 1, "seconds": 864e2, "milliseconds": 864e5, "microseconds": 864e8, "nanoseconds": 864e11}
"""The units in which numbers count time, and how many of each make a day."""
# From March 1900, after the spreadsheets' false leap day, to 2099. Numbers beyond, such as 99999, mean "unknown".
_DAYS = (-25_508, 47_482)


def coarser_dates(cells: pl.Series, rule: Rule) -> pl.Series:
    text = plain(cells).str.replace(f"{_COMPACT}$", "${1}-${2}-${3}")
    if rule.numbers == "yyyymmdd":
        text = text.str.replace(COMPACT_TIME, "${1}-${2}-${3}")
    # With its time zone, a date just after midnight would move to the day before.
    text = text.str.replace(r"(:[0-9]{2}(?:\.[0-9]+)?) ?(?:utc|gmt)?[+-][0-9]{2}:?(?:[0-9]{2})?$", "${1}")
    text = text.str.replace(r"([日号]) ?(?:[上中下]午|凌晨|晚上)? ?[0-9]{1,2}[时点:].*$", "${1}")
    text = text.str.replace(r"^((?:19|20)[0-9]{2})\.?(0[1-9]|1[0-2])$", "${1}-${2}")
    if rule.to == "year":
        text = text.str.replace(r"^((?:19|20)[0-9]{2})(?:年|\.[1-9])?$", "${1}-01-01")
        if rule.latest is not None:
            text = text.str.replace(r"^([0-9])$", "0${1}").str.replace(r"^([0-9]{2})$", "01/01/${1}")
    dates = _as_dates(parse_dates(text, rule.order))
    if rule.latest is not None:
        dates = _in_century(dates, text, rule.latest)
    if rule.numbers in COUNTS:
        numbers = read_counts(text)
        days = days_of_counts(numbers, rule.numbers)
        is_date = (days >= _DAYS[0]) & (days < _DAYS[1]) & (numbers != 0)
        dates = dates.fill_null(_as_dates(np.where(is_date, days, np.nan)))
    return dates.dt.to_string({"year": "%Y", "quarter": "%Y-Q%q", "month": "%Y-%m"}[rule.to])


def read_counts(cells: pl.Series) -> np.ndarray:
    """Each cell as a number of days or seconds, or NaN. No such number is small, so 44.022 has a thousands mark."""
    text = plain(cells)
    grouped = text.str.extract_groups(_GROUPED).struct.unnest()
    ungrouped = grouped["whole"].str.replace_all("[^0-9-]", "") + grouped["fraction"].fill_null("")
    return ungrouped.fill_null(text).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).to_numpy()


def days_of_counts(numbers: np.ndarray, unit: str) -> np.ndarray:
    """Numbers in one of the `COUNTS`, as days since 1970."""
    return numbers / COUNTS[unit] - (SERIAL_OF_1970 if unit == "serial" else 0)


def _as_dates(days: np.ndarray) -> pl.Series:
    return pl.Series(np.floor(days), nan_to_null=True).cast(pl.Int32).cast(pl.Date)


def _in_century(dates: pl.Series, text: pl.Series, latest: int) -> pl.Series:
    """Moves each date whose year was written with two digits into the hundred years that end with `latest`."""
    date = pl.col("date")
    year = date.dt.year()
    is_whole = pl.col("text").str.contains(year.cast(pl.String), literal=True)
    years = pl.when(is_whole).then(0).otherwise(latest - (latest - year) % 100 - year)
    return pl.DataFrame({"date": dates, "text": text}).select(date.dt.offset_by(pl.format("{}y", years))).to_series()
