"""Predictions of a released table model. They are post-processing, so they cost no budget."""

import sys
from typing import Any

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.io.cells import DecimalMark, Shape, category_keys, count_shapes, parse_numbers
from hushfit.io.table import ReadOptions, Table, fold_name, read_table
from hushfit.io.terminal import say
from hushfit.io.writing import without_formulas
from hushfit.tables.encoding import Places, encode
from hushfit.tables.levels import Floats, numbers_of
from hushfit.tables.model import TableModel, predictions_of
from hushfit.tables.schema import Column, Schema, Task
from hushfit.tables.thresholds import check_share, positive_class

_ENOUGH_TO_JUDGE = 20


def predict_table(
    model: TableModel, data: Any, options: ReadOptions, date_order: str | None = None, threshold: float | None = None
) -> pl.DataFrame:
    if threshold is not None:
        positive_class(model.task)
        check_share(threshold, "threshold")
    scores = model.scores(read_places(model.schema, data, options, date_order))
    return predictions_frame(scores, model.schema, threshold)


def read_places(schema: Schema, data: Any, options: ReadOptions, date_order: str | None) -> Places:
    names = [column.name for column in schema.columns]
    table = read_table(data, options, expected_columns=names, keep_empty_rows=True)
    for note in table.notes:
        say(note)
    return places_for(table, schema, date_order)


def places_for(table: Table, schema: Schema, date_order: str | None) -> Places:
    """New rows on the schema's levels, read in this table's own formats."""
    if date_order not in (None, "dmy", "mdy"):
        raise InputError(f"--date-order is dmy or mdy, not {date_order!r}.")
    cells = matched_columns(table, [column.name for column in schema.features])
    features = tuple(_as_written(column, cells[column.name], date_order) for column in schema.features)
    return encode(cells, schema.model_copy(update={"columns": features}))


def predictions_frame(scores: Floats, schema: Schema, threshold: float | None = None) -> pl.DataFrame:
    """With the classes as text, spelt as in the training table."""
    assert schema.task is not None
    predictions, classes = predictions_of(scores, schema), schema.task.classes
    if classes is None:
        return pl.DataFrame({"prediction": predictions[:, 0]})
    chosen = predictions.argmax(axis=1) if threshold is None else (predictions[:, 1] >= threshold).astype(int)
    return pl.DataFrame(
        {"prediction": pl.Series(classes).gather(chosen)}
        | {f"p_{name}": predictions[:, index] for index, name in enumerate(classes)}
    )


def to_native(predictions: pl.DataFrame, task: Task, like: Any) -> Any:
    """Classes that are integers or booleans as such, in the caller's kind of frame."""
    if task.classes is not None:
        predictions = predictions.with_columns(pl.col("prediction").replace_strict(task.classes, _typed(task.classes)))
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(like, pandas.DataFrame):
        return pandas.DataFrame({column.name: column.to_numpy() for column in predictions}, index=like.index)
    return predictions


def to_csv(predictions: pl.DataFrame) -> str:
    """A class that a spreadsheet would run as a formula gets a leading apostrophe."""
    if predictions["prediction"].dtype == pl.String:
        predictions = predictions.with_columns(without_formulas(predictions["prediction"]))
    return predictions.write_csv()


def matched_columns(table: Table, wanted: list[str]) -> pl.DataFrame:
    present = {fold_name(name) for name in table.cells.columns}
    if absent := [name for name in wanted if fold_name(name) not in present]:
        raise InputError(
            f"The table lacks columns that the model needs: {', '.join(map(repr, absent))}. "
            "Add them, with empty cells where the values are unknown."
        )
    return pl.DataFrame({name: table.cells[table.column(name)] for name in wanted}) if wanted else table.cells


def _as_written(column: Column, cells: pl.Series, date_order: str | None) -> Column:
    """The column with this table's own decimal mark or date order, where its cells show one."""
    if column.kind == "category":
        keys = category_keys(cells).drop_nulls()
        filled, strange = len(keys), int((~keys.is_in(column.keys)).sum())
        expected = (column.shares or (0, 0))[-2] / max(1 - (column.shares or (0,))[-1], 1e-9)
    else:
        counts = count_shapes(cells)
        if column.kind == "date":
            column = column.model_copy(update={"date_order": date_order or date_order_of(column, counts)})
        else:
            column = column.model_copy(update={"decimal": _decimal(column, cells, counts)})
        filled = category_keys(cells).count()
        strange, expected = filled - int(np.isfinite(numbers_of(cells, column)).sum()), 0
    if filled >= _ENOUGH_TO_JUDGE and strange / filled > expected + 0.5:
        say(f"Most values of {column.name!r} are unlike those that the model learned from, so it can't use them.")
    return column


def date_order_of(column: Column, counts: np.ndarray) -> str | None:
    if counts[Shape.DATE_DAY_FIRST] != counts[Shape.DATE_MONTH_FIRST]:
        return "dmy" if counts[Shape.DATE_DAY_FIRST] > counts[Shape.DATE_MONTH_FIRST] else "mdy"
    if counts[Shape.DATE_AMBIGUOUS] and column.date_order == "ymd":
        raise InputError(
            f"The dates in {column.name!r} could be day first or month first. Add --date-order dmy or --date-order mdy."
        )
    return column.date_order


def _decimal(column: Column, cells: pl.Series, counts: np.ndarray) -> DecimalMark:
    """If every cell is like 1,234, the reading whose values are nearer in size to those the model learned from."""
    if counts[Shape.DECIMAL_POINT] != counts[Shape.DECIMAL_COMMA]:
        return "." if counts[Shape.DECIMAL_POINT] > counts[Shape.DECIMAL_COMMA] else ","
    sizes = np.abs([knot for knot in column.bins or () if knot] or [1])

    def strangeness(decimal: DecimalMark) -> float:
        values = np.abs(parse_numbers(cells, decimal))
        values = values[values > 0]
        return float(np.abs(np.log(values) - np.log(np.clip(values, sizes.min(), sizes.max()))).sum())

    marks: list[DecimalMark] = [",", "."] if column.decimal == "," else [".", ","]
    return min(marks, key=strangeness)


def _typed(classes: tuple[str, ...]) -> list[Any]:
    keys = category_keys(pl.Series(classes))
    if set(keys) == {"true", "false"}:
        return (keys == "true").to_list()
    integers = keys.cast(pl.Int64, strict=False)
    padded = any(name.startswith("0") and name[1:2].isdigit() for name in classes)
    return list(classes) if integers.null_count() or padded else integers.to_list()
