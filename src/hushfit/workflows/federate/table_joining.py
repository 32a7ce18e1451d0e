"""A real site's part in a table's run."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hushfit.errors import InputError
from hushfit.evidence.label import ScopeRecord
from hushfit.federated.deployment import SiteFolder
from hushfit.federated.terms import SitePolicy
from hushfit.io.keys import secret
from hushfit.io.table import ReadOptions, Table
from hushfit.io.text import names_of
from hushfit.ledger import Request, fingerprint
from hushfit.ledger.records import check_terms
from hushfit.tables.checks import find_units
from hushfit.tables.conditions import parse_conditions
from hushfit.tables.schema import Schema
from hushfit.workflows.federate.accounts import LedgerAccount
from hushfit.workflows.federate.serving import serve_one_run
from hushfit.workflows.federate.table_site import TableTask
from hushfit.workflows.release import new_run_id
from hushfit.workflows.scope import Narrowed, Scope, narrow
from hushfit.workflows.table_job import data_digest, read_for_training, split_key_name


def join(
    site: str | os.PathLike[str],
    data: Any,
    *,
    epsilon: float = 1.0,
    delta: float | None = None,
    budget: str | None = None,
    unit: str | None = None,
    drop: Sequence[str] = (),
    where: str | Sequence[str] = (),
    consent: str | None = None,
    distinct: bool = False,
    min_sites: int = SitePolicy.min_sites,
    colluders: int = SitePolicy.colluders,
    trust_nobody: bool = False,
    allow: Sequence[str] = (),
    key_holder: str | None = None,
    abandon: bool = False,
    out: str | os.PathLike[str] | None = None,
    **reading: Any,
) -> Path | None:
    """Take part with this table in one run that costs at most `epsilon`, and write its release to `out`.

    The run is charged to this machine's ledger. The same call rejoins a run after a crash, and costs nothing more.
    The rows are chosen before the site connects, so no answer and no refusal rests on one that was left out.
    """
    check_terms(epsilon, delta, unit)
    folder = SiteFolder.open(site)
    policy = SitePolicy(epsilon, min_sites, colluders, trust_nobody, names_of(allow), key_holder)
    whole = read_for_training(data, Schema(), ReadOptions(**reading), budget, distinct)
    unit_column, everyone = find_units(whole, unit, "")
    if not len(everyone):
        raise InputError("The table has no rows. Join with one that has.")
    dropped = {whole.column(name) for name in names_of(drop)} - {unit_column}
    narrowed = narrow(whole, Scope(where, consent), unit_column, Schema(), budget, distinct)
    table, units = narrowed.table, find_units(narrowed.table, unit_column or "row", "")[1]
    withheld = sorted(name for name in {*dropped, narrowed.consent_column} - {unit_column} if name is not None)
    scope = _told(whole, narrowed, consent, dropped)
    task = TableTask(table, unit_column, units, withheld, lambda run: secret(split_key_name(run)), scope)
    known = fingerprint(whole, unit_column)
    request = Request(epsilon, delta, task.unit, budget, known, "federate", new_run_id(), distinct=distinct)
    contents = data_digest(table, task.unit.encode()).encode()
    account = LedgerAccount(request, len(units), contents, folder.roster.sites[folder.number].signing_key, abandon)
    return serve_one_run(folder, task, policy, account, out)[1]


def _told(whole: Table, narrowed: Narrowed, consent: str | None, dropped: set[str]) -> ScopeRecord:
    """The options that chose the rows, but for those that would name a dropped column."""
    where = (each.text for each in parse_conditions(narrowed.where, whole) if each.column not in dropped)
    return ScopeRecord(where=tuple(where), consent=None if narrowed.consent_column in dropped else consent)
