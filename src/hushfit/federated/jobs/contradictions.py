"""What a job can't mean, whatever the sites' rows are.

In `hushfit train`, an option outranks the schema and the cells are checked before the charge. A site writes its cells
as the dictionary says, and the coordinator sees none of them, so here the same clash would be a paid run that fails.
"""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from hushfit.data.dataset import ROW
from hushfit.data.dictionary import DataDictionary
from hushfit.data.headers import loose_name
from hushfit.errors import InputError
from hushfit.federated.jobs.stating import MODEL_OPTIONS, canonical, class_name, training_job
from hushfit.federated.protocol.roster import MOST_SITES
from hushfit.federated.protocol.terms import AGGREGATIONS
from hushfit.io.text import fold_name, names_of
from hushfit.table_model.answers import YES_WORDS
from hushfit.table_model.queries.rows import without_rows
from hushfit.table_model.schema import Column
from hushfit.table_model.vocabulary import events_of, names_no_event
from hushfit.tabular.training.spec import TableOptions, task_spec_for

_OR_THE_COLUMN = "or correct that column in [columns]."
_NAME_THE_EVENT = "List its categories in [columns], and name the one that means the event in 'positive'."
# A user's own names are in quotes, and stay as they are.
_FLAG = re.compile(r"""('[^']*'|"[^"]*")|--([a-z]+)""")


def check_sums(options: Mapping[str, Any]) -> None:
    """Refuses trust settings that no federation could meet."""
    if (aggregation := options.get("aggregation", "masks")) not in AGGREGATIONS:
        raise InputError(f"'aggregation' is one of {', '.join(AGGREGATIONS)}.")
    if "key_holder" in options and aggregation != "homomorphic":
        raise InputError("Only homomorphic sums have a 'key_holder'. Remove it, or say aggregation = \"homomorphic\".")
    if not 2 <= options.get("min_sites", 2) <= MOST_SITES:
        raise InputError("'min_sites' lies between 2 and the number of sites. Leave it out for two thirds of them.")
    if not 0 <= options.get("colluders", 0) < MOST_SITES:
        raise InputError("'colluders' is at least 0, and less than the number of sites. Leave it out for a tenth.")


def unit_column(dictionary: DataDictionary, unit: str | None) -> str | None:
    """The dictionary's entry for the unit, if it has one. One that describes an input is refused."""
    if unit is None or fold_name(unit) == ROW:
        return None
    column = next((each for each in dictionary.schema.columns if loose_name(each.name) == loose_name(unit)), None)
    if column is None:
        return None
    if column.kind == "date" or column.has_levels or column.bounds or column.prefix:
        raise InputError(
            f"'unit' is {unit!r}, which says whose each row is, and [columns] describes {column.name!r} as a column "
            "to learn from. Name the person's ID in 'unit', or take this one out of [columns]."
        )
    if fold_name(column.name) != fold_name(unit):
        raise InputError(f"'unit' is {unit!r}, and [columns] has {column.name!r}. Spell the two alike.")
    return column.name


def check_model(dictionary: DataDictionary, target: str, unit: str | None, options: Mapping[str, Any]) -> None:
    """Refuses a model's options that contradict each other or the dictionary."""
    chosen = {name: options[name] for name in ("positive", *MODEL_OPTIONS) if options.get(name) is not None}
    if "positive" in chosen:
        chosen["positive"] = class_name(chosen["positive"])
    columns = {fold_name(column.name): column for column in dictionary.schema.columns}
    said = training_job(target, chosen, "", dictionary).chosen
    task = said.pop("task", None)
    named = [(key, name) for key, value in {"target": target, **said}.items() for name in _names(value)]
    for key, name in named:
        if (column := columns.get(fold_name(name))) is None:
            raise InputError(f"{name!r} isn't in the dictionary. Add it to [columns], or correct its name.")
        if column.kind == "dropped" and key != "drop":
            raise InputError(f"{key!r} names {name!r}, which [columns] drops. Remove it there, or give it a kind.")
    if unit is not None and fold_name(unit) != ROW and loose_name(unit) == loose_name(target):
        raise InputError(f"{target!r} is the target, so it can't be the unit. Name the person's ID in 'unit'.")
    person = unit_column(dictionary, unit)
    if {column.name for column in dictionary.columns} <= {person, *_no_inputs(named, columns)}:
        raise InputError("No column is left to predict from. Add one to [columns], or take one out of 'drop'.")
    header = without_rows(tuple(column.name for column in columns.values())).table
    try:
        task_spec_for(header, dictionary.schema, TableOptions(target=target, **chosen), person)
    except InputError as error:
        raise InputError(_FLAG.sub(lambda found: found[1] or repr(found[2]), error.as_written)) from None

    for key, name in named:
        column = columns[fold_name(name)]
        if key in ("exposure", "weight", "increasing", "decreasing") and column.kind != "number":
            raise InputError(
                f"{key!r} needs a number, and {column.name!r} is a {column.kind}. Name another, {_OR_THE_COLUMN}"
            )
        if key == "event":
            _check_event(column, chosen.get("positive"))
    _check_target(columns[fold_name(target)], task, said, chosen.get("positive"))


def _names(value: Any) -> list[str]:
    return list(value if isinstance(value, Mapping) else names_of(value))


def _no_inputs(named: list[tuple[str, str]], columns: Mapping[str, Column]) -> set[str]:
    keys = ("target", "event", "exposure", "weight", "drop")
    return {columns[fold_name(name)].name for key, name in named if key in keys}


def _check_target(target: Column, task: str | None, said: Mapping[str, Any], positive: str | None) -> None:
    if target.kind == "date":
        raise InputError(f"The target {target.name!r} is a date. Predict a number, such as days until it, or a class.")
    if target.kind == "number":
        if task == "classification" or target.name in said.get("categorical", ()):
            key = "task" if task else "categorical"
            raise InputError(
                f"{key!r} asks for classes, and the target {target.name!r} is a number. Leave that out, or list the "
                "target's categories in [columns]."
            )
        return
    asking = [key for key in ("event", "exposure") if key in said] + ["task"] * (task not in (None, "classification"))
    if asking:
        raise InputError(
            f"{asking[0]!r} asks for a target that is a number, and {target.name!r} is a category. Leave out "
            f"{asking[0]!r}, choose another target, {_OR_THE_COLUMN}"
        )
    _check_two_classes(target, positive)
    if len(target.keys) > 2 and positive is None and {"increasing", "decreasing"} & said.keys():
        raise InputError(
            f"An effect can't rise or fall for all {len(target.keys)} classes of {target.name!r}. Name one class in "
            "'positive', or leave out 'increasing' and 'decreasing'."
        )


def _check_two_classes(column: Column, positive: str | None) -> None:
    if len(column.keys) == 1 or (column.keys and positive and canonical("positive", positive) >= {*column.keys}):
        raise InputError(
            f"{column.name!r} has only one class, so there is nothing to tell apart. List all of its categories in "
            "[columns]. A site whose empty cells mean no says so in its mapping."
        )


def _check_event(event: Column, positive: str | None) -> None:
    _check_two_classes(event, positive)
    is_measured = positive is None and (event.bounds or event.bins) and not event.may_be_boolean
    if event.kind == "date" or is_measured:
        raise InputError(
            f"'event' needs a column that says whether the event was seen, and {event.name!r} is a {event.kind}. Name "
            f"another, {_OR_THE_COLUMN}"
        )
    if positive is not None:
        return
    if event.keys and {*events_of(pl.Series(event.categories), None).tolist()} != {0, 1}:
        raise InputError(f"It's unclear which value of {event.name!r} means that the event was seen. {_NAME_THE_EVENT}")
    if names_no_event(event.name) and (not event.keys or not {*event.keys}.isdisjoint(YES_WORDS)):
        raise InputError(f"By its name, a yes or a 1 in {event.name!r} may mean no event. {_NAME_THE_EVENT}")
