"""What a proposal learns of a table's columns. It reads every row, and the parts they lie in change nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from hushfit.io.cells import spellings
from hushfit.io.text import is_mostly_different
from hushfit.parts import Part, Parts
from hushfit.parts.part import POSITION
from hushfit.redact.masking.redactors import batches, shared_redactor

_SAMPLE = 2000
_BATCH_CHARACTERS = 200_000
_SHORT_NUMBER = r"^-?[0-9]{1,8}(?:[.,][0-9]+)?(?:e[+-]?[0-9]+)?$"
_WORDED = r"\p{L}{3}|\p{Han}|^\p{Lu}\p{Ll}$"
_NOTHING = pl.DataFrame(schema={"value": pl.String, "position": pl.Int64})


@dataclass(frozen=True, repr=False)
class Values:
    """One column's values. `sample` is drawn from the different ones, and has them in the order of the table."""

    parts: Parts
    name: str
    sample: pl.Series
    is_complete: bool
    filled: int

    def count(self) -> int:
        """How many different values there are."""
        return len(self.sample) if self.is_complete else self.different(spellings).height

    def different(self, chosen: Callable[[pl.Series], pl.Series]) -> Parts:
        """Each different value that `chosen` gives for the column's cells, once."""
        name = self.name
        return self.parts.counted(lambda part: chosen(part[name]).drop_nulls().to_frame())

    def rows_with(self, values: list[str]) -> list[int]:
        """How many rows hold each of these values."""
        name = self.name
        counts = self.parts.map(lambda part: [int((spellings(part[name]) == value).sum()) for value in values])
        return [sum(each) for each in zip(*counts, strict=True)]

    def people(self, unit: str | None, enough: int) -> int:
        """How many people have a value here, or else `enough`. A row without an ID is a person of its own."""
        if unit is None:
            return min(self.filled, enough)
        name = self.name

        def owners(part: Part) -> pl.DataFrame:
            rows = pl.DataFrame({"id": part[unit], "row": part[POSITION]}).filter(part[name].is_not_null())
            return rows.with_columns(pl.when(pl.col("id").is_null()).then("row"))

        # The first rows nearly always have enough.
        if any(self.parts.map(lambda part: owners(part).head(8 * enough).n_unique() >= enough)):
            return enough
        return min(self.parts.counted(owners).height, enough)


@dataclass(frozen=True, repr=False)
class Search:
    """Whether any of a column's cells holds a personal detail, and a sample of its values that have words."""

    has_details: bool
    worded: pl.Series


def surveyed(parts: Parts) -> list[Values]:
    names = parts.header.cells.columns
    filled = dict.fromkeys(names, 0)
    drawn = dict.fromkeys(names, _NOTHING)
    for found in parts.map(lambda part: [(part[name].count(), _drawn(_candidates(part, name))) for name in names]):
        for name, (count, values) in zip(names, found, strict=True):
            filled[name] += count
            drawn[name] = _joined(drawn[name], values)
    return [
        Values(parts, name, spellings(_in_order(values)).drop_nulls(), values.height < _SAMPLE, filled[name])
        for name, values in drawn.items()
    ]


def searched(parts: Parts, names: Sequence[str]) -> list[Search]:
    """Searches every value of these columns, except numbers too short to identify anyone."""

    def search(part: Part, name: str) -> tuple[bool, pl.DataFrame]:
        suspects = _first_of_each(_placed(part, name)).filter(~pl.col("value").str.contains(_SHORT_NUMBER))
        if not suspects.height:
            return False, suspects
        suspects = suspects.filter(spellings(suspects["value"]).is_not_null())
        texts = batches(suspects["value"], _BATCH_CHARACTERS)
        has_details = any(any(shared_redactor(names=False).find_many(batch)) for batch in texts)
        return has_details, _drawn(suspects.filter(pl.col("value").str.contains(_WORDED)))

    details = dict.fromkeys(names, False)
    worded = dict.fromkeys(names, _NOTHING)
    for found in parts.map(lambda part: [search(part, name) for name in names]):
        for name, (has_details, values) in zip(names, found, strict=True):
            details[name] |= has_details
            worded[name] = _joined(worded[name], values)
    return [Search(details[name], _in_order(worded[name])) for name in names]


def _placed(part: Part, name: str) -> pl.DataFrame:
    return pl.DataFrame({"value": part[name], "position": part[POSITION]}).drop_nulls()


def _candidates(part: Part, name: str) -> pl.DataFrame:
    """Different values, among which are all that could be drawn."""
    values = _placed(part, name)
    if values.height > _SAMPLE and is_mostly_different(values["value"]):  # Hashes are much quicker to group than texts.
        hashes = values["value"].hash()
        values = values.filter(hashes <= hashes.unique().bottom_k(_SAMPLE).max())
    return _first_of_each(values)


def _first_of_each(values: pl.DataFrame) -> pl.DataFrame:
    return values.group_by("value").agg(pl.min("position"))


def _drawn(values: pl.DataFrame) -> pl.DataFrame:
    """Of different values, those with the smallest hashes. A draw from the parts' draws is the draw from the whole."""
    return values if values.height <= _SAMPLE else values.bottom_k(_SAMPLE, by=pl.col("value").hash())


def _joined(drawn: pl.DataFrame, more: pl.DataFrame) -> pl.DataFrame:
    return _drawn(_first_of_each(pl.concat([drawn, more]))) if drawn.height else more


def _in_order(values: pl.DataFrame) -> pl.Series:
    return values.sort("position")["value"]
