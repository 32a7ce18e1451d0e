"""One real party's training run."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from hushfit.errors import HushfitError, PeerError, PolicyError
from hushfit.io.channel import PATIENCE, Channel
from hushfit.io.run_folder import Destination
from hushfit.io.signing import PublicKey, own_key
from hushfit.io.table import Table
from hushfit.io.terminal import say
from hushfit.io.wire import Message
from hushfit.ledger import Charge, Ledger, Quote, Request
from hushfit.multiparty.sharing import Party
from hushfit.workflows.dealer import dealer_channel
from hushfit.workflows.journal import Journal, now
from hushfit.workflows.partner import partner_channel, record_meeting
from hushfit.workflows.run import Run
from hushfit.workflows.vertical.job import Job, VerticalOptions
from hushfit.workflows.vertical.protocol import fit, meet
from hushfit.workflows.vertical.release import SHARE_FILE, ModelShare, vertical_run
from hushfit.workflows.vertical.terms import Offer, agree, swap

Where = str | os.PathLike[str]


class Saved(Message):
    step: Literal["saved"] = "saved"


class Bill:
    """A quote that is known to be payable, and the charge once `pay` has made it."""

    def __init__(self, request: Request, jobs: list[Job], journal: Journal) -> None:
        self.request, self._journal, self.is_paid = request, journal, False
        with Ledger.open() as ledger:
            self.quote: Quote = ledger.quote(request)
            for job in jobs:
                job.check(self.quote.allowance, self.quote.delta)
            if self.quote.needs_approval:
                # This leaves the request and refuses. Later on, the partner would already have paid.
                ledger.charge(request, self.quote.allowance)
                raise PolicyError("The run was approved and charged just as it asked for approval. Start it again.")

    def pay(self, run: str, partner: PublicKey | None = None) -> None:
        details = self.request.details | ({"partner": partner.fingerprint} if partner else {})
        self.request = dataclasses.replace(self.request, run_id=run, details=details)
        with Ledger.open() as ledger:
            self.charge: Charge = ledger.charge(self.request, self.quote.allowance)
        self.is_paid = True
        for notice in self.charge.notices:
            self._journal.note(notice)


def train(
    data: Any,
    *,
    out: Where,
    peer_key: Where,
    dealer: str,
    dealer_key: Where,
    listen: str | int | None = None,
    connect: str | None = None,
    patience: float = PATIENCE,
    progress: bool = True,
    **options: Any,
) -> Run | Path:
    """Train with a partner who holds other columns of the same people, and charge this side's budget the whole ε.

    `options` are those of `hushfit vertical train`: `id`, `target`, `epsilon` and so on. With `keep_shared`, the
    result is the folder that holds this side's share.

    The release is (ε, δ)-differentially private for adding or removing a person. The partner learns who is in both
    tables; beyond that, its view is (ε, δ)-private for replacing one person's values. Both hold if the two parties
    follow the protocol and the dealer colludes with neither.
    """
    journal, started = Journal(progress), now()
    partner_key, dealing = PublicKey.read(peer_key), dealer_channel(dealer, dealer_key, patience)
    with Destination(out) as destination:
        job = Job.read(data, VerticalOptions(**options))
        bill = Bill(job.request("vertical train"), [job], journal)
        with partner_channel(listen, connect, peer_key, patience) as (channel, _):
            terms = agree(channel, Offer.of(job, bill.request.run_id, bill.quote))
            with _accounting_for_a_break(job, bill, channel):
                meeting = meet(channel, job, terms, journal)
                with dealing as supplier, Party(int(not job.is_lead), channel, supplier) as party:
                    outcome = fit(party, meeting, lambda: bill.pay(terms.lead.run, partner_key), journal)
                result: Run | Path
                if outcome.model is None:
                    result = destination.publish_files({SHARE_FILE: ModelShare.of(outcome).to_bytes()}, paid=True)
                else:
                    keys = (own_key(), partner_key) if job.is_lead else (partner_key, own_key())
                    result = vertical_run(
                        outcome, bill.request, bill.charge, keys, started, journal, job.options.consent
                    )
                    result.publish(destination)
            _confirm_saved(channel, result)
    # The traffic tells the exact number of people, so it stays out of the log.
    dealt = supplier.traffic.sent + supplier.traffic.received
    say(f"{party.rounds:,} rounds and {party.bytes / 1e6:,.0f} MB with the partner; {dealt / 1e6:,.0f} MB dealt.")
    return result


@contextlib.contextmanager
def _accounting_for_a_break(job: Job, bill: Bill, channel: Channel) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if bill.is_paid:
            say(
                f"The run broke off after the charge: ε = {bill.request.epsilon:g} stays spent from the budget "
                f"{bill.charge.budget!r}, as run {bill.request.run_id}."
            )
        else:
            met = Table(job.everybody.table.cells)  # It has happened, so a later erasure mustn't refuse its record.
            record_meeting(met, channel, "vertical train", job.options.budget, job.options.distinct)
            say("The run broke off before the charge. It is logged as a look, since IDs may have been matched.")
        raise


def _confirm_saved(channel: Channel, result: Run | Path) -> None:
    try:
        swap(channel, Saved())
    except HushfitError:
        if isinstance(result, Path):
            raise PeerError(
                f"This side's share is in {result}, but the partner didn't confirm that it saved its own, and without "
                "that there is no model. Ask its operator. The charge stays."
            ) from None
        say("The partner didn't confirm that it saved the run. If it didn't, send it release/: that costs nothing.")
