"""What the ledger knows of a data set besides its spend: its erasure requests, and the facts of the inventory."""

import json
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import sqlalchemy as sa

from hushfit.io.signing import own_key
from hushfit.ledger import store
from hushfit.ledger.accounts import Account
from hushfit.ledger.chain import CHARGE
from hushfit.ledger.damage import refusing_damaged
from hushfit.ledger.ledger import Ledger
from hushfit.ledger.life_cycle_schema import erasure_requests, inventory
from hushfit.ledger.records import Entry
from hushfit.ledger.team import OWNERS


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
    """What people have stated about a data set."""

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


def charged_runs(connection: sa.Connection, account: Account) -> dict[str, Entry]:
    """The charge of each run that the budget has paid for, oldest first."""
    return {entry.run_id: entry for entry in store.history(connection, account) if entry.kind == CHARGE}


@refusing_damaged("The inventory")
def _facts(connection: sa.Connection, account: Account) -> Facts:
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
