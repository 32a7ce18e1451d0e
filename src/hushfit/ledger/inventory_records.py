"""What the ledger knows of a data set besides its spend: its erasure requests, and the facts of the inventory."""

import json
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import sqlalchemy as sa

from hushfit.ledger.budgets.state import BudgetState
from hushfit.ledger.budgets.team import OWNERS
from hushfit.ledger.damage import refusing_damaged
from hushfit.ledger.ledger import Ledger
from hushfit.ledger.log import store
from hushfit.ledger.log.chain import CHARGE
from hushfit.ledger.people.recognition import MASKING
from hushfit.ledger.records import Entry
from hushfit.ledger.schema import budgets, entries, erasure_requests, inventory, ties
from hushfit.system.signing import own_key


@dataclass(frozen=True)
class Erasure:
    """A request to erase some people. `runs` were charged before it. It `blocks` their rows until a wipe."""

    request: str
    time: str
    people: int
    runs: tuple[str, ...]
    blocks: bool


@dataclass(frozen=True)
class Facts:
    """What people have stated about a data set for the inventory."""

    owner: str | None = None
    sensitive_columns: tuple[str, ...] = ()
    recipients: tuple[str, ...] = ()
    retain_until: date | None = None


def erasures(ledger: Ledger, budget: str) -> list[Erasure]:
    """A budget's requests, oldest first."""
    requests = erasure_requests.c
    query = sa.select(requests.request, requests.time, requests.people, requests.runs, requests.marks.is_not(None))
    with ledger.transaction(write=False) as connection:
        rows = connection.execute(
            query.where(requests.budget_id == store.existing(connection, budget).id).order_by(requests.id)
        )
        with refusing_damaged("An erasure request"):
            return [
                Erasure(request, time, people, _texts(runs), bool(blocks))
                for request, time, people, runs, blocks in rows
            ]


def maskings(ledger: Ledger) -> list[tuple[int | None, Entry]]:
    """Every masking in the ledger, with the budget that logged it."""
    with ledger.transaction(write=False) as connection:
        masked = set(connection.scalars(sa.select(entries.c.budget_id).where(entries.c.action == MASKING)))
        logs = [(account.id, store.history(connection, account)) for account in store.accounts(connection, masked)]
    return [(budget_id, entry) for budget_id, log in logs for entry in log if entry.action == MASKING]


def facts(ledger: Ledger, budget: str) -> Facts:
    with ledger.transaction(write=False) as connection:
        return _facts(connection, store.existing(connection, budget))


def set_facts(ledger: Ledger, budget: str, changes: dict[str, Any]) -> None:
    """Replaces the named fields of `Facts`. The log can't be wiped, so it gets their names and not their values."""
    with ledger.transaction(write=True) as connection:
        account = store.existing(connection, budget)
        if account.team.members:
            account.team.require(own_key().hex, OWNERS, "change its inventory")
        stated = replace(_facts(connection, account), **changes)
        connection.execute(inventory.delete().where(inventory.c.budget_id == account.id))
        connection.execute(
            inventory.insert().values(
                budget_id=account.id,
                owner=stated.owner,
                sensitive_columns=json.dumps(stated.sensitive_columns),
                recipients=json.dumps(stated.recipients),
                retain_until=stated.retain_until.isoformat() if stated.retain_until else None,
            )
        )
        store.append_event(connection, account, "inventory", {"changed": sorted(changes)})


def superseded(ledger: Ledger) -> set[str]:
    """Provisional budgets whose people now have a real one, and which hold no fact or request that it lacks."""
    real = sa.select(budgets.c.id).where(budgets.c.cap_epsilon.is_not(None))
    requests = erasure_requests.c
    real_tables = sa.select(ties.c.digest).where(ties.c.budget_id.in_(real))
    real_requests = sa.select(requests.request).where(requests.budget_id.in_(real))

    def among(holders: sa.Select[Any]) -> sa.ColumnElement[bool]:
        return budgets.c.id.in_(holders)

    # A masking's sketches may since have been wiped, along with the real budget's.
    was_masked = among(sa.select(entries.c.budget_id).where(entries.c.action == MASKING))
    has_tables = among(sa.select(ties.c.budget_id)) | was_masked
    has_own_tables = among(sa.select(ties.c.budget_id).where(ties.c.digest.not_in(real_tables)))
    query = sa.select(budgets.c.name).where(
        budgets.c.cap_epsilon.is_(None),
        # The table of a request isn't the one that is trained on afterwards, but the request follows its people.
        (has_tables & ~has_own_tables) | among(sa.select(requests.budget_id)),
        ~among(sa.select(requests.budget_id).where(requests.request.not_in(real_requests))),
        ~among(sa.select(inventory.c.budget_id)),
        ~among(sa.select(entries.c.budget_id).where(entries.c.action == "wipe")),
    )
    with ledger.transaction(write=False) as connection:
        return set(connection.scalars(query))


def charged_runs(connection: sa.Connection, account: BudgetState) -> dict[str, Entry]:
    """The charge of each run that the budget has paid for, oldest first."""
    return {entry.run_id: entry for entry in store.history(connection, account) if entry.kind == CHARGE}


@refusing_damaged("The inventory")
def _facts(connection: sa.Connection, account: BudgetState) -> Facts:
    row = connection.execute(inventory.select().where(inventory.c.budget_id == account.id)).first()
    if row is None:
        return Facts()
    return Facts(
        owner=row.owner,
        sensitive_columns=_texts(row.sensitive_columns),
        recipients=_texts(row.recipients),
        retain_until=date.fromisoformat(row.retain_until) if row.retain_until else None,
    )


def _texts(stored: str) -> tuple[str, ...]:
    return tuple(map(str, json.loads(stored)))


def maskings_and_erasures(ledger: Ledger, budget: str) -> list[Entry]:
    """A budget's maskings and erasures, oldest first.

    A table that was masked before its first run has that in a provisional budget, which counts too.
    """
    with ledger.transaction(write=False) as connection:
        own = store.existing(connection, budget)
        tables = sa.select(ties.c.digest).where(ties.c.budget_id == own.id)
        sharing = set(connection.scalars(sa.select(ties.c.budget_id).where(ties.c.digest.in_(tables))))
        earlier = [each for each in store.accounts(connection, sharing - {own.id}) if each.provisional]
        logs = [store.history(connection, account) for account in (own, *earlier)]
    found = (entry for log in logs for entry in log if entry.action in (MASKING, "erase"))
    # A request that a later budget took over stands in both logs, and dates from the first.
    first: dict[object, Entry] = {}
    for entry in sorted(found, key=lambda entry: entry.id):
        first.setdefault(entry.details.get("request", entry.id), entry)
    return list(first.values())
