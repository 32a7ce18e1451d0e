"""What an owner checks on its own table before it connects. These are exact, so the enclave makes none of them."""

import dataclasses

import polars as pl

from hushfit.errors import InputError
from hushfit.io.cells import ColumnFormat, count_shapes, guess_format
from hushfit.io.table import Table
from hushfit.privacy.gdp import Allowance
from hushfit.privacy.units import Units
from hushfit.tables.checks import check_delta_suits, check_size, check_target
from hushfit.workflows.enclave.train_policy import TrainPolicy


def aligned(table: Table, policy: TrainPolicy) -> Table:
    """The columns that are to be sent, in the policy's order and spelling."""
    cells = pl.DataFrame([table.cells[table.column(name)].alias(name) for name in policy.sent_columns()])
    if cells.is_empty():
        raise InputError("The table has no rows. Send one that has.")
    return dataclasses.replace(table, cells=cells)


def check_formats(table: Table, policy: TrainPolicy) -> None:
    """The pool reads a column in one way, so a table that is written in another would be misread."""
    declared = policy.brief().declared
    for column in map(declared.column, table.cells.columns):
        if column.kind not in (None, "number", "date"):
            continue
        order = policy.date_order if column.date_order is None or column.date_order == "ymd" else column.date_order
        agreed = ColumnFormat("empty", column.decimal or policy.decimal, order)
        found = guess_format(count_shapes(table.cells[column.name]), default=agreed, separator=table.separator)
        for kind, field in (("number", "decimal"), ("date", "date_order")):
            if (column.kind or found.kind) == kind and getattr(found, field) != getattr(agreed, field):
                raise InputError(
                    f"{column.name!r} is written with --{field.replace('_', '-')} {getattr(found, field)!r}, and the "
                    f"policy says {getattr(agreed, field)!r}. Export it the policy's way, or agree on another policy. "
                    "Nothing was charged."
                )


def check_prospects(table: Table, units: Units, policy: TrainPolicy, allowance: Allowance, partial: bool) -> None:
    """Judges the pool as if every owner had a table like this one, unless this one is `partial`."""
    check_delta_suits(len(units), policy.delta)
    if partial:
        return
    declared = policy.brief().declared.model_copy(update={"count": None})
    # k times the units bear noise as well as these do at k times the μ.
    pooled = Allowance(allowance.mu_squared * len(policy.roster) ** 2, allowance.slack)
    try:
        check_size(units, declared, pooled, policy.delta)
        check_target(table, units, declared, pooled, policy.delta)
    except InputError as error:
        raise InputError(f"{error} If the other owners' tables make up for this, add --partial.") from None
