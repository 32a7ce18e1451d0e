"""The coordinator's side of a federated run. The sites trust none of it."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from hushfit.errors import InputError, PeerError, PolicyError
from hushfit.federated.aggregation.encoding import Compression, Encoding, Floats
from hushfit.federated.protocol.checkpoint import Attendance, CoordinatorCheckpoint, Restart, RoundOutcome
from hushfit.federated.protocol.dispatcher import Answers, SiteDispatcher, reasons_of
from hushfit.federated.protocol.messages import (
    BalanceCall,
    Farewell,
    Part,
    Proposal,
    RoundHeader,
    SiteBalance,
    SiteHello,
    SiteOffer,
    SiteQuery,
    SiteRefusal,
)
from hushfit.federated.protocol.roll_call import Connected, bid_farewell, greet, maybe_connected
from hushfit.federated.protocol.rounds import Rounds
from hushfit.federated.protocol.site_filter import QueryCost
from hushfit.federated.protocol.terms import RUN_ID, FederationTerms
from hushfit.system.wire import decode


@dataclass(frozen=True)
class SumQuery:
    """A question whose answer has `width` values, to which a site adds a vector of norm at most `reach`.

    A unit moves that by at most `sensitivity`. With None, the answers already hold their noise.
    """

    content: bytes
    cost: QueryCost
    width: int
    sensitivity: float | None
    reach: float
    compression: Compression = field(default_factory=Compression)


@dataclass(frozen=True)
class Sum:
    """The total of these sites' answers, and the standard deviation of the noise that they added to the sum."""

    values: Floats
    deviation: float
    sites: tuple[int, ...]


def gather_offers(
    dispatcher: SiteDispatcher,
    hello: SiteHello,
    needed: int,
    sites: Collection[int] | None = None,
    connected: Connected = maybe_connected,
) -> dict[int, SiteOffer]:
    """The offers of these sites, or of all, of which at least `needed` must answer and none may refuse."""
    sites = range(len(dispatcher.roster.sites)) if sites is None else sites
    replies = greet(dispatcher, hello, sites, needed, connected)
    if reasons := reasons_of(dispatcher, replies):
        raise PolicyError(f"Not every site agrees, so none was charged. {reasons}")
    if silent := [dispatcher.name(site) for site in sites if site not in replies]:
        dispatcher.note(f"The run starts without {', '.join(silent)}, which didn't answer and won't be charged.")
    return offers_in(replies)


def offers_in(replies: Mapping[int, Answers]) -> dict[int, SiteOffer]:
    """The offers among the replies to a `SiteHello`."""
    return {
        site: decode(b"".join(cast(tuple[bytes], answers)), SiteOffer)
        for site, answers in replies.items()
        if not any(isinstance(answer, SiteRefusal) for answer in answers)
    }


def proposal_of(terms: FederationTerms, builds_on: Sequence[str], dry_run: bool = False) -> Proposal:
    """The terms, for the sites to check. It charges nothing."""
    runs = tuple(run for run in builds_on if re.fullmatch(RUN_ID, run))  # No ledger knows any other.
    return Proposal(terms=terms, commit=False, builds_on=runs, dry_run=dry_run)


def noise_factor(terms: FederationTerms, offers: Mapping[int, SiteOffer], sites: Iterable[int]) -> float:
    """The noise in a sum of these sites, in times the noise that the guarantee needs."""
    honest = terms.protection.honest
    return math.sqrt(sum(1 if offers[site].full_noise else 1 / honest for site in sites))


class Coordinator:
    """Puts queries to the sites, and gets their noisy sums.

    Sums that an earlier attempt made are read from its `checkpoint`, but for those before a `restart`.
    """

    def __init__(
        self,
        dispatcher: SiteDispatcher,
        terms: FederationTerms,
        offers: Mapping[int, SiteOffer],
        checkpoint: CoordinatorCheckpoint,
        restart: Restart | None = None,
    ) -> None:
        self.dispatcher = dispatcher
        self.terms = terms
        self.checkpoint = checkpoint
        self._offers = offers
        self.attendance: Attendance = checkpoint.read("attendance", Attendance) or Attendance()
        self._rounds = Rounds(dispatcher, terms, checkpoint)
        self._restart_at = restart.first_question if restart else None
        self.asked = self._restart_at or 0
        self.share_of_charge = restart.share_left if restart else 1.0
        self.lost = 0

    @property
    def widest_spread(self) -> float:
        """The noise in a sum of all the sites, in times the noise that the guarantee needs."""
        return self._spread(1, list(self.terms.nonces))

    def propose(self, builds_on: Sequence[str] = ()) -> None:
        """Has every site check the terms, and the earlier runs that this one builds on. Nothing is charged."""
        if reasons := self._put(proposal_of(self.terms, builds_on), len(self.terms.nonces)):
            raise PolicyError(f"Not every site agrees, so none was charged. {reasons}")

    def commit(self) -> None:
        """Has each site charge its ledger, unless it already has."""
        proposal = Proposal(terms=self.terms, commit=True, restart_at=self._restart_at)
        if reasons := self._put(proposal, self.terms.protection.threshold):
            self.dispatcher.note(f"Some sites won't take part after all. {reasons}")

    def balances(self) -> dict[int, SiteBalance]:
        """What each site that is still in the run has left. It waits for all, since any may have spent the most."""
        replies = self.dispatcher.exchange(dict.fromkeys(self.terms.nonces, (BalanceCall(),)), len(self.terms.nonces))
        found = {
            site: decode(answer, SiteBalance)
            for site, answers in replies.items()
            for answer in answers
            if isinstance(answer, bytes)
        }
        if len(found) < self.terms.protection.threshold:
            raise PolicyError(f"Too few sites are still in the run. {reasons_of(self.dispatcher, replies)}")
        return found

    def dismiss(
        self, release: dict[str, bytes], connected: Connected = maybe_connected, is_kept: bool = False
    ) -> list[int]:
        """Ends the run at the sites, and returns those that didn't hear."""
        try:
            return bid_farewell(self.dispatcher, Farewell(release=release), self.terms.nonces, connected, is_kept)
        except PeerError:
            return list(self.terms.nonces)

    def total(self, query: SumQuery) -> Sum | None:
        """The noisy sum of all sites' answers, or None if too many vanished after answering.

        What they gave is then spent, and can't be asked for again.
        """
        number = self.asked
        self.asked = self.asked + 1
        if (outcome := self.checkpoint.outcome(number)) is None:
            question = SiteQuery(number=number, content=query.content, price=query.cost)
            outcome = self._rounds.together(question, self._header(query, [question]))
            self.checkpoint.keep_outcome(number, outcome)
        deviation = query.cost.noise_multiplier * (query.sensitivity or 0)
        # Not by the question's digest: weights that were worked out again may differ in their last bits.
        if outcome.heading.width != query.width or not math.isclose(
            outcome.heading.encoding.deviation, deviation, rel_tol=1e-3
        ):
            raise self.checkpoint.damaged(f"sum-{number}")
        if number >= self.attendance.next_sum:  # Or else an earlier attempt counted it.
            self._count(outcome, self.terms.nonces)
        return self._read(outcome)

    def among(self, asked: Mapping[int, SiteQuery], query: SumQuery) -> Sum | None:
        """The sum of the answers that these sites hold ready, to questions of the same cost and width as `query`."""
        outcome = self._rounds.among(list(asked), self._header(query, list(asked.values())))
        self._count(outcome, asked)
        return self._read(outcome)

    def check(self, query: SumQuery) -> None:
        """Raises if the query's compression doesn't suit the terms. Nothing is sent."""
        self._header(query, ())

    def _count(self, outcome: RoundOutcome, due: Iterable[int]) -> None:
        if outcome.total is not None:
            self.attendance = self.attendance.after(self.asked, set(due) - set(outcome.sites))
            self.checkpoint.write("attendance", self.attendance)

    def _put(self, part: Part, needed: int) -> str:
        replies = self.dispatcher.exchange(dict.fromkeys(self.terms.nonces, (part,)), needed)
        agreed = sum(not any(isinstance(each, SiteRefusal) for each in answers) for answers in replies.values())
        if isinstance(part, Proposal) and part.commit and agreed < needed:
            raise PolicyError(f"Too few sites agree to the run. {reasons_of(self.dispatcher, replies)}")
        return reasons_of(self.dispatcher, replies)

    def _header(self, query: SumQuery, questions: Sequence[SiteQuery]) -> RoundHeader:
        protection = self.terms.protection
        wish = query.compression
        if wish.top < 1 and protection.aggregation != "unmasked":
            raise InputError("Each site's `top` values lie in other places, which masks can't add. Use `subset`.")
        if query.sensitivity is None:
            encoding = Encoding.noiseless(protection.size, query.reach, query.width, wish)
        else:
            deviation = query.cost.noise_multiplier * query.sensitivity
            loudest = sorted(self.terms.nonces, key=lambda site: not self._offers[site].full_noise)[: protection.size]
            spread = self._spread(deviation, loudest)
            encoding = Encoding.noisy(deviation, protection.honest, protection.size, spread, query.reach, wish)
        digests = tuple(sorted({question.digest for question in questions}))
        return RoundHeader(questions=digests, width=query.width, encoding=encoding)

    def _spread(self, deviation: float, sites: Sequence[int]) -> float:
        return deviation * noise_factor(self.terms, self._offers, sites)

    def _read(self, outcome: RoundOutcome) -> Sum | None:
        if outcome.total is None:
            self.lost += 1
            return None
        encoding = outcome.heading.encoding
        values = encoding.to_floats(outcome.total, outcome.heading.width)
        return Sum(values, self._spread(encoding.deviation, outcome.sites), outcome.sites)
