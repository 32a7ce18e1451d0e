"""How a site pays for a federated run."""

import hmac
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from hushfit.errors import PolicyError
from hushfit.federated.protocol.account import AwaitsApproval, SiteQuote
from hushfit.federated.protocol.job import OUTCOME_OPTIONS, Job
from hushfit.federated.protocol.site_filter import SiteFilter
from hushfit.federated.protocol.terms import FederationTerms
from hushfit.federated.site_runs import Participation, RunRecord, SiteRuns
from hushfit.federated.site_task import job_details
from hushfit.federated.transport.deployment import SiteFolder
from hushfit.ledger import Ledger
from hushfit.runs.spend import Spend, check_reuse
from hushfit.system.keys import secret
from hushfit.system.terminal import say

# Each request is an entry in the ledger for good, and a coordinator can vary its job without end.
_MOST_OPEN_REQUESTS = 20


class LedgerAccount:
    """A real site's `SiteAccount` for one run: its own ledger, and its `runs` on disk.

    `most` is for the most that the site would pay, and `contents` identifies the data. The coordinator names the run
    and its ε. With `keeps_release`, a release that has come is on disk before the coordinator hears so.

    All that depends on the rows is settled before the site connects. A coordinator that could try several δ, or several
    old runs, would learn from the refusals how many units there are, or whether one has left.
    """

    def __init__(
        self,
        most: Spend,
        contents: bytes,
        runs: SiteRuns,
        folder: SiteFolder,
        *,
        full_noise: bool = False,
        keeps_release: bool = True,
    ) -> None:
        self._most = most
        self._delta = most.terms().delta
        self._runs = runs
        self._folder = folder
        self._full_noise = full_noise
        self._keeps_release = keeps_release
        self._data = hmac.digest(secret("federation"), contents, "sha256")
        self.record: RunRecord | None = None

    def resume(self, record: RunRecord) -> bool:
        """Takes up an unfinished run, if it was charged for this data."""
        if record.data == self._data:
            self.record = record
        return self.record is not None

    @property
    def ignores_consent(self) -> bool:
        return self._most.rows.scope.ignore_consent

    def quote(self, run: str, epsilon: float, delta: float | None) -> SiteQuote:
        return site_quote(self._spend(run, epsilon, delta))

    def check(self, terms: FederationTerms, builds_on: Sequence[str]) -> None:
        check_reuse(terms.run, builds_on)
        if not math.isclose(terms.mu_squared, self._spend_for(terms).quote()[0].allowance.mu_squared):
            raise PolicyError(f"The run would use less than the ε = {terms.epsilon:g} that it would be charged.")

    def require_approval(self, terms: FederationTerms, *, asks: bool) -> None:
        spend = self._spend_for(terms)
        if not spend.quote()[1].needs_approval:
            return
        if not asks:
            raise AwaitsApproval("The run would need a second person's approval.")
        with Ledger.open() as ledger:
            requests = [each for each in ledger.governance.requests() if each.details.get("site") == self._runs.site]
        is_new = all((each.epsilon, each.details) != (terms.epsilon, spend.request.details) for each in requests)
        if is_new and sum(each.approver is None for each in requests) >= _MOST_OPEN_REQUESTS:
            raise PolicyError(
                f"The run needs an approval, and {_MOST_OPEN_REQUESTS} of this site's requests already wait for one, "
                "so it leaves no more. See `hushfit budget requests`."
            )
        try:
            spend.require_approval()
        except PolicyError as error:
            waiting = error.as_written.replace("Then repeat this command.", "Nothing more need be done at this site.")
            raise AwaitsApproval(waiting) from None

    def charge(self, terms: FederationTerms, quote: SiteQuote) -> None:
        spend = self._spend_for(terms)
        if spend.quote()[0].allowance != quote.allowance:
            raise PolicyError("The budget's terms changed while the run was being agreed. Nothing was charged.")
        # The filter comes first, so that neither a crash nor a full disk leaves a charge without one.
        record = self._runs.write(
            RunRecord(
                data=self._data,
                tab=SiteFilter(terms=terms),
                charges_before=self._runs.charges_for(terms.run),
                participation=Participation.of(terms, self._folder.roster, self._folder.number, self._full_noise),
                charged_at=time.time(),
            )
        )
        budget = spend.commit().guarantee.budget
        self.record = record
        say(f"Charged ε = {terms.epsilon:g} to the budget {budget!r}, for run {terms.run}.")

    def save(self, site_filter: SiteFilter) -> None:
        assert self.record is not None
        self.record = self._runs.write(self.record.changed(tab=site_filter, charges_before=None))

    def finish(self, site_filter: SiteFilter, release: Mapping[str, bytes]) -> None:
        assert self.record is not None
        record = self.record.changed(tab=site_filter)
        # Without files there is nothing to lose, and the next `join` needn't stop at that news.
        is_kept = self._keeps_release and bool(release)
        self.record = self._runs.write(record.ended(awaits_result=is_kept, release=release if is_kept else None))

    def unfinished(self) -> SiteFilter | None:
        return None if self.record is None or self.record.tab.finished else self.record.tab

    def _spend_for(self, terms: FederationTerms) -> Spend:
        # An approval covers these, so they are the same when the coordinator asks again.
        details = {"sites": len(terms.nonces), "roster": terms.roster.hex(), "site": self._runs.site}
        if (key := self._folder.roster.sites[self._folder.number].signing_key[:16]) != self._runs.site:
            details["site_key"] = key  # After a rotation, labels name this one.
        return self._spend(terms.run, terms.epsilon, terms.delta, **_logged(terms.job), **details)

    def _spend(self, run: str, epsilon: float, delta: float | None, **details: object) -> Spend:
        if delta not in (None, self._delta):
            raise PolicyError(f"The run asks for δ = {delta:g}, and this site's is {self._delta:g}.")
        most = self._most
        logged = most.request.details | details
        return Spend(most.rows, "federate", epsilon, self._delta, details=logged, run=run, is_delta_checked=True)


def _logged(job: Job | None) -> dict[str, Any]:
    """What the ledger says of a job. An approver reads the words, and the digest binds all the rest."""
    if job is None:
        return {}
    outcome = {role: job.chosen.get(role) for role in OUTCOME_OPTIONS}
    said = {"kind": job.kind, "target": job.target, "positive": job.positive, **outcome, "purpose": job.purpose}
    said |= job_details(job)
    return {name: value for name, value in said.items() if value} | {"job": job.digest.hex()}


class SimulatedAccount:
    """A simulated site's `SiteAccount`.

    Its operator holds all the sites' data, and pays once for all of it with `spend`.
    """

    def __init__(self, spend: Spend) -> None:
        self._spend = spend
        self._quote = site_quote(spend)
        self.ignores_consent = self._quote.ignores_consent

    def quote(self, run: str, epsilon: float, delta: float | None) -> SiteQuote:
        return self._quote

    def check(self, terms: FederationTerms, builds_on: Sequence[str]) -> None:
        pass

    def require_approval(self, terms: FederationTerms, *, asks: bool) -> None:
        pass

    def charge(self, terms: FederationTerms, quote: SiteQuote) -> None:
        self._spend.commit()

    def save(self, site_filter: SiteFilter) -> None:
        pass

    def finish(self, site_filter: SiteFilter, release: Mapping[str, bytes]) -> None:
        pass

    def unfinished(self) -> SiteFilter | None:
        return None


def site_quote(spend: Spend) -> SiteQuote:
    quote = spend.quote()[1]
    return SiteQuote(
        quote.delta, quote.allowance, quote.looks, spend.rows.scope.ignore_consent, spend.allows_reuse(quote)
    )
