"""Gathering what the user declared, in a schema and in options, against a table's header. Reads no cell."""

from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import polars as pl

from hushfit.errors import InputError
from hushfit.io.cells import category_keys
from hushfit.io.table import Table
from hushfit.io.text import fold_name
from hushfit.table_model.identifiers import Hint, hint_for
from hushfit.table_model.prefixes import parse_prefixes
from hushfit.table_model.schema import Column, Schema, Task

TaskKind = Literal["classification", "regression", "count", "amount"]
_DIRECT = (Hint.PERSON_KEY, Hint.FULL_NAME, Hint.DETAIL)


def declare(
    table: Table,
    schema: Schema,
    *,
    target: str | None,
    unit: str | None,
    positive: str | None,
    task: TaskKind | None,
    drop: Sequence[str],
    keep: Sequence[str],
    categorical: Sequence[str],
    prefix: Mapping[str, int] = {},
    exposure: str | None = None,
    weight: str | None = None,
    event: str | None = None,
    increasing: Sequence[str] = (),
    decreasing: Sequence[str] = (),
    has_partner: bool = False,
) -> Schema:
    """A schema with an entry for every column, under the table's own names. Options outrank the schema.

    With `has_partner`, the target or all the features may be in somebody else's table.
    """
    present = {fold_name(name) for name in table.cells.columns}
    for column in schema.columns:
        if column.mention is not None and fold_name(column.name) not in present:
            raise InputError(
                f"The schema looks for words in {column.mention[0]!r}, and only `hushfit device` trains on text. "
                f"Drop that column from the schema, or give the table a yes-or-no column such as {column.name!r} for "
                "each word. Nothing was charged."
            )
    said = {
        table.column(column.name): column
        for column in schema.columns
        if column.kind != "dropped" or fold_name(column.name) in present
    }
    target = None if target is None else table.column(target)
    drop, keep, categorical = ([table.column(name) for name in names] for names in (drop, keep, categorical))
    prefix = {table.column(name): length for name, length in parse_prefixes(prefix).items()}
    _check_options(target, unit, positive, task, drop, [*keep, *categorical, *prefix], target in categorical)
    wanted = None
    if target is not None:
        exposure, weight, event = (name if name is None else table.column(name) for name in (exposure, weight, event))
        wanted = Task(
            target=target,
            positive=positive,
            family=None if task == "classification" else task,
            exposure=exposure,
            weight=weight,
            event=event,
            increasing=tuple(dict.fromkeys(map(table.column, increasing))),
            decreasing=tuple(dict.fromkeys(map(table.column, decreasing))),
        )
        _check_outcome(wanted, task, [*drop, unit], [*categorical, *prefix], has_partner)
    roles = wanted.roles if wanted else ()
    numbers = _numbers_of(wanted) if wanted else ()

    columns = []
    for name in table.cells.columns:
        column = said[name].knowing(name=name) if name in said else Column(name=name)
        if column.kind == "dropped" and name in (*roles, *numbers, *keep, *categorical):
            column = Column(name=name)
        if name in prefix and column.prefix != prefix[name]:
            column = Column(name=name, prefix=prefix[name])
        if name == target and column.prefix:
            raise InputError(
                f"The target {name!r} can't have a prefix. Add a column that holds its groups, and predict that."
            )
        classes = name == target and event is None and (positive is not None or task == "classification")
        if (name in categorical or classes) and column.kind != "category":
            column = Column(name=name, kind="category")
        if name in numbers and column.kind != "number":
            column = Column(name=name, kind="number")
        if name == unit:
            column = column.dropped("a direct identifier: it says whose each row is")
        elif name in drop:
            column = column.dropped("left out on request")
        elif column.kind == "dropped" and not column.reason:
            column = column.dropped("left out by the schema")
        elif column.kind is None and name not in (*roles, *keep) and (hint := hint_for(name)) in _DIRECT:
            column = column.dropped(f"a direct identifier: by its name, {hint.value}")
        columns.append(column)

    declared = schema.model_copy(update={"columns": tuple(columns), "task": wanted})
    if wanted is not None:
        declared = declared.model_copy(update={"task": _continued(declared, schema.task, has_partner)})
        _check_bounds(declared)
    if target is not None and declared.column(target).kind == "date":
        raise InputError(f"The target {target!r} is a date. Predict a number, such as days until it, or a class.")
    if target is not None and len(declared.column(target).bins or ()) == 1:
        raise InputError(f"The target {target!r} needs at least two bins in the schema, or none.")
    if not declared.features and not (has_partner and wanted):
        raise InputError("No column is left to predict from. Keep one that was dropped, with --keep COL.")
    return declared


def _numbers_of(task: Task) -> tuple[str | None, ...]:
    """The columns that the options declare to be numbers."""
    target = task.target if task.family or task.exposure or task.event else None
    return target, task.exposure, task.weight, *task.increasing, *task.decreasing


def _continued(declared: Schema, earlier: Task | None, has_partner: bool) -> Task:
    """The declared task, with the family of the schema's own task if that has the same outcome.

    Its hazards are never kept. Calibration refitted them, so they cost more than the schema's `learned_by` counts.
    """
    task = declared.task
    assert task is not None
    if has_partner:
        return task.model_copy(update={"family": "regression"})
    if earlier is None or earlier.classes or task.event or _outcome_key(earlier) != _outcome_key(task):
        return task
    return task.model_copy(update={"family": task.family or earlier.family or "regression"})


def _outcome_key(task: Task) -> list[str | None]:
    return [name and fold_name(name) for name in (task.target, task.exposure, task.event, task.positive)]


def _check_bounds(declared: Schema) -> None:
    task = declared.task
    assert task is not None
    for name in filter(None, (task.target if task.has_log_link else None, task.exposure, task.weight)):
        column = declared.column(name)
        if any(reach and reach[-1] <= 0 for reach in (column.bounds, column.bins)):
            raise InputError(f"The schema allows {name!r} no positive value. Raise its bounds or bins.")


def _check_outcome(
    task: Task, kind: str | None, left_out: Sequence[str | None], coded: Sequence[str], has_partner: bool
) -> None:
    if has_partner and kind in ("count", "amount"):
        raise InputError("Vertical training predicts two classes or an ordinary number. Use --task regression.")
    named = [*task.roles, *task.increasing, *task.decreasing]
    if twice := next((name for name in named if named.count(name) > 1), None):
        raise InputError(
            f"{twice!r} is named in two of --target, --exposure, --weight, --event, --increasing and --decreasing. "
            "Name it in one only."
        )
    if clash := next((name for name in named if name in left_out), None):
        raise InputError(f"{clash!r} can't be both used and left out. Name it in one option only.")
    if task.event is not None and (kind is not None or task.exposure is not None):
        raise InputError(
            "With --event, the target is a time, and is its own exposure. Leave out --task and --exposure."
        )
    if task.exposure is not None and (kind in ("classification", "regression") or task.positive is not None):
        raise InputError("Only a count or an amount has an exposure. Leave out --exposure, or --task and --positive.")
    if code := next((name for name in _numbers_of(task) if name in coded), None):
        raise InputError(f"These options need {code!r} to be a number. Leave it out of --categorical and --prefix.")


def _check_options(
    target: str | None,
    unit: str | None,
    positive: str | None,
    task: str | None,
    drop: Sequence[str],
    used: Sequence[str],
    target_is_categorical: bool,
) -> None:
    if task not in (None, *get_args(TaskKind)):
        raise InputError(f"--task is classification, regression, count or amount, not {task!r}.")
    if task not in (None, "classification") and (positive is not None or target_is_categorical):
        raise InputError(
            f"{'An' if task == 'amount' else 'A'} {task} has no classes. Leave out --task, or --positive and "
            "--categorical on the target."
        )
    if target in drop or target == unit:
        raise InputError(f"{target!r} is the target, so it can't be dropped or be the unit. Choose another column.")
    if clash := next((name for name in used if name in drop or name == unit), None):
        raise InputError(f"{clash!r} can't be both used and left out. Name it in one option only.")
    if positive is not None and category_keys(pl.Series([positive]))[0] is None:
        raise InputError(f"--positive {positive!r} spells a missing value. Name one of the target's classes.")
