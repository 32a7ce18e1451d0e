"""The reasons for each row's prediction: the columns that moved its score the most."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushfit.table_model.description import DescribedTask
from hushfit.table_model.encoding import Floats, Places
from hushfit.table_model.explanation import Explainer

REASONS = 3
REASON = "{}, which {} {}"  # A fact, one of the verbs, and the subject.
VERBS = ("lowers", "doesn't move", "raises")
_ROWS_AT_ONCE = 4096


class Reasons(NamedTuple):
    """Some rows' reasons, in the units that users are shown. `typical` and all the effects add up to `scores`.

    `outputs` has the output that is explained, which is the likeliest of several classes. `columns` has each row's
    strongest features by their indices, and `effects` has what each of those did.
    """

    outputs: NDArray[np.intp]
    scores: Floats
    typical: Floats
    columns: NDArray[np.intp]
    effects: Floats
    other_effects: Floats


def reasons_for(task: DescribedTask, explainer: Explainer, places: Places, scores: Floats, top: int) -> Reasons:
    """The `top` reasons for each row, given the model's own `scores` for these places."""
    outputs = scores.argmax(axis=1)
    parts = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, max(len(places), 1), _ROWS_AT_ONCE)]
    found = [np.take_along_axis(explainer.contributions(places[part]), outputs[part, None, None], 2) for part in parts]
    origin, unit = score_units(task)
    typical, values = origin + unit * explainer.typical[outputs], unit * np.concatenate(found)[..., 0]
    order = np.argsort(-np.abs(values), axis=1, kind="stable")
    ranked = np.take_along_axis(values, order, 1)
    rest = ranked[:, top:].sum(axis=1)
    return Reasons(outputs, typical + values.sum(axis=1), typical, order[:, :top], ranked[:, :top], rest)


def subject_of(task: DescribedTask, output: int) -> str:
    """What a reason raises or lowers."""
    if task.classes:
        return f"the chance of {task.classes[1 if task.kind == 'binary' else output]}"
    return task.target if task.event is None else f"the risk of {task.event}"


def score_units(task: DescribedTask) -> tuple[float, float]:
    """The origin and the unit that turn a model's score into the one that users are shown."""
    if task.kind == "regression":
        return task.centre, task.spread
    return math.log(task.centre) if task.kind in ("count", "amount") else 0, 1
