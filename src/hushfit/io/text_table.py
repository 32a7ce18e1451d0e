"""A table as named columns of text, and what a user can say about reading one."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushfit.errors import InputError
from hushfit.io import limits
from hushfit.io.grid import NoRowsError
from hushfit.io.keys import PADDING
from hushfit.io.layout import ROW_LABELS
from hushfit.io.sql_source import SqlSource
from hushfit.io.text import fold_name
from hushfit.options import ReadingOptions
from hushfit.system.option_groups import filled


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file, in place of a guess. Lines count from 1."""

    encoding: str | None = None
    separator: str | None = None
    header_line: int | None = None
    sheet: str | None = None
    table: str | None = None
    query: str | None = field(default=None, repr=False)  # A literal can name a person.

    def __post_init__(self) -> None:
        if self.header_line is not None and not 1 <= self.header_line <= limits.MAX_ROWS:
            raise InputError(f"--header-line counts lines from 1, so it can't be {self.header_line}.")

    @classmethod
    def of(cls, options: Mapping[str, object]) -> Self:
        """The reading options among all of a job's."""
        return cls(**filled(ReadingOptions, options))

    @property
    def given(self) -> list[str]:
        """The options that the user gave for this very source."""
        return [each.name for each in fields(ReadOptions) if getattr(self, each.name) is not None]

    def or_else(self, said: Mapping[str, Any]) -> "ReadOptions":
        """These options, and where they're silent what a schema `said`, as far as that applies to the source."""
        own = {name: getattr(self, name) for name in self.given}
        return _WithSchema(**{**said, **own}, own=tuple(own))


@dataclass(frozen=True)
class _WithSchema(ReadOptions):
    own: tuple[str, ...] = ()

    @property
    def given(self) -> list[str]:
        return list(self.own)


@dataclass(frozen=True)
class Table:
    """A table as columns of trimmed text, null where empty.

    `notes` are for the operator alone, and hold no cell's value.
    """

    cells: pl.DataFrame = field(repr=False)
    separator: str | None = None
    encoding: str | None = None
    notes: tuple[str, ...] = ()
    source: SqlSource | None = None

    def only(self, rows: NDArray[np.bool_] | pl.Series) -> Self:
        return replace(self, cells=self.cells.filter(rows))

    def column(self, name: str) -> str:
        """The table's own spelling of a column's name, whatever the letter case and spacing of `name`."""
        if name in self.cells.columns:
            return name
        names = {fold_name(column): column for column in self.cells.columns}
        wanted = fold_name(name)
        if wanted in names:
            return names[wanted]
        close = " or ".join(repr(names[match]) for match in difflib.get_close_matches(wanted, names, n=2))
        listed = ", ".join(map(repr, self.cells.columns[:60])) + (", ..." if self.cells.width > 60 else "")
        suggestion = f" Did you mean {close}?" if close else ""
        raise InputError(f"The table has no column {name!r}.{suggestion} Its columns are {listed}.")


def no_rows() -> NoRowsError:
    return NoRowsError("The table is empty: it needs at least one column and one row.")


def named(names: Sequence[str], columns: Sequence[pl.Series]) -> pl.DataFrame:
    """A frame of these columns. It refuses an empty table, and two names that differ only in case or spacing."""
    if not columns or not len(columns[0]):
        raise no_rows()
    places: dict[str, int] = {}
    for place, name in enumerate(names, 1):
        if (first := places.setdefault(fold_name(name), place)) != place:
            raise InputError(
                f"Columns {first} and {place} have the same name, apart from case and spacing. Rename one."
            )
    return pl.DataFrame(
        {
            name.encode(errors="replace").decode().strip(PADDING) or ROW_LABELS: column
            for name, column in zip(names, columns, strict=True)
        }
    )
