"""This side's IDs, as they will be compared with another organisation's. All of it happens before anything is sent."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from hushfit.errors import InputError
from hushfit.io.table import ReadOptions, Table, read_table
from hushfit.io.terminal import say
from hushfit.multiparty.psi import MOST_IDS, IdRules, keys_of
from hushfit.tables.consent import column_and_value
from hushfit.tables.schema import Schema
from hushfit.workflows.erasure import without_erased
from hushfit.workflows.scope import Scope, narrow


@dataclass(frozen=True, repr=False)
class OwnIds:
    """`keys` has one for each row of `cells`, null if unusable. `whole` also has the rows without consent."""

    whole: Table
    cells: pl.DataFrame
    keys: pl.Series
    usable: pl.Series

    @classmethod
    def read(
        cls,
        data: Any,
        names: Sequence[str],
        rules: IdRules,
        consent: str | None,
        budget: str | None,
        distinct: bool,
        reading: ReadOptions,
    ) -> "OwnIds":
        table = without_erased(read_table(data, reading, expected_columns=names), budget, distinct)
        for note in table.notes:
            say(note)
        id_cells = pl.DataFrame({str(place): table.cells[table.column(name)] for place, name in enumerate(names)})
        keys = keys_of(id_cells.get_columns(), rules)
        agreed = consenting_rows(table, keys, consent)[0]
        cells, id_cells, keys = table.cells.filter(agreed), id_cells.filter(agreed), keys.filter(agreed)

        usable = keys.drop_nulls().unique()
        if not 0 < len(usable) <= MOST_IDS:
            raise InputError(
                f"The table has {len(usable):,} usable IDs, and needs from 1 to {MOST_IDS:,}. Check --id and --kind. "
                "IDs that a spreadsheet has rounded, as in 1.1E+17, are unusable: export them again as text."
            )
        if keys.has_nulls():
            say(f"Rows whose ID is blank, rounded or unreadable match nothing: {keys.null_count():,} of {len(keys):,}.")
        if merged := id_cells.filter(keys.is_not_null()).n_unique() - len(usable):
            say(f"Spellings taken as the same ID as another: {merged:,}. If case tells IDs apart, use --match-case.")
        warn_of_spellings(id_cells.get_columns(), rules)
        return cls(table, cells, keys, usable)

    def rows_with(self, keys: pl.Series) -> pl.DataFrame:
        return self.cells.filter(self.keys.is_in(keys.implode()))


def consenting_rows(
    table: Table, keys: pl.Series, consent: str | None, target: str | None = None
) -> tuple[pl.Series, str | None]:
    """Which rows may be used, and the column that says so. Rows with equal `keys` are one person's."""
    if consent is None:
        narrow(table, Scope(), None, Schema(), None, False, target=target)  # For its hint alone.
        return pl.repeat(True, len(keys), eager=True), None
    column_and_value(table, consent)  # A misspelt name is refused with the table's own columns.
    rows, person, place = pl.int_range(len(keys), eager=True), *(f"added {secrets.token_hex(8)}" for _ in range(2))
    people = keys.rank("dense").cast(pl.Int64).fill_null(rows + len(keys) + 1)
    numbered = table.cells.with_columns(people.cast(pl.String).alias(person), rows.alias(place))
    kept = narrow(replace(table, cells=numbered), Scope(consent=consent), person, Schema(), None, False, target=target)
    return rows.is_in(kept.table.cells[place].implode()), kept.consent_column


def warn_of_spellings(columns: Sequence[pl.Series], rules: IdRules) -> None:
    """A spreadsheet changes only some of a column's IDs, so the others still match and the loss is easily missed."""
    for cells, kind in zip(columns, rules.kinds, strict=True):
        if kind != "text":
            continue
        if not rules.ignore_zeros and (count := cells.str.contains(r"^\s*0[0-9]+\s*$").sum()):
            say(
                f"IDs here that are numbers with leading zeros: {count:,}. If the other side saved its IDs as "
                "numbers, these won't match unless both sides give --ignore-zeros."
            )
        grouped = r"^\s*(?:[0-9]{1,3}(?:[,.'’\s][0-9]{3})+|'[0-9]+)\s*$"
        if not rules.ignore_punctuation and (count := cells.str.contains(grouped).sum()):
            say(
                f"IDs here that are written like 1,234 or '1234: {count:,}. If the other side writes digits alone, "
                "these won't match unless both sides give --ignore-punctuation."
            )
