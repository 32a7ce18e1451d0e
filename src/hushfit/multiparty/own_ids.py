"""This side's IDs, as they will be compared with another organisation's. All of it happens before anything is sent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from hushfit.data.dataset import ROW, Dataset, Scope
from hushfit.data.reading import read_declared
from hushfit.data.source import check_source
from hushfit.errors import InputError
from hushfit.io.table import ReadOptions, Table
from hushfit.multiparty.erased_ids import check_erased_spellings
from hushfit.multiparty.psi import MOST_IDS, IdRules, keys_of
from hushfit.multiparty.psi.rounding import check_rounding
from hushfit.system.terminal import say
from hushfit.table_model.schema import Column, Schema


@dataclass(frozen=True, repr=False)
class OwnIds:
    """This side's rows and their IDs. `keys` has one for each row, null if unusable, and `usable` the distinct ones."""

    rows: Dataset
    keys: pl.Series
    usable: pl.Series

    @classmethod
    def read(cls, data: Any, names: Sequence[str], rules: IdRules, scope: Scope, reading: ReadOptions) -> "OwnIds":
        def id_cells_of(table: Table) -> pl.DataFrame:
            return pl.DataFrame({str(place): table.cells[table.column(name)] for place, name in enumerate(names)})

        known: list[tuple[pl.DataFrame, pl.Series]] = []

        def keys_in(table: Table) -> pl.Series:
            # Normalising is slow, and the rows are mostly the same when it is asked for again.
            cells = id_cells_of(table)
            if not (known and known[-1][0].equals(cells)):
                known.append((cells, keys_of(cells.get_columns(), rules)))
            return known[-1][1]

        table = read_declared(data, Schema(columns=tuple(Column(name=name) for name in dict.fromkeys(names))), reading)
        check_source(table, names[0])  # A person is an ID here, however many rows they have.
        rows = Dataset.of(replace(table, source=None), replace(scope, unit=ROW), people=keys_in)
        check_erased_spellings(table, names, rules, scope)
        id_cells = id_cells_of(rows.table)
        keys = keys_in(rows.table)

        usable = keys.drop_nulls().unique()
        if not 0 < len(usable) <= MOST_IDS:
            raise InputError(
                f"The table has {len(usable):,} usable IDs, and needs from 1 to {MOST_IDS:,}. Check --id and --kind. "
                "IDs that a spreadsheet has rounded, as in 1.1E+17, are unusable: export them again as text."
            )
        if keys.has_nulls():
            say(f"Rows whose ID is blank, rounded or unreadable match nothing: {keys.null_count():,} of {len(keys):,}.")
        if merged := id_cells.filter(keys.is_not_null()).n_unique() - len(usable):
            may_keep_case = "text" in rules.kinds and not rules.match_case
            hint = " If case tells IDs apart, use --match-case." if may_keep_case else ""
            say(f"Spellings taken as the same ID as another: {merged:,}.{hint}")
        check_spellings(id_cells.get_columns(), rules)
        return cls(rows, keys, usable)

    def rows_with(self, keys: pl.Series) -> pl.DataFrame:
        return self.rows.table.cells.filter(self.keys.is_in(keys.implode()))


def check_spellings(columns: Sequence[pl.Series], rules: IdRules) -> None:
    """Warns of IDs that a spreadsheet may have changed, and refuses a column that it has surely rounded.

    A spreadsheet changes only some of a column's IDs, so the others still match and the loss is easily missed.
    """
    for cells, kind in zip(columns, rules.kinds, strict=True):
        if kind != "text":
            continue
        check_rounding(cells)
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
