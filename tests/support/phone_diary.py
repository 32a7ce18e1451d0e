"""A task with a field of every kind, and a model for it, for the tests of the app's screens."""

import numpy as np

from hushfit.table_model.encoding import terms_of
from hushfit.table_model.model import TableModel
from hushfit.table_model.plain import PlainSchema, model_to_bytes

from support.devices import SCHEMA, make_task

# Markup in a task must be shown, and never obeyed.
MARKUP = "<img src=x><b>Example</b> & Co"
PLACES = ["home", "hotel", "train", "tent", "ward", "elsewhere"]
DIARY = SCHEMA | {
    "columns": [
        *SCHEMA["columns"][:2],
        {"name": "night", "kind": "date", "bounds": ["2020-01-01", "2039-12-31"], "bins": ["2026-01-01"]},
        {"name": "place", "kind": "category", "categories": PLACES},
        *SCHEMA["columns"][2:],
    ]
}


def _labelled(english, chinese, **categories):
    named = {value: {"en": value.capitalize(), "zh": name} for value, name in categories.items()}
    return {"label": {"en": english, "zh": chinese}, "categories": named}


LABELS = {
    "sleep": _labelled("Hours of sleep", "睡眠时长"),
    "job": _labelled("Your work", "工作类型", desk="办公室", shifts="轮班", outdoors="户外"),
    "night": _labelled("Which night?", "哪一晚？"),
    "place": _labelled("Where did you sleep?", "在哪里睡的？", home="家", hotel="酒店"),
    "note": _labelled("How do you feel?", "感觉如何？"),
    "tired": _labelled("Tired by noon", "中午感到疲倦", no="否", yes="是"),
}


def diary_task(**changes):
    return make_task(**{"schema": DIARY, "labels": LABELS, "maker": MARKUP} | changes)


def diary_model(task, intercept):
    """Seeded weights on every level, so that a value read wrongly changes the prediction."""
    columns = [
        said | {"shares": [1 / column.levels] * column.levels}
        for said, column in zip(task.schema["columns"], task.plain.columns, strict=True)
    ]
    schema = PlainSchema.of(task.schema | {"columns": columns})
    levels = sum(len(term.shares) for term in terms_of(schema))
    shapes = {"effects": (levels, 1), "factor_bias": 2, "factors": (levels, 2), "mix": (2, 1)}
    random = np.random.default_rng(3)
    tensors = {name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    return model_to_bytes(TableModel.of(schema, tensors | {"bias": np.float32([intercept])}))
