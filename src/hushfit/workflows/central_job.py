"""A job on a table that one operator holds, who may also choose its rows, hold out later ones, and start warm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from hushfit.errors import InputError
from hushfit.evidence.label import ScopeRecord
from hushfit.io.table import ReadOptions, Table, fold_name, read_table
from hushfit.io.terminal import say
from hushfit.io.text import names_of
from hushfit.ledger import Request
from hushfit.ledger.records import check_terms
from hushfit.privacy.gdp import Allowance
from hushfit.tables.checks import find_units
from hushfit.tables.schema import Schema
from hushfit.workflows.formats import first_misread
from hushfit.workflows.later_rows import LaterRows, split_by_time
from hushfit.workflows.run import Run, load_table_run
from hushfit.workflows.scope import Narrowed, Scope, narrow, without_consent
from hushfit.workflows.table_job import TableJob, TableOptions, read_for_training
from hushfit.workflows.warm_start import Start, from_public, from_run


@dataclass(frozen=True, kw_only=True)
class CentralOptions(TableOptions):
    """All the options of `hushfit train`. docs/training-tables.md describes each."""

    where: str | Sequence[str] = ()
    consent: str | None = None
    cohort: str | Sequence[str] = ()
    holdout: str | None = None
    warm_start: Run | str | PathLike[str] | None = None
    public: Any = None


@dataclass(frozen=True)
class CentralJob(TableJob):
    """`table` has the rows to train on. `whole` is the table before any were left out, other than erased people's."""

    whole: Table
    narrowed: Narrowed
    later: LaterRows | None
    start: Start | None

    @classmethod
    def read(cls, data: Any, options: CentralOptions) -> "CentralJob":
        check_terms(options.epsilon, options.delta, options.unit)
        start, had_schema = None, False
        if options.warm_start is not None:
            options, start, had_schema = _continuing(options)
        schema = said = options.read_schema()
        if start is not None:
            start = replace(start, schema=_overlaid(start.schema, schema))
            schema = start.schema
        whole = read_for_training(data, schema, options.reading, options.budget, options.distinct)
        schema = schema if start is None else start.schema_for(whole)

        target = whole.column(str(options.target))
        unit_column = find_units(whole, options.unit, target)[0]
        scope = Scope(options.where, options.consent, options.cohort)
        narrowed = narrow(whole, scope, unit_column, schema, options.budget, options.distinct, target=target)
        earlier, later = split_by_time(narrowed.table, options.holdout, unit_column, schema)
        options = replace(options, unit=unit_column or "row")
        job = TableJob.of(earlier, without_consent(schema, narrowed.consent_column), options)

        if start is not None:
            _check_formats(narrowed.table, job.declared, said)
        if options.public is not None:
            public = read_table(options.public, ReadOptions(), expected_columns=whole.cells.columns)
            start = from_public(public, whole, job.brief, unit_column)
            job = replace(job, brief=replace(job.brief, declared=start.schema))
        if start is not None:
            start.check(job.declared)
        record = ScopeRecord(where=narrowed.where, consent=options.consent, holdout=later.tests if later else ())
        brief = replace(
            job.brief,
            has_schema=job.brief.has_schema or had_schema,
            scope=None if record == ScopeRecord() else record,
            carried=tuple(start.reused if start else ()),
        )
        return cls(**vars(replace(job, brief=brief)), whole=whole, narrowed=narrowed, later=later, start=start)

    @property
    def people(self) -> Table:
        return self.whole

    @property
    def earlier_share(self) -> float:
        """The share of the run's μ² that is spent on `table`."""
        return self.later.earlier_share if self.later else 1.0

    def request(self, action: str) -> Request:
        return replace(super().request(action), cohorts=self.narrowed.cohorts)

    def check(self, allowance: Allowance, delta: float) -> None:
        super().check(allowance.share(self.earlier_share), delta)
        if self.later:
            self.later.check(allowance, delta)


def _continuing(options: CentralOptions) -> tuple[CentralOptions, Start, bool]:
    """A refresh keeps the earlier run's class, unit and consent column, unless it names its own.

    The flag says whether the earlier run rests on a schema's declarations.
    """
    if options.public is not None:
        raise InputError("A run has one start. Choose between --warm-start and --public.")
    source = options.warm_start
    assert source is not None
    run = source if isinstance(source, Run) else load_table_run(source)
    start, scope = from_run(run, names_of(options.cohort)), run.label.scope or ScopeRecord()
    if scope.where and not options.where:
        say(f"The earlier run read only rows with {' and '.join(scope.where)}. This one has no --where.")
    if options.consent and not scope.consent:
        raise InputError(
            "The earlier run didn't go by consent, so its model may rest on people who refuse. Train without "
            "--warm-start. Nothing was charged."
        )
    inherited: dict[str, Any] = {"positive": start.task.positive, "unit": run.label.unit, "consent": scope.consent}
    kept = {name: old for name, old in inherited.items() if getattr(options, name) is None}
    return replace(options, **kept), start, run.label.had_schema


def _overlaid(earlier: Schema, declared: Schema) -> Schema:
    """The user may declare new columns, and formats. `Start.check` refuses a change to the levels in use."""
    columns = {fold_name(column.name): column for column in earlier.columns}
    for column in declared.columns:
        old = columns.get(fold_name(column.name))
        is_format = not (column.bounds or column.has_levels or column.prefix) and old and old.kind == column.kind
        said = column.model_dump(exclude_none=True)
        columns[fold_name(column.name)] = old.knowing(**said) if old and is_format else column
    sources = tuple(dict.fromkeys((*earlier.learned_by, *declared.learned_by)))
    reading = declared.reading or earlier.reading
    return earlier.model_copy(update={"columns": tuple(columns.values()), "learned_by": sources, "reading": reading})


def _check_formats(table: Table, declared: Schema, said: Schema) -> None:
    """A refresh inherits its decimal marks and date orders, unless the user has `said` what they are."""
    settled = {fold_name(column.name) for column in said.columns if column.decimal or column.date_order}
    inherited = (
        column
        for column in declared.columns
        if column.has_levels and (column.decimal or column.date_order) and fold_name(column.name) not in settled
    )
    if misread := first_misread(table.cells, inherited):
        column, field, shown = misread
        raise InputError(
            f"The {column.kind}s in {column.name!r} seem to be written otherwise than in the earlier run's table. If "
            f'so, declare its {field} = "{shown}" in a --schema. Nothing was charged.'
        )
