"""The queries behind metrics, as `quality_sums` defines them, and drift. Each has the claim of `definitions`."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from hushfit.privacy.clipping import clipped_total
from hushfit.table_model.queries import quality_sums
from hushfit.table_model.queries.definitions import Cuts, Size
from hushfit.table_model.queries.rows import Scored
from hushfit.table_model.queries.scores import ScoreQuery, ScoreSum

FewCuts = Annotated[tuple[float, ...], Field(max_length=64)]


class QualitySum(quality_sums.QualitySum, ScoreSum):
    most_rows: Size = 1


class Survey(quality_sums.Survey, QualitySum):
    kind: Literal["survey"] = "survey"
    cuts: FewCuts


class Figures(quality_sums.Figures, QualitySum):
    kind: Literal["figures"] = "figures"
    target_cap: Size = 1
    error_cap: Size = 1
    prediction_cap: Size = 1


class OutcomesByScore(quality_sums.OutcomesByScore, QualitySum):
    kind: Literal["outcomes by score"] = "outcomes by score"
    cuts: FewCuts
    times: Annotated[tuple[float, ...], Field(max_length=8)] = ()
    target_cap: Size = 1


class ScoreLevels(ScoreQuery):
    """A histogram of all rows' scores, with or without a target. Each unit's own counts are clipped to `most_rows`."""

    is_tally: ClassVar[bool] = False
    kind: Literal["score levels"] = "score levels"
    cuts: Cuts
    most_rows: Size

    @property
    def bound(self) -> float:
        return self.most_rows

    def of(self, scored: Scored) -> np.ndarray:
        cells = quality_sums.cells_of(scored.scores[:, 0], self.cuts)
        if scored.model.task.weight is not None:  # Only a row with an outcome has a weight.
            cells *= scored.outcomes.weights[:, None]
        return clipped_total(scored.units.totals(cells), self.bound)
