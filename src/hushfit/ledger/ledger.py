"""The ledger: the one place where a budget is spent."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import sqlalchemy as sa

from hushfit.errors import InputError, PolicyError
from hushfit.ledger import journals, steps
from hushfit.ledger.budgets import approvals, enrolments
from hushfit.ledger.budgets.governance import Governance
from hushfit.ledger.budgets.state import BudgetState
from hushfit.ledger.budgets.status import status_of
from hushfit.ledger.database import Database
from hushfit.ledger.erasure.charging import adopt_erasures
from hushfit.ledger.log import store, verification
from hushfit.ledger.log.chain import LOOK
from hushfit.ledger.people.recognition import MatchKind, carry_masked_copies, recognise, remember, uncompared
from hushfit.ledger.people.regrouping import check_grouping, remember_grouping
from hushfit.ledger.policy import ChargePlan, check_unit, plan_charge
from hushfit.ledger.records import (
    AccessRequest,
    BudgetStatus,
    Charge,
    ChargeRequest,
    Entry,
    Quote,
    SoundLog,
    UnchargedAccess,
)
from hushfit.ledger.validation import check_name, check_terms
from hushfit.privacy.gdp import DEFAULT_DELTA, PrivacyCost, check_epsilon

if TYPE_CHECKING:
    from hushfit.ledger.budgets.cohort_reading import CohortReading
    from hushfit.ledger.people.fingerprints import Fingerprint
    from hushfit.parts import Parts


class Ledger:
    """Budgets and their history. Any number of processes may use one ledger at once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.governance = Governance(database)

    @classmethod
    def open(cls) -> Self:
        """The ledger at $HUSHFIT_LEDGER, or else in the home folder. It is created or migrated as needed."""
        return cls(Database())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()

    def transaction(self, *, write: bool) -> AbstractContextManager[sa.Connection]:
        """A transaction, for the tables that other modules keep. A writer excludes all others, so never nest two."""
        return self._database.transaction(write=write)

    def verify(self, name: str | None = None, known_hashes: Collection[str] = ()) -> list[SoundLog]:
        """Verifies the log of this budget, or of each: raises `VerificationError` unless it is whole and authorised.

        A cut tail, or a log rewritten from some point on, shows only as one of `known_hashes` that is missing.
        """
        with self._database.transaction(write=False) as connection:
            return verification.verify(connection, name, known_hashes)

    def read_cohorts(
        self,
        budget: str,
        names: Sequence[str],
        parts: "Parts",
        unit_column: str,
        distinct: bool = False,
        whole: "Parts | None" = None,
    ) -> "CohortReading":
        """The rows that a run on these cohorts may read. It writes nothing: newcomers are enrolled by the charge.

        If `parts` were filtered from `whole`, their people are recognised by all their rows there.
        """
        from hushfit.ledger.budgets import cohort_reading  # Loads Polars.

        if not budget or not unit_column or unit_column == "row":
            raise InputError("--cohort needs --budget NAME, and --unit with the column that identifies a person.")
        check_name(budget)
        unit_column = parts.header.column(unit_column)
        with self._database.transaction(write=False) as connection:
            account = store.account_named(connection, budget) or BudgetState(name=budget)
            account.check_sound()
            check_unit(connection, account, unit_column, parts.header.cells.columns)
            stored = {digest: enrolments.load(connection, digest) for digest in account.register.enrolments}
        return cohort_reading.read(account, stored, names, parts, unit_column, bool(distinct), whole or parts)

    def quote(self, request: ChargeRequest) -> Quote:
        """What `charge` would do, or the error that it would raise, a missing approval aside. Writes nothing."""
        plan = self._preview(request)
        plan.check_spending()
        return plan.quote()

    def terms(self, request: ChargeRequest) -> tuple[float, PrivacyCost, bool]:
        """The δ and the cost that the run would have, room or not, and whether an earlier charge has fixed that δ."""
        plan = self._preview(request)
        return plan.payers[0].delta, plan.allowance, any(account.runs for account in plan.accounts)

    def charge(self, request: ChargeRequest, planned: PrivacyCost, journal: str | None = None) -> Charge:
        """Charges a run to its budgets for good, or raises and changes nothing but to request an approval.

        All runs charged to a budget are together (cap, δ)-DP for its unit, even if each was chosen after seeing the
        last. The caller owes that the run costs at most `planned`, and that no noisy value is computed before this
        returns. That two tables hold the same people is a guess from their sketches, and no part of that claim.
        With cohorts, it also assumes that a person keeps one ID. A `journal` gets its record in the same transaction.
        """
        self._compare_before_locking(request)
        if request.fingerprint is not None and not request.distinct:
            _ = request.fingerprint.grouping  # Slow too.
        with self._database.transaction(write=True) as connection:
            plan = _plan_run(connection, request)
            waiting = _request_approvals(connection, plan)
            charge = None if waiting else _pay(connection, plan, planned)
            if charge is not None and journal is not None:
                journals.start(connection, request.run_id, journal, charge)
        if charge is None:
            raise _unapproved(waiting)
        return charge

    def request_approval(self, request: ChargeRequest) -> None:
        """Raises `PolicyError`, and leaves a request, if the run lacks an approval that it needs. Spends nothing."""
        self._compare_before_locking(request)
        with self._database.transaction(write=True) as connection:
            waiting = _request_approvals(connection, _plan_run(connection, request))
        if waiting:
            raise _unapproved(waiting)

    def record_look(self, request: ChargeRequest) -> UnchargedAccess:
        """Logs a use of the data that releases nothing. It needs no room, and fixes none of a budget's terms."""
        self._compare_before_locking(request)
        with self._database.transaction(write=True) as connection:
            if isinstance(request, AccessRequest):
                request = replace(request, unit=_unit_of_budget(connection, request))
            plan = plan_charge(connection, request)
            accounts = [store.save(connection, account) for account in plan.accounts]
            look = approvals.entry_for(request, LOOK, plan.looks)
            for account in accounts:
                store.append(connection, account, look)
            if request.fingerprint is not None:
                remember(connection, request.fingerprint, accounts, MatchKind.LOOKED_AT)
        name = str(accounts[0].name)
        notice = f"This look is recorded under {name!r}, and spends nothing."
        if accounts[0].provisional:
            notice += " That budget is provisional: the first charged run fixes its cap, δ and unit."
        return UnchargedAccess(name, (*plan.notices, notice))

    def create(self, name: str, epsilon: float, delta: float = DEFAULT_DELTA, unit: str | None = None) -> BudgetStatus:
        """Registers a budget, or fixes a provisional one. With no `unit`, the first charge sets it."""
        check_name(name)
        check_terms(epsilon, delta, unit)
        with self._database.transaction(write=True) as connection:
            account = store.account_named(connection, name) or BudgetState(name=name)
            account.check_sound()
            if not account.provisional:
                raise InputError(
                    f"The budget {account.name!r} already exists, with a cap of ε = {account.cap_epsilon:g}, and a cap "
                    "can only be added to, with `hushfit budget extend`. For other people's data, choose another name."
                )
            account = replace(account.with_cap(epsilon, delta), unit=unit)
            return status_of(connection, store.save(connection, account))

    def status(self, name: str) -> BudgetStatus:
        with self._database.transaction(write=False) as connection:
            return status_of(connection, store.existing(connection, name))

    def budgets(self) -> list[BudgetStatus]:
        with self._database.transaction(write=False) as connection:
            return [status_of(connection, account) for account in store.accounts(connection)]

    def history(self, name: str) -> list[Entry]:
        with self._database.transaction(write=False) as connection:
            return store.history(connection, store.existing(connection, name))

    def add_people(self, request: ChargeRequest, charge: Charge) -> None:
        """Gives a resumed run's people to the budgets that paid for it, as its charge did with those it read then."""
        if request.fingerprint is None:
            return
        self._compare_before_locking(request)
        with self._database.transaction(write=True) as connection:
            looked_at = () if request.distinct else recognise(connection, request.fingerprint).looked_at
            payers = [store.account_named(connection, name) for name in (charge.budget, *charge.other_budgets)]
            _tie_people(connection, request, [payer for payer in payers if payer], looked_at)

    def start_counting_steps(self, run_id: str, left: int, terms: dict[str, Any]) -> None:
        """Takes over the steps that a charged run hasn't taken. `terms` must be public or noisy."""
        with self._database.transaction(write=True) as connection:
            steps.start(connection, run_id, left, terms)

    def take_steps(self, run_id: str, wanted: int) -> int:
        """Grants up to `wanted` of the run's steps. No step is granted twice, whoever asks."""
        with self._database.transaction(write=True) as connection:
            return steps.change(connection, run_id, wanted)

    def return_steps(self, run_id: str, unused: int) -> None:
        """Hands back steps that were granted and never taken."""
        with self._database.transaction(write=True) as connection:
            steps.change(connection, run_id, -unused)

    def terms_of_run(self, run_id: str) -> dict[str, Any]:
        """The terms that a run gave to `start_counting_steps`."""
        with self._database.transaction(write=False) as connection:
            return steps.terms_of(connection, run_id)

    def compare(self, fingerprint: "Fingerprint | None") -> None:
        """Compares a fingerprint with the stored sketches, outside any transaction since that is slow.

        Only sketches that arrive later are left to compare under the lock.
        """
        if fingerprint is not None:
            with self._database.transaction(write=False) as connection:
                stored = uncompared(connection, fingerprint)
            fingerprint.compare(stored)

    def _preview(self, request: ChargeRequest) -> ChargePlan:
        self._compare_before_locking(request)
        with self._database.transaction(write=False) as connection:
            return _plan_run(connection, request)

    def _compare_before_locking(self, request: ChargeRequest) -> None:
        self.compare(None if request.distinct else request.fingerprint)


def _tie_people(
    connection: sa.Connection, request: ChargeRequest, payers: Sequence[BudgetState], looked_at: Collection[int]
) -> None:
    if request.fingerprint is None:
        return
    remember(connection, request.fingerprint, payers, MatchKind.CHARGED_JOINTLY if payers[1:] else MatchKind.CHARGED)
    remember_grouping(connection, request, payers)
    carry_masked_copies(connection, looked_at, payers)
    if not request.distinct:
        adopt_erasures(connection, request.fingerprint, payers)


def _unit_of_budget(connection: sa.Connection, request: AccessRequest) -> str:
    accounts = [store.account_named(connection, request.budget)] if request.budget else []
    if request.fingerprint is not None and not request.distinct:
        seen = recognise(connection, request.fingerprint)
        accounts += store.accounts(connection, seen.charged or seen.looked_at)
    return next((account.unit for account in accounts if account and account.unit), "row")


def _request_approvals(connection: sa.Connection, plan: ChargePlan) -> list[str]:
    plan.check_spending()
    return [approvals.leave_request(connection, payer, plan.request) for payer in plan.unapproved]


def _unapproved(waiting: Sequence[str]) -> PolicyError:
    return PolicyError(" ".join([*waiting, "Then repeat this command. Nothing was charged."]))


def _plan_run(connection: sa.Connection, request: ChargeRequest) -> ChargePlan:
    check_epsilon(request.epsilon)
    plan = plan_charge(connection, request)
    check_grouping(connection, request, plan.payers)
    return plan


def _pay(connection: sa.Connection, plan: ChargePlan, planned: PrivacyCost) -> Charge:
    request = plan.request
    allowance = plan.allowance
    if not (planned.mu_squared == allowance.mu_squared and planned.slack <= allowance.slack):
        raise PolicyError(
            "This budget's cap, δ or allowance in use changed while the run was being planned. "
            "Nothing was charged: run it again."
        )
    payers = tuple(store.save(connection, payer) for payer in plan.payers)
    appended = []
    for payer in payers:
        entry = replace(
            approvals.charge_entry(payer, request, plan.looks),
            mu_squared=allowance.mu_squared,
            slack=allowance.slack,
            allowance=plan.cap_of(payer),
            approval=approvals.granted(payer, request),
        )
        if (
            payer.focus
            and (reading := request.cohorts)
            and (newcomers := reading.enrolment(connection, payer.register))
        ):
            claim = replace(reading.claim, enrolment=enrolments.save(connection, payer.id, newcomers))
            entry = replace(entry, cohorts=claim.to_text())
        appended.append(store.append(connection, payer, entry)[1])
    _tie_people(connection, request, payers, plan.looked_at)
    assert payers[0].id is not None
    return Charge(
        **vars(replace(plan, payers=payers).quote()),
        budget_id=payers[0].id,
        entry_id=appended[0].id,
        entry_hash=appended[0].hash,
        other_entry_hashes=tuple(entry.hash for entry in appended[1:]),
    )
