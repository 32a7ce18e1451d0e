"""A run, a new table and the user's wishes for evaluating one on the other, read and checked. Nothing is charged."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from hushfit.data import Dataset, Scope
from hushfit.data.consent import column_and_value
from hushfit.data.dataset import SAMPLE_ROWS
from hushfit.data.formats import FORMAT_FIELDS, first_misread
from hushfit.data.mapping import TableMapping
from hushfit.data.mapping.filters import check_not_recoded, own_formats
from hushfit.data.mapping.new_rows import as_modelled, as_stated, check_one_order, header_hints, with_words
from hushfit.data.reading import read_declared_parts
from hushfit.errors import InputError
from hushfit.io.table import ReadOptions, Table
from hushfit.io.text import fold_name, names_of
from hushfit.ledger import Quote
from hushfit.ledger.validation import check_terms
from hushfit.options import EvaluateOptions
from hushfit.parts import Parts, Workspace
from hushfit.runs.label import ScopeRecord
from hushfit.runs.predict import matched_columns
from hushfit.runs.revocation import check_not_revoked
from hushfit.runs.run import Run, load_table_run
from hushfit.runs.spend import Spend
from hushfit.system.files import check_new_file
from hushfit.system.option_groups import fields_of
from hushfit.system.paths import expanded
from hushfit.table_model.queries.rows import Rows
from hushfit.table_model.schema import Column, Schema
from hushfit.table_model.vocabulary import events_of
from hushfit.tabular.evaluation.checks import check_labelled, check_large_enough

_EvaluationFields: Any = fields_of(EvaluateOptions)


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(_EvaluationFields):
    """The options of `hushfit evaluate`. See docs/guides/retraining.md."""


@dataclass(frozen=True)
class EvaluationJob:
    """An evaluation that has been read and checked, and not yet charged.

    `columns` are those whose drift is measured. Whether the table is `labelled` follows from its header.
    """

    run: Run
    options: EvaluationOptions
    dataset: Dataset
    rows: Rows
    labelled: bool
    columns: list[Column]
    notes: list[str]

    @classmethod
    def read(
        cls, run: Any, data: Any, out: str | os.PathLike[str] | None, options: EvaluationOptions, workspace: Workspace
    ) -> "EvaluationJob":
        check_terms(options.epsilon, options.delta, options.unit)
        if out is not None:
            check_writable(expanded(out))
        run = open_run(run, options.identity)
        schema = run.schema
        task = run.model.task
        reading = ReadOptions.of(vars(options))
        mapping = TableMapping.of(options.mapping)
        check_one_order(mapping, options.date_order)
        hints = tuple(Column(name=name) for name in header_hints(mapping, schema.columns))
        whole = read_declared_parts(data, Schema.model_construct(columns=hints), reading, workspace)
        sources = mapping.sources(whole.header, [column.name for column in schema.columns])
        labelled = task.target in sources and not options.drift_only
        columns = columns_read(schema, labelled)

        names = [column.name for column in columns]
        dataset, notes = _dataset(run, whole, options, mapping, sources)
        (sample,) = as_stated([dataset.all_parts.sample(SAMPLE_ROWS)], mapping, columns)
        sample = with_words(sample, schema, mapping)
        formats = _formats(matched_columns(as_modelled(sample, mapping, columns), names), columns, options)
        if fold_name(dataset.unit) != fold_name(sources.get(run.label.unit, run.label.unit)):
            notes.append(f"The run's unit was {run.label.unit!r}. Counting other units can look like drift.")

        def reshaped(table: Table) -> Table:
            return as_the_run_had(as_modelled(with_words(table, schema, mapping), mapping, columns), schema, labelled)

        rows = dataset.queried(reshape=reshaped)
        rows.formats = formats
        return cls(run, options, dataset, rows, labelled, columns, notes)

    def quote(self) -> tuple[Spend, Quote]:
        """Quotes the evaluation, and raises whatever would stop it while that still costs nothing."""
        options = self.options
        spend = Spend(self.dataset, "evaluate", options.epsilon, options.delta, details={"model": self.run.label.run})
        quote = spend.quote()[1]
        check_large_enough(self.dataset.unit_count, len(self.columns), quote.allowance, quote.delta)
        if self.labelled:
            check_labelled(self.rows, self.run.schema, quote.allowance)
        return spend, quote


def columns_read(schema: Schema, labelled: bool) -> list[Column]:
    """A model's inputs and, of a table that is `labelled`, the columns of its outcome."""
    assert schema.task is not None
    return [*schema.features, *map(schema.column, schema.task.roles)] if labelled else schema.features


def as_the_run_had(table: Table, schema: Schema, labelled: bool) -> Table:
    """The columns of a model, under its names. Unless the table is `labelled`, those of the outcome are empty."""
    task = schema.task
    assert task is not None
    cells = matched_columns(table, [column.name for column in columns_read(schema, labelled)])
    if not labelled:
        cells = cells.with_columns(pl.Series(name, [None] * cells.height, dtype=pl.String) for name in task.roles)
    elif task.event is not None and task.positive is None:
        # The run's shares are those of 0 and 1, however its table spelt them.
        events = pl.Series(task.event, events_of(cells[task.event], None), nan_to_null=True)
        cells = cells.with_columns(events.cast(pl.Int8).cast(pl.String))
    return replace(table, cells=cells)


def open_run(run: Any, identity: str | os.PathLike[str] | None) -> Run:
    if isinstance(run, str | os.PathLike):
        return load_table_run(run, identity=identity)
    if not isinstance(run, Run):
        raise InputError("Only a table's model can be evaluated. Give its run folder, or what `train` returned.")
    check_not_revoked(run.label.run)
    return run


def _unit_for(run: Run, table: Table, unit: str | None, mapping: TableMapping) -> str | None:
    """The unit to protect: the given one, or else the run's. None leaves it to the guard on repeating IDs."""
    if unit is not None or run.label.unit == "row":
        return unit
    if not (found := mapping.sources(table, [run.label.unit])):
        raise InputError(
            f"The run protected all rows of one {run.label.unit!r}, and this table has no such column. Name the one "
            "that says whose a row is with --unit COL or, if each row is a different person, add --unit row."
        )
    return found[run.label.unit]


def _dataset(
    run: Run, parts: Parts, options: EvaluationOptions, mapping: TableMapping, sources: Mapping[str, str]
) -> tuple[Dataset, list[str]]:
    """The rows to read, and sentences that say which they are. The run's choices apply where no other is given."""
    table = parts.header
    own = run.label.scope or ScopeRecord()
    for consent in () if options.consent else names_of(own.consent):
        try:
            column_and_value(table, consent)
        except InputError:
            raise InputError(
                f"The run read only rows with consent in {consent!r}, and this table has no such column. Add it, "
                "or name another with --consent COL. Nothing was charged."
            ) from None
    run_where = () if options.where or options.no_where else own.where
    unit = _unit_for(run, table, options.unit, mapping)
    scope = Scope.of(options, unit=unit, where=options.where or run_where, consent=options.consent or own.consent)
    target = run.model.task.target
    known = {fold_name(column.name): column for column in run.schema.columns}
    said = {name: value for name in ("decimal", "date_order") if (value := getattr(options, name))}
    columns = [known.get(fold_name(name), Column(name=name)).model_copy(update=said) for name in table.cells.columns]
    written = own_formats(mapping, table, sources, run.schema.model_copy(update={"columns": tuple(columns)}))
    try:
        read = Dataset.of(parts, scope, written, target=sources.get(target))
    except InputError as error:
        if not run_where:
            raise
        raise InputError(
            f"{error} The run's filter, {' and '.join(own.where)}, applies unless --where or --no-where is given."
        ) from None

    if run_where:
        check_not_recoded(read, mapping, sources, "It is the run's filter. Give your own with --where.")
        return read, [*read.sentences, "That filter is the run's own."]
    if set(own.where) <= set(read.where):
        return read, read.sentences
    other_rows = f"The run read only rows with {' and '.join(own.where)}. Reading others can look like drift."
    return read, [*read.sentences, other_rows]


def _formats(cells: pl.DataFrame, columns: list[Column], options: EvaluationOptions) -> dict[str, dict[str, str]]:
    """The declared formats. The cells choose none: where they contradict the run's, the table is refused."""
    if options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal is a point or a comma, not {options.decimal!r}.")
    if options.date_order not in (None, "dmy", "mdy"):
        raise InputError(f"--date-order is dmy or mdy, not {options.date_order!r}.")
    formats = {
        column.name: {field: value}
        for column in columns
        if (field := FORMAT_FIELDS.get(str(column.kind))) and (value := getattr(options, field))
    }
    if misread := first_misread(cells, (column for column in columns if column.name not in formats)):
        column, field, shown = misread
        raise InputError(
            f"The {column.kind}s in {column.name!r} seem to be written otherwise than in the run's table. If so, "
            f"add --{field.replace('_', '-')} {shown!r}. Nothing was charged."
        )
    return formats


def check_writable(path: Path) -> None:
    check_new_file(path)
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    try:
        # The same length of name as the temporary file that will be written.
        with tempfile.NamedTemporaryFile(dir=folder, prefix=f".{path.name}."):
            pass
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Choose another --out. Nothing was charged.") from None
