"""The count, the total and the mean with their intervals, from the two noisy numbers that the protocol opens."""

import math

import numpy as np

from hushfit.multiparty.summing.plan import STEPS, TOTAL_SHARE, Grid, Plan
from hushfit.stats.figures import Answer, Figure, Measure, count_figure, rounded_figure, shown
from hushfit.stats.numbers import CLEAR_OF_ZERO, MARGIN, ratio_interval

_ABSENT = Figure(None, None, None)


def answer_of(count: int, levels: int, column: str, grid: Grid, plan: Plan) -> Answer:
    """`count` is the noisy number of shared people, and `levels` the noisy sum of their levels. It reads no row."""
    count_margin = MARGIN * plan.count_deviation
    # Each person's rounding has a variance of at most a quarter.
    levels_margin = MARGIN * math.sqrt(2 * plan.total_scale**2 + max(count + count_margin, 0) / 4)
    people = count_figure(count, count_margin)
    value = grid.step * levels + grid.middle * count
    margin = math.hypot(grid.step * levels_margin, grid.middle * count_margin)
    total = rounded_figure(value, value - margin, value + margin)
    mean = _ABSENT
    notes = [
        f"The figures are of the people whom both sides hold. A person's value is the total of {column!r} over all "
        "their rows, and that is what was clamped. A person with no number there counts, with a value of 0."
    ]

    ends = ratio_interval(levels, levels_margin, count, count_margin)
    if ends is None:
        notes.append(
            f"The noise hid every figure: the two sides probably share at most {shown(people.high)} people. Check the "
            "rules for IDs, or use a larger --epsilon."
        )
        people = total = _ABSENT
    elif abs(value) <= CLEAR_OF_ZERO * margin:
        notes.append(
            f"The noise hid the total, which is probably between {shown(total.low)} and {shown(total.high)}, and so "
            "the mean. Next time, narrow --bounds, or use a larger --epsilon."
        )
        total = _ABSENT
    else:
        mean = rounded_figure(*np.interp([levels / count, *ends], (-STEPS, STEPS), grid.ends))

    bounds = (grid.low, grid.high)
    measures = [
        Measure(name="count", statistic="count", column=None, mechanism="gaussian"),
        Measure(name=f"sum {column}", statistic="sum", column=column, mechanism="gaussian", bounds=bounds),
        Measure(name=f"mean {column}", statistic="mean", column=column, mechanism="gaussian", bounds=bounds),
    ]
    figures = [
        Figure(figure.value, figure.low, figure.high, statistic=measure.name)
        for figure, measure in zip((people, total, mean), measures, strict=True)
    ]
    return Answer(figures, measures, {"count": 1 - TOTAL_SHARE, "sum": TOTAL_SHARE}, notes)
