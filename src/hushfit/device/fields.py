"""The columns that a device keeps, as the task declares them."""

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushfit.errors import InputError
from hushfit.table_model.plain import PlainColumn, PlainSchema

LANGUAGES = ("en", "zh")
MOST_FIELDS = 200
# A text by language. English is always there.
Words = dict[str, str]


@dataclass(frozen=True)
class Field:
    """One column of a record: a number, a date, a category or text. A date's bounds are ISO dates."""

    name: str
    kind: str
    label: Words
    categories: dict[str, Words]
    words: tuple[str, ...]
    bounds: tuple[Any, Any] | None
    whole: bool
    outcome: bool


def fields_of(schema: PlainSchema, labels: dict[str, Any]) -> tuple[Field, ...]:
    """What a record holds, with the labels in every language."""
    assert schema.task is not None
    if len(schema.fields) > MOST_FIELDS:
        raise InputError(f"A task has at most {MOST_FIELDS} columns. Drop some from the schema.")
    outcomes = schema.task.target, schema.task.event
    return tuple(_field(each, labels.get(each.name, {}), each.name in outcomes) for each in schema.fields)


def _field(column: PlainColumn, labels: dict[str, Any], is_outcome: bool) -> Field:
    if not (column.words or column.has_levels):
        raise InputError(f"The task declares no levels for {column.name!r}. Write the task again.")
    named = labels.get("categories", {})
    return Field(
        name=column.name,
        kind=str(column.kind),
        label=_label(column.name, labels.get("label", {})),
        categories={each: _label(each, named.get(each, {})) for each in column.categories or ()},
        words=column.words or (),
        bounds=_bounds(column),
        whole=bool(column.whole_numbers),
        outcome=is_outcome,
    )


def _bounds(column: PlainColumn) -> tuple[Any, Any] | None:
    if column.kind == "date" and column.bounds:
        low, high = (str(np.datetime64(int(day), "D")) for day in column.bounds)
        return low, high
    if column.kind == "number" and column.bounds is None:
        # A number's field needs some limit, or it would store a phone number that is typed into it.
        reach = 100 * max(1.0, *map(abs, column.bins or ()))
        return -reach, reach
    return column.bounds


def _label(name: str, given: Words) -> Words:
    return in_every_language(check_words({"en": " ".join(name.split())} | given, f"The label of {name!r}", 300))


def in_every_language(words: Words) -> Words:
    return {language: words.get(language, words["en"]) for language in LANGUAGES}


def check_words(words: Words, what: str, longest: int) -> Words:
    """Refuses words that can't be shown as they are. Control characters could disguise a consent text."""
    if not (isinstance(words, dict) and "en" in words and set(words) <= set(LANGUAGES)):
        raise InputError(f"{what} needs a text under `en`, and may have one under `zh`. No other language is known.")
    for text in words.values():
        if not (isinstance(text, str) and text.strip() and len(text) <= longest) or any(map(_is_hidden, text)):
            raise InputError(f"{what} must be one line of text, of 1 to {longest} characters.")
    return words


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cs") or character in "\u202d\u202e"
