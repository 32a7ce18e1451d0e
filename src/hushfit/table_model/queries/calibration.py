"""The queries that calibrate a model, as `calibration_sums` defines them. Each has the claim of `definitions`."""

from typing import Literal

import numpy as np

from hushfit.table_model.queries import calibration_sums
from hushfit.table_model.queries.definitions import Cuts, Size
from hushfit.table_model.queries.rows import Scored
from hushfit.table_model.queries.scores import ScoreQuery, ScoreSum


class ErrorSizes(calibration_sums.ErrorSizes, ScoreQuery):
    kind: Literal["error sizes"] = "error sizes"

    def of(self, scored: Scored) -> np.ndarray:
        return self.by_unit(scored).sum(axis=0).astype(np.int64)


class AdjustedSum(calibration_sums.AdjustedSum, ScoreSum):
    slope: float
    shift: Cuts
    largest_error: Size
    curvature_weight: Size


class ShiftErrors(calibration_sums.ShiftErrors, AdjustedSum):
    kind: Literal["shift errors"] = "shift errors"


class SlopeErrors(calibration_sums.SlopeErrors, AdjustedSum):
    kind: Literal["slope errors"] = "slope errors"
    pivot: Cuts
    reach: Size
