"""The columns that a device keeps, as the task declares them."""

import unicodedata
from dataclasses import dataclass
from typing import Any, Literal

from hushfit.errors import InputError

LANGUAGES = ("en", "zh")
MOST_FIELDS = 200
# A text by language. English is always there.
Words = dict[str, str]


@dataclass(frozen=True)
class Field:
    """One column of a record. A date's bounds are ISO dates."""

    name: str
    kind: Literal["number", "date", "category", "text"]
    label: Words
    categories: dict[str, Words]
    bounds: tuple[Any, Any] | None
    whole: bool
    outcome: bool


def fields_of(schema: dict[str, Any], labels: dict[str, Any]) -> tuple[Field, ...]:
    """The schema's columns that aren't dropped, with their labels in every language."""
    columns = [column for column in schema["columns"] if column.get("kind") != "dropped"]
    if len(columns) > MOST_FIELDS or len({column["name"] for column in columns}) < len(columns):
        raise InputError(f"A task has at most {MOST_FIELDS} columns, each named once. Drop some from the schema.")
    return tuple(_field(column, labels.get(column["name"], {}), schema["task"]["target"]) for column in columns)


def _field(column: dict[str, Any], labels: dict[str, Any], target: str) -> Field:
    name, kind = column["name"], column["kind"]
    if kind not in ("number", "date", "category", "text"):
        raise InputError(f"The task's column {name!r} is of no known kind. Write the task again.")
    bounds = None
    if kind in ("number", "date") and column.get("bounds"):
        low, high = map(float if kind == "number" else str, column["bounds"])
        bounds = low, high
    named = labels.get("categories", {})
    categories = (
        {each: _label(each, named.get(each, {})) for each in column["categories"]} if kind == "category" else {}
    )
    label = _label(name, labels.get("label", {}))
    return Field(name, kind, label, categories, bounds, bool(column.get("whole_numbers")), name == target)


def _label(name: str, given: Words) -> Words:
    return in_every_language(check_words({"en": name} | given, f"The label of {name!r}", 300))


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
