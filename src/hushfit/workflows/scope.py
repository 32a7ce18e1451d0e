"""Which rows a job reads: those with consent, that pass its filters, and whose people are in its cohorts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushfit.errors import InputError
from hushfit.io.table import Table, fold_name
from hushfit.io.terminal import say
from hushfit.io.text import names_of
from hushfit.ledger import CohortReading, Ledger
from hushfit.tables.conditions import check_publishable, parse_conditions
from hushfit.tables.consent import column_and_value, consenting
from hushfit.tables.schema import Column, Schema

_CONSENT_NAME = re.compile(r"consent|opt(?:ed)?.?(?:in|out)\b|同意")


@dataclass(frozen=True)
class Scope:
    """Options, so all of it is public. One filter or cohort may be given as a string."""

    where: str | Sequence[str] = ()
    consent: str | None = None
    cohort: str | Sequence[str] = ()


@dataclass(frozen=True)
class Narrowed:
    """`where` is in its canonical spelling. `left_out` has exact counts, so it is for the operator alone."""

    table: Table
    where: tuple[str, ...]
    consent_column: str | None
    cohorts: CohortReading | None
    left_out: tuple[str, ...]

    @property
    def sentences(self) -> list[str]:
        """Which rows were read, in words that may be published."""
        limits = [f"with consent in {self.consent_column!r}"] if self.consent_column else []
        limits += [f"with {' and '.join(self.where)}"] if self.where else []
        limits += [f"of the cohort {' or '.join(map(repr, self.cohorts.cohorts.names))}"] if self.cohorts else []
        return [f"Only rows {limit} were read." for limit in limits]


def narrow(
    table: Table,
    scope: Scope,
    unit_column: str | None,
    schema: Schema,
    budget: str | None,
    distinct: bool,
    *,
    target: str | None = None,
    hint: bool = True,
) -> Narrowed:
    """The rows that the job reads. Fingerprint `table` itself: a person can have rows on both sides of a filter.

    Whether a row stays depends only on its own unit's rows and cohort, and on public facts. So tables that differ by
    one unit still differ by at most that unit.

    With `hint`, a column that seems to record consent and isn't used for it is pointed out, unless it's the `target`.
    """
    whole, left_out, consent_column = table, [], None
    others = [name for name in table.cells.columns if target is None or fold_name(name) != fold_name(target)]
    if scope.consent is None and hint:
        for name in (name for name in others if _CONSENT_NAME.search(fold_name(name))):
            say(f"{name!r} is named like a record of consent, but without --consent nobody is left out for it.")
    if scope.consent is not None:
        if (named := column_and_value(table, scope.consent)[0]) not in others:
            raise InputError(f"{named!r} can't be both the target and the consent column. Choose another.")
        consent = consenting(table, scope.consent, unit_column)
        consent_column, who = consent.column, "people" if unit_column else "rows"
        left_out.append(
            f"Left out for want of consent in {consent_column!r}: {consent.refused_units:,} {who} that refused, "
            f"and {consent.unanswered_units:,} with no answer."
        )
        table = _some_rows(table, consent.rows, f"No row gives consent in {consent_column!r}. Check --consent.")

    where, passing = matching(table, scope.where, unit_column, schema)
    if where:
        left_out.append(f"Left out by the filter: {np.count_nonzero(~passing):,} of {len(passing):,} rows.")
        table = _some_rows(table, passing, f"No row has {' and '.join(where)}. Check --where.")

    cohorts = None
    if names := names_of(scope.cohort):
        if budget is None or unit_column is None:
            raise InputError(
                "A cohort is a set of IDs within one budget, so --cohort needs --budget NAME and --unit COL, "
                "with the column that identifies a person."
            )
        with Ledger.open() as ledger:
            cohorts = ledger.read_cohorts(budget, names, table, unit_column, distinct, whole)
        left_out += cohorts.notices
        table = _some_rows(table, cohorts.rows, "Everybody here is in a cohort that wasn't named. Check --cohort.")

    for sentence in left_out:
        say(sentence)
    return Narrowed(table, where, consent_column, cohorts, tuple(left_out))


def without_consent(schema: Schema, consent_column: str | None) -> Schema:
    """Everybody who is left says yes, so the consent column is no input."""
    if consent_column is None:
        return schema
    others = (column for column in schema.columns if fold_name(column.name) != fold_name(consent_column))
    return schema.model_copy(update={"columns": (*others, Column(name=consent_column).dropped("it records consent"))})


def matching(
    table: Table, tests: str | Sequence[str] | None, unit_column: str | None, schema: Schema
) -> tuple[tuple[str, ...], NDArray[np.bool_]]:
    """The tests as a label may publish them, and the rows that pass them all."""
    conditions = parse_conditions(names_of(tests), table)
    passing = np.ones(table.cells.height, dtype=bool)
    for condition in conditions:
        check_publishable(condition, unit_column)
        passing &= condition.holds(table, schema)
    return tuple(condition.text for condition in conditions), passing


def _some_rows(table: Table, rows: NDArray[np.bool_], if_none: str) -> Table:
    if not rows.any():
        raise InputError(f"{if_none} Nothing was charged.")
    return table.only(rows)
