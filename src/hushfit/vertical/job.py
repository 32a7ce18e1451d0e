"""One party's table, read and checked before it meets the partner. Nothing here is charged or noisy."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from hushfit.data import Dataset, Scope
from hushfit.data.dataset import ROW
from hushfit.data.reading import read_declared
from hushfit.data.source import check_source
from hushfit.errors import InputError
from hushfit.io.cells import category_keys, count_shapes, guess_format
from hushfit.io.layout import FOOTERS, ROW_LABELS
from hushfit.io.table import ReadOptions, Table
from hushfit.io.text import fold_name, names_of
from hushfit.ledger.validation import check_terms
from hushfit.multiparty.erased_ids import check_erased_spellings
from hushfit.multiparty.own_ids import check_spellings
from hushfit.multiparty.psi import IdRules, check_cap, keys_of
from hushfit.options import IdRuleOptions, JointRunOptions, LinkOptions
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import RAREST_KEY
from hushfit.privacy.units import Units
from hushfit.runs.spend import Spend
from hushfit.system.option_groups import fields_of, filled
from hushfit.system.terminal import say
from hushfit.table_model.checks import check_size, check_target
from hushfit.table_model.declaration import declare
from hushfit.table_model.profile.task_choice import MOST_NUMERIC_CLASSES
from hushfit.table_model.schema import Schema, read_schema

# Replacing a person moves two cells of a histogram where adding one moves one, so a profile may spend only half.
PROFILE_PART = 0.5


_IdFields: Any = fields_of(LinkOptions)


@dataclass(frozen=True, kw_only=True)
class IdOptions(_IdFields):
    """Which column says whose a row is, and how it and the file are read."""

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions.of(vars(self))

    @property
    def rules(self) -> IdRules:
        return IdRules.of([self.kind or "text"], **filled(IdRuleOptions, vars(self)))


_VerticalFields: Any = fields_of(JointRunOptions)


@dataclass(frozen=True, kw_only=True)
class VerticalOptions(IdOptions, _VerticalFields):
    """The options of `hushfit vertical train`. See docs/guides/two-organisations.md."""

    def read_schema(self) -> Schema:
        schema = Schema() if self.schema is None else read_schema(self.schema)
        if schema.learned_by:
            raise InputError(
                "This schema was learned by an earlier run, whose ε doesn't hold against a partner who knows the IDs. "
                "Give one that declares public facts only, or none."
            )
        return schema


def people_of(table: Table, options: IdOptions, target: str | None = None, unit: str | None = None) -> Dataset:
    """The people who take part. The `whole` of it is everybody with an ID, and each must have one row.

    `unit` is what the budget calls a person, if not the ID. Each unit must then be one row too, so the two agree.
    """
    check_cap(options.max_partner_ids)
    name = table.column(options.id)
    if name != table.cells.columns[0] and any(reason in note for note in table.notes for reason in FOOTERS):
        raise InputError(
            "The file ends in what looks like a total or a note. Were that a person, leaving them out would tell the "
            "partner of their values. Remove such lines, or put the ID in the first column. Nothing was charged."
        )
    is_row = unit is not None and fold_name(unit) == ROW
    person = name if unit is None or is_row else table.column(unit)
    check_source(table, name)
    rows = Dataset.without_erased(table, Scope.of(options, unit=person))
    check_erased_spellings(table, [name], options.rules, rows.scope)
    table = rows.table
    # The ledger and the intersection each have their own idea of equal IDs, and a person must be one by both.
    keys = keys_of([table.cells[name]], options.rules)
    units = category_keys(table.cells[person])
    named = keys.is_not_null() & units.is_not_null()
    needed = " or ".join(map(repr, dict.fromkeys([name, person])))
    if not named.any():
        raise InputError(f"No row has a usable {needed}. Check --id and --kind.")
    if not named.all():
        say(f"Rows with no usable {needed} can't be matched, and are left out: {(~named).sum():,} of {len(named):,}.")
    for column, each in ((name, keys), (person, units)):
        if repeats := named.sum() - each.filter(named).n_unique():
            raise InputError(
                f"Some values of {column!r} repeat, and this job needs one row a person. Rows that repeat one: "
                f"{repeats:,}. Keep each person's latest row, or sum their rows up into one. Spellings that "
                "are matched alike count as one person. Nothing was charged."
            )
    check_spellings([table.cells[name]], options.rules)
    return rows.only(named.to_numpy()).with_unit(None if is_row else person).chosen(Schema(), target)


def keys_in(table: Table, options: IdOptions) -> list[str]:
    """Each row's ID, as the intersection compares it."""
    return keys_of([table.cells[table.column(options.id)]], options.rules).to_list()


@dataclass(frozen=True)
class VerticalJob:
    """One party's checked table and options.

    `declared` holds only the columns that may be used. Their names are public. `keys` has each row's ID.
    """

    options: VerticalOptions
    rows: Dataset
    keys: list[str]
    declared: Schema

    @classmethod
    def read(cls, data: Any, options: VerticalOptions) -> "VerticalJob":
        schema = options.read_schema()
        return cls.of(read_declared(data, schema, options.reading), schema, options)

    @classmethod
    def of(cls, table: Table, schema: Schema, options: VerticalOptions) -> "VerticalJob":
        check_terms(options.epsilon, options.delta, options.unit or options.id)
        if options.target is None and (options.positive is not None or options.task):
            raise InputError("--positive and --task belong to the side that gives --target.")
        rows = people_of(table, options, options.target and table.column(options.target), options.unit)
        table = rows.table
        declared = declare(
            table,
            rows.inputs_of(schema),
            target=options.target,
            unit=table.column(options.id),
            positive=None if options.positive is None else str(options.positive),
            task=options.task,
            drop=[*names_of(options.drop), *names_of(rows.unit_column)],
            keep=names_of(options.keep),
            categorical=names_of(options.categorical),
            has_partner=True,
        )
        used = tuple(column for column in declared.columns if column.kind != "dropped" and column.name != ROW_LABELS)
        return cls(options, rows, keys_in(table, options), Schema(task=declared.task, columns=used))

    @property
    def is_lead(self) -> bool:
        """Whether this party is the lead, which holds the target."""
        return self.declared.task is not None

    @property
    def table(self) -> Table:
        return self.rows.table

    def spend(self, action: str, rows: Dataset | None = None, **details: str) -> Spend:
        """The job's `Spend`, on this party's people or on other `rows` with the same ID column."""
        details |= {"target": self.declared.task.target} if self.declared.task else {}
        return Spend(rows or self.rows, action, self.options.epsilon, self.options.delta, details=details)

    def check(self, allowance: PrivacyCost, delta: float) -> None:
        """Makes every refusal that depends on this party's values.

        After the partner is met, one would tell it of them.
        """
        check_size(len(self.keys), self.declared, allowance, delta)
        self.check_target(self.table, allowance, delta)

    def check_target(self, table: Table, allowance: PrivacyCost, delta: float) -> None:
        if (task := self.declared.task) is None:
            return
        check_target(table, Units.of_rows(table.cells.height), self.declared, allowance.share(PROFILE_PART), delta)
        column = self.declared.column(task.target)
        if task.positive is None and column.kind != "number":
            cells = table.cells[task.target]
            many = len(column.categories) > 2 if column.categories else _has_many_classes(cells, column.kind is None)
            if many:
                raise InputError(
                    f"Vertical training predicts two classes or a number, and {task.target!r} seems to have more "
                    "classes. Name one with --positive, or add --task regression. Nothing was charged."
                )


def _has_many_classes(cells: pl.Series, may_be_number: bool) -> bool:
    counts = category_keys(cells).drop_nulls().alias("key").value_counts(sort=True)["count"].to_numpy()
    if may_be_number and guess_format(count_shapes(cells)).kind == "number":
        return len(counts) > 2 and bool(counts[:MOST_NUMERIC_CLASSES].sum() > 0.9 * counts.sum())
    return int((counts >= RAREST_KEY).sum()) > 2
