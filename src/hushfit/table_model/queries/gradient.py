"""The queries that train the table model: the covariance of a design's features, and the gradient of the loss.

Each reads every unit of its split, and has the privacy claim of `definitions`.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, ClassVar, Literal

import cbor2
import numpy as np
from pydantic import AfterValidator, Field

from hushfit.parts.threads import free_cores, in_threads
from hushfit.privacy.units import Units
from hushfit.system.wire import Array
from hushfit.table_model.description import TaskKind
from hushfit.table_model.design import Design
from hushfit.table_model.encoding import Floats
from hushfit.table_model.losses import derivatives
from hushfit.table_model.outcomes import Outcomes
from hushfit.table_model.queries.definitions import Size, moderate
from hushfit.table_model.queries.features import Features, RowLevels
from hushfit.table_model.queries.gains import GAUGE, Gains
from hushfit.table_model.queries.rows import PrivateRows
from hushfit.table_model.queries.scores import ScoreQuery

_ROWS_AT_ONCE = (1 << 13, 1 << 16)


@dataclass(frozen=True)
class Batch:
    """Some whole units' features, with their scores under the model that a stage starts from."""

    features: Features
    scores: Floats
    outcomes: Outcomes


class DesignQuery(ScoreQuery):
    """A sum over the features that `design` gives to the units of one split."""

    is_tally: ClassVar[bool] = False
    is_gradient: ClassVar[bool] = True
    design: Design

    def exact(self, rows: PrivateRows) -> np.ndarray:
        return self.over(rows.cached("features", _Same(self), lambda: self._batches(rows)))

    def over(self, batches: list[Batch]) -> Floats:
        raise NotImplementedError

    def has_features_of(self, other: "DesignQuery") -> bool:
        """Whether the features and the starting scores are the same as the other query's."""
        return (
            (self.described, self.side) == (other.described, other.side)
            and self.weights.keys() == other.weights.keys()
            and all(np.array_equal(tensor, other.weights[name]) for name, tensor in self.weights.items())
            and (self.design is other.design or self.design.model_dump() == other.design.model_dump())
        )

    def _batches(self, rows: PrivateRows) -> list[Batch]:
        model = self.model
        counts = [len(term.shares) for term in model.terms]
        if not self.design.fits(counts):
            raise ValueError("The design doesn't fit the schema.")
        encoded = rows.encoded(self.described)

        def located(units: Units) -> tuple[Units, RowLevels]:
            return units, RowLevels(encoded.places[units.rows], counts)

        def split() -> list[tuple[Units, RowLevels]]:
            units = rows.units_in(self.side)
            size = int(np.clip(len(units.rows) // free_cores() + 1, *_ROWS_AT_ONCE))
            return list(in_threads(located, list(units.parts(size))))

        digest = cache(self._digest)
        kept = rows.kept

        def batch(each: tuple[Units, RowLevels]) -> Batch:
            units, levels = each

            def keep(name: str, make: Callable[[], Floats]) -> Floats:
                return kept(lambda: f"{name} of {len(units.rows)} from {units.rows[0]} {digest()}", make)

            scores = keep("scores", lambda: model.scores(levels.places).ravel()).reshape(len(units.rows), -1)
            return Batch(Features(self.design, levels, units.sizes, keep), scores, encoded.outcomes[units.rows])

        return list(in_threads(batch, rows.cached("levels", (self.described, self.side), split)))

    def _digest(self) -> str:
        """The same for queries whose features and starting scores are."""
        return hashlib.sha256(cbor2.dumps(self.model_dump(include={"described", "weights", "design"}))).hexdigest()


class _Same:
    """Equal for queries whose features and starting scores are the same."""

    def __init__(self, query: DesignQuery) -> None:
        self._query = query

    def __eq__(self, other: object) -> bool:
        assert isinstance(other, _Same)
        return self._query.has_features_of(other._query)


class Covariance(DesignQuery):
    """The sum of f fᵀ over the rows' shared features f, as its upper triangle with √2 times what is off the diagonal.

    That keeps the Frobenius norm, which is at most the trace. Each unit's own sum is scaled to a trace of at most 1.
    """

    kind: Literal["covariance"] = "covariance"

    def over(self, batches: list[Batch]) -> Floats:
        width = self.design.shared.shape[1]

        def of(batch: Batch) -> Floats:
            units = batch.features.units
            traces = units.totals(batch.features.squared_norms * batch.outcomes.known)
            scales = units.to_rows(np.maximum(traces, 1) ** -0.5) * batch.outcomes.known
            total = np.zeros((width, width))
            for span, features in batch.features.shared():
                features *= scales[span, None]
                total += features.T @ features
            return total

        total = sum(in_threads(of, batches), np.zeros((width, width)))
        return (total * np.sqrt(2 - np.eye(width)))[np.triu_indices(width)]


class Gradient(Gains, DesignQuery):
    """The sum of the units' gradients, each clipped to `CLIP`, where the model has the design's `step` added to it.

    A row's loss is multiplied by `gain`, and divided by its features' norm where that is over `usual_norm`. Two gauges
    follow the gradient, each times `GAUGE`: the sum of the units' squared norms, and the sum of their curvatures as
    shares of `most_curvature`. Both are taken after clipping, and a unit adds at most 1 to each.
    """

    kind: Literal["gradient"] = "gradient"
    step: Annotated[Array, AfterValidator(moderate)]
    gain: Annotated[float, Field(gt=1e-9, lt=1e6)]
    usual_norm: Size
    most_curvature: Size

    def over(self, batches: list[Batch]) -> Floats:
        task = self.described.task
        assert task is not None
        design = self.design
        if self.step.shape != (design.width, task.outputs):
            raise ValueError("The step doesn't fit the design.")
        cells = design.to_cells(self.step.astype(np.float64))
        totals = (np.zeros((len(design.shared), cells[0][0].size)), np.zeros_like(cells[1]), np.zeros(2))
        for sums in in_threads(lambda batch: self._sums(batch, task.kind, cells), batches):
            for total, each in zip(totals, sums, strict=True):
                total += each
        by_level, by_cell, gauges = totals
        return np.append(design.to_features(by_level, by_cell), GAUGE * gauges)

    def _sums(self, batch: Batch, kind: TaskKind, cells: tuple[Floats, Floats]) -> tuple[Floats, Floats, Floats]:
        features = batch.features
        found = derivatives(kind, batch.scores + features.scores(*cells), batch.outcomes)
        residuals, loads, curvatures = self.clip(found, features.squared_norms, features.gradient_norms, features.units)
        return *features.sums(residuals), np.array([loads.sum(), curvatures.sum()])
