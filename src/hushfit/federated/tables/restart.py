"""Going on with a table's run whose stored sums answer the queries of another release."""

from collections.abc import Callable, Mapping

from hushfit.errors import InputError
from hushfit.federated.protocol.job import Job
from hushfit.federated.protocol.messages import SiteOffer
from hushfit.federated.session import Session
from hushfit.federated.tables.messages import QUERIES_VERSION, Header
from hushfit.system.wire import decode, encode

# Of the run's μ². Below it, the noise would be over twice what the sites paid for.
_LEAST_LEFT = 0.25


def has_other_queries(offers: Mapping[int, SiteOffer]) -> bool:
    return any(decode(offer.task, Header).queries_version != QUERIES_VERSION for offer in offers.values())


def under_this_release(session: Session, job: Job, note: Callable[[str], None]) -> Session:
    """The session or, if another release began it, one that begins again with what no site has spent.

    The sites' own filters hold it to that. A refusal changes nothing, so the other release can still finish the run.
    """
    if not (session.is_resumed and has_other_queries(session.offers)):
        return session
    balances = session.coordinator.balances()
    left = min(balance.share_left for balance in balances.values())
    began = f"Run {session.terms.run} was begun by another release of Hushfit, which asked other questions."
    if left < _LEAST_LEFT:
        raise InputError(
            f"{began} Only {left:.0%} of its charge is left, which is too little to train on. Finish it with that "
            "release, which costs nothing more. Or give it up with --abandon, here and at each site, and start again, "
            "which charges the sites again."
        )
    offers = {}
    for site, offer in session.offers.items():
        if site in balances:
            now = balances[site].model_dump(exclude={"share_left"})
        else:  # It has left the run, and will answer nothing.
            now = {"task": encode(decode(offer.task, Header).model_copy(update={"queries_version": QUERIES_VERSION}))}
        offers[site] = offer.model_copy(update=now)
    note(f"{began} It begins again, with the {left:.0%} of its charge that is left.")
    return session.started_over(job, offers, left)
