"""Both parties in one process, for an operator who holds both tables."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from hushfit.data import Dataset
from hushfit.data.consent import column_and_value
from hushfit.data.reading import read_declared
from hushfit.data.units import by_unit
from hushfit.errors import InputError, VerificationError
from hushfit.io.table import Table
from hushfit.io.text import fold_name, names_of
from hushfit.multiparty.bfv import require_bfv
from hushfit.multiparty.messages import Paid, swap
from hushfit.multiparty.sharing import Party, run_locally
from hushfit.multiparty.sharing.ring import from_ring
from hushfit.options import VerticalSimulateOptions
from hushfit.parts import Parts
from hushfit.runs.folder import Destination
from hushfit.runs.log import RunLog, now
from hushfit.runs.receipt import Guarantee, Receipt
from hushfit.runs.run import Run
from hushfit.system.option_groups import takes_options
from hushfit.system.signing import own_key
from hushfit.table_model.estimates import NoisyFigure
from hushfit.table_model.quality import Metrics
from hushfit.table_model.schema import Column, Schema
from hushfit.vertical.job import VerticalJob, VerticalOptions, keys_in
from hushfit.vertical.protocol import Meeting, VerticalOutcome, fit, meet
from hushfit.vertical.regression.descent import descend_in_plaintext
from hushfit.vertical.release import vertical_run
from hushfit.vertical.terms import LEAST_PEOPLE, VerticalOffer, agree
from hushfit.vertical.training import Where

# The shared sigmoid is on average within 0.01 of the true one, and descent can add to that.
_LARGEST_GAP = 0.03
_MOST_WITH_NO_DEALER = 50_000  # People in the smaller table. Past this, a simulation would take minutes.
_LISTS = ("drop", "keep", "categorical")


@dataclass(frozen=True)
class Rehearsal:
    """The result of vertical training without noise, for the operator alone.

    `gap` is the mean difference between the shared and the plaintext predictions.
    """

    metrics: Metrics[NoisyFigure]
    schema: Schema
    budget: str
    gap: float


@takes_options()
def simulate(
    first: Any,
    second: Any,
    *,
    out: Where | None = None,
    progress: bool = True,
    **options: Unpack[VerticalSimulateOptions],
) -> Run:
    """Trains as `train` does, with both parties in this process.

    It runs the protocol that needs no dealer. For large tables, or if that protocol's packages are missing, it plays a
    dealer too, which is quicker and gives a model of the same quality.

    Args:
        first: One party's table: a path, or a pandas or Polars frame.
        second: The other party's. Exactly one of the two has the target.
        out: A new folder for the run.
        progress: Whether to show progress on standard error.
        **options: The fields of `hushfit.options.VerticalSimulateOptions`, such as `id`, `target` and `epsilon`.

    Returns:
        The `Run`.

    Raises:
        InputError: A table or an option can't be used, or the two share too few people.
        VerificationError: The result disagrees with the same training in plaintext.
        BudgetError: The run doesn't fit in what is left of the budget.
        PolicyError: It breaks a rule of the budget.

    Guarantee:
        The release is (ε, δ)-differentially private for adding or removing a person. It is charged once, to the budget
        of the people in both tables.

    Example:
        >>> run = hushfit.vertical.simulate("bank.csv", "shop.csv", id="person", target="default", epsilon=1)
    """
    log = RunLog(progress)
    started = now()
    with contextlib.nullcontext() if out is None else Destination(out) as destination:
        lead, other = read_both(first, second, settings := VerticalOptions(**options))
        spend = lead.spend("vertical simulate", _shared_people(lead, other))
        guarantee = spend.quote()[0]
        for job in (lead, other):
            job.check(guarantee.allowance, guarantee.delta)
        if spend.rows.table.cells.height >= LEAST_PEOPLE:
            lead.check_target(spend.rows.table, guarantee.allowance, guarantee.delta)
        spend.require_approval()
        outcomes = run_both(lead, other, guarantee, lambda: spend.commit(log.note), log)
        checked_gap(*outcomes)
        log.note("The result agrees with the plaintext computation.")
        run = vertical_run(outcomes[0], spend.commit(), (own_key(), own_key()), started, log, settings.consent)
        if destination is not None:
            run.publish(destination)
        return run


@takes_options()
def explore(first: Any, second: Any, *, progress: bool = True, **options: Unpack[VerticalSimulateOptions]) -> Rehearsal:
    """Shows the quality of vertical training without noise on the gradients, and keeps no model.

    Args:
        first: One party's table: a path, or a pandas or Polars frame.
        second: The other party's. Exactly one of the two has the target.
        progress: Whether to show progress on standard error.
        **options: The fields of `hushfit.options.VerticalSimulateOptions`, such as `id` and `target`.

    Returns:
        An object with the `metrics`, the columns' kinds as `schema`, the `budget`, and the mean `gap` between the
        predictions on shares and in plaintext.

    Raises:
        InputError: A table or an option can't be used, or the two share too few people.
        VerificationError: The result disagrees with the same training in plaintext.

    Guarantee:
        None: the result is for the operator alone. Nothing is spent, and the ledger records a look.

    Example:
        >>> metrics = hushfit.vertical.explore("bank.csv", "shop.csv", id="person", target="default").metrics
    """
    log = RunLog(progress)
    lead, other = read_both(first, second, VerticalOptions(**options))
    spend = lead.spend("explore", _shared_people(lead, other))
    guarantee = spend.terms()
    for job in (lead, other):
        job.check(guarantee.allowance, guarantee.delta)
    look = spend.look(log.note)
    outcomes = run_both(lead, other, look.guarantee, lambda: look, log, noisy=False)
    # Bins and categories stay behind: given to a later run as a schema, they would pass for public.
    joint = outcomes[0].schemas.joint
    outline = Schema(task=joint.task, columns=tuple(Column(name=each.name, kind=each.kind) for each in joint.columns))
    return Rehearsal(outcomes[0].metrics, outline, str(look.guarantee.budget), checked_gap(*outcomes))


def read_both(first: Any, second: Any, options: VerticalOptions) -> tuple[VerticalJob, VerticalJob]:
    """The lead's job and the other's. An option that names a column goes to the table that has it."""
    if options.keep_shared or options.target is None:
        raise InputError("A simulation needs --target, and can't keep its model shared: one process holds both halves.")
    schema = options.read_schema()
    tables = [read_declared(data, Schema(reading=schema.reading), options.reading) for data in (first, second)]
    headers = [set(map(fold_name, table.cells.columns)) for table in tables]
    named = [name for kind in _LISTS for name in names_of(getattr(options, kind))]
    consents = [[each for each in names_of(options.consent) if _has_consent(table, each)] for table in tables]
    if absent := [each for each in names_of(options.consent) if not any(each in own for own in consents)]:
        raise InputError(f"Neither table has the column of --consent {absent[0]!r}. Check its spelling.")
    for name in [options.target, *named, *(column.name for column in schema.columns)]:
        if not any(fold_name(name) in header for header in headers):
            raise InputError(f"Neither table has a column {name!r}. Check its spelling.")
    if all(fold_name(options.target) in header for header in headers):
        raise InputError(f"Both tables have the target {options.target!r}. Remove it from one.")

    def job(table: Table, header: set[str], consent: list[str]) -> VerticalJob:
        own: dict[str, Any] = {
            kind: [name for name in names_of(getattr(options, kind)) if fold_name(name) in header] for kind in _LISTS
        }
        if fold_name(str(options.target)) not in header:
            own |= {"target": None, "positive": None, "task": None}
        columns = tuple(column for column in schema.columns if fold_name(column.name) in header)
        return VerticalJob.of(table, Schema(columns=columns), options.replace(consent=consent, **own))

    lead, other = sorted(map(job, tables, headers, consents), key=lambda each: not each.is_lead)
    return lead, other


def _has_consent(table: Table, consent: str) -> bool:
    try:
        column_and_value(table, consent)
    except InputError:
        return False
    return True


def run_both(
    lead: VerticalJob,
    other: VerticalJob,
    guarantee: Guarantee,
    pay: Callable[[], Receipt],
    log: RunLog,
    noisy: bool = True,
    dealer: bool | None = None,
) -> tuple[VerticalOutcome, VerticalOutcome]:
    """Runs both parties, by default with no dealer where that is possible and quick.

    One receipt pays for both parties. Neither draws noise before the other has told it that it paid.
    """

    if dealer is None:
        dealer = _wants_dealer(min(len(lead.keys), len(other.keys)))

    def play(party: Party, job: VerticalJob, own_pay: Callable[[], Receipt], own_log: RunLog) -> VerticalOutcome:
        terms = agree(party.peer, VerticalOffer.of(job, guarantee, None if party.dealer is None else own_key()))
        meeting = Meeting(party.peer, job, terms, meet(party.peer, job, terms, own_log))
        paid = own_pay().filter
        swap(party.peer, Paid())
        return fit(meeting, lambda: party, paid, own_log, noisy=noisy)

    return run_locally(
        lambda party: play(party, lead, pay, log),
        lambda party: play(party, other, lambda: Receipt.remote(guarantee), RunLog(silent=True)),
        dealer=dealer,
    )


def _wants_dealer(people: int) -> bool:
    try:
        require_bfv()
    except InputError:
        return True
    return people > _MOST_WITH_NO_DEALER


def checked_gap(lead: VerticalOutcome, other: VerticalOutcome) -> float:
    """How far the predictions lie, on average, from those of plaintext training with the same noise."""
    assert lead.model is not None and lead.noise is not None and other.noise is not None
    plain = descend_in_plaintext(lead.rows, other.rows, lead.recipe, lead.noise + other.noise)
    shared = from_ring(lead.weights.words + other.weights.words, lead.weights.bits)
    rows = np.hstack([lead.rows.for_scores, other.rows.for_scores])
    one, two = (lead.model.expectations(rows @ weights[:, None] + lead.recipe.offset) for weights in (plain, shared))
    if not (gap := float(np.abs(one - two).mean())) <= _LARGEST_GAP:
        raise VerificationError("Training on shares disagrees with the plaintext computation, so no model was kept.")
    return gap


def _shared_people(lead: VerticalJob, other: VerticalJob) -> Dataset:
    """Those whom both tables hold, with all their columns, for the ledger to recognise."""

    def joined(ours: Table, theirs: Table) -> Parts:
        places = {key: place for place, key in enumerate(keys_in(theirs, other.options))}
        keys = keys_in(ours, lead.options)
        if not (own := [place for place, key in enumerate(keys) if key in places]):
            raise InputError(
                "The two tables have no ID in common. Check --id and the rules for IDs. Nothing was charged."
            )
        added = theirs.cells[[places[keys[place]] for place in own]].drop(ours.cells.columns, strict=False)
        return by_unit(Parts.held(replace(ours, cells=ours.cells[own].hstack(added))), lead.rows.unit_column)

    return replace(
        lead.rows,
        scope=replace(lead.rows.scope, consent=[*names_of(lead.options.consent), *names_of(other.options.consent)]),
        all_parts=joined(lead.rows.whole, other.rows.whole),
        parts=joined(lead.table, other.table),
        erasures_seen=lead.rows.erasures_seen & other.rows.erasures_seen,
        _screened=None,
    )
