"""One real party's training run."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from hushfit.errors import PolicyError
from hushfit.io.channel import PATIENCE
from hushfit.io.run_folder import Destination
from hushfit.io.signing import PublicKey, own_key
from hushfit.io.terminal import say
from hushfit.io.wire import encode
from hushfit.ledger import Charge, Ledger, Quote, Request
from hushfit.multiparty.sharing import Party
from hushfit.workflows.dealer import dealer_channel
from hushfit.workflows.journal import Journal, now
from hushfit.workflows.partner import partner_channel, record_meeting
from hushfit.workflows.run import Run
from hushfit.workflows.vertical.job import Job, VerticalOptions
from hushfit.workflows.vertical.protocol import fit, meet
from hushfit.workflows.vertical.release import SHARE_FILE, ModelShare, vertical_run
from hushfit.workflows.vertical.terms import Offer, agree

Where = str | os.PathLike[str]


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
    partner_key, _ = PublicKey.read(peer_key), PublicKey.read(dealer_key)
    with Destination(out) as destination:
        job = Job.read(data, VerticalOptions(**options))
        bill = Bill(job.request("vertical train"), [job], journal)
        with partner_channel(listen, connect, peer_key, patience) as (channel, _):
            terms = agree(channel, Offer.of(job, bill.request.run_id, bill.quote))
            try:
                meeting = meet(channel, job, terms, journal)
                with (
                    dealer_channel(dealer, Path(dealer_key), patience) as supplier,
                    Party(int(not job.is_lead), channel, supplier) as party,
                ):
                    outcome = fit(party, meeting, lambda: bill.pay(terms.lead.run, partner_key), journal)
            finally:
                if not bill.is_paid:  # The partner may still have learned who is in both tables.
                    record_meeting(job.table, channel, "vertical train", job.options.budget, job.options.distinct)
        # The traffic tells the exact number of people, so it stays out of the log.
        dealt = supplier.traffic.sent + supplier.traffic.received
        say(f"{party.rounds:,} rounds and {party.bytes / 1e6:,.0f} MB with the partner; {dealt / 1e6:,.0f} MB dealt.")
        if outcome.model is None:
            return destination.publish_files({SHARE_FILE: encode(ModelShare.of(outcome))})
        keys = (own_key(), partner_key) if job.is_lead else (partner_key, own_key())
        run = vertical_run(outcome, bill.request, bill.charge, keys, started, journal)
        run.publish(destination)
        return run
