"""How the cue of a key reaches the values that are nested under it."""

import re

from hushfit.redact.cues import label_of_field
from hushfit.redact.cues.table import Cue, words

# Keys that say nothing themselves, and take the meaning of what holds them or of the field before.
_HOLDERS = frozenset({"value", "values", "val", "v", "text", "content", "answer", "response", "string", "item", "data"})
_PARTS = _HOLDERS | {
    *("number", "num", "no", "id", "raw", "formatted", "display", "old", "new", "current", "previous", "primary"),
    *("secondary", "home", "work", "first", "middle", "last", "given", "family", "full", "line", "lines", "date"),
    *("day", "month", "year", "li", "valuestring", "valuedate", "$date", "$numberlong", "#text", "s", "n"),
}
NAMING = frozenset({"name", "key", "label", "field", "system", "type", "question", "title", "id", "header", "property"})
"""Keys whose value may be the name of the field beside them, as in {"name": "dob", "value": "1981-03-14"}."""

_THINGS = re.compile(
    r"(?i)(?:product|item|function|tool|tool_call|metadata|file|package|dependenc|service|container|column|field"
    r"|param|parameter|header|event|category|tag|project|repo|repository|model|plan|drug|medication|app|step|job"
    r"|schema|json_schema|table|role|device|browser|os|country|city|company|organi[sz]ation)(?:s|y|ies)?"
)
_NOT_A_HEADING = re.compile(r"[0-9]{3}|@|[={}<>\\]|: *\w|^\s*[-+]?[0-9][^a-zA-Z]*$")
_ROLES = frozenset({"by", "assignee", "reporter", "reviewer", "approver", "requester", "operator"})
_ROLE = Cue("PERSON", "full name")
_LONGEST = 200
_DATA = re.compile(r"[0-9]{2}|@|[:=]\s*[^\s*]")
_CAPITALISED_PAIR = re.compile(r"[A-Z][a-z]+,? [A-Z]")


def label_of(name: str) -> str | None:
    name = name.strip(" \t\r\n*_`\"':\ufeff")
    return label_of_field(name) if 0 < len(name) <= _LONGEST else None


def label_of_role(name: str) -> str | None:
    """The label of a key such as `user` or `created_by`, whose value is a person only if it is written as one."""
    last = name.lower().replace("-", "_").replace(".", "_").rpartition("_")[2]
    return _ROLE if last in words("people") or last in _ROLES or name.endswith("By") else None


def label_if_key(text: str) -> str | None:
    """The label that a cell or a value announces, if it is only the name of a field."""
    is_short = len(text) <= 48 and text.count(" ") <= 5
    return label_of(text) if is_short and not _DATA.search(text) else None


def is_heading(cell: str) -> bool:
    """Whether a cell could be a column's name, and isn't plainly data."""
    return _NOT_A_HEADING.search(cell) is None


def nested_label(key: str, parent: str = "", inherited: str | None = None, beside: str | None = None) -> str | None:
    """The label of `key` under the key `parent`, whose label is `inherited`, and after a field that names `beside`."""
    lower = key.lower()
    if lower == "name" and _THINGS.fullmatch(parent):
        return None
    if beside and lower in _HOLDERS:
        return beside
    if lower == "value" and parent.lower() == "identifier":  # FHIR's, whose `system` may be only an OID
        return label_of("identity number")
    if inherited and lower.rstrip("0123456789_") in _PARTS:
        return inherited
    return label_of(key)


def could_be_name(key: str) -> bool:
    """Whether a key may be data, as in {"Ann Lee": 3}, and so is read for names like a value."""
    return (not key.isascii() or _CAPITALISED_PAIR.search(key) is not None) and label_of(key) is None
