"""A table's federated run with all its parties in this process."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from hushfit.errors import InputError
from hushfit.evidence.label import ScopeRecord
from hushfit.io.keys import secret
from hushfit.io.run_folder import Destination
from hushfit.io.table import Table
from hushfit.io.terminal import say
from hushfit.ledger import Ledger
from hushfit.tables.checks import find_units
from hushfit.tables.schema import Schema
from hushfit.workflows.central_job import CentralJob
from hushfit.workflows.federate.session import simulated_session, site_names
from hushfit.workflows.federate.table_classes import check_classes_show
from hushfit.workflows.federate.table_columns import naming, shared_columns, with_columns
from hushfit.workflows.federate.table_site import TableTask
from hushfit.workflows.federate.tables import ALGORITHM, fit_across, split_options
from hushfit.workflows.journal import Journal
from hushfit.workflows.run import Run
from hushfit.workflows.scope import Narrowed, Scope, narrow, without_consent
from hushfit.workflows.table_job import TableJob, TableOptions, data_digest, read_for_training, split_key_name
from hushfit.workflows.table_run import audit_new_run, table_run


def simulate(
    sites: Sequence[Any],
    target: str,
    *,
    out: str | os.PathLike[str] | None = None,
    where: str | Sequence[str] = (),
    consent: str | None = None,
    audit: bool = True,
    progress: bool = True,
    trust_nobody: bool = False,
    **options: Any,
) -> Run:
    """Train as a federation would, on one table (a path or a frame) for each site, all in this process.

    `options` are those of `TableOptions`, with `min_sites`, `colluders`, `aggregation` and `key_holder`. The run is
    charged once, to the budget of all the tables together, and its release has the guarantee of `hushfit.train`.
    """
    arrangement, settings = split_options(target, options)
    if isinstance(sites, str | os.PathLike) or hasattr(sites, "columns"):
        raise InputError("Give a list with one table for each site.")
    names, journal = site_names(sites), Journal(progress)
    with contextlib.ExitStack() as stack:
        destination = None if out is None else stack.enter_context(Destination(out))
        job, tables = _read(dict(zip(names, sites, strict=True)), settings, Scope(where, consent), journal)
        request = job.request("federate")
        split_key = functools.cache(lambda run: secret(split_key_name(run)))
        tasks = [_task(table, job.unit_column, split_key) for table in tables]
        with Ledger.open() as ledger:
            quote = job.quote(request, ledger)
            pay = functools.cache(lambda: ledger.charge(request, quote.allowance))
            session = simulated_session(names, tasks, request, quote, pay, arrangement, trust_nobody, journal)
            sharing = 1 if trust_nobody else session.terms.protection.honest
            check_classes_show(job, quote.allowance, math.sqrt(len(tasks) / sharing))
            key, charge = split_key(request.run_id), pay()
        for notice in charge.notices:
            journal.note(notice)
        result = fit_across(session, job.brief, job.table, journal)
        digest, federation = job.digest(key), session.record(ALGORITHM)
        run = table_run(result, job.brief, request, charge, journal, session.started, digest, federation)
        assert run.draft is not None
        run.draft.left_out = job.narrowed.left_out
        if destination is not None:
            run.publish(destination)
    if audit:
        audit_new_run(run, result.rows_for_audit(job.holding(key)), job.sensitive, journal)
    return run


def _read(
    sites: Mapping[str, Any], settings: TableOptions, scope: Scope, journal: Journal
) -> tuple[CentralJob, list[Table]]:
    """The job on all the sites' rows together, and the rows that each site reads."""
    schema, tables = settings.read_schema(), {}
    for site, data in sites.items():
        with naming(site):
            tables[site] = read_for_training(data, schema, settings.reading, settings.budget, settings.distinct)
    columns = shared_columns(tables, settings.target, settings.unit, journal)
    aligned = [with_columns(table, columns) for table in tables.values()]
    whole = _pooled(aligned)
    unit_column = _unit_column(whole, aligned, settings)

    target = str(settings.target)
    chosen = {site: _narrow(site, table, scope, unit_column, schema, target) for site, table in tables.items()}
    parts, first = [with_columns(each.table, columns) for each in chosen.values()], next(iter(chosen.values()))
    left_out = tuple(f"{site}: {sentence}" for site, each in chosen.items() for sentence in each.left_out)
    narrowed = replace(first, table=_pooled(parts), left_out=left_out)
    declared = without_consent(schema, narrowed.consent_column)
    job = TableJob.of(narrowed.table, declared, replace(settings, unit=unit_column or "row"))
    record = ScopeRecord(where=narrowed.where, consent=scope.consent)
    job = replace(job, brief=replace(job.brief, scope=None if record == ScopeRecord() else record))
    return CentralJob(**vars(job), whole=whole, narrowed=narrowed, later=None, start=None), parts


def _unit_column(whole: Table, tables: Sequence[Table], settings: TableOptions) -> str | None:
    """Real sites can't check that nobody is at two of them. A simulation can, and does before it leaves anyone out."""
    column, everyone = find_units(whole, settings.unit, whole.column(str(settings.target)))
    if sum(len(find_units(table, column or "row", "")[1]) for table in tables) > len(everyone):
        raise InputError(
            f"The same {column!r} is at more than one site, and the guarantee needs each person at one. Move "
            "each person's rows to one file or, if the sites number their own people, add the site's name to each ID. "
            "Nothing was charged."
        )
    if len({data_digest(table, b"") for table in tables}) < len(tables):
        raise InputError("Two sites have the same rows. Give each site's table once. Nothing was charged.")
    return column


def _narrow(site: str, table: Table, scope: Scope, unit: str | None, schema: Schema, target: str) -> Narrowed:
    if scope.where or scope.consent:
        say(f"At {site}:")
    with naming(site):
        return narrow(table, scope, unit and table.column(unit), schema, None, False, target=table.column(target))


def _pooled(tables: Sequence[Table]) -> Table:
    return replace(tables[0], cells=pl.concat([table.cells for table in tables]))


def _task(table: Table, unit_column: str | None, split_key: Callable[[str], bytes]) -> TableTask:
    return TableTask(table, unit_column, find_units(table, unit_column or "row", "")[1], (), split_key, ScopeRecord())
