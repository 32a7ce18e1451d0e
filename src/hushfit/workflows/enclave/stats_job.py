"""One noisy statistic of several owners' tables: the enclave's side, and an owner's."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import polars as pl
from pydantic import TypeAdapter

from hushfit.enclave.client import check_fits
from hushfit.enclave.identity import NO_PROTECTION, Identity
from hushfit.errors import InputError
from hushfit.evidence.label import Cost
from hushfit.io.address import Address
from hushfit.io.cells import Shape, category_keys, count_shapes
from hushfit.io.channel import PATIENCE
from hushfit.io.table import ReadOptions, Table
from hushfit.io.terminal import say
from hushfit.io.wire import Message, decode, encode
from hushfit.ledger import Ledger, Request, fingerprint
from hushfit.privacy.units import Units
from hushfit.tables.checks import check_delta_suits, find_units
from hushfit.tables.statistics import answer
from hushfit.tables.statistics_question import Question
from hushfit.workflows import stats
from hushfit.workflows.enclave.cells import Cells, cells_of, frame_of
from hushfit.workflows.enclave.paying import JointCharge, Payment, pay_once, run_id_of, within_all
from hushfit.workflows.enclave.policies import PolicySource, policy_for
from hushfit.workflows.enclave.sending import LONGEST_PAYMENT
from hushfit.workflows.enclave.stats_policy import StatsPolicy
from hushfit.workflows.enclave.visiting import Trust, visiting
from hushfit.workflows.erasure import without_erased
from hushfit.workflows.release import label_epsilon
from hushfit.workflows.table_job import read_declared


class _Share(Message):
    cells: Cells
    payment: Payment


class StatsJob:
    """Privacy claim: the result is (ε, δ)-DP for adding or removing one unit at all owners together, and costs no more
    than any owner paid. No check reads a cell, so nothing is refused because of the rows. The policy is public.
    """

    def __init__(self, policy: StatsPolicy) -> None:
        self._policy, self._question, self._header = policy, policy.question(), policy.header()

    def accept(self, owner: str, content: bytes) -> tuple[pl.DataFrame, Payment]:
        share: _Share = decode(content, _Share)
        return frame_of(share.cells, self._header.cells.columns), share.payment

    def run(self, uploads: Mapping[str, Any], identity: Identity) -> Mapping[str, bytes]:
        policy, question = self._policy, self._question
        frames, payments = zip(*uploads.values(), strict=True)
        allowance = within_all(payments, policy.epsilon, policy.delta)
        run, unit = run_id_of(identity.standing.binding), question.unit or "row"
        charge = JointCharge(policy.delta, allowance)
        epsilon = _epsilon(policy, charge)

        found = answer(*self._pooled(pl.concat(frames)), question, allowance)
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

    def _pooled(self, cells: pl.DataFrame) -> tuple[Table, Units]:
        """A row that names no unit is left out, since refusing it would tell of it."""
        units = Units.of_rows(cells.height)
        if (unit := self._question.unit) is not None:
            keys = category_keys(cells[unit])
            cells, units = cells.filter(keys.is_not_null()), Units.of_keys(keys.drop_nulls())
        return dataclasses.replace(self._header, cells=cells), units


def send_stats(
    policy: PolicySource,
    data: Any,
    connect: str | Address,
    trust: Trust,
    *,
    budget: str | None = None,
    distinct: bool = False,
    patience: float = PATIENCE,
    **reading: Any,
) -> stats.Result | None:
    """Verifies the enclave, charges this owner's ledger, and sends the policy's columns. Recipients get a result."""
    agreed = policy_for(StatsPolicy, policy)
    question = agreed.question()
    table = without_erased(read_declared(data, agreed.declared_schema(), ReadOptions(**reading)), budget, distinct)
    for note in table.notes:
        say(note)
    unit, units = find_units(table, agreed.unit, target="")
    check_delta_suits(len(units), agreed.delta)
    sent = pl.DataFrame({name: table.cells[table.column(name)] for name in agreed.named_columns()})
    _check_format(sent, question, agreed.decimal)
    cells: Cells = cells_of(sent) or [[None] * table.cells.height]
    check_fits(unpaid := encode(_Share(cells=cells, payment=LONGEST_PAYMENT)))
    options = dataclasses.replace(agreed.options(), budget=budget, distinct=distinct)
    request = dataclasses.replace(
        stats.request_for(question, options, fingerprint(table, unit)), action="enclave stats"
    )
    with Ledger.open() as ledger:
        _epsilon(agreed, JointCharge(*ledger.terms(request)))

    with visiting(agreed, connect, trust, patience) as visit:
        if not visit.has_uploaded:
            visit.upload(encode(_Share(cells=cells, payment=pay_once(request, visit.binding, unpaid))))
        if not visit.is_recipient:
            return None
        result = TypeAdapter(stats.Result).validate_json(visit.result(say))
        visit.leave()
    return result


def _epsilon(policy: StatsPolicy, charge: JointCharge) -> float:
    """Counts the runs that learned the schema too, and raises if no ε covers both."""
    request = Request(policy.epsilon, policy.delta, policy.unit_column() or "row", charge.budget, None, "stats", "pool")
    return label_epsilon(request, charge, [Cost.model_validate(each) for each in policy.declared_schema().learned_by])


def _check_format(sent: pl.DataFrame, question: Question, decimal: str) -> None:
    """The pool is read in one way, so a table that is written in another would be misread."""
    column = question.column
    if column is None or column.kind == "category":
        return
    counts = count_shapes(sent[column.name])
    day_first, month_first = counts[Shape.DATE_DAY_FIRST], counts[Shape.DATE_MONTH_FIRST]
    shown = ("dmy",) if day_first > month_first else ("mdy",) if month_first > day_first else ("dmy", "mdy")
    has_order = 2 * (day_first + month_first + counts[Shape.DATE_AMBIGUOUS]) > sent[column.name].count()
    if has_order and column.date_order not in shown:
        raise InputError(
            f"Write the dates in {column.name!r} as 2024-01-31, or declare the `date_order` that all owners use in the "
            "policy's --schema. Nothing was charged."
        )
    lead = int(counts[Shape.DECIMAL_POINT]) - int(counts[Shape.DECIMAL_COMMA])
    if lead and (lead > 0) != ((mark := column.decimal or decimal) == "."):
        raise InputError(
            f"The policy's decimal mark is {mark!r}, and {column.name!r} has the other. Rewrite the column, or agree "
            "on another --decimal. Nothing was charged."
        )
