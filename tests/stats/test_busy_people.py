"""A learned limit on rows keeps the rows of the busiest people, who may hold all of a column's total."""

import numpy as np
import polars as pl
import pytest

from support.statistics import answer


@pytest.mark.parametrize("statistic", ["sum", "mean"])
def test_a_cost_that_only_the_busiest_people_have_is_counted_whole(statistic):
    who = np.repeat(np.arange(30_150), np.repeat([1, 16], [30_000, 150]))
    frame = pl.DataFrame({"who": who, "cost": np.where(who >= 30_000, 1000, 0)})
    (figure,) = answer(frame, statistic, "cost", "who").figures
    assert abs(figure.value - getattr(frame["cost"], statistic)()) < 1.5 * (figure.high - figure.low)
