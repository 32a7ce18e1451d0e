"""`device simulate`: what a task would learn, from a table whose units each stand for a device."""

import contextlib
import os
from dataclasses import dataclass, replace
from typing import Any, Unpack

import polars as pl

from hushfit.audit.tables.rows import AuditRows
from hushfit.data import Dataset, Scope
from hushfit.data.dataset import SAMPLE_ROWS
from hushfit.data.formats import first_misread
from hushfit.data.mapping.file import TableMapping
from hushfit.data.mapping.new_rows import with_words
from hushfit.data.reading import read_declared_parts
from hushfit.device.client.records import MOST_RECORDS
from hushfit.device.declaring import task_for
from hushfit.device.learning.fitting import learn
from hushfit.device.schedule import declared_for_devices
from hushfit.device.tables import records_of
from hushfit.device.task import Task
from hushfit.device.training.crowd import Crowd, Devices, of_noisy_size
from hushfit.device.training.release import device_run
from hushfit.errors import InputError
from hushfit.io.table import Table
from hushfit.ledger.validation import check_terms
from hushfit.options import DeviceSimulationOptions
from hushfit.privacy.gdp import PrivacyCost
from hushfit.runs.folder import Destination
from hushfit.runs.log import RunLog, now
from hushfit.runs.run import Run
from hushfit.system.keys import secret
from hushfit.system.option_groups import fields_of, takes_options
from hushfit.system.terminal import say
from hushfit.table_model.queries.rows import PrivateRows
from hushfit.table_model.queries.split import Split
from hushfit.table_model.schema import Schema
from hushfit.tabular.training.job import TableJob, split_key_name
from hushfit.tabular.training.release import audit_new_run
from hushfit.tabular.training.spec import TableOptions

_SIZE_SHARE = 0.02  # With local noise, for the size of the crowd.
_Fields: Any = fields_of(DeviceSimulationOptions)


@dataclass(frozen=True, kw_only=True)
class _Settings(TableOptions, _Fields):
    """All the options of `device simulate`."""


@takes_options()
def simulate(
    data: Any,
    target: str,
    *,
    out: str | os.PathLike[str] | None = None,
    audit: bool = True,
    progress: bool = True,
    **options: Unpack[DeviceSimulationOptions],
) -> Run:
    """Trains as `train` would if each unit of a table were a device, with both aggregators' noise, on this machine.

    Args:
        data: The table: a path, or a pandas or Polars frame. It must fit in memory.
        target: The column to predict.
        out: A new folder for the run. Without one, the run stays in memory until its `save`.
        audit: Whether to attack the finished model. That spends nothing, and is recorded as a look.
        progress: Whether to show progress on standard error.
        **options: The fields of `hushfit.options.DeviceSimulationOptions`. `schema` must declare the columns to use.

    Returns:
        The `Run`, whose label says that it was simulated.

    Raises:
        InputError: Something is still to be declared, or the table or an option can't be used. Nothing was charged.
        BudgetError: The run doesn't fit in what is left of the budget.

    Guarantee:
        That of `hushfit.train`, charged to the table's budget. The rows aren't hidden from this machine.

    Example:
        >>> form = {"columns": {"age": {"bounds": [0, 100]}, "tired": {"categories": ["no", "yes"]}}}
        >>> run = hushfit.device.simulate("diary.csv", "tired", schema=form)  # doctest: +SKIP
    """
    settings = _Settings(target=target, **options)
    if not 0 <= settings.dropout < 1:
        raise InputError("--dropout is the chance that a device misses a round: at least 0, and under 1.")
    log = RunLog(progress)
    started = now()
    with contextlib.ExitStack() as stack:
        destination = None if out is None else stack.enter_context(Destination(out))
        job = _read_job(data, settings)
        spend = job.spend("device simulate")
        guarantee = spend.quote()[0]
        terms = {"noise": settings.noise, "rounds": settings.rounds, "expected": settings.devices}
        task = task_for(job.declared, epsilon=guarantee.charged_epsilon, delta=guarantee.delta, **terms)
        job.check(guarantee)
        split_key = secret(split_key_name(guarantee.run))
        sides = _devices_of(job, task, split_key)
        digest = job.digest(split_key)
        receipt = spend.commit(log.note)

        if task.noise == "local":
            for_size = receipt.filter.take(_SIZE_SHARE, "count")
            sides = {side: of_noisy_size(devices, for_size) for side, devices in sides.items()}
        task = _costing(task, receipt.filter.take_rest("rounds"))
        with log.progress("Training on simulated devices", len(task.rounds)) as advance:
            crowd = Crowd(task, sides, dropout=settings.dropout, proves_all=settings.all_proofs, on_round=advance)
            learned = learn(task, crowd)
        run = device_run(learned, task, job.task_spec, receipt, log, started, data_digest=digest)
        assert run.unsaved is not None
        run.unsaved.left_out = job.rows.left_out
        if destination is not None:
            run.publish(destination)
    if audit:
        rows = job.rows.queried(split_key, lambda table: with_words(table, job.declared, TableMapping()))
        audit_new_run(run, AuditRows.drawn(rows, run.as_trained.schema, task.held_out), job.sensitive, log)
    return run


def _read_job(data: Any, settings: _Settings) -> TableJob:
    check_terms(settings.epsilon, settings.delta, settings.unit)
    schema = settings.read_schema()
    parts = read_declared_parts(data, schema, settings.reading, None)
    rows = Dataset.of(parts, Scope.of(settings), schema, target=str(settings.target))
    job = TableJob.of(rows.reshaped(lambda table: _with_word_columns(table, schema)), schema, settings)
    try:
        declared = declared_for_devices(_without_unlisted(job.declared))
    except InputError as error:
        raise InputError(f"{error.as_written} Nothing was charged.") from None
    _check_formats(rows.sample(SAMPLE_ROWS)[0], declared)
    return replace(job, rows=rows, earlier=rows, task_spec=replace(job.task_spec, declared=declared))


def _without_unlisted(declared: Schema) -> Schema:
    """A device keeps only the inputs that its schema speaks of. If that is none, they are all still to be declared."""
    unlisted = {column.name for column in declared.features if column.kind is None}
    if len(unlisted) == len(declared.features):
        return declared
    if unlisted:
        say(f"Dropped {', '.join(map(repr, sorted(unlisted)))}, which the schema doesn't declare.")
    columns = (each.dropped("left out by the schema") if each.name in unlisted else each for each in declared.columns)
    return declared.model_copy(update={"columns": tuple(columns)})


def _with_word_columns(table: Table, schema: Schema) -> Table:
    """The table's header as the model knows it, with a blank column for each word in place of its text."""
    words = (pl.lit(None, pl.String).alias(column.name) for column in schema.columns if column.mention)
    return replace(table, cells=table.cells.with_columns(words).drop(map(table.column, schema.words)))


def _check_formats(table: Table, declared: Schema) -> None:
    """Devices hold typed values, so no round learns how a file writes its numbers and dates."""
    usual = {"number": {"decimal": "."}, "date": {"date_order": "dmy"}}
    open_formats = (
        column.knowing(**usual[column.kind])
        for column in declared.columns
        if column.kind in usual and not (column.decimal or column.date_order)
    )
    if misread := first_misread(table.cells, open_formats):
        column, field, shown = misread
        raise InputError(
            f'The {column.kind}s in {column.name!r} seem to need {field} = "{shown}". Declare its {field} in the '
            "schema. Nothing was charged."
        )


def _devices_of(job: TableJob, task: Task, split_key: bytes) -> dict[str, Devices]:
    """Each unit's records, as many as a device keeps, on the side that its secret coin gives it."""
    rows = job.private_rows(split_key)
    assert isinstance(rows, PrivateRows)
    texts = {rows.table.column(name): name for name in job.declared.words}
    records = records_of(rows.table.cells.rename(texts), job.declared)

    def devices(name: Any) -> Devices:
        units = rows.units_in(Split(name=name, share=task.held_out))
        own = [records[row] for row in units.rows.tolist()]
        kept = zip(units.starts, units.sizes.clip(max=MOST_RECORDS), strict=True)
        return [own[start : start + size] for start, size in kept]

    return {"training": devices("training"), "held_out": devices("held out")}


def _costing(task: Task, cost: PrivacyCost) -> Task:
    """The task with rounds that cost a device no more than this."""
    part = min(cost.mu_squared / task.mu_squared, 1)
    return replace(task, rounds=tuple(replace(each, mu_squared=part * each.mu_squared) for each in task.rounds))
