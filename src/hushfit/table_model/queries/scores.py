"""The base classes of the queries about a model's scores.

Each has the privacy claim of `definitions`. The field `side` names the split that is read.
"""

from typing import Any, ClassVar

import numpy as np

from hushfit.privacy.clipping import clipped_total
from hushfit.table_model.model import TableModel
from hushfit.table_model.queries.definitions import CompleteSchema, Query, Tensors
from hushfit.table_model.queries.rows import PrivateRows, Scored
from hushfit.table_model.queries.split import Split
from hushfit.table_model.queries.unit_sums import UnitSum

_ROWS_AT_ONCE = 1 << 13  # A row can have thousands of values.


class ScoreQuery(UnitSum, Query):
    """A query about a model's scores on the units of one split. Only those units pay for it."""

    described: CompleteSchema
    weights: Tensors
    side: Split

    @classmethod
    def about(cls, model: TableModel, split: Split, **fields: Any) -> "ScoreQuery":
        return cls(described=model.schema, weights=model.tensors(), side=split, **fields)

    @property
    def model(self) -> TableModel:
        return TableModel.of(self.described, self.weights)

    def exact(self, rows: PrivateRows) -> np.ndarray:
        # NumPy would warn of an overflow, which depends on the data.
        with np.errstate(all="ignore"):
            scored = rows.scored(self.model, self.side)
            return np.sum([self.of(part) for part in list(scored.parts(_ROWS_AT_ONCE)) or [scored]], axis=0)

    def of(self, scored: Scored) -> np.ndarray:
        """The answer for some of the units. The whole answer is the sum of these."""
        raise NotImplementedError


class ScoreSum(ScoreQuery):
    """The query of a `UnitSum`. Each unit's own sum is clipped to `bound`."""

    is_tally: ClassVar[bool] = False

    def of(self, scored: Scored) -> np.ndarray:
        return clipped_total(self.by_unit(scored), self.bound)
