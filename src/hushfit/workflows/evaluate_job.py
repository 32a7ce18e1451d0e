"""A run, a new table and the user's wishes for evaluating one on the other, read and checked. Nothing is charged."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import polars as pl

from hushfit.errors import InputError
from hushfit.evidence.label import ScopeRecord
from hushfit.io.run_folder import check_new_file
from hushfit.io.table import ReadOptions, Table, fold_name
from hushfit.ledger import CohortReading, Ledger, Quote, Request, fingerprint
from hushfit.ledger.fingerprints import Fingerprint
from hushfit.ledger.records import check_terms
from hushfit.tables.checks import find_units
from hushfit.tables.consent import column_and_value
from hushfit.tables.evaluation_checks import check_labelled, check_large_enough
from hushfit.tables.holding import Holding
from hushfit.tables.schema import Column, Schema
from hushfit.workflows.formats import FORMAT_FIELDS, first_misread
from hushfit.workflows.predict import matched_columns
from hushfit.workflows.release import new_run_id
from hushfit.workflows.revocation import check_not_revoked
from hushfit.workflows.run import Run, load_table_run
from hushfit.workflows.scope import Narrowed, Scope, narrow
from hushfit.workflows.table_job import identities_of, read_for_training


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """The options of `hushfit evaluate`. docs/evaluating.md describes each."""

    epsilon: float = 1.0
    delta: float | None = None
    budget: str | None = None
    unit: str | None = None
    distinct: bool = False
    drift_only: bool = False
    where: str | Sequence[str] = ()
    no_where: bool = False
    consent: str | None = None
    cohort: str | Sequence[str] = ()
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    identity: str | os.PathLike[str] | None = None
    encoding: str | None = None
    separator: str | None = None
    header_line: int | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class EvaluationJob:
    """`columns` are those whose drift is measured. Whether the table is `labelled` follows from its header."""

    run: Run
    options: EvaluationOptions
    rows: Holding
    unit_column: str | None
    people: Fingerprint
    cohorts: CohortReading | None
    labelled: bool
    columns: list[Column]
    notes: list[str]

    @classmethod
    def read(
        cls, run: Any, data: Any, out: str | os.PathLike[str] | None, options: EvaluationOptions
    ) -> "EvaluationJob":
        check_terms(options.epsilon, options.delta, options.unit)
        if out is not None:
            _check_writable(Path(out).expanduser())
        run = _open(run, options)
        schema, target = run.schema, run.model.task.target
        reading = ReadOptions(options.encoding, options.separator, options.header_line, options.sheet)
        whole = read_for_training(data, Schema(columns=schema.columns), reading, options.budget, options.distinct)
        labelled = _has(whole, target) and not options.drift_only
        columns = schema.features + [schema.column(target)] * labelled

        unit = _unit_for(run, whole, options.unit)
        unit_column, _ = find_units(whole, unit, whole.column(target) if _has(whole, target) else "")
        names = [column.name for column in columns]
        formats = _formats(matched_columns(whole, names), columns, options)
        read, notes = _narrow(run, whole, unit_column, options)
        table = read.table
        _, units = find_units(table, unit_column or "row", "")
        if fold_name(unit_column or "row") != fold_name(run.label.unit):
            notes.append(f"The run's unit was {run.label.unit!r}. Counting other units can look like drift.")

        cells = matched_columns(table, names)
        if not labelled:
            cells = cells.with_columns(pl.Series(target, [None] * cells.height, dtype=pl.String))
        rows = Holding(replace(table, cells=cells), units, lambda: identities_of(table, unit_column), split_key=b"")
        rows.formats = formats
        people = fingerprint(whole, unit_column)
        return cls(run, options, rows, unit_column, people, read.cohorts, labelled, columns, notes)

    def request(self) -> Request:
        return Request(
            epsilon=self.options.epsilon,
            delta=self.options.delta,
            unit=self.unit_column or "row",
            budget=self.options.budget,
            fingerprint=self.people,
            action="evaluate",
            run_id=new_run_id(),
            details={"model": self.run.label.run},
            distinct=self.options.distinct,
            cohorts=self.cohorts,
        )

    def quote(self, request: Request, ledger: Ledger) -> Quote:
        """Raises whatever would stop the evaluation, while that still costs nothing."""
        quote = ledger.quote(request)
        check_large_enough(len(self.rows.units), len(self.columns), quote.allowance, quote.delta)
        if self.labelled:
            check_labelled(self.rows, self.run.schema, quote.allowance)
        return quote


def _open(run: Any, options: EvaluationOptions) -> Run:
    if isinstance(run, str | os.PathLike):
        return load_table_run(run, identity=options.identity)
    if not isinstance(run, Run):
        raise InputError("Only a table's model can be evaluated. Give its run folder, or what `train` returned.")
    check_not_revoked(run.label.run)
    return run


def _has(table: Table, name: str) -> bool:
    return fold_name(name) in map(fold_name, table.cells.columns)


def _unit_for(run: Run, table: Table, unit: str | None) -> str | None:
    """None leaves it to the guard on repeating IDs."""
    if unit is not None or run.label.unit == "row":
        return unit
    if not _has(table, run.label.unit):
        raise InputError(
            f"The run protected all rows of one {run.label.unit!r}, and this table has no such column. Name the one "
            "that says whose a row is with --unit COL or, if each row is a different person, add --unit row."
        )
    return run.label.unit


def _narrow(run: Run, table: Table, unit_column: str | None, options: EvaluationOptions) -> tuple[Narrowed, list[str]]:
    """The rows to read, and sentences that say which they are. The run's choices apply where no other is given."""
    own = run.label.scope or ScopeRecord()
    if own.consent and not options.consent:
        try:
            column_and_value(table, own.consent)
        except InputError:
            raise InputError(
                f"The run read only rows with consent in {own.consent!r}, and this table has no such column. Add it, "
                "or name another with --consent COL. Nothing was charged."
            ) from None
    run_where = () if options.where or options.no_where else own.where
    scope = Scope(options.where or run_where, options.consent or own.consent, options.cohort)
    known = {fold_name(column.name): column for column in run.schema.columns}
    said = {name: value for name in ("decimal", "date_order") if (value := getattr(options, name))}
    columns = [known.get(fold_name(name), Column(name=name)).model_copy(update=said) for name in table.cells.columns]
    written = run.schema.model_copy(update={"columns": tuple(columns)})
    try:
        read = narrow(
            table, scope, unit_column, written, options.budget, options.distinct, target=run.model.task.target
        )
    except InputError as error:
        if not run_where:
            raise
        raise InputError(
            f"{error} The run's filter, {' and '.join(own.where)}, applies unless --where or --no-where is given."
        ) from None

    if run_where:
        return read, [*read.sentences, "That filter is the run's own."]
    other_rows = f"The run read only rows with {' and '.join(own.where)}. Reading others can look like drift."
    return read, [*read.sentences, *[other_rows] * (not set(own.where) <= set(read.where))]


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


def _check_writable(path: Path) -> None:
    check_new_file(path)
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    try:
        # The same length of name as the draft that will be written.
        with tempfile.NamedTemporaryFile(dir=folder, prefix=f".{path.name}."):
            pass
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Choose another --out. Nothing was charged.") from None
