"""One side's people and their totals, read and checked before it meets the partner. Nothing here is charged."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushfit.data import Dataset, Scope
from hushfit.data.reading import read_declared
from hushfit.data.source import check_source
from hushfit.data.units import find_unit_column
from hushfit.errors import InputError
from hushfit.io.cells import category_keys, count_shapes, guess_format, parse_numbers
from hushfit.io.table import ReadOptions, Table
from hushfit.io.text import fold_name
from hushfit.multiparty.erased_ids import check_erased_spellings
from hushfit.multiparty.own_ids import check_spellings
from hushfit.multiparty.psi import IdRules, keys_of
from hushfit.multiparty.summing.protocol import MOST_PEOPLE
from hushfit.privacy.scales import RAREST_KEY
from hushfit.system.terminal import say
from hushfit.table_model.schema import Column, Schema

_LARGEST_CELL = 1e200  # So that no sum of cells overflows.


@dataclass(frozen=True, repr=False)
class People:
    """The distinct IDs in order and, on the side with the column, each one's total, or NaN if it has no number.

    Privacy claim: adding or removing one of the budget's units adds or removes one ID, or changes one ID's total.
    """

    rows: Dataset
    keys: list[str]
    totals: NDArray[np.float64] | None

    @classmethod
    def read(
        cls,
        data: Any,
        names: Sequence[str],
        column: str,
        rules: IdRules,
        scope: Scope,
        reading: ReadOptions,
        holds: bool | None = None,
        decimal: Literal[".", ","] | None = None,
    ) -> "People":
        """Unless `holds` says otherwise, this side has the column if its table has one of that name."""
        declared = Schema(columns=tuple(Column(name=name) for name in dict.fromkeys(names)))
        table = read_declared(data, declared, reading)
        names = [table.column(name) for name in names]
        if holds is None:
            holds = fold_name(column) in map(fold_name, table.cells.columns)
        summed = table.column(column) if holds else None
        if summed in names:
            raise InputError(f"{summed!r} can't be both the ID and the column of --sum. Nothing was charged.")
        written = Schema(columns=(Column(name=summed, decimal=decimal),) if summed and decimal else ())
        rows = _dataset(table, names, rules, scope, summed, written)
        ids = [rows.table.cells[name] for name in names]
        frame = keys_of(ids, rules).to_frame()
        if unusable := frame["key"].null_count():
            say(f"Rows whose ID is blank, rounded or unreadable match nothing: {unusable:,}.")
        check_spellings(ids, rules)
        values = np.zeros(frame.height) if summed is None else _numbers(rows.table, summed, decimal)
        frame = frame.with_columns(value=pl.Series(values, nan_to_null=True)).drop_nulls("key").sort("key", "value")
        if not 0 < frame["key"].n_unique() <= MOST_PEOPLE:
            raise InputError(
                f"The table has {frame['key'].n_unique():,} usable IDs, and a sum needs from 1 to {MOST_PEOPLE:,}. "
                "Check --id and --kind, or choose fewer people with --where. Nothing was charged."
            )
        # Each person's cells are added up in sorted order, so the total doesn't depend on where the rows stood.
        starts = frame["key"].is_first_distinct().arg_true().to_numpy()
        totals = np.add.reduceat(frame["value"].fill_null(0).to_numpy(), starts)
        has_number = np.logical_or.reduceat(frame["value"].is_not_null().to_numpy(), starts)
        keys = frame["key"].gather(starts).to_list()
        return cls(rows, keys, None if summed is None else np.where(has_number, totals, np.nan))

    @property
    def digest(self) -> bytes:
        """Of all that the protocol reads. It is for this side alone."""
        ids = "".join(self.keys).encode(errors="surrogatepass")  # Each key starts with its length.
        totals = b"" if self.totals is None else self.totals.tobytes()
        return hashlib.sha256(hashlib.sha256(ids).digest() + totals).digest()


def _dataset(
    table: Table, names: Sequence[str], rules: IdRules, scope: Scope, summed: str | None, written: Schema
) -> Dataset:
    """The rows that may be read. By default the unit is the ID's column, if it has just one."""
    unit = scope.unit or (names[0] if len(names) == 1 else None)
    check_source(table, unit)
    rows = Dataset.without_erased(table, replace(scope, unit=unit))
    check_erased_spellings(table, names, rules, scope)
    if unit is not None and fold_name(unit) in map(fold_name, names):
        is_named = category_keys(rows.table.cells[table.column(unit)]).is_not_null()
        if not is_named.any():
            raise InputError(f"No row has a usable {unit!r}. Check --id. Nothing was charged.")
        if not is_named.all():
            say(f"Rows with no {unit!r} match nothing: {(~is_named).sum():,}.")
            rows = rows.only(is_named.to_numpy())
    unit_column = find_unit_column(rows.parts, unit, summed or "")

    def owners(part: Table) -> pl.Series:
        """Whose each row is, so that a refusal in a row without an ID counts too."""
        keys = keys_of([part.cells[name] for name in names], rules)
        if unit_column is None:
            return keys
        pairs = pl.DataFrame({"unit": category_keys(part.cells[unit_column]), "key": keys})
        if pairs.drop_nulls().unique()["unit"].is_duplicated().any():
            raise InputError(
                f"One value of {unit_column!r} has several IDs, so one person could be counted several times. Give "
                "each person one ID. The ledger takes 007 and 7, A1. and A1, or ab and AB for one person, so both "
                "sides may need --ignore-zeros, --ignore-punctuation, or no --match-case. Nothing was charged."
            )
        return pairs.select(pl.coalesce(pl.col("key").max().over("unit"), "unit " + pl.col("unit"))).to_series()

    return rows.with_unit(unit_column).chosen(written, summed, owners)


def _numbers(table: Table, name: str, decimal: Literal[".", ","] | None) -> NDArray[np.float64]:
    """Each cell's number, or NaN, by that cell alone. What the rest of the column suggests can only refuse it."""
    cells = table.cells[name]
    values = parse_numbers(cells, decimal or ".")
    is_doubtful = decimal is None and guess_format(count_shapes(cells), separator=table.separator).decimal == ","
    if is_doubtful and not np.array_equal(values, parse_numbers(cells, ","), equal_nan=True):
        raise InputError(
            f"{name!r} seems to have a decimal comma, and cells like 1.234 or 1,234 can be read in two ways. Give "
            "its mark, ',' or '.', as --decimal. Nothing was charged."
        )
    readable = int(np.isfinite(values).sum())
    unreadable = category_keys(cells).count() - readable
    if readable < max(RAREST_KEY, unreadable):
        raise InputError(f"{name!r} holds too few numbers to sum. Check --sum. Nothing was charged.")
    if unreadable > 0:
        say(f"Cells of {name!r} that aren't numbers add nothing: {unreadable:,}.")
    return values.clip(-_LARGEST_CELL, _LARGEST_CELL)
