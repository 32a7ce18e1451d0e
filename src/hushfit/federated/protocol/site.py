"""A site's side of a federated run: bytes in, bytes out, and nothing given that its own ledger hasn't paid for."""

import contextlib
import hashlib
import math
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hushfit.errors import HushfitError, PolicyError, ProtocolError
from hushfit.federated.aggregation.encoding import Floats
from hushfit.federated.aggregation.scheme import Contributor
from hushfit.federated.protocol import messages
from hushfit.federated.protocol.abridging import LastQuestion
from hushfit.federated.protocol.account import AwaitsApproval, SiteAccount
from hushfit.federated.protocol.job import Job
from hushfit.federated.protocol.messages import (
    BalanceCall,
    ContributionCall,
    Farewell,
    Proposal,
    SiteBalance,
    SiteHello,
    SiteOffer,
    SiteQuery,
    SiteRefusal,
    SiteRequest,
    Turn,
)
from hushfit.federated.protocol.roster import OTHER_ROSTER, Roster
from hushfit.federated.protocol.site_filter import SiteFilter
from hushfit.federated.protocol.task import SiteTask
from hushfit.federated.protocol.terms import FederationTerms, SitePolicy
from hushfit.io.text import fold_name
from hushfit.system.wire import decode, encode

_LIVE_ROUNDS = 3
NOT_ALLOWED = "This site's ledger doesn't allow the run. Its operator has been told why."


@dataclass(frozen=True)
class _Answer:
    """An exact answer that waits for its round, and the deviation of the noise that it needs."""

    digest: bytes
    values: Floats
    deviation: float


@dataclass
class _Round:
    """A live round, with the replies already given in it."""

    members: tuple[int, ...] | None
    contributor: Contributor
    replies: dict[bytes, bytes] = field(default_factory=dict)


class Site:
    """A site's state machine for one federated run.

    All that it sends is (ε, δ)-differentially private for its units, whatever the coordinator sends and together with
    what the colluders know, provided that no more sites collude than the terms allow for, that the roster holds the
    others' true keys, and that none of its people is also at another site. How long it takes to reply isn't covered.

    `check_terms` may refuse a new run for reasons of the caller's, none of which may depend on a row. A `nonce` is that
    of an offer that another instance made, and the caller owes that no run has been charged under it.
    """

    def __init__(
        self,
        roster: Roster,
        number: int,
        key: Ed25519PrivateKey,
        policy: SitePolicy,
        task: SiteTask,
        account: SiteAccount,
        note: Callable[[str], None],
        pace: Callable[[str], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
        *,
        check_terms: Callable[[FederationTerms], None] = lambda _: None,
        nonce: bytes | None = None,
    ) -> None:
        self._roster = roster
        self._number = number
        self._key = key
        self._policy = policy
        self._task = task
        self._account = account
        self._note = note
        self._check_terms = check_terms
        self._nonce = nonce or secrets.token_bytes(32)
        self.filter: SiteFilter | None = None
        self.release: Mapping[str, bytes] | None = None
        self._rounds: dict[int, _Round] = {}
        self._newest_round = -1
        self._asked = b""
        self._last_question = LastQuestion()
        self._answer: _Answer | None = None
        self._pace = pace
        self._is_alike = True
        self._lacks_job = False
        if (earlier := account.unfinished()) is not None:
            self._check(earlier.terms)
            try:
                task.consider(earlier.terms.job)
            except PolicyError:
                if earlier.terms.job is not None:
                    raise
                self._lacks_job = True  # The first release named none. The run gets one when it begins again.
            self._begin(earlier)
            note(f"Resuming run {earlier.terms.run}, which has already been charged.")

    def handle(self, content: bytes) -> bytes:
        """The reply to a request. A request that comes again gets the same reply, and costs nothing more."""
        request = read_request(content, self._note)
        return b"" if request is None else self.answer(request)

    def answer(self, request: SiteRequest) -> bytes:
        return reply_to(request, lambda part: self._reply(request.run, part), self._note)

    def end(self, release: Mapping[str, bytes]) -> None:
        """Ends the run with its released files, or with none if it was given up. Only the first word on that counts."""
        if self.filter is not None and not self.filter.finished:
            self._account.finish(finished := self.filter.model_copy(update={"finished": True}), release)
            self.filter = finished
            self.release = release

    def _reply(self, run: str, part: messages.Part) -> bytes:
        if self.filter is not None and self.filter.terms.run != run:
            raise PolicyError("This site is serving another run. For a new one, its operator joins with --abandon.")
        match part, self.filter:
            case SiteHello() as hello, _:
                return encode(self._offer(run, hello))
            case Proposal() as proposal, _:
                self._consider(run, proposal)
            case messages.Ping(), _:
                pass
            case _, None:
                raise ProtocolError("This site hasn't agreed to the run.")
            case Farewell(release=release), SiteFilter():
                self.end(release)
            case BalanceCall(), SiteFilter(share_left=left):
                ignores = self._account.ignores_consent
                return encode(SiteBalance(share_left=left, task=self._task.description, ignores_consent=ignores))
            case _ if self._lacks_job:
                raise ProtocolError("An earlier release began the run, and this site hasn't heard it begin again.")
            case SiteQuery() as question, SiteFilter() as site_filter:
                self._work_out(self._last_question.completed(question), site_filter)
            case Turn() | ContributionCall() as step, SiteFilter() as site_filter:
                return self._take_turn(step, site_filter)
        return b""

    def _begin(self, site_filter: SiteFilter) -> None:
        if not self._lacks_job:
            self._task.begin(site_filter.terms, site_filter.memory)
        self.filter = site_filter
        self._newest_round = site_filter.round
        self._scheme = site_filter.terms.protection.scheme()

    def _offer(self, run: str, hello: SiteHello) -> SiteOffer:
        self._note(_asked(run, hello))
        self._policy.check_epsilon(hello.epsilon)
        self._policy.check_job(hello.job)
        self._task.consider(hello.job)
        self._is_alike &= hello.alike == self._task.alike
        if not self._is_alike:
            raise PolicyError(
                "This site has joined with another kind of task, or with other frozen weights or buffers. Its operator "
                "must join again, with the same ones."
            )
        quote = self._in_private(lambda: self._account.quote(run, hello.epsilon, hello.delta))
        return SiteOffer(
            nonce=self._nonce,
            task=self._task.description,
            unit=self._task.unit,
            delta=quote.delta,
            mu_squared=quote.allowance.mu_squared,
            slack=quote.allowance.slack,
            looks=quote.looks,
            ignores_consent=quote.ignores_consent,
            allows_reuse=quote.allows_reuse,
            full_noise=self._policy.trust_nobody,
        )

    def _consider(self, run: str, proposal: Proposal) -> None:
        terms = proposal.terms
        if self.filter is not None:
            if proposal.commit and proposal.restart_at is not None and not self.filter.finished:
                self._start_over(self.filter, terms.job, proposal.restart_at)
            if terms != self.filter.terms:
                raise ProtocolError("The run's terms were changed after this site agreed to them.")
            return
        if terms.run != run or terms.nonces.get(self._number) != self._nonce:
            raise ProtocolError("The terms aren't this run's, or are those of an earlier one.")
        self._check(terms)
        self._task.consider(terms.job)
        self._check_terms(terms)
        quote = self._in_private(lambda: self._account.quote(run, terms.epsilon, terms.delta))
        if terms.mu_squared > quote.allowance.mu_squared or terms.slack > quote.allowance.slack:
            raise ProtocolError("The terms would spend more than their ε and δ allow.")
        self._in_private(lambda: self._account.check(terms, proposal.builds_on))
        self._in_private(lambda: self._account.require_approval(terms, asks=not proposal.dry_run))
        if proposal.commit:
            self._in_private(lambda: self._account.charge(terms, quote))
            self._keep(site_filter := SiteFilter(terms=terms))
            self._begin(site_filter)
            self._note(_in_words(terms, self._roster))

    def _start_over(self, site_filter: SiteFilter, job: Job | None, first_question: int) -> None:
        """Lets the run begin again. That frees none of the charge, so a coordinator gains nothing by asking for it."""
        if self._lacks_job and job is not None and job.kind == "train":
            self._policy.check_job(job)
            self._task.consider(job)
            terms = site_filter.terms.model_copy(update={"job": job})
            self._keep(site_filter := site_filter.started_over().model_copy(update={"terms": terms}))
            self._lacks_job = False
            self._begin(site_filter)
            self._note(f"The run begins again, with {site_filter.share_left:.0%} of its charge. {job.in_words()}")
        elif site_filter.question < first_question:  # Or else it has begun again, and is only being resumed.
            self._keep(site_filter.started_over())

    def _check(self, terms: FederationTerms) -> None:
        if terms.roster != self._roster.digest:
            raise ProtocolError(OTHER_ROSTER)
        if not set(terms.nonces) <= set(range(len(self._roster.sites))):
            raise ProtocolError("The run names a site that isn't on its own roster.")
        if terms.protection.size > len(terms.nonces) or terms.protection.key_holder not in (None, *terms.nonces):
            raise ProtocolError("The terms count on sites that don't take part.")
        if fold_name(terms.unit) != fold_name(self._task.unit):
            raise PolicyError(f"The run protects another unit than this site's, {self._task.unit!r}.")
        if terms.buffered and terms.protection.aggregation == "sparse":
            raise ProtocolError("Whoever picks a buffer's sites would pick their sparse graph too.")
        self._policy.check(terms, self._roster)

    def _in_private(self, use_ledger: Callable[[], Any]) -> Any:
        """Uses the ledger, and hides the cause of a refusal from the coordinator.

        The ledger's refusals can depend on the rows, and name other budgets, so only the operator reads them.
        """
        try:
            return use_ledger()
        except AwaitsApproval as error:
            self._note(str(error))
            raise AwaitsApproval("This site's budget needs a second person's approval of the run.") from None
        except HushfitError as error:
            self._note(str(error))
            raise PolicyError(NOT_ALLOWED) from None

    def _work_out(self, question: SiteQuery, site_filter: SiteFilter) -> None:
        if (digest := question.digest) == self._asked:
            return
        job = self._task.read(question.content)
        cost = question.price
        if cost.sampling_rate < 1 and not job.samples:
            raise ProtocolError("The question's cost counts on sampling, and the question reads every unit.")
        self._keep(site_filter := site_filter.after(question.number, cost, job.noisy_steps or 1, job.payers, job.share))
        deviation = 0 if job.noisy_steps else cost.noise_multiplier * job.sensitivity
        with self._pace(job.kind):
            values = job.compute(cost)
        if values.shape != (job.width,):
            raise RuntimeError("The task's answer hasn't the width that it announced.")
        if self._task.memory != site_filter.memory:
            self._keep(site_filter.model_copy(update={"memory": dict(self._task.memory)}))
        self._asked = digest
        self._answer = _Answer(digest, values, deviation)

    def _take_turn(self, step: Turn | ContributionCall, site_filter: SiteFilter) -> bytes:
        current = self._round(step, site_filter.terms)
        said = hashlib.sha256(encode(step)).digest()
        if said not in current.replies:
            current.replies[said] = (
                self._contribute(step, current.contributor, site_filter)
                if isinstance(step, ContributionCall)
                else current.contributor.answer(step.request)
            )
        return current.replies[said]

    def _round(self, step: Turn | ContributionCall, terms: FederationTerms) -> _Round:
        if step.round not in self._rounds:
            members = set(terms.nonces if step.members is None else step.members)
            if step.round <= self._newest_round:
                raise ProtocolError("That round is over at this site.")
            if len(members) != terms.protection.size or not {self._number} <= members <= set(terms.nonces):
                raise ProtocolError("The round's sites aren't those of the terms.")
            cohort = terms.cohort(self._roster, step.round, members)
            self._rounds[step.round] = _Round(step.members, self._scheme.contributor(cohort, self._number, self._key))
            self._rounds = dict(list(self._rounds.items())[-_LIVE_ROUNDS:])
            self._newest_round = step.round
        if self._rounds[step.round].members != step.members:
            raise ProtocolError("The round's sites were changed.")
        return self._rounds[step.round]

    def _contribute(self, call: ContributionCall, contributor: Contributor, site_filter: SiteFilter) -> bytes:
        answer = self._answer
        header = call.heading
        protection = site_filter.terms.protection
        encoding = header.encoding
        if answer is None or call.round <= site_filter.round:
            raise ProtocolError("This site has no answer left to give in that round.")
        same_model = len(header.questions) == 1 or site_filter.terms.buffered
        if answer.digest not in header.questions or not same_model or header.width != len(answer.values):
            raise ProtocolError("The round isn't for the question that this site answered.")
        if encoding.deviation < answer.deviation * (1 - 1e-12):
            raise ProtocolError("The round asks for less noise than the question's cost needs.")
        if encoding.top < 1 and protection.aggregation != "unmasked":
            raise ProtocolError("Keeping each site's largest values would drop some of the shared noise.")
        own_deviation = encoding.deviation / math.sqrt(1 if self._policy.trust_nobody else protection.honest)
        encoding.check(own_deviation)
        reply = contributor.contribute(call.request, header.spec, encoding.to_integers(answer.values, own_deviation))
        # An answer goes into one sum only: in two, with fresh noise, it would cost twice.
        self._answer = None
        self._keep(site_filter.model_copy(update={"round": call.round}))
        return reply

    def _keep(self, site_filter: SiteFilter) -> None:
        self._account.save(site_filter)
        self.filter = site_filter


def read_request(content: bytes, note: Callable[[str], None]) -> SiteRequest | None:
    try:
        request: SiteRequest = decode(content, SiteRequest)
    except ProtocolError as error:
        note(f"Refused a request. {error}")
        return None
    return request


def reply_to(request: SiteRequest, reply: Callable[[messages.Part], bytes], note: Callable[[str], None]) -> bytes:
    """What `reply` gives for each part of a request, or its refusal."""
    replies: list[bytes | SiteRefusal] = []
    for part in request.parts:
        try:
            replies.append(reply(part))
        except (ProtocolError, PolicyError) as error:
            note(f"Refused a request. {error}")
            is_waiting = isinstance(error, AwaitsApproval)
            replies.append(SiteRefusal(reason=error.as_written[:1000], awaits_approval=is_waiting))
    return encode(messages.SiteReply(ticket=request.ticket, parts=tuple(replies)))


def _asked(run: str, hello: SiteHello) -> str:
    asking = "A dry run" if hello.dry_run else f"Run {run}"
    return f"{asking} asks for ε = {hello.epsilon:g}.{f' {hello.job.in_words()}' if hello.job else ''}"


def _in_words(terms: FederationTerms, roster: Roster) -> str:
    protection = terms.protection
    holder = "" if protection.key_holder is None else f", with the key at {roster.sites[protection.key_holder].name}"
    return (
        f"Agreed to a run of {len(terms.nonces)} sites. Sums hold at least {protection.threshold}, the noise allows "
        f"for {protection.colluders} colluding, and the aggregation is {protection.aggregation}{holder}."
        f"{f' {terms.job.in_words()}' if terms.job else ''}"
    )
