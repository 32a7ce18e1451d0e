"""One real party's training run."""

import contextlib
import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl

from hushfit.errors import HushfitError, InputError, PeerError
from hushfit.multiparty.bfv import check_products, require_bfv
from hushfit.multiparty.partner import dealer_channel
from hushfit.multiparty.resuming import Journal, is_unfinished
from hushfit.multiparty.sharing import Party
from hushfit.net.channel import Channel, Traffic
from hushfit.options import JointRunOptions, PartnerOptions, VerticalTrainOptions
from hushfit.runs.folder import Destination
from hushfit.runs.log import RunLog, now
from hushfit.runs.receipt import Receipt
from hushfit.runs.run import Run, load_table_run
from hushfit.system.option_groups import filled, takes_options
from hushfit.system.run_layout import SHARE_FILE
from hushfit.system.signing import PublicKey, own_key
from hushfit.system.terminal import say
from hushfit.vertical.job import VerticalJob, VerticalOptions
from hushfit.vertical.protocol import Meeting, VerticalOutcome, fit, meet
from hushfit.vertical.regression.features import MOST_ENTRIES
from hushfit.vertical.release import ModelShare, vertical_run
from hushfit.vertical.terms import VerticalOffer, agree

Where = str | os.PathLike[str]
_ACTION = "vertical train"
_MOST_FEATURES = 100_000
_Dealing = Callable[[], contextlib.AbstractContextManager[Channel]]


@takes_options()
def train(
    data: Any,
    *,
    out: Where,
    dealer: str | None = None,
    dealer_key: Where | None = None,
    abandon: bool = False,
    progress: bool = True,
    **options: Unpack[VerticalTrainOptions],
) -> Run | Path:
    """Trains a model with a partner who holds other columns of the same people, on secret shares.

    This side's budget is charged the whole ε, once: if the run breaks off, the same call on both sides resumes it.

    Args:
        data: A path, or a pandas or Polars frame, with one row a person.
        out: A new folder for the run.
        dealer: The HOST:PORT of a third party that deals randomness, if both sides trust one.
        dealer_key: The file with the dealer's public key.
        abandon: Give up an unfinished run for this `out` instead of resuming it. The new one is charged anew.
        progress: Whether to show progress on standard error.
        **options: The fields of `hushfit.options.VerticalTrainOptions`, such as `id`, `target`, `epsilon`, `peer_key`,
            and `listen` or `connect`.

    Returns:
        The `Run` or, with `keep_shared`, the folder that holds this side's share.

    Raises:
        InputError: The table or an option can't be used, or the two tables share too few people.
        BudgetError: The run doesn't fit in what is left of the budget.
        PolicyError: The two sides' options differ, the run breaks a rule of the budget, or an unfinished run began
            with other rows or options.
        PeerError: The partner or the dealer can't be reached, or breaks off.

    Guarantee:
        The release is (ε, δ)-differentially private for adding or removing a person. The partner learns who is in both
        tables; beyond that, its view is (ε, δ)-private for replacing one person's values. Both hold if the two parties
        follow the protocol, and a dealer, if there is one, colludes with neither.

    Example:
        >>> run = hushfit.vertical.train(
        ...     "bank.csv", id="person", target="default", epsilon=1, out="runs/joint",
        ...     peer_key="shop.pem", listen=9401,
        ... )
    """
    partner = filled(PartnerOptions, options)
    partner_key = PublicKey.read(partner["peer_key"])
    dealing, dealers_key = _dealer(dealer, dealer_key, partner["patience"])
    destination = Destination(out)
    place = str(destination.path.resolve())
    if not is_unfinished(_ACTION, place):
        destination.check()
    job = VerticalJob.read(data, VerticalOptions(**filled(JointRunOptions, options)))
    spend = job.spend(_ACTION, partner=partner_key.fingerprint)
    by_id = pl.Series(job.keys).arg_sort().to_numpy()
    fixed = _fixed_options(job) | {"--dealer-key": dealers_key and dealers_key.hex}
    with Journal.open(spend, place, partner_key, fixed, _contents(job, by_id), abandon) as journal:
        if not journal.has_paid:
            job.check(journal.guarantee.allowance, journal.guarantee.delta)
        saved = _saved_in(destination.path, journal.guarantee.run) if journal.has_paid else None
        side = _Side(job, by_id, journal, destination, partner_key, dealing, dealers_key, RunLog(progress), saved)
        with destination if saved is None else contextlib.nullcontext():
            result = journal.run(partner, side.attempt, saved)
    if isinstance(result, Path) and not journal.is_confirmed:
        raise PeerError(
            f"This side's share is in {result}, but the partner didn't confirm that it saved its own, and without "
            "that there is no model. Ask its operator. The charge stays."
        )
    # The traffic tells the exact number of people, so it stays out of the log.
    dealt = f"; {_megabytes(side.with_dealer)} dealt" if dealing else ""
    rounds = sum(each.rounds for each in side.with_partner)
    say(f"{rounds:,} rounds and {_megabytes(side.with_partner)} with the partner{dealt}.")
    return result


@dataclasses.dataclass
class _Side:
    """One party's attempts at a run. `by_id` has the places of its rows in the order of their IDs."""

    job: VerticalJob
    by_id: np.ndarray
    journal: Journal
    destination: Destination
    partner_key: PublicKey
    dealing: _Dealing | None
    dealer_key: PublicKey | None
    log: RunLog
    saved: Run | Path | None
    started: str = dataclasses.field(default_factory=now)
    with_partner: list[Traffic] = dataclasses.field(default_factory=list)
    with_dealer: list[Traffic] = dataclasses.field(default_factory=list)

    def attempt(self, channel: Channel, is_first: bool) -> Run | Path:
        job, journal, log = self.job, self.journal, self.log
        self.with_partner.append(channel.traffic)
        terms = agree(channel, VerticalOffer.of(job, journal.guarantee, self.dealer_key))
        with contextlib.ExitStack() as stack:
            party = functools.cache(lambda: self._party(channel, stack))

            def met() -> bytes:
                places = meet(channel, job, terms, log)
                if self.dealing is None:
                    check_products(len(places), min(MOST_ENTRIES // len(places), _MOST_FEATURES))
                party()  # A dealer that can't be reached is found out before the charge.
                # By rank, since a database may give the same rows in another order next time.
                return np.argsort(self.by_id)[places].astype("<u4").tobytes()

            try:
                places = self.by_id[np.frombuffer(journal.begin(channel, terms.lead.run, met), "<u4")]
                receipt = journal.pay(log.note)
                outcome = fit(Meeting(channel, job, terms, places), party, receipt.filter, log, journal)
            except PeerError:
                channel.close()  # Or `Party` would tell the partner to stop.
                raise
        if self.saved is None:
            self.saved = self._save(outcome, receipt)
        return self.saved

    def _party(self, channel: Channel, stack: contextlib.ExitStack) -> Party:
        dealer = None
        if self.dealing is not None:
            dealer = stack.enter_context(self.dealing())
            self.with_dealer.append(dealer.traffic)
        return stack.enter_context(Party(int(not self.job.is_lead), channel, dealer))

    def _save(self, outcome: VerticalOutcome, receipt: Receipt) -> Run | Path:
        if outcome.model is None:
            return self.destination.publish_files({SHARE_FILE: ModelShare.of(outcome).to_bytes()}, paid=True)
        keys = (own_key(), self.partner_key) if self.job.is_lead else (self.partner_key, own_key())
        run = vertical_run(outcome, receipt, keys, self.started, self.log, self.job.options.consent)
        run.publish(self.destination)
        return run


def _dealer(address: str | None, key_file: Where | None, patience: float) -> tuple[_Dealing | None, PublicKey | None]:
    """The way to the dealer and its key, if there is one. All that either mode needs is checked here."""
    if address is None and key_file is None:
        require_bfv()
        return None, None
    if address is None or key_file is None:
        raise InputError("--dealer and --dealer-key go together. Give both, or neither to train with no third party.")
    dealing = functools.partial(dealer_channel, address, key_file, patience)
    dealing()
    return dealing, PublicKey.read(key_file)


def _fixed_options(job: VerticalJob) -> dict[str, Any]:
    """What a resumed run may not change. The schema counts by what it declares, wherever its file is."""
    free = ("schema", "max_partner_ids", *(["unit"] if job.options.unit is None else []))
    given = {name: value for name, value in vars(job.options).items() if name not in free}
    flags = {f"--{name.replace('_', '-')}": value for name, value in given.items()}
    return flags | {"the columns or --schema": job.declared.model_dump_json()}


def _contents(job: VerticalJob, by_id: np.ndarray) -> bytes:
    """A digest of the IDs and cells that the run reads, whatever the order of the rows."""
    whose = dict.fromkeys(filter(None, [job.table.column(job.options.id), job.rows.unit_column]))
    names = [*whose, *(column.name for column in job.declared.columns)]
    digest = hashlib.sha256()
    for part in job.table.cells[names][by_id].iter_slices():
        digest.update(part.write_csv().encode())
    return digest.digest()


def _saved_in(folder: Path, run: str) -> Run | Path | None:
    """The result of this run, if an earlier process saved it."""
    with contextlib.suppress(HushfitError):
        if (folder / SHARE_FILE).exists():
            return folder if ModelShare.read(folder / SHARE_FILE).run == run else None
        saved = load_table_run(folder)
        return saved if saved.label.run == run else None
    return None


def _megabytes(links: list[Traffic]) -> str:
    return f"{sum(each.sent + each.received for each in links) / 1e6:,.0f} MB"
