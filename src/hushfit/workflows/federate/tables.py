"""Federated training on tables: at a site, at the coordinator, or with all of them in this process."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from hushfit.errors import InputError, ProtocolError
from hushfit.federated.deployment import SiteFolder
from hushfit.federated.messages import Hello
from hushfit.federated.switchboard import Waits
from hushfit.federated.terms import SitePolicy
from hushfit.io.keys import secret
from hushfit.io.run_folder import Destination
from hushfit.io.table import ReadOptions, Table
from hushfit.io.text import fold_name
from hushfit.io.wire import decode
from hushfit.ledger import Ledger, Request, fingerprint
from hushfit.ledger.records import check_terms
from hushfit.privacy.purse import Purse
from hushfit.tables.checks import find_units
from hushfit.tables.schema import Schema
from hushfit.workflows.federate.accounts import LedgerAccount
from hushfit.workflows.federate.serving import serve_one_run
from hushfit.workflows.federate.session import Arrangement, Session, hub_session, simulated_session, site_names
from hushfit.workflows.federate.table_checks import check_classes_show
from hushfit.workflows.federate.table_messages import Header, without_rows
from hushfit.workflows.federate.table_site import TableTask
from hushfit.workflows.federate.table_survey import FederatedSurvey
from hushfit.workflows.journal import Journal
from hushfit.workflows.release import label_epsilon, new_run_id
from hushfit.workflows.run import Run
from hushfit.workflows.table_fit import TableFit, fit_table
from hushfit.workflows.table_job import (
    Brief,
    TableJob,
    TableOptions,
    brief_for,
    data_digest,
    names_of,
    read_for_training,
    split_key_name,
)
from hushfit.workflows.table_run import audit_new_run, table_run

Place = str | os.PathLike[str]
_ALGORITHM = "DP-SGD, with each step summed across the sites"
_OF_A_SITE = ("budget", "unit", "distinct", "sensitive", "encoding", "separator", "header_line", "sheet")


def simulate(
    sites: Sequence[Any],
    target: str,
    *,
    out: Place | None = None,
    audit: bool = True,
    progress: bool = True,
    trust_nobody: bool = False,
    **options: Any,
) -> Run:
    """Train as a federation would, on one table (a path or a frame) for each site, all in this process.

    `options` are those of `hushfit.train`, with `min_sites`, `colluders`, `aggregation` and `key_holder`. The run is
    charged once, to the budget of all the tables together, and its release has the guarantee of `hushfit.train`.
    """
    arrangement, settings = _split(target, options)
    if isinstance(sites, str | os.PathLike) or hasattr(sites, "columns"):
        raise InputError("Give a list with one table for each site.")
    names, journal, schema = site_names(sites), Journal(progress), settings.read_schema()
    with contextlib.ExitStack() as stack:
        destination = None if out is None else stack.enter_context(Destination(out))
        tables = _aligned(
            {name: _read(name, data, schema, settings) for name, data in zip(names, sites, strict=True)},
            settings,
            journal,
        )
        job = TableJob.of(
            dataclasses.replace(tables[0], cells=pl.concat([each.cells for each in tables])), schema, settings
        )
        request = job.request("federate")
        split_key = functools.cache(lambda run: secret(split_key_name(run)))
        tasks = _simulated_tasks(job, tables, split_key)
        with Ledger.open() as ledger:
            quote = job.quote(request, ledger)
            pay = functools.cache(lambda: ledger.charge(request, quote.allowance))
            session = simulated_session(names, tasks, request, quote, pay, arrangement, trust_nobody, journal)
            sharing = 1 if trust_nobody else session.terms.protection.honest
            check_classes_show(job, quote.allowance, math.sqrt(len(tasks) / sharing))
            charge = pay()
        for notice in charge.notices:
            journal.note(notice)
        result = _fit(session, job.brief, job.table, journal)
        key, federation = split_key(request.run_id), session.record(_ALGORITHM)
        run = table_run(
            result, job.brief, request, charge, journal, session.started, data_digest(job.table, key), federation
        )
        if destination is not None:
            run.publish(destination)
    if audit:
        audit_new_run(run, result.rows_for_audit(job.holding(key)), job.sensitive, journal)
    return run


def train(
    hub: Place,
    target: str,
    *,
    out: Place,
    deadline: float = Waits.deadline,
    patience: float = Waits.patience,
    abandon: bool = False,
    progress: bool = True,
    **options: Any,
) -> Run:
    """Coordinate a run of the sites that have joined this hub. The same call resumes one that was cut short.

    The release, and all that this process sees, is (ε, δ)-differentially private for each site's units, under the
    assumptions that the label lists.
    """
    if given := [name for name in _OF_A_SITE if options.get(name)]:
        raise InputError(f"Each site chooses its own `{given[0]}`, when it joins.")
    arrangement, settings = _split(target, options)
    journal, schema = Journal(progress), settings.read_schema()
    hello, waits = Hello(epsilon=settings.epsilon, delta=settings.delta), Waits(deadline, patience)
    said = (dataclasses.replace(settings, schema=None), schema)
    with (
        Destination(out) as destination,
        hub_session(hub, hello, arrangement, said, waits, abandon, journal) as session,
    ):
        header = _shared_header(session, settings, journal)
        unit = None if session.terms.unit == "row" else session.terms.unit
        brief = brief_for(header, schema, settings, unit and header.column(unit))
        label_epsilon(session.request, session.paid, brief.reused)
        result = _fit(session, brief, header, journal)
        federation = session.record(_ALGORITHM)
        run = table_run(result, brief, session.request, session.paid, journal, session.started, None, federation)
        run.publish(destination)
        session.finish({file.name: file.read_bytes() for file in (destination.path / "release").iterdir()})
    return run


def join(
    site: Place,
    data: Any,
    *,
    epsilon: float = 1.0,
    delta: float | None = None,
    budget: str | None = None,
    unit: str | None = None,
    drop: Sequence[str] = (),
    distinct: bool = False,
    min_sites: int = SitePolicy.min_sites,
    colluders: int = SitePolicy.colluders,
    trust_nobody: bool = False,
    allow: Sequence[str] = (),
    key_holder: str | None = None,
    abandon: bool = False,
    out: Place | None = None,
    **reading: Any,
) -> Path | None:
    """Take part with this table in one run that costs at most `epsilon`, and write its release to `out`.

    The run is charged to this machine's ledger. The same call rejoins a run after a crash, and costs nothing more.
    """
    check_terms(epsilon, delta, unit)
    folder, policy = (
        SiteFolder.open(site),
        SitePolicy(epsilon, min_sites, colluders, trust_nobody, names_of(allow), key_holder),
    )
    table = read_for_training(data, Schema(), ReadOptions(**reading), budget, distinct)
    unit_column, units = find_units(table, unit, "")
    if not len(units):
        raise InputError("The table has no rows. Join with one that has.")
    withheld = sorted({table.column(name) for name in names_of(drop)} - {unit_column})
    task = TableTask(table, unit_column, units, withheld, lambda run: secret(split_key_name(run)))
    known = fingerprint(table, unit_column)
    request = Request(epsilon, delta, task.unit, budget, known, "federate", new_run_id(), distinct=distinct)
    contents = data_digest(table, task.unit.encode()).encode()
    account = LedgerAccount(request, len(units), contents, folder.roster.sites[folder.number].signing_key, abandon)
    return serve_one_run(folder, task, policy, account, out)[1]


def _split(target: str, options: dict[str, Any]) -> tuple[Arrangement, TableOptions]:
    arranged = {
        name: options.pop(name) for name in ("min_sites", "colluders", "aggregation", "key_holder") if name in options
    }
    settings = TableOptions(target=target, **options)
    check_terms(settings.epsilon, settings.delta, settings.unit)
    return Arrangement(**arranged), settings


def _fit(session: Session, brief: Brief, header: Table, journal: Journal) -> TableFit:
    session.start()
    survey = FederatedSurvey(session.coordinator, tuple(header.cells.columns), header.separator)
    return fit_table(survey, brief, Purse(session.terms.allowance), journal)


def _read(name: str, data: Any, schema: Schema, settings: TableOptions) -> Table:
    try:
        return read_for_training(data, schema, settings.reading, settings.budget, settings.distinct)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _aligned(tables: Mapping[str, Table], settings: TableOptions, journal: Journal) -> list[Table]:
    """The columns that all sites have, in the first one's order and spelling."""
    needed = [settings.target, *([settings.unit] if settings.unit and fold_name(settings.unit) != "row" else [])]
    for site, table in tables.items():
        try:
            for name in needed:
                table.column(str(name))
        except InputError as error:
            raise InputError(f"{site}: {error}") from None
    everywhere = set.intersection(*({*map(fold_name, table.cells.columns)} for table in tables.values()))
    for site, table in tables.items():
        if own := [repr(name) for name in table.cells.columns if fold_name(name) not in everywhere]:
            journal.note(f"Left out {', '.join(own)} of {site}, which not every site has.")
    shared = [name for name in next(iter(tables.values())).cells.columns if fold_name(name) in everywhere]
    return [
        dataclasses.replace(table, cells=pl.DataFrame([table.cells[table.column(name)].alias(name) for name in shared]))
        for table in tables.values()
    ]


def _shared_header(session: Session, settings: TableOptions, journal: Journal) -> Table:
    tables = {}
    for site, offer in session.offers.items():
        name = session.roster.sites[site].name
        try:
            header: Header = decode(offer.task, Header)
        except ProtocolError:
            raise InputError(f"{name} hasn't joined with a table. No site was charged.") from None
        tables[name] = dataclasses.replace(without_rows(header.columns).table, separator=header.separator)
    return _aligned(tables, settings, journal)[0]


def _simulated_tasks(job: TableJob, tables: Sequence[Table], split_key: Any) -> list[TableTask]:
    """Real sites can't check that nobody is at two of them. A simulation can."""
    units = [find_units(table, job.unit_column or "row", "")[1] for table in tables]
    if sum(map(len, units)) > len(job.units):
        raise InputError(
            f"The same {job.unit_column!r} is at more than one site, and the guarantee needs each person at one. Move "
            "each person's rows to one file or, if the sites number their own people, add the site's name to each ID. "
            "Nothing was charged."
        )
    if len({data_digest(table, b"") for table in tables}) < len(tables):
        raise InputError("Two sites have the same rows. Give each site's table once. Nothing was charged.")
    return [TableTask(table, job.unit_column, own, (), split_key) for table, own in zip(tables, units, strict=True)]
