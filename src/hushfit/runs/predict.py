"""Predictions of a released table model. They are post-processing, so they cost no budget."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from hushfit.data.headers import column_in, found_in
from hushfit.data.mapping import TableMapping
from hushfit.data.mapping.new_rows import as_modelled, as_stated, check_one_order, header_hints, with_words
from hushfit.errors import InputError
from hushfit.io.cells import category_keys
from hushfit.io.sources.batches import Batch
from hushfit.io.stream import stream_table
from hushfit.io.table import ReadOptions, Table, read_table
from hushfit.io.writing import without_formulas
from hushfit.parts.threads import in_threads
from hushfit.system.terminal import say
from hushfit.table_model.cells import encode, exposures_of
from hushfit.table_model.encoding import Floats, Places
from hushfit.table_model.formats import check_columns, check_date_order, schema_as_written
from hushfit.table_model.model import TableModel, predictions_of
from hushfit.table_model.outcomes import check_horizon, number_columns
from hushfit.table_model.schema import Schema, Task
from hushfit.table_model.thresholds import check_share, positive_class

# The blocks in which a model scores a whole table. A matrix product's last digit can depend on its shape.
BATCH_ROWS = 1 << 15
_AS_IT_IS = TableMapping()


class Inputs(NamedTuple):
    """New rows as a model reads them. An exposure is 1 if the task has none, and NaN if the row has none."""

    places: Places
    exposures: Floats

    def rows(self, which: slice) -> "Inputs":
        return Inputs(self.places[which], self.exposures[which])

    def followed_by(self, other: "Inputs") -> "Inputs":
        return Inputs(np.concatenate([self.places, other.places]), np.concatenate([self.exposures, other.exposures]))


def predict_table(
    model: TableModel,
    data: Any,
    options: ReadOptions,
    date_order: str | None = None,
    threshold: float | None = None,
    horizon: float | None = None,
    mapping: Any = None,
) -> pl.DataFrame:
    """A frame with the prediction for each row of a path or a frame."""
    _check_options(model, date_order, threshold, horizon)
    places, exposures = read_inputs(model.schema, data, options, date_order, mapping)
    return predictions_frame(model.scores(places), model.schema, threshold, exposures=exposures, horizon=horizon)


def predict_batches(
    model: TableModel,
    data: Any,
    options: ReadOptions,
    date_order: str | None = None,
    threshold: float | None = None,
    horizon: float | None = None,
    mapping: Any = None,
) -> Iterator[pl.DataFrame]:
    """The rows of `predict_table`, a batch at a time. A file that is refused is refused before the first."""
    _check_options(model, date_order, threshold, horizon)
    batches = input_batches(model.schema, data, options, date_order, mapping)
    for places, exposures in _in_blocks(inputs for _, inputs in batches):
        yield predictions_frame(model.scores(places), model.schema, threshold, exposures=exposures, horizon=horizon)


def input_batches(
    schema: Schema, data: Any, options: ReadOptions, date_order: str | None, mapping: Any = None
) -> Iterator[tuple[pl.DataFrame, Inputs]]:
    """The cells that a model reads, and their inputs, a batch at a time. The whole table settles the formats first."""
    mapping = _mapping_of(mapping, date_order)
    names = header_hints(mapping, schema.columns)
    with stream_table(data, options, expected_columns=names, keep_empty_rows=True, published=False) as stream:
        for note in stream.notes:
            say(note)
        cells_of = partial(_input_cells, schema=schema, mapping=mapping)
        needed = input_schema(schema)
        written = schema_as_written(
            map(cells_of, as_stated(stream.batches(), mapping, needed.columns)), needed, date_order
        )

        def encoded(batch: Batch) -> tuple[pl.DataFrame, Inputs]:
            cells = cells_of(batch.table)
            return cells, _inputs(cells, written, schema.task)

        is_told = False
        for cells, inputs in in_threads(encoded, stream.pending()):
            is_told = is_told or _told_of_gaps(inputs.exposures, schema.task)
            yield cells, inputs


def _check_options(model: TableModel, date_order: str | None, threshold: float | None, horizon: float | None) -> None:
    check_date_order(date_order)
    if threshold is not None:
        positive_class(model.task)
        check_share(threshold, "threshold")
    check_horizon(model.task, horizon)
    times = model.schema.column(model.task.target).bins
    if horizon is not None and times and horizon > times[-1]:
        say(f"Few people were followed past {times[-1]:g}. Beyond that, `p_event` assumes that the hazard stays level.")


def _in_blocks(batches: Iterable[Inputs]) -> Iterator[Inputs]:
    rest = None
    for batch in batches:
        rest = batch if rest is None else rest.followed_by(batch)
        while len(rest.places) > BATCH_ROWS:
            yield rest.rows(slice(BATCH_ROWS))
            rest = rest.rows(slice(BATCH_ROWS, None))
    if rest is not None:
        yield rest


def _mapping_of(said: Any, date_order: str | None) -> TableMapping:
    mapping = TableMapping.of(said)
    check_one_order(mapping, date_order)
    return mapping


def read_inputs(schema: Schema, data: Any, options: ReadOptions, date_order: str | None, mapping: Any = None) -> Inputs:
    """The `inputs_for` a path or a frame, as its `mapping` has it."""
    mapping = _mapping_of(mapping, date_order)
    names = header_hints(mapping, schema.columns)
    table = read_table(data, options, expected_columns=names, keep_empty_rows=True, published=False)
    for note in table.notes:
        say(note)
    (table,) = as_stated([table], mapping, input_schema(schema).columns)
    return inputs_for(replace(table, cells=_input_cells(table, schema, mapping)), schema, date_order)


def inputs_for(table: Table, schema: Schema, date_order: str | None, *, quiet: bool = False) -> Inputs:
    """New rows' places and exposures, read in this table's own formats.

    `quiet` holds back the warnings, which `columns_not_understood` then tells of. A doubtful decimal mark is among
    them, since its refusal would depend on the model.
    """
    cells = _input_cells(table, schema)
    written = schema_as_written([cells], input_schema(schema), date_order, quiet=quiet, may_guess_mark=quiet)
    inputs = _inputs(cells, written, schema.task)
    if not quiet:
        _told_of_gaps(inputs.exposures, schema.task)
    return inputs


def input_schema(schema: Schema) -> Schema:
    """A schema whose features are all the columns that a prediction reads: the model's, and then any exposure."""
    exposure = [schema.column(schema.task.exposure)] if schema.task and schema.task.exposure else []
    return Schema(columns=(*schema.features, *exposure))


def _input_cells(table: Table, schema: Schema, mapping: TableMapping = _AS_IT_IS) -> pl.DataFrame:
    table = with_words(table, schema, mapping)
    if not mapping.is_empty:
        table = as_modelled(table, mapping, input_schema(schema).columns)
    cells = _features(table, schema)
    if schema.task is None or (name := schema.task.exposure) is None:
        return cells
    if found := found_in(table.cells.columns, [name]):
        return cells.with_columns(table.cells[found[name]].alias(name))
    return cells.with_columns(pl.lit(None, pl.String).alias(name))


def _inputs(cells: pl.DataFrame, written: Schema, task: Task | None) -> Inputs:
    schema = written.model_copy(update={"task": task})
    return Inputs(encode(cells, schema), exposures_of(cells, schema) if task else np.ones(cells.height))


def _told_of_gaps(exposures: Floats, task: Task | None) -> bool:
    has_gaps = bool(np.isnan(exposures).any())
    if has_gaps and task is not None:
        say(f"Rows without a {task.exposure!r} of 0 or more are predicted for a {task.exposure!r} of 1.")
    return has_gaps


def places_for(table: Table, schema: Schema, date_order: str | None, *, quiet: bool = False) -> Places:
    """The places of `inputs_for`."""
    return inputs_for(table, schema, date_order, quiet=quiet).places


def columns_not_understood(table: Table, schema: Schema) -> list[str]:
    """The columns that `places_for` would warn of, as the table names them."""
    checks = check_columns([_input_cells(table, schema)], input_schema(schema))
    return [column_in(table, check.column.name) for check in checks if check.warning]


def _features(table: Table, schema: Schema) -> pl.DataFrame:
    return matched_columns(table, [column.name for column in schema.features])


def predictions_frame(
    scores: Floats,
    schema: Schema,
    threshold: float | None = None,
    *,
    exposures: Floats | None = None,
    horizon: float | None = None,
) -> pl.DataFrame:
    """The frame of predictions for these scores, with the classes as text, spelt as in the training table."""
    assert schema.task is not None
    predictions = predictions_of(scores, schema)
    classes = schema.task.classes
    if classes is None:
        return pl.DataFrame(number_columns(predictions[:, 0], schema.task, exposures, horizon))
    chosen = predictions.argmax(axis=1) if threshold is None else (predictions[:, 1] >= threshold).astype(int)
    return pl.DataFrame(
        {"prediction": pl.Series(classes).gather(chosen)}
        | {f"p_{name}": predictions[:, index] for index, name in enumerate(classes)}
    )


def to_native(predictions: pl.DataFrame, task: Task, like: Any) -> Any:
    """Predictions in the caller's kind of frame, with classes that are integers or booleans typed as such."""
    if task.classes is not None:
        predictions = predictions.with_columns(pl.col("prediction").replace_strict(task.classes, _typed(task.classes)))
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(like, pandas.DataFrame):
        return pandas.DataFrame({column.name: column.to_numpy() for column in predictions}, index=like.index)
    return predictions


def to_csv(predictions: pl.DataFrame, *, header: bool = True) -> str:
    """Predictions as CSV. A class that a spreadsheet would run as a formula gets a leading apostrophe."""
    if predictions["prediction"].dtype == pl.String:
        predictions = predictions.with_columns(without_formulas(predictions["prediction"]))
    return predictions.write_csv(include_header=header)


def matched_columns(table: Table, wanted: list[str]) -> pl.DataFrame:
    """The `wanted` columns, found whatever their case, spacing and punctuation. A table that lacks one is refused."""
    found = found_in(table.cells.columns, wanted)
    if absent := [name for name in wanted if name not in found]:
        raise InputError(
            f"The table lacks columns that the model needs: {', '.join(map(repr, absent))}. "
            "Add them, with empty cells where the values are unknown."
        )
    return pl.DataFrame({name: table.cells[found[name]] for name in wanted}) if wanted else table.cells


def _typed(classes: tuple[str, ...]) -> list[Any]:
    keys = category_keys(pl.Series(classes))
    if set(keys) == {"true", "false"}:
        return (keys == "true").to_list()
    integers = keys.cast(pl.Int64, strict=False)
    padded = any(name.startswith("0") and name[1:2].isdigit() for name in classes)
    return list(classes) if integers.null_count() or padded else integers.to_list()
