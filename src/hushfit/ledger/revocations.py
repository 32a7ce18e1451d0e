"""What became of a run after its charge: who received it, and whether it was revoked. Both are events in the log."""

import contextlib
import json
from dataclasses import dataclass

import sqlalchemy as sa

from hushfit.errors import InputError, VerificationError
from hushfit.ledger.budgets.register import CohortClaim
from hushfit.ledger.budgets.state import BudgetState
from hushfit.ledger.budgets.team import SPENDERS
from hushfit.ledger.database import glance
from hushfit.ledger.ledger import Ledger
from hushfit.ledger.log import chain, store
from hushfit.ledger.log.chain import CHARGE, EVENT, LogEntry
from hushfit.ledger.log.rules import MAX_REASON_LENGTH, RECIPIENT, REVOKE
from hushfit.ledger.loss import LostLedger
from hushfit.ledger.schema import entries, step_counts
from hushfit.ledger.validation import check_name
from hushfit.privacy.cohorts import Cohorts
from hushfit.system.signing import own_key


@dataclass(frozen=True)
class RevocationStatus:
    """What the ledger knows of a run: whether it is revoked, who received it, and which `cohorts` paid.

    `reason` and `day` (UTC) are those of the first revocation, and None while there is none.
    """

    run: str
    reason: str | None
    day: str | None
    recipients: tuple[str, ...]
    cohorts: Cohorts | None = None

    def check_cohorts(self, labelled: Cohorts | None) -> None:
        if labelled != self.cohorts:
            raise VerificationError(
                f"The label of run {self.run} and the ledger differ on which cohorts paid for it. Don't rely on it."
            )


def look_up(run: str, *, patient: bool = True) -> RevocationStatus | None:
    """A run's status, or None if this ledger didn't pay for it. It changes nothing, and checks no hashes."""
    try:
        with glance(patient=patient) as connection:
            return _status(connection, run)
    except LostLedger as lost:
        # What is left can still show that a run was revoked, though not that it wasn't.
        with contextlib.suppress(InputError, LostLedger), glance(even_if_lost=True) as connection:
            if (status := _status(connection, run)) and status.reason is not None:
                return status
        raise InputError(str(lost)) from None


def revoke(ledger: Ledger, run: str, reason: str) -> tuple[RevocationStatus, list[str], bool]:
    """Revokes a run in all the budgets that paid for it, or in none.

    Returns its status, those budgets' names, and whether it was this call that revoked it.
    """
    check_name(reason, "A reason", MAX_REASON_LENGTH)
    with ledger.transaction(write=True) as connection:
        before, payers = _for_change(connection, run, "revoke its runs")
        if is_new := before.reason is None:
            _log(connection, payers, LogEntry(EVENT, REVOKE, chain.to_text({"reason": reason}), run_id=run))
        return _status(connection, run) or before, [str(payer.name) for payer in payers], is_new


def add_recipient(ledger: Ledger, run: str, name: str) -> None:
    check_name(name, "A recipient's name")
    with ledger.transaction(write=True) as connection:
        status, payers = _for_change(connection, run, "record who received its runs")
        if name not in status.recipients:
            _log(connection, payers, LogEntry(EVENT, RECIPIENT, chain.to_text({"name": name}), run_id=run))


def runs_naming(ledger: Ledger, run: str) -> set[str]:
    """Other runs whose charge or checkpoint names this one."""
    charges = sa.select(entries.c.run_id).where(
        entries.c.kind == CHARGE, entries.c.action != "evaluate", entries.c.details.contains(run, autoescape=True)
    )
    checkpoints = sa.select(step_counts.c.run_id).where(step_counts.c.terms.contains(run, autoescape=True))
    with ledger.transaction(write=False) as connection:
        return {*connection.scalars(charges), *connection.scalars(checkpoints)} - {run}


def _status(connection: sa.Connection, run: str) -> RevocationStatus | None:
    # A glance migrates nothing, so the table may lack later columns.
    query = sa.select(sa.text("*")).select_from(entries).where(entries.c.run_id == run)
    rows = connection.execute(query.order_by(entries.c.id)).all()
    if not any(row.kind == CHARGE for row in rows):
        return None
    events = [row for row in rows if row.kind == EVENT]
    names = dict.fromkeys(json.loads(row.details)["name"] for row in events if row.action == RECIPIENT)
    claim = CohortClaim.from_text(max(getattr(row, "cohorts", "") for row in rows))
    cohorts = claim.cohorts if claim else None
    if first := next((row for row in events if row.action == REVOKE), None):
        return RevocationStatus(run, json.loads(first.details)["reason"], first.time[:10], tuple(names), cohorts)
    return RevocationStatus(run, None, None, tuple(names), cohorts)


def _for_change(connection: sa.Connection, run: str, deed: str) -> tuple[RevocationStatus, list[BudgetState]]:
    if (status := _status(connection, run)) is None:
        raise InputError(
            f"No budget in this ledger paid for a run {run!r}. Give a run's folder, or its ID from `hushfit budget "
            "log`. A run that was trained with others is in the ledger of each party that paid."
        )
    paid = sa.select(entries.c.budget_id).where(entries.c.kind == CHARGE, entries.c.run_id == run)
    payers = store.accounts(connection, set(connection.scalars(paid)))
    for payer in payers:
        if payer.team.members:
            payer.team.require(own_key().hex, SPENDERS, deed)
    return status, payers


def _log(connection: sa.Connection, payers: list[BudgetState], entry: LogEntry) -> None:
    for payer in payers:
        store.append(connection, payer, entry)
