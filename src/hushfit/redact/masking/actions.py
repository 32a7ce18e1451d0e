"""What each action does to a column. A cell's result depends only on that cell, its rule and the key."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hushfit.io.cells import parse_numbers, spellings
from hushfit.io.text import per_distinct
from hushfit.redact.masking.dates import coarser_dates
from hushfit.redact.masking.policy import Rule
from hushfit.redact.masking.pseudonyms import PseudonymKey
from hushfit.redact.masking.redactors import batches, shared_redactor

FULL_MASK = "****"
# So many short texts are remembered with their redaction, or the names model would read them again in every part.
_REMEMBERED = 50_000
_SHORT_TEXT = 200
# In characters. A batch is long enough to fill the names model, and short enough for progress to show.
_BATCH = {True: 20_000, False: 500_000}


class Masker:
    """Applies rules to columns of text. A key that they need is loaded, or refused, at once.

    A pickled masker carries its key, so a worker reads no key file. Each process loads the names model for itself.
    """

    def __init__(self, rules: Mapping[str, Rule], key_id: str | None, key: Path | None, names: bool) -> None:
        self.rules = rules
        self.names = names
        self.key = PseudonymKey(key, key_id) if any(rule.action == "pseudonym" for rule in rules.values()) else None
        self.on_redacted: Callable[[float], None] | None = None
        """Hears how many more cells have been redacted in this process."""
        self._redacted: dict[tuple[str, str], str] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_redacted": {}, "on_redacted": None}

    def load(self) -> None:
        """Loads or refuses the names model now, if a rule needs it."""
        if any(rule.action == "redact" for rule in self.rules.values()):
            shared_redactor(self.names)

    def column(self, cells: pl.Series) -> pl.Series:
        rule = self.rules[cells.name]
        if rule.action == "redact":
            return per_distinct(cells, functools.partial(self._redact, cells.name, len(cells)))
        return cells if rule.action == "keep" else per_distinct(cells, functools.partial(self._masked, rule))

    def _masked(self, rule: Rule, cells: pl.Series) -> pl.Series:
        if rule.action == "pseudonym":
            assert self.key is not None
            return self.key.pseudonyms(cells, rule.domain)
        return _coarser(cells, rule)

    def _redact(self, header: str, rows: int, cells: pl.Series) -> pl.Series:
        """Redacts the different values of so many rows, with their column's name as the cue."""
        texts = cells.to_list()
        results = {text: self._redacted.get((header, text)) for text in texts}
        waiting = [text for text, result in results.items() if result is None]
        size = sum(map(len, waiting))
        for batch in batches(waiting, _BATCH[self.names]):
            redacted = shared_redactor(self.names).redact_many(batch, field=header)
            for text, (result, _) in zip(batch, redacted, strict=True):
                results[text] = result
                if len(text) <= _SHORT_TEXT and len(self._redacted) < _REMEMBERED:
                    self._redacted[header, text] = result
            if self.on_redacted and size:
                self.on_redacted(rows * sum(map(len, batch)) / size)
        if self.on_redacted and not size:
            self.on_redacted(rows)
        return pl.Series([results[text] for text in texts], dtype=pl.String)


def withheld(before: pl.Series, after: pl.Series) -> int:
    """How many values an action couldn't read, and so blanked or masked whole."""
    return spellings(before.filter(after.is_null() | (after == FULL_MASK))).count()


def readable_share(cells: pl.Series, rule: Rule) -> float:
    """The share of `cells` that a rule which needs no key or model neither blanks nor masks whole."""
    return float((_coarser(cells, rule) != FULL_MASK).sum()) / max(len(cells), 1)


def _coarser(cells: pl.Series, rule: Rule) -> pl.Series:
    # pandas writes whole numbers as 13812345678.0 when their column has a gap.
    return _ACTIONS[rule.action](spellings(cells).str.replace(r"^([0-9]+)\.0$", "${1}"), rule)


def _each(cells: pl.Series, change: Callable[[str], str | None]) -> pl.Series:
    return pl.Series([cell and change(cell) for cell in cells], dtype=pl.String)


def _partial(cells: pl.Series, rule: Rule) -> pl.Series:
    """Hides at least four letters or digits and a third of them all, or else everything."""
    text = pl.col("text")
    letter = r"[\p{L}\p{N}]"
    middle = text.str.slice(rule.first, (text.str.len_chars().cast(pl.Int64) - rule.first - rule.last).clip(0))
    hidden = middle.str.count_matches(letter)
    is_enough = (hidden >= 4) & (3 * hidden >= text.str.count_matches(letter))
    start = text.str.head(rule.first).str.pad_end(rule.first + middle.str.len_chars(), "*")
    masked = pl.when(is_enough).then(start + text.str.tail(rule.last)).when(~is_enough).then(pl.lit(FULL_MASK))
    return cells.to_frame("text").select(masked).to_series()


def _truncate(cells: pl.Series, rule: Rule) -> pl.Series:
    """The start of each value, and never more than three fifths of it."""
    return _each(cells, lambda text: text[: min(rule.length, 3 * len(text) // 5)] or FULL_MASK)


def _city(cells: pl.Series, _: Rule) -> pl.Series:
    from hushfit.redact.addresses import city_of  # Its patterns are slow to compile.

    return _each(cells, city_of)


def _band(cells: pl.Series, rule: Rule) -> pl.Series:
    """Each number's band, written [10, 20), since Excel reads 10-19 as a date."""
    values = parse_numbers(cells, rule.decimal)
    # Past this, neighbouring edges print alike, and a band would give the value itself.
    readable = np.abs(values) < 1e12 * rule.width
    bottom = -np.inf if rule.bottom is None else rule.bottom
    top = np.inf if rule.top is None else rule.top
    steps = np.floor(np.round(np.where(readable, values, np.nan) / rule.width, 9)) + 0.0
    steps, places = np.unique(steps, return_inverse=True)
    labels = [f"[{max(step * rule.width, bottom):.14g}, {min((step + 1) * rule.width, top):.14g})" for step in steps]
    labels += [f"<{bottom:.14g}", f">={top:.14g}"]
    places = np.select([values < bottom, values >= top, readable], [len(steps), len(steps) + 1, places], len(labels))
    return pl.Series([*labels, None], dtype=pl.String).gather(places)


_ACTIONS: dict[str, Callable[[pl.Series, Rule], pl.Series]] = {
    "partial": _partial,
    "truncate": _truncate,
    "date": coarser_dates,
    "band": _band,
    "city": _city,
}
