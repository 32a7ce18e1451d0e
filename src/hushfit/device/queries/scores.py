"""The queries that calibrate and measure the model. Each is a table's sum of that name, over its bound."""

import numpy as np

from hushfit.device.queries.base import Holdings, Query
from hushfit.table_model.encoding import Floats
from hushfit.table_model.model import TableModel
from hushfit.table_model.queries import calibration_sums, quality_sums
from hushfit.table_model.queries.unit_sums import UnitSum


class ScoreQuery(UnitSum, Query):
    """A `UnitSum` about `model`. `most_records` is its schema's `rows_per_unit`, or 0 where a device has one record."""

    model: TableModel
    most_records: int

    @property
    def described(self):  # type: ignore[no-untyped-def]
        return self.model.schema

    @property
    def usual_rows(self) -> int | None:
        return self.most_records or None

    def vectors(self, holdings: Holdings) -> Floats:
        scored = holdings.scored(self.model)
        has_outcome = holdings.totals(scored.outcomes.known.astype(np.float64)) > 0
        return np.where(has_outcome[:, None], self.by_unit(scored) / self.bound, 0)


class ErrorSizes(calibration_sums.ErrorSizes, ScoreQuery):
    pass


class ShiftErrors(calibration_sums.ShiftErrors, ScoreQuery):
    pass


class SlopeErrors(calibration_sums.SlopeErrors, ScoreQuery):
    pass


class Survey(quality_sums.Survey, ScoreQuery):
    pass


class Figures(quality_sums.Figures, ScoreQuery):
    pass


class OutcomesByScore(quality_sums.OutcomesByScore, ScoreQuery):
    pass
