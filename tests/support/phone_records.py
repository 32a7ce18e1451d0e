"""A schema with every kind of column, a model with every kind of weight, and a table as people write one."""

import numpy as np
import polars as pl

from hushfit.table_model.encoding import terms_of
from hushfit.table_model.interactions import Interaction
from hushfit.table_model.model import TableModel
from hushfit.table_model.schema import Schema, read_schema

COLUMNS = {
    "age": {"bins": [20, 40, 60]},
    "seen": {"kind": "date", "bins": ["2023-01-01", "2024-06-01"]},
    "ward": {"categories": ["North", "South", "1"]},
    "code": {"prefix": 3, "categories": ["250", "E11"]},
    "note": {"words": ["fever", "sore throat", "咳嗽", "phone", "Sarah"]},
    "ill": {"categories": ["no", "yes"]},
    "grade": {"categories": ["Low Risk", "High Risk", "ring 415-555-0142"]},
    "days": {"bins": [0, 5, 30], "bounds": [0, 30], "whole_numbers": True},
    "years": {"bins": [0, 2], "bounds": [0, 2]},
}
TASKS = {
    "binary": {"target": "ill", "classes": ["no", "yes"], "weight": "years"},
    "positive": {"target": "ward", "classes": ["other", "North"], "positive": "North"},
    "multiclass": {"target": "grade", "classes": COLUMNS["grade"]["categories"]},
    "regression": {"target": "days", "centre": 6, "spread": 4},
    "count": {"target": "days", "family": "count", "centre": 3, "spread": 2, "exposure": "years"},
    "amount": {"target": "days", "family": "amount", "centre": 3, "spread": 2},
    "survival": {"target": "days", "event": "ill", "times": [5], "hazards": [0.1, 0.05]},
}
CELLS = {
    "age": ["33", " 71 ", "n/a", "47.5", None, "$25"],
    "seen": ["2024-02-29", "1999-12-31", None, "soon", "2023-07-04 13:05"],
    "ward": ["north", "SOUTH.", "East", "?", "1.0", "true", None],
    "code": ["250.01", "e11.9", "38.9", None],
    "note": [
        "FEVER since Monday, ring Dr Okafor on 415-555-0142",
        "今天和李明去医院，有点咳嗽，电话13812345678",
        "feverish, with a Sore  Throat",
        "Sarah lost her phone at 12 Baker Street",
        "write to fever@example.org",
        "有点fever了",
        None,
    ],
    "ill": ["yes", "No", None, "dead"],
    "grade": ["low risk", "High Risk", "none"],
    "days": ["0", "3", "45", "-1", None],
    "years": ["0.5", "7", None, "0", "-2"],
}


def cells(rows: int = 60) -> pl.DataFrame:
    generator = np.random.default_rng(1)
    picks = {name: generator.integers(len(values), size=rows) for name, values in CELLS.items()}
    return pl.DataFrame({name: pl.Series(values).gather(picks[name]) for name, values in CELLS.items()})


def schema_for(task: str) -> Schema:
    schema = read_schema({"columns": COLUMNS, "task": TASKS[task]})
    columns = tuple(column.knowing(shares=[1 / column.levels] * column.levels) for column in schema.columns)
    return schema.model_copy(update={"columns": columns})


def model_for(task: str) -> TableModel:
    schema = schema_for(task)
    generator = np.random.default_rng(2)
    levels = [len(term.shares) for term in terms_of(schema)]
    outputs = schema.task.outputs

    def drawn(*shape):
        return generator.normal(0, 0.3, shape).astype(np.float32)

    dense = drawn(outputs), drawn(sum(levels), outputs), drawn(2), drawn(sum(levels), 2), drawn(2, outputs)
    return TableModel(schema, *dense, (Interaction((0, 2), drawn(levels[0], levels[2], outputs)),))
