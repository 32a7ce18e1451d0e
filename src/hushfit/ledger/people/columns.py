"""A keyed hash of each cell, kept beside a table's rows, and what each column's hashes say about it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from hushfit.io.cells import CellReadings, ColumnFormat, identity_format
from hushfit.io.text import factorise, is_mostly_different
from hushfit.ledger.people.coincidence import MOST_GAPS, Numbering, are_serial, density, extremes, serial_numbers
from hushfit.ledger.people.hashing import Hasher
from hushfit.ledger.people.tally import LARGEST_HASH, SMALLEST, Hashes, Tally, counts_of, tallies
from hushfit.parts import Part, Parts
from hushfit.parts.part import side

PURPOSE = b"sketches"


@dataclass(frozen=True, eq=False)
class HashedColumn:
    """What is known of one column, once its cells are read in the `form` that all of its rows suggest."""

    title: str
    form: ColumnFormat
    tally: Tally
    is_serial: bool

    @property
    def agreement(self) -> float:
        """The chance that two rows agree. Unlike the number of values, it stays about the same in a subset."""
        return self.tally.agreement

    @property
    def distinct(self) -> int:
        return self.tally.distinct


def cell_hashes(part: Part, title: str) -> Hashes:
    return part[_place(title)].to_numpy()


def _place(title: str) -> str:
    return side(f"sketch {title}")


@dataclass(frozen=True, eq=False, repr=False)
class HashedCells:
    """A table whose `parts` have the `cell_hashes` of each of its `columns`."""

    parts: Parts
    columns: tuple[HashedColumn, ...]

    @classmethod
    def of(cls, parts: Parts, like: Self | None = None) -> Self:
        """Hashes a table, apart from the columns that it shares with the table that it is `like`."""
        titles = parts.header.cells.columns
        known = {}
        if like is not None and len(like.parts.parts) == len(parts.parts):
            pairs = list(zip(parts.parts, like.parts.parts, strict=True))
            known = {
                column.title: column
                for column in like.columns
                if all(ours.shares(theirs, column.title) for ours, theirs in pairs)
            }
            parts = parts.of_parts(ours.borrowing(theirs, map(_place, known)) for ours, theirs in pairs)
        new = [title for title in titles if title not in known]
        parts, seen = _hashed(parts, dict.fromkeys(new))
        # A part may lack the cells that show its column's decimal mark or date order.
        parts, again = _hashed(parts, {title: each.form for title, each in seen.items() if each.used != {each.form}})
        seen |= again
        for title, tally in zip(new, tallies(parts, new, cell_hashes), strict=True):
            known[title] = HashedColumn(title, seen[title].form, tally, seen[title].is_serial(tally))
        return cls(parts, tuple(known[title] for title in titles))

    def density(self, column: HashedColumn) -> float:
        """The share of the IDs that look like a column's which are in it, judged from a sample of its values."""
        if column.is_serial:
            return 1.0
        # Density shows in pairs of neighbouring IDs, and so many values hold enough pairs.
        share = min(1.0, (2**15 + 32 * math.isqrt(column.distinct)) / column.distinct)
        ceiling = LARGEST_HASH if share == 1 else int(share * LARGEST_HASH)
        title = column.title

        def sampled(part: Part) -> pl.DataFrame:
            cells = pl.DataFrame({"hash": part[_place(title)], "cell": part[title]})
            return cells.filter(cell_hashes(part, title) <= ceiling).unique("hash")

        pieces = self.parts.map(sampled)
        sample = next(pieces)
        for piece in pieces:
            sample = pl.concat([sample, piece], rechunk=True).unique("hash")
        return density(CellReadings.for_ledger(sample["cell"]).identities(column.form), share)


@dataclass(frozen=True, eq=False)
class _Seen:
    """What hashing some of a column's rows showed.

    `used` are the forms that they were read in. `numbered` are the lowest hashes of the values that end in a number,
    and `extremes` the least and the greatest of such numbers.
    """

    shapes: np.ndarray
    used: frozenset[ColumnFormat]
    numbered: Hashes
    extremes: tuple[int, ...]

    def __add__(self, other: "_Seen") -> "_Seen":
        numbered = counts_of(np.concatenate([self.numbered, other.numbered]))[0][:SMALLEST]
        ends = extremes(self.extremes + other.extremes)
        return _Seen(self.shapes + other.shapes, self.used | other.used, numbered, ends)

    @property
    def form(self) -> ColumnFormat:
        return identity_format(self.shapes)

    def is_serial(self, tally: Tally) -> bool:
        numbered = np.count_nonzero(self.numbered <= tally.smallest[-1]) * tally.distinct / len(tally.smallest)
        return are_serial([Numbering(tally.distinct, numbered, self.extremes)])


def _hashed(parts: Parts, forms: Mapping[str, ColumnFormat | None]) -> tuple[Parts, dict[str, _Seen]]:
    """The parts with these columns' hashes. Where a column is given no form, each part goes by its own cells."""
    if not forms:
        return parts, {}
    rows = parts.height

    def work(part: Part) -> tuple[Part, dict[str, _Seen]]:
        hasher = Hasher(PURPOSE)
        made = {title: _hash_cells(part[title], form, hasher, rows) for title, form in forms.items()}
        hashes = pl.DataFrame({_place(title): each for title, (each, _) in made.items()})
        return part.with_columns(hashes), {title: each for title, (_, each) in made.items()}

    hashed = []
    seen: dict[str, _Seen] = {}
    for part, found in parts.map(work):
        hashed.append(part)
        seen = {title: seen[title] + each if seen else each for title, each in found.items()}
    return parts.of_parts(hashed), seen


def _hash_cells(cells: pl.Series, form: ColumnFormat | None, hasher: Hasher, rows: int) -> tuple[Hashes, _Seen]:
    spellings, codes = (cells, np.arange(len(cells))) if is_mostly_different(cells) else factorise(cells)
    readings = CellReadings.for_ledger(spellings)
    shapes = readings.identity_counts(np.bincount(codes, minlength=len(spellings)))
    form = form or identity_format(shapes)
    keys = readings.identities(form)
    hashes = hasher.texts(keys)[:, 0]

    smallest = counts_of(hashes)[0][:SMALLEST]
    lowest = np.flatnonzero(hashes <= smallest.max(initial=0))
    numbers = serial_numbers(keys.gather(lowest))
    numbered = counts_of(hashes[lowest[numbers.is_not_null().to_numpy()]])[0]
    ends = extremes(numbers.drop_nulls().to_numpy())
    # Most columns show in a few values that they aren't serial, and the rest needn't be read.
    if ends and len(lowest) < len(keys) and ends[1] - ends[0] < MOST_GAPS * rows:
        ends = extremes(serial_numbers(keys).drop_nulls().to_numpy())
    return hashes[codes], _Seen(shapes, frozenset([form]), numbered, ends)
