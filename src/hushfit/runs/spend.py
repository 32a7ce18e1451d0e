"""`Spend`: the one way from a job's rows to the right to draw noise, and the checks on what a run builds on."""

import datetime
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hushfit.data import Dataset
from hushfit.errors import HushfitError, InputError, PolicyError
from hushfit.ledger import Charge, ChargeRequest, Ledger, Quote
from hushfit.ledger.erasure import reuse
from hushfit.option_names import shell_word
from hushfit.privacy.cohorts import Cohorts
from hushfit.privacy.gdp import PrivacyCost
from hushfit.runs.label import Cost, ReuseDecision
from hushfit.runs.receipt import Guarantee, Receipt
from hushfit.runs.revocation import look_up
from hushfit.system.signing import private_key
from hushfit.system.terminal import say
from hushfit.table_model.checks import check_delta_suits

Note = Callable[[str], None]


class Spend:
    """One run's spending on a dataset: it is quoted for nothing, and committed at most once.

    `details` go into the ledger's log, so they must be public. `builds_on` are the earlier releases that the run
    reuses. `run` is the run's ID, where a peer has chosen it. With `is_delta_checked`, δ isn't held to the number of
    units again, since a peer would see the refusal.

    Privacy claim: a receipt from `commit` exists only once the budgets of the dataset's people have been charged its
    whole allowance, for good, and only if no erasure request came after the rows were read.
    """

    def __init__(
        self,
        rows: Dataset,
        action: str,
        epsilon: float,
        delta: float | None = None,
        *,
        details: Mapping[str, Any] | None = None,
        builds_on: Sequence[Cost] = (),
        run: str | None = None,
        is_delta_checked: bool = False,
    ) -> None:
        self.rows = rows
        self._is_delta_checked = is_delta_checked
        self.request = ChargeRequest(
            epsilon=epsilon,
            delta=delta,
            unit=rows.unit,
            budget=rows.scope.budget,
            fingerprint=rows.fingerprint,
            action=action,
            run_id=run or new_run_id(),
            details={**(details or {}), **rows.logged},
            distinct=rows.scope.distinct,
            cohorts=rows.cohorts,
            erasures_seen=rows.erasures_seen,
            columns=tuple(rows.header.cells.columns),
        )
        self.receipt: Receipt | None = None
        self._planned: PrivacyCost | None = None
        self._in_doubt = False
        self.build_on(builds_on)

    def build_on(self, reused: Sequence[Cost], ancestors: Sequence[Cost] = ()) -> None:
        """Sets the earlier runs that the label counts. `ancestors` may add other people's, which it doesn't count."""
        self._reused = tuple(reused)
        self._ancestors = (*reused, *ancestors)

    def rename(self, run: str) -> None:
        """Sets the run's ID, where that is known only once a peer has been met."""
        self.request = replace(self.request, run_id=run)

    def terms(self) -> Guarantee:
        """What the run would claim, whether or not the budget has room for it."""
        with Ledger.open() as ledger:
            delta, allowance, is_fixed = ledger.terms(self.request)
        check_delta_suits(self.rows.unit_count, delta, is_fixed=is_fixed or self._is_delta_checked)
        return self._guarantee(self.request.budget, delta, allowance, looks=0)

    def quote(self) -> tuple[Guarantee, Quote]:
        """What the run would claim, and what the ledger would do. Raises whatever would stop it but for an approval.

        `commit` then refuses if the ledger would charge anything else.
        """
        with Ledger.open() as ledger:
            quote = ledger.quote(self.request)
        check_delta_suits(self.rows.unit_count, quote.delta, is_fixed=quote.is_delta_fixed or self._is_delta_checked)
        guarantee = self._guarantee(quote.budget, quote.delta, quote.allowance, quote.looks)
        self._planned = quote.allowance
        return guarantee, quote

    def allows_reuse(self, quote: Quote) -> bool:
        """Whether an owner of a paying budget allows building on runs that predate an erasure. A peer may be told."""
        with Ledger.open() as ledger:
            return reuse.is_allowed(ledger, [quote.budget, *quote.other_budgets])

    def require_approval(self) -> None:
        """Leaves a request and raises if an approval is missing. A joint run calls it before any peer has paid."""
        with Ledger.open() as ledger:
            ledger.request_approval(self.request)

    def commit(self, note: Note = say, journal: str | None = None) -> Receipt:
        """Charges the run, once however often it is called. After a refusal it may be called again.

        The ledger keeps the charge under the ID of a `journal`, for `resume`.
        """
        if self.receipt is not None:
            return self.receipt
        if self._in_doubt:
            raise InputError(
                "This run was interrupted as it was being charged. `hushfit budget log` shows whether it was. "
                "Make a new one."
            )
        planned = self._planned
        guarantee = self.quote()[0]
        self._in_doubt = True
        try:
            with Ledger.open() as ledger:
                charge = ledger.charge(self.request, planned or guarantee.allowance, journal)
        except HushfitError:
            self._in_doubt = False
            self._planned = planned
            raise
        paid = replace(guarantee, budget=charge.budget, allowance=charge.allowance, looks=charge.looks)
        self.receipt = Receipt.of(paid, charge)
        for notice in charge.notices:
            note(notice)
        return self.receipt

    def resume(self, charge: Charge) -> None:
        """Takes an earlier process's charge for this run in place of a new one.

        Owed by the caller: the ledger holds `charge`, the rows are the same, and no noise that was shown is redrawn.
        """
        self.receipt = Receipt.of(self._guarantee(charge.budget, charge.delta, charge.allowance, charge.looks), charge)

    def look(self, note: Note = say) -> Receipt:
        """Records a use of the rows that spends nothing. Owed by the caller: only the operator sees the outcome."""
        guarantee = self.terms()
        with Ledger.open() as ledger:
            look = ledger.record_look(self.request)
        for notice in look.notices:
            note(notice)
        return Receipt.for_look(replace(guarantee, budget=look.budget))

    def _guarantee(self, budget: str | None, delta: float, allowance: PrivacyCost, looks: int) -> Guarantee:
        request = self.request
        cohorts = request.cohorts.cohorts if request.cohorts else None
        return Guarantee(
            run=request.run_id,
            charged_epsilon=request.epsilon,
            delta=delta,
            unit=request.unit,
            budget=budget,
            allowance=allowance,
            looks=looks,
            cohorts=cohorts,
            reused=self._reused,
            decisions=check_lineage(request.run_id, self._ancestors, cohorts),
        )


def new_run_id() -> str:
    """A fresh run ID. It also loads the signing key, so that a missing one stops the run before its charge."""
    private_key()
    return f"{datetime.datetime.now(datetime.UTC):%Y%m%d}-{secrets.token_hex(5)}"


def check_lineage(run: str, earlier: Sequence[Cost], cohorts: Cohorts | None = None) -> tuple[ReuseDecision, ...]:
    """Refuses to build on a run whose cohorts this ledger can't keep apart from `cohorts`, or as `check_reuse` does.

    A copied or restored ledger has the register's name without its later members, whom it would enrol again.
    """
    for cost in earlier:
        if cohorts and cost.cohorts and cost.cohorts.register_id == cohorts.register_id and look_up(cost.run) is None:
            raise PolicyError(
                f"Run {cost.run} was charged to this budget's cohorts, but not in this copy of the ledger, which "
                "would take its people for new. Use the ledger that paid for it. Nothing was charged."
            )
    return check_reuse(run, [cost.run for cost in earlier])


def check_reuse(run: str, earlier: Sequence[str]) -> tuple[ReuseDecision, ...]:
    """Refuses to build on a run that is revoked, or that predates an erasure unless its budget's owner allows that.

    Returns the owners' decisions, whether or not anybody was erased, so that a label doesn't tell which.
    """
    statuses = [status for each in dict.fromkeys(earlier) if (status := look_up(each))]
    for status in statuses:
        if status.reason is not None:
            raise PolicyError(
                f"This builds on run {status.run}, which was revoked on {status.day}: {status.reason!r}. Start "
                "afresh, or from a run and a schema that don't build on it. Nothing was charged."
            )
    if not statuses:
        return ()
    with Ledger.open() as ledger:
        budgets = reuse.reuse_of(ledger, [status.run for status in statuses], run)
    for each in budgets:
        if each.stale and each.day is None:
            raise PolicyError(
                f"This builds on run {each.stale[0]}, and people were erased after that was trained, so it would carry "
                "their part forward. Start afresh, without a warm start or a reused schema. Or an owner of the budget "
                f"can accept that, on the record, with `hushfit budget allow-reuse {shell_word(each.budget)} --reason "
                "TEXT`. Nothing was charged."
            )
    return tuple(ReuseDecision(day=each.day, reason=each.reason) for each in budgets if each.day)
