"""The records of some devices, and the base of the queries on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushfit.device.encoding import Record, Records
from hushfit.privacy.clipping import clipped
from hushfit.table_model.encoding import Floats, Places, places_from
from hushfit.table_model.model import TableModel
from hushfit.table_model.outcomes import Outcomes, outcomes_from
from hushfit.table_model.plain import PlainSchema

MOST_WIDTH = 4096


class Holdings:
    """The records of some devices, in order. A device that has none gets a blank one, which has no outcome."""

    def __init__(self, records: Sequence[Sequence[Record]], schema: PlainSchema) -> None:
        self.sizes = np.array([max(len(own), 1) for own in records], dtype=np.intp)
        self.values = Records([record for own in records for record in own or [{}]], schema)
        self._encoded: tuple[PlainSchema, Places, Outcomes] | None = None

    def __len__(self) -> int:
        return len(self.sizes)

    def totals(self, values: Floats) -> Floats:
        """Each device's sum of `values`, which has a line for each record."""
        if len(values) == len(self):
            return np.asarray(values, dtype=np.float64)
        return np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes, axis=0, dtype=np.float64)

    def to_rows(self, values: Floats) -> Floats:
        return np.repeat(values, self.sizes, axis=0)

    def scored(self, model: TableModel) -> "Scored":
        schema = PlainSchema.of(model.schema)
        if self._encoded is None or self._encoded[0] != schema:
            self._encoded = schema, places_from(self.values, schema), outcomes_from(self.values, schema)
        _, places, outcomes = self._encoded
        return Scored(model, self, places, model.scores(places), outcomes)


@dataclass(frozen=True)
class Scored:
    """Each record's places, scores and outcome."""

    model: TableModel
    units: Holdings
    places: Places
    scores: Floats
    outcomes: Outcomes

    @property
    def targets(self) -> Floats:
        return self.outcomes.targets


class Query:
    """A question to devices about the columns of their task's `schema`.

    Privacy claim: a device's vector depends on its own records alone, and has a norm of at most 1.
    """

    def __init__(self, schema: PlainSchema, **fields: Any) -> None:
        self.schema = schema
        vars(self).update(fields)
        # A clash of shapes shows on any record, so it is met here, before a real one is read.
        self.width: int = self.on(Holdings([[]], schema)).shape[1]
        if not 0 < self.width <= MOST_WIDTH:
            raise ValueError("its answer is too long")

    def contributions(self, records: Sequence[Sequence[Record]]) -> Floats:
        """A vector for each device, given each one's records. It is zero where none has an outcome."""
        return self.on(Holdings(records, self.schema)) if records else np.zeros((0, self.width))

    @np.errstate(all="ignore")  # A warning would depend on the records.
    def on(self, holdings: Holdings) -> Floats:
        return clipped(self.vectors(holdings), 1.0)

    def vectors(self, holdings: Holdings) -> Floats:
        """The vectors before they are clipped."""
        raise NotImplementedError
