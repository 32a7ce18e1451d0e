"""The base of what each unit adds to a sum about a model's scores, whether a table or a phone holds its rows.

Subclasses only declare their fields to the type checker. A table's query or a device's sets them, once checked.
"""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from hushfit.table_model.encoding import Floats
from hushfit.table_model.model import TableModel
from hushfit.table_model.outcomes import Outcomes

if TYPE_CHECKING:
    from hushfit.table_model.schema import Schema


class Grouping(Protocol):
    """Which of some rows belong to which unit."""

    def totals(self, values: Floats) -> Floats:
        """Each unit's sum of `values`, which has a line for each row."""

    def to_rows(self, values: Floats) -> Floats:
        """Each unit's value, once for each of its rows."""


class ScoredRows(Protocol):
    """The rows of some whole units, with their scores and outcomes."""

    @property
    def model(self) -> TableModel: ...
    @property
    def units(self) -> Grouping: ...
    @property
    def scores(self) -> Floats: ...
    @property
    def outcomes(self) -> Outcomes: ...
    @property
    def targets(self) -> Floats: ...


class UnitSum:
    """A sum of `values` over the rows that have a target. Owed by the caller: each unit's is clipped to `bound`."""

    if TYPE_CHECKING:
        described: Schema

    @property
    def usual_rows(self) -> int | None:
        """A number of rows that few units pass, or None where each has one."""
        return self.described.rows_per_unit

    @property
    def rows_per_unit(self) -> int:
        return self.usual_rows or 1

    @property
    def bound(self) -> float:
        return 1.0

    def by_unit(self, scored: ScoredRows) -> Floats:
        return scored.units.totals(np.where(np.isnan(scored.targets[:, :1]), 0, self.values(scored)))

    def values(self, scored: ScoredRows) -> Floats:
        raise NotImplementedError
