"""One real party's intersection-sum: its checks, its charge and its result."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from hushfit.data import Scope
from hushfit.errors import InputError
from hushfit.io.table import ReadOptions
from hushfit.io.text import names_of
from hushfit.ledger.validation import check_terms
from hushfit.multiparty.psi import IdRules
from hushfit.multiparty.resuming import Journal
from hushfit.multiparty.summing import protocol
from hushfit.multiparty.summing.figures import answer_of
from hushfit.multiparty.summing.people import People
from hushfit.multiparty.summing.plan import Grid, Plan
from hushfit.multiparty.summing.terms import SumOffer, agree, allowance_of
from hushfit.net.channel import Channel
from hushfit.options import IdRuleOptions, PartnerOptions, PsiSumOptions
from hushfit.runs.log import RunLog
from hushfit.runs.receipt import Guarantee
from hushfit.runs.spend import Spend
from hushfit.stats.figures import shown
from hushfit.stats.jobs import result_of
from hushfit.stats.numbers import CLEAR_OF_ZERO, MARGIN
from hushfit.stats.output import Outputs
from hushfit.stats.result import Result
from hushfit.system.option_groups import filled, takes_options
from hushfit.system.signing import PublicKey

ACTION = "psi sum"
_LARGEST_BOUND = 1e18
_NARROWEST = 1e-18


@takes_options()
def psi_sum(
    data: Any,
    ids: str | Sequence[str],
    column: str,
    *,
    kinds: Sequence[str] = (),
    out: Any = None,
    progress: bool = True,
    **options: Unpack[PsiSumOptions],
) -> Result:
    """The noisy count, total and mean of one side's column over the people whom a partner holds too.

    Both sides call it with the same `column`, `bounds` and `epsilon`, get the same figures, and are each charged the
    whole ε. Neither learns who the shared people are. If the link breaks, the same call resumes on the first charge.

    Args:
        data: A path, or a pandas or Polars frame. A person may have many rows.
        ids: The column of the ID, or one for each of its parts.
        column: The column to sum, which one of the two tables has.
        kinds: "text", "phone" or "email" for each part of the ID. By default, all are text.
        out: A new .csv, .tsv, .xlsx or .parquet file for the figures.
        progress: Whether to show progress on standard error.
        **options: The fields of `hushfit.options.PsiSumOptions`: `bounds`, `epsilon`, `peer_key`, `listen` or
            `connect`, and others.

    Returns:
        A `hushfit.stats.Result`, whose three figures have 95% intervals. One that noise has swamped is None.

    Raises:
        InputError: The table or an option can't be used, or noise would probably hide the answer.
        BudgetError: The answer doesn't fit in what is left of the budget.
        PolicyError: The two sides' options differ, or the run breaks a rule of either budget.
        PeerError: The partner can't be reached, or breaks off for good.

    Guarantee:
        The result, and all that the partner sees, is (ε, δ)-differentially private for adding or removing one of this
        side's people, or for changing their values. That covers the number of people too. It holds if the partner
        follows the protocol and decisional Diffie-Hellman is hard, given that the header and the options are public.

    Example:
        >>> result = hushfit.psi_sum(
        ...     "sales.csv", "email", "spend", bounds=(0, 500), epsilon=1, peer_key="bank.pem", listen=9401
        ... )
        >>> count, total, mean = result.figures
    """
    return compute(data, names_of(ids), column, kinds, options, out, RunLog(progress))


def compute(
    data: Any,
    names: Sequence[str],
    column: str,
    kinds: Sequence[str],
    given: Any,
    out: Any,
    log: RunLog,
    show: Callable[[Result], None] | None = None,
) -> Result:
    """Checks, charges and answers. `show` gets the result before any file is written, which could fail."""
    options = filled(PsiSumOptions, given)
    grid = _checked_grid(options)
    rules = IdRules.of(tuple(kinds) or ("text",) * len(names), **filled(IdRuleOptions, options))
    partner_key = PublicKey.read(options["peer_key"])
    outputs = Outputs.checked(out, options["plot"])
    holds = options["holder"] and options["holder"] == "me"
    people = People.read(
        data, names, column, rules, Scope.of(options), ReadOptions.of(options), holds, options["decimal"]
    )

    details = {"statistic": "count, sum, mean", "column": column, "partner": partner_key.fingerprint}
    spend = Spend(people.rows, ACTION, options["epsilon"], options["delta"], details=details)
    fixed = {"--sum": column, "--bounds": [grid.low, grid.high], "--epsilon": float(options["epsilon"])}
    with Journal.open(
        spend, f"{ACTION} {partner_key.fingerprint}", partner_key, fixed, people.digest, abandon=options["abandon"]
    ) as journal:
        _check_enough(len(people.keys), journal.guarantee)

        def attempt(channel: Channel, is_first: bool) -> Result:
            own = _offer(people, column, grid, rules, journal.guarantee)
            theirs = agree(channel, own)
            holders = own if own.is_holder else theirs
            plan = Plan.of(allowance_of(own, theirs))
            journal.begin(channel, holders.run)
            receipt = journal.pay()
            receipt.filter.take_all(allowance_of(own, theirs))
            with log.progress("Summing over the shared people") as advance:
                side = protocol.Side(channel, journal, plan, people.keys, advance)
                totals = people.totals
                opened = protocol.count(side) if totals is None else protocol.hold(side, lambda: grid.levels(totals))
            found = answer_of(opened.count, opened.levels, holders.column, grid, plan)
            found.notes += [*own.sentences, *(f"At the partner: {sentence}" for sentence in theirs.sentences)]
            if theirs.has_looks:
                found.notes.append("Choices made after the partner's uncharged looks at its data are outside ε.")
            return result_of(found, receipt.guarantee)

        result: Result = journal.run(filled(PartnerOptions, options), attempt, discloses=False)
    if show:
        show(result)
    outputs.write(result, result.remarks)
    return result


def _checked_grid(options: dict[str, Any]) -> Grid:
    """The grid, once the options that need no table are in order."""
    if options["epsilon"] is None or options["bounds"] is None:
        raise InputError(
            "A sum needs --epsilon, and --bounds LOW HIGH for one person's total over all their rows. Both sides "
            "give the same."
        )
    check_terms(options["epsilon"], options["delta"], options["unit"])
    if options["holder"] not in (None, "me", "partner"):
        raise InputError("--holder says whose column is summed: me or partner.")
    if options["decimal"] not in (None, ".", ","):
        raise InputError("--decimal is '.' or ','.")
    try:
        low, high = map(float, options["bounds"])
    except (TypeError, ValueError):
        low = high = math.nan
    if not (-_LARGEST_BOUND <= low < high <= _LARGEST_BOUND and high - low >= _NARROWEST):
        raise InputError(f"--bounds takes two numbers within ±{_LARGEST_BOUND:g}, the lower first, such as 0 500.")
    return Grid(low, high)


def _check_enough(people: int, guarantee: Guarantee) -> None:
    """Refuses a table whose people the noise would hide even if the partner had them all."""
    least = CLEAR_OF_ZERO * MARGIN * Plan.of(guarantee.allowance).count_deviation
    if people <= least:
        raise InputError(
            f"At this ε the noise hides fewer than about {shown(float(f'{least + 1:.2g}'))} shared people, and this "
            "table doesn't have so many. Raise --epsilon. Nothing was charged."
        )


def _offer(people: People, column: str, grid: Grid, rules: IdRules, quote: Guarantee) -> SumOffer:
    return SumOffer(
        run=quote.run,
        column=column,
        is_holder=people.totals is not None,
        epsilon=quote.charged_epsilon,
        delta=quote.delta,
        mu_squared=quote.allowance.mu_squared,
        slack=quote.allowance.slack,
        bounds=(grid.low, grid.high),
        rules=rules,
        has_looks=quote.looks > 0,
        sentences=tuple(people.rows.sentences),
    )
