"""One noisy statistic of several owners' tables: the enclave's side, and an owner's."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import polars as pl
from pydantic import TypeAdapter

from hushfit.enclave.identity import NO_PROTECTION, Identity
from hushfit.evidence.label import Cost
from hushfit.io.address import Address
from hushfit.io.channel import PATIENCE
from hushfit.io.table import ReadOptions
from hushfit.io.terminal import say
from hushfit.ledger import Ledger, Request, fingerprint
from hushfit.tables.checks import check_delta_suits, find_units
from hushfit.tables.statistics import answer
from hushfit.workflows import stats
from hushfit.workflows.enclave.cells import cells_of
from hushfit.workflows.enclave.paying import JointCharge, Parcel, Payment, accepted, run_id_of, within_all
from hushfit.workflows.enclave.policies import PolicySource, policy_for
from hushfit.workflows.enclave.stats_policy import StatsPolicy
from hushfit.workflows.enclave.visiting import Trust, visiting
from hushfit.workflows.erasure import without_erased
from hushfit.workflows.lineage import check_lineage
from hushfit.workflows.release import label_epsilon
from hushfit.workflows.scope import Scope, narrow
from hushfit.workflows.table_job import read_declared


class StatsJob:
    """Privacy claim: the result is (ε, δ)-DP for adding or removing one unit of an owner's table, and costs no
    more than any owner paid. No check reads a cell, so nothing is refused because of the rows. The policy is public.
    """

    def __init__(self, policy: StatsPolicy) -> None:
        self._policy, self._question, self._header = policy, policy.question(), policy.header()

    def accept(self, owner: str, content: bytes) -> tuple[Payment, pl.DataFrame]:
        return accepted(content, self._header.cells.columns)

    def run(self, uploads: Mapping[str, Any], identity: Identity) -> Mapping[str, bytes]:
        policy, question = self._policy, self._question
        payments, frames = zip(*uploads.values(), strict=True)
        allowance = within_all(payments, policy.epsilon, policy.delta)
        run, unit = run_id_of(identity.standing.binding), question.unit or "row"
        charge = JointCharge(policy.delta, allowance)
        epsilon = _epsilon(policy, charge)

        cells, units = policy.pooled(frames, question.unit)
        found = answer(dataclasses.replace(self._header, cells=cells), units, question, policy.spendable(allowance))
        if len(policy.roster) > 1:
            found.notes.append(f"Protected less: {policy.overlap_in_words()}")
        if any(payment.looks for payment in payments):
            found.notes.append("An owner's choices made after earlier uncharged looks at its data are outside ε.")
        if identity.simulated:
            found.notes.append(NO_PROTECTION)
        result = stats.Result(
            **vars(found),
            statistic=question.statistic,
            column=policy.column,
            by=policy.by,
            mechanism=question.mechanism,
            epsilon=epsilon,
            charged_epsilon=policy.epsilon,
            delta=policy.delta,
            unit=unit,
            budget=charge.budget,
            run=run,
        )
        # Not pydantic's serializer, whose warnings would print the figures for the host.
        return dict.fromkeys(policy.recipients, json.dumps(dataclasses.asdict(result)).encode())


def send_stats(
    policy: PolicySource,
    data: Any,
    connect: str | Address,
    trust: Trust,
    *,
    budget: str | None = None,
    distinct: bool = False,
    consent: str | None = None,
    patience: float = PATIENCE,
    **reading: Any,
) -> stats.Result | None:
    """Verifies the enclave, charges this owner's ledger, and sends the policy's columns. Recipients get a result."""
    agreed = policy_for(StatsPolicy, policy)
    question = agreed.question()
    table = without_erased(read_declared(data, agreed.declared_schema(), ReadOptions(**reading)), budget, distinct)
    for note in table.notes:
        say(note)
    unit = find_units(table, agreed.unit, target="")[0]
    read = narrow(table, Scope(consent=consent), unit, agreed.declared_schema(), budget, distinct).table
    check_delta_suits(len(find_units(read, unit or "row", target="")[1]), agreed.delta)
    sent = pl.DataFrame({name: read.cells[read.column(name)] for name in agreed.named_columns()})
    agreed.check_formats(dataclasses.replace(read, cells=sent), filter(None, [question.column]), date_order=None)
    options = dataclasses.replace(agreed.options(), budget=budget, distinct=distinct)
    request = dataclasses.replace(
        stats.request_for(question, options, fingerprint(table, unit)), action="enclave stats"
    )
    with Ledger.open() as ledger:
        _epsilon(agreed, JointCharge(*ledger.terms(request)))
    check_lineage(request, _reused(agreed))
    parcel = Parcel(request, cells_of(sent) or [[None] * read.cells.height])

    with visiting(agreed, connect, trust, patience) as visit:
        parcel.send(visit)
        if not visit.is_recipient:
            return None
        result = TypeAdapter(stats.Result).validate_json(visit.result(say))
        visit.leave()
    return result


def _epsilon(policy: StatsPolicy, charge: JointCharge) -> float:
    """Counts the runs that learned the schema too, and raises if no ε covers both."""
    request = Request(policy.epsilon, policy.delta, policy.unit_column() or "row", charge.budget, None, "stats", "pool")
    return label_epsilon(request, charge, _reused(policy))


def _reused(policy: StatsPolicy) -> list[Cost]:
    return [Cost.model_validate(each) for each in policy.declared_schema().learned_by]
