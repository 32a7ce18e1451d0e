"""Refusals made before an evaluation is charged. They look at the exact data, so they speak to the operator alone."""

import math
from dataclasses import dataclass

import numpy as np

from hushfit.errors import InputError
from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.cells import outcomes_of
from hushfit.table_model.queries.rows import PrivateRows, Rows
from hushfit.table_model.schema import Schema


def check_large_enough(units: int, columns: int, allowance: PrivacyCost, delta: float) -> None:
    needed = (40 + 16 * math.sqrt(columns)) / allowance.mu
    if units < needed:
        raise InputError(
            "The table is too small to show anything at this ε: the noise would drown it. Gather about "
            f"{float(f'{1.05 * needed:.2g}'):,.0f} units, or raise --epsilon. Nothing was charged."
        )


@dataclass(frozen=True)
class _Labelled:
    """The numbers of units with an outcome, of positive rows, and of units whose class the run knows."""

    schema: Schema

    def exact(self, rows: PrivateRows) -> np.ndarray:
        assert self.schema.task is not None
        column = self.schema.column(self.schema.task.target)
        targets = outcomes_of(rows.table.cells, rows.schema_as_written(self.schema)).targets[:, 0]
        labelled = rows.units.totals(np.isfinite(targets[rows.units.rows]))
        known = rows.places(column) < len(column.categories) if column.categories else ()
        return np.array([np.count_nonzero(each) for each in (labelled, targets > 0, known)])


def check_labelled(rows: Rows, schema: Schema, allowance: PrivacyCost) -> None:
    assert schema.task is not None
    column = schema.column(schema.task.target)
    labelled, positive, known = rows.total(_Labelled(schema))
    if schema.task.classes and schema.task.positive is not None and not positive:
        labelled = min(labelled, known)  # Any other spelling would pass for the negative class.
    if labelled * allowance.mu < 30:
        spelt = f" Its classes must be spelt as in the run: {', '.join(map(repr, column.categories or ()))}."
        raise InputError(
            f"Too few units have a usable {column.name!r} to measure quality at this ε."
            f"{spelt if column.categories else ''} If the outcomes aren't in yet, add --drift-only. "
            "Nothing was charged."
        )
