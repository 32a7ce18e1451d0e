"""A table and the user's wishes for it, read and checked. Nothing here is charged or noisy."""

import dataclasses
import hmac
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfit.errors import InputError
from hushfit.evidence.label import Cost, ScopeRecord
from hushfit.io.cells import category_keys
from hushfit.io.table import ReadOptions, Table, read_table
from hushfit.io.terminal import say
from hushfit.io.text import names_of
from hushfit.ledger import Ledger, Quote, Request, fingerprint, row_identities, unit_identities
from hushfit.privacy.gdp import Allowance
from hushfit.privacy.units import Units
from hushfit.tables.checks import check_size, check_target, find_units
from hushfit.tables.declaration import TaskKind, declare
from hushfit.tables.holding import Holding
from hushfit.tables.prefixes import parse_prefixes
from hushfit.tables.schema import Schema, read_schema
from hushfit.workflows.erasure import without_erased
from hushfit.workflows.lineage import check_lineage, erasure_warnings
from hushfit.workflows.release import label_epsilon, new_run_id

SchemaSource = str | Path | dict[str, Any] | Schema


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The options of `hushfit train` that hold wherever the rows are. docs/training-tables.md describes each."""

    target: str
    epsilon: float = 1.0
    delta: float | None = None
    budget: str | None = None
    unit: str | None = None
    positive: Any = None
    task: TaskKind | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    prefix: Sequence[str] | Mapping[str, int] = ()
    sensitive: Sequence[str] = ()
    schema: SchemaSource | None = None
    distinct: bool = False
    encoding: str | None = None
    separator: str | None = None
    header_line: int | None = None
    sheet: str | None = None

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(**{field.name: getattr(self, field.name) for field in dataclasses.fields(ReadOptions)})

    def read_schema(self) -> Schema:
        return Schema() if self.schema is None else read_schema(self.schema)


@dataclass(frozen=True)
class Brief:
    """What the user said of the table and the task. It is public. `carried` is what a warm start's weights cost."""

    declared: Schema
    by_person: bool
    keep: Collection[str]
    has_schema: bool
    scope: ScopeRecord | None = None
    carried: tuple[Cost, ...] = ()

    @property
    def reused(self) -> list[Cost]:
        """A run that the schema and the weights both rest on counts once, at the larger of the two costs."""
        largest: dict[str, Cost] = {}
        for cost in (*self.carried, *map(Cost.model_validate, self.declared.learned_by)):
            largest[cost.run] = max(largest.get(cost.run, cost), cost, key=lambda each: each.mu_squared)
        return list(largest.values())


@dataclass(frozen=True)
class TableJob:
    options: TableOptions
    table: Table
    unit_column: str | None
    units: Units
    brief: Brief
    sensitive: list[str]

    @classmethod
    def of(cls, table: Table, schema: Schema, options: TableOptions) -> "TableJob":
        unit_column, units = find_units(table, options.unit, table.column(str(options.target)))
        brief = brief_for(table, schema, options, unit_column)
        sensitive = [table.column(name) for name in names_of(options.sensitive)]
        if unused := [name for name in sensitive if brief.declared.column(name) not in brief.declared.features]:
            raise InputError(f"The model won't use {unused[0]!r}. With --sensitive, name one of its inputs.")
        return cls(options, table, unit_column, units, brief, sensitive)

    @property
    def declared(self) -> Schema:
        return self.brief.declared

    @property
    def people(self) -> Table:
        """The table by which the ledger recognises whose budget pays."""
        return self.table

    def holding(self, split_key: bytes) -> Holding:
        """`split_key` is secret, and this run's own."""
        return Holding(self.table, self.units, lambda: self._identities, split_key)

    def digest(self, key: bytes) -> str:
        """The `data_digest` of `people`. Where those are the units, their identities are hashed only once."""
        if self.unit_column is None and self.people.cells is self.table.cells:
            return digest_of_sum(self._identities.sum(axis=0, dtype=np.uint64), key)
        return data_digest(self.people, key)

    @cached_property
    def _identities(self) -> NDArray[np.uint64]:
        return identities_of(self.table, self.unit_column)

    def request(self, action: str) -> Request:
        assert self.declared.task is not None
        return Request(
            epsilon=self.options.epsilon,
            delta=self.options.delta,
            unit=self.unit_column or "row",
            budget=self.options.budget,
            fingerprint=fingerprint(self.people, self.unit_column),
            action=action,
            run_id=new_run_id(),
            details={"target": self.declared.task.target},
            distinct=self.options.distinct,
        )

    def check(self, allowance: Allowance, delta: float) -> None:
        check_size(self.units, self.declared, allowance, delta)
        check_target(self.table, self.units, self.declared, allowance, delta)

    def quote(self, request: Request, ledger: Ledger) -> Quote:
        """Raises whatever would stop the run, while that still costs nothing."""
        quote = ledger.quote(request)
        self.check(quote.allowance, quote.delta)
        label_epsilon(request, quote, self.brief.reused)
        check_lineage(request, self.brief.reused)
        if not quote.is_new:
            for warning in erasure_warnings(ledger, quote.budget, self.brief.reused):
                say(warning)
        return quote


def identities_of(table: Table, unit_column: str | None) -> NDArray[np.uint64]:
    """For each row, the identity of its unit."""
    return row_identities(table) if unit_column is None else unit_identities(category_keys(table.cells[unit_column]))


def split_key_name(run_id: str) -> str:
    return f"holdout/{run_id}"


def data_digest(table: Table, key: bytes) -> str:
    """The same for the same rows in any order. Without the key it tells nothing."""
    return digest_of_sum(row_identities(table).sum(axis=0, dtype=np.uint64), key)


def digest_of_sum(total: NDArray[np.uint64], key: bytes) -> str:
    return hmac.new(key, b"data digest" + total.astype("<u8").tobytes(), "sha256").hexdigest()


def brief_for(header: Table, schema: Schema, options: TableOptions, unit_column: str | None) -> Brief:
    """Reads no cell."""
    keep = names_of(options.keep)
    declared = declare(
        header,
        schema,
        target=header.column(str(options.target)),
        unit=unit_column,
        positive=None if options.positive is None else str(options.positive),
        task=options.task,
        drop=names_of(options.drop),
        keep=keep,
        categorical=names_of(options.categorical),
        prefix=parse_prefixes(options.prefix or ()),
    )
    return Brief(declared, unit_column is not None, frozenset(map(header.column, keep)), options.schema is not None)


def read_for_training(data: Any, schema: Schema, options: ReadOptions, budget: str | None, distinct: bool) -> Table:
    table = read_declared(data, schema, options)
    for note in table.notes:
        say(note)
    return without_erased(table, budget, distinct)


def read_declared(data: Any, schema: Schema, options: ReadOptions) -> Table:
    """Read a table as the options say, and where they're silent as the schema says."""
    said = schema.reading.model_dump() if schema.reading else {}
    said |= {name: value for name, value in vars(options).items() if value is not None}
    return read_table(data, ReadOptions(**said), expected_columns=[column.name for column in schema.columns])
