"""A table's rows as the records that phones would hold, for simulating them. A row's record depends on it alone."""

from typing import Any

import numpy as np
import polars as pl

from hushfit.io.cells import spellings
from hushfit.table_model.cells import numbers_of
from hushfit.table_model.plain import PlainSchema
from hushfit.table_model.schema import Schema
from hushfit.table_model.texts import masked


def records_of(cells: pl.DataFrame, schema: Schema) -> list[dict[str, Any]]:
    """Each row's typed values, with its text masked. `cells` has the schema's names, and is read in its formats."""
    columns: dict[str, list[Any]] = {}
    for field in PlainSchema.of(schema).fields:
        name = field.name
        if field.kind == "text":
            columns[name] = [text or None for text in masked(cells[name].fill_null("").to_list(), name, schema)]
        elif field.kind == "category":
            columns[name] = spellings(cells[name]).to_list()
        else:
            values = pl.Series(np.asarray(numbers_of(cells[name], schema.column(name))), nan_to_null=True)
            columns[name] = (
                values.cast(pl.Int32).cast(pl.Date).cast(pl.String) if field.kind == "date" else values
            ).to_list()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
