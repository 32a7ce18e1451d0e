"""The queries that train the model. Each device forms its own vector, where a table's queries form only the sum."""

import math

import numpy as np

from hushfit.device.queries.base import MOST_WIDTH, Holdings, Query, Scored
from hushfit.device.queries.profile import on_levels
from hushfit.table_model.encoding import Floats
from hushfit.table_model.losses import derivatives
from hushfit.table_model.model import TableModel
from hushfit.table_model.queries.gains import GAUGE, Gains


class DesignQuery(Query):
    """A query about the features of a `Design`, whose matrices it holds. A product is its terms and their bases."""

    model: TableModel
    shared: Floats
    own: list[Floats]
    levers: Floats
    products: list[tuple[list[int], list[Floats]]]

    def features(self, scored: Scored) -> Floats:
        """Each record's features, in the order of a `Design`."""
        counts = [len(term.shares) for term in self.model.terms]
        self._check_size(counts)
        levels = [on_levels(places, count) for places, count in zip(scored.places.T, counts, strict=True)]
        ones = np.ones((len(scored.places), 1))
        every = np.hstack([*levels, ones])
        main = np.hstack([every @ self.shared, *(each @ basis for each, basis in zip(levels, self.own, strict=True))])
        parts = [outer(main, np.hstack([ones, every @ self.levers]))]
        nearest = np.floor(scored.places + 0.5).astype(np.intp)
        for terms, bases in self.products:
            product = ones
            for term, basis in zip(terms, bases, strict=True):
                product = outer(product, basis[nearest[:, term]])
            parts.append(product)
        return np.hstack(parts)

    def _check_size(self, counts: list[int]) -> None:
        """A basis that is too short would fail only on a record at one of its last levels, and so tell of it."""
        width = sum(basis.shape[1] for basis in (self.shared, *self.own)) * (1 + self.levers.shape[1])
        for terms, bases in self.products:
            if [counts[term] for term in terms] != [len(basis) for basis in bases]:
                raise ValueError("a product doesn't fit the schema")
            width += math.prod(max(basis.shape[1], 1) for basis in bases)
        if width * self.model.task.outputs > MOST_WIDTH or self.levers.shape[1] > MOST_WIDTH:
            raise ValueError("its answer is too long")


class Covariance(DesignQuery):
    """A device's part in the table's `Covariance`."""

    def vectors(self, holdings: Holdings) -> Floats:
        scored = holdings.scored(self.model)
        features = self.features(scored) * scored.outcomes.known[:, None]
        width = features.shape[1]
        if width * (width + 1) > 2 * MOST_WIDTH:
            raise ValueError("its answer is too long")
        traces = holdings.totals(np.square(features).sum(axis=1))
        features /= holdings.to_rows(np.sqrt(np.maximum(traces, 1)))[:, None]
        rows, columns = np.triu_indices(width)
        return holdings.totals(features[:, rows] * features[:, columns] * np.where(rows == columns, 1, math.sqrt(2)))


class Gradient(Gains, DesignQuery):
    """A device's part in the table's `Gradient`."""

    step: Floats

    def vectors(self, holdings: Holdings) -> Floats:
        scored = holdings.scored(self.model)
        task = self.model.task
        features = self.features(scored)
        if self.step.shape != (features.shape[1], task.outputs):
            raise ValueError("the step doesn't fit the design")

        def gradients(residuals: Floats) -> Floats:
            return holdings.totals(outer(features, residuals))

        found = derivatives(task.kind, scored.scores + features @ self.step, scored.outcomes)
        residuals, loads, curvatures = self.clip(
            found, np.square(features).sum(axis=1), lambda each: np.linalg.norm(gradients(each), axis=1), holdings
        )
        return np.column_stack([gradients(residuals), GAUGE * loads, GAUGE * curvatures])


def outer(first: Floats, second: Floats) -> Floats:
    """Each row's outer product, flattened."""
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)
