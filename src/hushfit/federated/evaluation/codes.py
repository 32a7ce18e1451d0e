"""Holding a model to a data dictionary, in whose codes the sites' cells will reach it."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from hushfit.data.dictionary import DataDictionary
from hushfit.errors import InputError
from hushfit.io.booleans import keys_meaning
from hushfit.io.text import fold_name
from hushfit.table_model.cells import numbers_of
from hushfit.table_model.prefixes import keys_of
from hushfit.table_model.schema import Column, Task


def check_codes(dictionary: DataDictionary, columns: Sequence[Column], task: Task) -> None:
    """Refuses a model that was trained on other codes. Owed by the caller: the dictionary has all its `columns`."""
    agreed = {fold_name(column.name): column for column in dictionary.columns}
    for column in columns:
        positive = task.positive if column.name == (task.event or task.target) else None
        if fault := _fault(column, agreed[fold_name(column.name)], positive):
            raise InputError(
                f"{column.name!r} {fault}, so the model would misread the sites' cells. Give the job file that it was "
                "trained with, or one in its codes. No site was charged."
            )


def _fault(own: Column, agreed: Column, positive: str | None) -> str | None:
    if (own.kind == "date") != (agreed.kind == "date"):
        return f"is a {own.kind} to the model, and a {agreed.kind} in the job file"
    if agreed.categories is None or agreed.prefix not in (None, own.prefix):
        return None
    codes = pl.Series(agreed.categories)
    if own.kind == "number":
        return None if np.isfinite(numbers_of(codes, own)).any() else "is a number to the model, and words in the job"
    offered = {*agreed.keys} if agreed.prefix else {*keys_of(codes, own.prefix)}
    named = [*zip(own.categories or (), own.keys, strict=True), *([(positive, positive)] if positive else [])]
    for name, key in named:
        if offered.isdisjoint([key, *keys_meaning(key)]):
            return f"has the value {name!r} in the model, and not in the job file"
    return None
