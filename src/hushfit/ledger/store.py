"""Reading and writing budgets and entries. The caller holds the transaction."""

import json
import secrets
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import sqlalchemy as sa

from hushfit.ledger.accounts import Account
from hushfit.ledger.records import Entry, Request
from hushfit.ledger.schema import budgets, entries
from hushfit.privacy.gdp import Allowance

CHARGE, LOOK = "charge", "look"


def accounts(connection: sa.Connection, ids: Collection[int] | None = None) -> list[Account]:
    """The given budgets, or all of them, oldest first."""
    query = budgets.select().order_by(budgets.c.id)
    if ids is not None:
        query = query.where(budgets.c.id.in_(ids))
    return [_account(connection, row) for row in connection.execute(query).all()]


def account_named(connection: sa.Connection, name: str) -> Account | None:
    row = connection.execute(budgets.select().where(budgets.c.folded_name == _fold(name))).first()
    return None if row is None else _account(connection, row)


def save(connection: sa.Connection, account: Account) -> Account:
    """Registers a budget if it is new, and fixes its terms unless it is provisional."""
    if account.id is None:
        name, created = account.name or f"data-{secrets.token_hex(5)}", _now()
        insert = budgets.insert().values(name=name, folded_name=_fold(name), created=created)
        account = replace(account, id=connection.scalar(insert.returning(budgets.c.id)), name=name, created=created)
    if not account.provisional:
        terms = {"cap_epsilon": account.cap_epsilon, "delta": account.delta, "unit": account.unit}
        connection.execute(budgets.update().where(budgets.c.id == account.id).values(terms))
    return account


def append(
    connection: sa.Connection, payers: Sequence[Account], request: Request, charged: Allowance | None, looks: int
) -> int:
    """Logs one charge, or one look if nothing is `charged`, in each budget. Returns the first one's entry."""
    insert = entries.insert().values(
        event=secrets.token_hex(16),
        time=_now(),
        kind=CHARGE if charged else LOOK,
        action=request.action,
        run_id=request.run_id,
        epsilon=float(request.epsilon),
        mu_squared=charged.mu_squared if charged else 0.0,
        slack=charged.slack if charged else 0.0,
        declared_distinct=request.distinct,
        earlier_looks=looks,
        details=json.dumps(request.details, sort_keys=True, allow_nan=False),
    )
    ids = [
        connection.execute(insert.values(budget_id=payer.id).returning(entries.c.id)).scalar_one() for payer in payers
    ]
    return ids[0]


def append_event(connection: sa.Connection, account: Account, action: str, details: dict) -> None:
    nothing = {"run_id": "", "epsilon": 0, "mu_squared": 0, "slack": 0, "declared_distinct": False, "earlier_looks": 0}
    row = {"budget_id": account.id, "event": secrets.token_hex(16), "time": _now(), "kind": "event", "action": action}
    connection.execute(entries.insert().values(**row, **nothing, details=json.dumps(details)))


def count_looks(connection: sa.Connection, budget_ids: Collection[int | None]) -> int:
    query = sa.select(sa.func.count(entries.c.event.distinct()))
    return connection.execute(query.where(entries.c.kind == LOOK, entries.c.budget_id.in_(budget_ids))).scalar_one()


def history(connection: sa.Connection, account: Account) -> list[Entry]:
    log = []
    so_far = replace(account, charges=())
    for row in connection.execute(entries.select().where(entries.c.budget_id == account.id).order_by(entries.c.id)):
        so_far = replace(so_far, charges=(*so_far.charges, row.mu_squared))
        log.append(
            Entry(
                id=row.id,
                time=row.time,
                kind=row.kind,
                action=row.action,
                run_id=row.run_id,
                epsilon=row.epsilon,
                mu_squared=row.mu_squared,
                spent_epsilon=so_far.spent_epsilon,
                distinct=row.declared_distinct,
                earlier_looks=row.earlier_looks,
                details=json.loads(row.details),
            )
        )
    return log


def _account(connection: sa.Connection, row: sa.Row) -> Account:
    account = Account(id=row.id, name=row.name, created=row.created)
    if row.cap_epsilon is None:
        return account
    charges = sa.select(entries.c.mu_squared).where(entries.c.budget_id == row.id, entries.c.kind == CHARGE)
    return replace(
        account,
        cap_epsilon=row.cap_epsilon,
        delta=row.delta,
        unit=row.unit,
        provisional=False,
        charges=tuple(connection.scalars(charges)),
    )


def _fold(name: str) -> str:
    """A slip of the shift key mustn't open a fresh budget."""
    return unicodedata.normalize("NFKC", name).casefold()


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
