"""What every federated run does, whatever it trains: agree on terms, be charged, and end with a label."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hushfit.errors import InputError, PolicyError
from hushfit.federated.accounts import SimulatedAccount
from hushfit.federated.protocol.checkpoint import CoordinatorCheckpoint, Restart
from hushfit.federated.protocol.coordinator import Coordinator, gather_offers
from hushfit.federated.protocol.dispatcher import SiteDispatcher, Waits
from hushfit.federated.protocol.job import Job
from hushfit.federated.protocol.link import LocalLink
from hushfit.federated.protocol.messages import SiteHello, SiteOffer
from hushfit.federated.protocol.roll_call import Connected, maybe_connected
from hushfit.federated.protocol.roster import MOST_SITES, Roster, RosterSite
from hushfit.federated.protocol.site import Site
from hushfit.federated.protocol.task import SiteTask
from hushfit.federated.protocol.terms import FederationTerms, Protection, SitePolicy
from hushfit.io.sql_address import is_database
from hushfit.io.text import fold_name, names_of
from hushfit.options import BufferedSumOptions, SumOptions
from hushfit.privacy.filter import PrivacyFilter
from hushfit.runs.label import Cost, FederationRecord, SiteRecord
from hushfit.runs.log import RunLog, now
from hushfit.runs.receipt import Guarantee, Receipt, peers_decisions
from hushfit.runs.spend import Spend
from hushfit.system.option_groups import fields_of, filled
from hushfit.system.wire import Message

_MAP_THE_UNIT = " A site that only has another name for that column gives it the agreed one in a --mapping."
_SITES_BUDGETS = "each site's own"


_AggregationFields: Any = fields_of(BufferedSumOptions)


@dataclass(frozen=True, kw_only=True)
class AggregationOptions(_AggregationFields):
    """How the sums are to be made, and of which `sites`. With none named, all take part."""

    sites: Sequence[str] = field(default=(), repr=False)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """From the fields of `SumOptions` and `SubsetOptions` among a call's options."""
        return cls(**filled(SumOptions, options), sites=options.get("sites", ()))

    def members(self, roster: Roster) -> list[int]:
        """The numbers of the sites to ask. One text may name several, with commas between them."""
        names = []
        for text in names_of(self.sites):
            names += [text] if _number_of(text, roster) is not None else text.split(",")
        numbers = {name: _number_of(name, roster) for name in names}
        if unknown := [name for name, number in numbers.items() if number is None]:
            raise InputError(f"--sites names {unknown[0]!r}, which isn't one of the sites: {_names(roster)}.")
        members = sorted({number for number in numbers.values() if number is not None})
        if len(members) == 1:
            raise InputError("--sites needs at least two sites. For one site's table, use `hushfit train` there.")
        return members or list(range(len(roster.sites)))

    def protection(self, roster: Roster, members: Collection[int]) -> Protection:
        """The thresholds and the shares of noise for a run of just these sites."""
        sites = len(members)
        holder = None if self.key_holder is None else _number_of(self.key_holder, roster)
        if self.key_holder is not None and holder not in members:
            raise InputError(f"The key holder is one of the sites that take part: {_names(roster, members)}.")
        if self.buffer is not None and (not 2 <= self.buffer <= sites or self.key_holder is not None):
            raise InputError(f"`buffer` lies between 2 and the {sites} sites, and can't go with a key holder.")
        size = self.buffer or sites
        # The coordinator picks a buffer's sites, so all the colluders could be in one.
        colluders = min(max(1, sites // 10), size - 1) if self.colluders is None else self.colluders
        return Protection.chosen(size, self.min_sites, colluders, self.aggregation, holder)


def _number_of(name: str, roster: Roster) -> int | None:
    return next((number for number, site in enumerate(roster.sites) if fold_name(site.name) == fold_name(name)), None)


def _names(roster: Roster, members: Collection[int] | None = None) -> str:
    return ", ".join(site.name for number, site in enumerate(roster.sites) if members is None or number in members)


class Agreement(Message):
    """The terms and offers that a run began with, and a digest of the coordinator's `settings`.

    `absent` names the sites that were asked and didn't answer. It is None if a release that counted no drop-outs began
    the run. After a `restart`, the offers and the terms' job are as they stood then.
    """

    settings: bytes
    started: str
    terms: FederationTerms
    offers: dict[int, SiteOffer]
    absent: tuple[str, ...] | None = None
    restart: Restart | None = None


@dataclass(frozen=True)
class HubServices:
    """What a run gets from a real hub besides its link: who is there, and a place to `keep` the result for the rest."""

    connected: Connected = maybe_connected
    keep: Callable[[FederationTerms, Mapping[str, bytes]], None] | None = None
    mark_heard: Callable[[FederationTerms, Collection[int]], None] = lambda terms, sites: None


_NO_HUB = HubServices()


class Session:
    """A run whose terms every site has accepted. Nothing is charged until `start`. A simulation has a `spend`."""

    def __init__(
        self,
        dispatcher: SiteDispatcher,
        agreement: Agreement,
        checkpoint: CoordinatorCheckpoint,
        spend: Spend | None = None,
        hub: HubServices = _NO_HUB,
    ) -> None:
        self._hub = hub
        self.terms = agreement.terms
        self.offers = agreement.offers
        self.started = agreement.started
        self.coordinator = Coordinator(dispatcher, self.terms, self.offers, checkpoint, agreement.restart)
        self.roster = dispatcher.roster
        self._agreement = agreement
        self._spend = spend
        self.is_started = False

    @property
    def ignores_consent(self) -> bool:
        return any(offer.ignores_consent for offer in self.offers.values())

    def started_over(self, job: Job, offers: dict[int, SiteOffer], share_left: float) -> "Session":
        """This run from its beginning, with none of its sums so far. Nothing is sent or written until `start`."""
        coordinator = self.coordinator
        restart = Restart(first_question=coordinator.checkpoint.unused_number(coordinator.asked), share_left=share_left)
        terms = self.terms.model_copy(update={"job": self.terms.job or job})
        agreement = self._agreement.model_copy(update={"terms": terms, "offers": offers, "restart": restart})
        return Session(coordinator.dispatcher, agreement, coordinator.checkpoint, self._spend, self._hub)

    @property
    def is_resumed(self) -> bool:
        return self.coordinator.checkpoint.epoch > 0

    def start(self, reused: Sequence[Cost], note: Callable[[str], None]) -> Receipt:
        """Has every site charged, unless no label could count the `reused` runs together with this one."""
        guarantee = guarantee_of(self.terms, self.offers, reused)
        paid_here = self._spend and self._spend.commit(note)
        self.coordinator.checkpoint.write("agreement", self._agreement)
        self.is_started = True
        self.coordinator.commit()
        left = guarantee.allowance.share(self.coordinator.share_of_charge)
        return paid_here or replace(Receipt.remote(guarantee), filter=PrivacyFilter(left))

    def finish(self, release: dict[str, bytes]) -> None:
        """Hands the release to the sites or, with none, tells them that the run was given up."""
        coordinator = self.coordinator
        note = coordinator.dispatcher.note
        # The hub comes first: a site that is down has paid too, and this process may be gone when it returns.
        is_kept = False
        try:
            if self._hub.keep is not None:
                self._hub.keep(self.terms, release)
                is_kept = True
        except (OSError, InputError) as error:
            note(f"The hub couldn't keep the run's result. {error}")
        coordinator.checkpoint.discard()
        if unheard := coordinator.dismiss(release, self._hub.connected, is_kept):
            later = "The hub keeps the result for them." if is_kept else "Send them a copy of the run."
            note(f"Some sites haven't yet heard that the run is over: {_names(self.roster, unheard)}. {later}")
        self._hub.mark_heard(self.terms, self.terms.nonces.keys() - unheard)

    def record(self, algorithm: str, unanswered: Mapping[int, int] | None = None) -> FederationRecord:
        """The label's account of the run. `unanswered` has the sums for which a site wasn't ready to be asked."""
        protection = self.terms.protection
        job = self.terms.job
        members = self.roster.sites
        attendance = self.coordinator.attendance
        absent = self._agreement.absent
        missed = Counter() if absent is None else Counter(attendance.missed) + Counter(unanswered)
        sites = [
            SiteRecord(
                name=members[site].name,
                public_key=members[site].signing_key,
                full_noise=offer.full_noise,
                missed_sums=missed[site],
            )
            for site, offer in self.offers.items()
        ]
        return FederationRecord(
            sites=tuple(sites),
            simulated=self._spend is not None,
            algorithm=algorithm,
            aggregation=protection.aggregation,
            key_holder=None if protection.key_holder is None else members[protection.key_holder].name,
            most_in_a_sum=protection.size,
            least_in_a_sum=protection.threshold,
            colluders=protection.colluders,
            noise_shared_among=protection.honest,
            lost_rounds=self.coordinator.lost,
            purpose=(job.purpose or None) if job else None,
            job_digest=job.digest.hex() if job else None,
            sums=None if absent is None else attendance.sums,
            absent=absent or (),
        )


def guarantee_of(terms: FederationTerms, offers: Mapping[int, SiteOffer], reused: Sequence[Cost]) -> Guarantee:
    return Guarantee(
        run=terms.run,
        charged_epsilon=terms.epsilon,
        delta=terms.delta,
        unit=terms.unit,
        budget=_SITES_BUDGETS,
        allowance=terms.allowance,
        looks=sum(offer.looks for offer in offers.values()),
        reused=tuple(reused),
        decisions=peers_decisions(offer.allows_reuse for offer in offers.values()),
    )


def simulated_session(
    names: Sequence[str],
    tasks: Sequence[SiteTask],
    spend: Spend,
    aggregation: AggregationOptions,
    trust_nobody: bool,
    log: RunLog,
    job: Job | None = None,
) -> Session:
    """A session of the same sites and coordinator as a real federation's, over a link inside this process."""
    request = spend.request
    keys = [Ed25519PrivateKey.generate() for _ in names]
    members = (
        RosterSite(name=name, signing_key=key.public_key().public_bytes_raw().hex())
        for name, key in zip(names, keys, strict=True)
    )
    roster = Roster(sites=tuple(members))
    policy = SitePolicy(
        request.epsilon,
        colluders=0,
        trust_nobody=trust_nobody,
        allow=("sparse", "unmasked"),
        key_holder=aggregation.key_holder,
    )
    account = SimulatedAccount(spend)
    sites = [
        Site(roster, number, keys[number], policy, task, account, lambda _: None) for number, task in enumerate(tasks)
    ]
    link = LocalLink([site.handle for site in sites])
    dispatcher = SiteDispatcher(link, roster, request.run_id, Waits(), log.note, link.clock)
    return agreed(
        dispatcher,
        SiteHello(epsilon=request.epsilon, delta=request.delta, alike=tasks[0].alike, job=job),
        aggregation,
        b"",
        (),
        CoordinatorCheckpoint(),
        spend,
    )


def site_names(sites: Sequence[Any]) -> list[str]:
    """Names for simulated sites: their files' own, or numbers where those are missing or alike."""
    if not 2 <= len(sites) <= MOST_SITES:
        raise InputError(f"A federation has 2 to {MOST_SITES} sites. Give the data of each, or use `hushfit train`.")
    files = [site if isinstance(site, str | os.PathLike) and not is_database(site) else "" for site in sites]
    names = [Path(file).name.partition(".")[0] for file in files]
    sound = all(0 < len(name) <= 100 and name.isprintable() and "*" not in name for name in names)
    distinct = len(set(map(fold_name, names))) == len(names)
    return names if sound and distinct else [f"site {number + 1}" for number in range(len(sites))]


def agreed(
    dispatcher: SiteDispatcher,
    hello: SiteHello,
    aggregation: AggregationOptions,
    settings: bytes,
    builds_on: Sequence[str],
    checkpoint: CoordinatorCheckpoint,
    spend: Spend | None = None,
    hub: HubServices = _NO_HUB,
) -> Session:
    """A session whose terms follow from the sites' offers, and which every site has accepted. Nothing is charged."""
    members = aggregation.members(dispatcher.roster)
    protection = aggregation.protection(dispatcher.roster, members)
    # A site that the user named is wanted, so it gets all the patience, connected or not.
    named: Collection[int | None] = members if names_of(aggregation.sites) else [protection.key_holder]
    offers = gather_offers(
        dispatcher, hello, protection.threshold, members, lambda site: site in named or hub.connected(site)
    )
    agreement = Agreement(
        settings=settings,
        started=now(),
        terms=terms_for(dispatcher, hello, aggregation, offers),
        offers=offers,
        absent=tuple(dispatcher.name(site) for site in members if site not in offers),
    )
    session = Session(dispatcher, agreement, checkpoint, spend, hub)
    session.coordinator.propose(builds_on)
    return session


def terms_for(
    dispatcher: SiteDispatcher, hello: SiteHello, aggregation: AggregationOptions, offers: Mapping[int, SiteOffer]
) -> FederationTerms:
    """The terms that follow from these offers."""
    first = next(iter(offers.values()))
    for what, remedy, stated in (
        ("--unit", _MAP_THE_UNIT, {site: fold_name(offer.unit) for site, offer in offers.items()}),
        ("δ of their budgets", "", {site: f"{offer.delta:g}" for site, offer in offers.items()}),
    ):
        if len(set(stated.values())) > 1:
            each = ", ".join(f"{dispatcher.name(site)} has {value}" for site, value in stated.items())
            raise PolicyError(f"The sites differ in the {what}: {each}. They must agree.{remedy} None was charged.")
    return FederationTerms(
        run=dispatcher.run,
        roster=dispatcher.roster.digest,
        nonces={site: offer.nonce for site, offer in offers.items()},
        epsilon=hello.epsilon,
        delta=first.delta,
        mu_squared=min(offer.mu_squared for offer in offers.values()),
        slack=min(offer.slack for offer in offers.values()),
        unit=first.unit,
        protection=aggregation.protection(dispatcher.roster, offers),
        job=hello.job,
    )
