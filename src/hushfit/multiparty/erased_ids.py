"""Erased people who are still in a table, under a spelling that only the rules for IDs show to be theirs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from hushfit.data import Scope
from hushfit.data.screening import erased_by
from hushfit.errors import PolicyError
from hushfit.io.table import Table
from hushfit.ledger import fingerprint
from hushfit.multiparty.psi import IdRules, keys_of
from hushfit.parts import Parts

_MOST_NAMED = 5


def check_erased_spellings(table: Table, names: Sequence[str], rules: IdRules, scope: Scope) -> None:
    """Refuses a row that erasure would keep, but that the partner would match as an erased person.

    The ledger holds only hashes, so this needs the erased spelling to be in the table, or to be the normalised one.
    """
    parts = Parts.held(table)
    requests, first = erased_by(parts, scope.budget, lambda: None if scope.distinct else fingerprint(parts, None))
    if not requests:
        return

    def is_erased(cells: pl.DataFrame) -> pl.Series:
        return pl.Series(first(Parts.held(replace(table, cells=cells)).parts[0]) < len(requests))

    is_kept = ~is_erased(table.cells)
    blank = table.cells.clear(table.cells.height)
    for name, kind in zip(map(table.column, names), rules.kinds or ["text"] * len(names), strict=False):
        written = table.cells[name]
        keys = keys_of([written], rules.model_copy(update={"kinds": (kind,)}))
        normalised = keys.str.replace("^[0-9]+:", "").alias(name)
        erased = keys.filter(is_erased(blank.with_columns(written)) | is_erased(blank.with_columns(normalised)))
        rows = np.flatnonzero((is_kept & keys.is_in(erased.implode()).fill_null(False)).to_numpy()) + 1
        if len(rows):
            named = ", ".join(map(str, rows[:_MOST_NAMED])) + (" and others" if len(rows) > _MOST_NAMED else "")
            raise PolicyError(
                f"By the rules for IDs, {name!r} holds another spelling of an erased person's ID. The rows, counted "
                f"from 1 below the header: {named}. Give `hushfit erase` those spellings too. Nothing was charged."
            )
