"""A data dictionary: the names, kinds and codes of the columns, as several owners of tables agree on them."""

import difflib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pydantic import ValidationError

from hushfit.data.headers import loose_name
from hushfit.errors import InputError
from hushfit.io.keys import PADDING
from hushfit.system.versioned import StoredFile
from hushfit.table_model.schema import Column, Schema

FORMAT = 1
_GUIDE = "See docs/guides/federation-tables.md."
_DATE = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")
_IN_WORDS = ("description", "measured_in")
_KEYS = ("kind", "categories", "prefix", "bins", "bounds", "whole_numbers", *_IN_WORDS)
# How a mapping writes every site's cells.
_AGREED_FORMATS = {"decimal": ".", "date_order": "ymd"}


@dataclass(frozen=True)
class Entry:
    """One agreed column. `meanings` has a few words for each of its categories, or is empty."""

    column: Column
    description: str = ""
    measured_in: str = ""
    meanings: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, said: Any) -> Self:
        fields = {"kind": said} if isinstance(said, str) else said
        if not isinstance(fields, Mapping):
            raise InputError('Give its kind, as in "number", or a table such as { categories = ["no", "yes"] }.')
        fields = {key: value for key, value in fields.items() if _is_kept(key, value)}
        words = {key: fields.pop(key, "") for key in _IN_WORDS}
        meanings: tuple[Any, ...] = ()
        if isinstance(codes := fields.get("categories"), Mapping):
            fields["categories"], meanings = list(codes), tuple(codes.values())
        if not all(isinstance(text, str) for text in (*words.values(), *meanings)):
            raise InputError("A description, a unit of measure and the meaning of a code are text in quotes.")
        return cls(_column(name, fields), **words, meanings=meanings)

    @property
    def document(self) -> dict[str, Any]:
        """What `of` reads back as this entry, and JSON can hold."""
        (fields,) = json.loads(Schema(columns=(self.column,)).to_json())["columns"]
        fields |= {key: text for key in _IN_WORDS if (text := getattr(self, key))}
        if self.meanings:
            fields["categories"] = dict(zip(fields["categories"], self.meanings, strict=True))
        return {key: fields[key] for key in _KEYS if key in fields}


@dataclass(frozen=True)
class DataDictionary:
    """The agreed columns. All of it is public, so `schema` declares it to a run for nothing."""

    entries: tuple[Entry, ...]

    @classmethod
    def of(cls, columns: Mapping[str, Any]) -> Self:
        """The dictionary that a job file's `[columns]` table holds."""
        entries: dict[str, Entry] = {}
        for name, said in columns.items():
            if not name or name != name.strip(PADDING):
                raise InputError(f"In [columns], the name {name!r} is empty or padded. Write it without padding.")
            if twin := entries.get(loose_name(name)):
                raise InputError(
                    f"In [columns], {twin.column.name!r} and {name!r} differ only in case, spaces or punctuation, so "
                    "a site's header could be either. Rename one."
                )
            try:
                entries[loose_name(name)] = Entry.of(name, said)
            except InputError as error:
                raise InputError(f"In [columns], {name!r} can't be used. {error.as_written}") from None
        dictionary = cls(tuple(entries.values()))
        if not dictionary.columns:
            raise InputError(f"[columns] offers no column. List each one that the job may read. {_GUIDE}")
        return dictionary

    @classmethod
    def from_text(cls, text: str) -> Self:
        stored = StoredFile("The data dictionary", "Take it from the job file again.")
        with stored.reading(AttributeError):
            document = json.loads(text)
            stored.check_version(document["format"], FORMAT)
            return cls.of(document["columns"])

    @cached_property
    def text(self) -> str:
        """The same text for the same columns in any order, which jobs carry and approvals name."""
        columns = {entry.column.name: entry.document for entry in self.entries}
        return json.dumps({"format": FORMAT, "columns": dict(sorted(columns.items()))}, separators=(",", ":"))

    @cached_property
    def schema(self) -> Schema:
        return Schema(columns=tuple(entry.column for entry in self.entries))

    @property
    def columns(self) -> list[Column]:
        """The columns that a job may read."""
        return self.schema.features

    def entry(self, name: str) -> Entry:
        return next(entry for entry in self.entries if entry.column.name == name)


def _is_kept(key: str, value: Any) -> bool:
    if key in _AGREED_FORMATS and value != _AGREED_FORMATS[key]:
        raise InputError(f"Its {key} may differ between sites. Leave it out here, and state it in each one's mapping.")
    if key not in (*_KEYS, *_AGREED_FORMATS):
        close = difflib.get_close_matches(key, _KEYS, n=1)
        remedy = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(_KEYS)}."
        raise InputError(f"{key!r} is no key of a column. {remedy}")
    return value is not None


def _column(name: str, fields: Mapping[str, Any]) -> Column:
    lists = [said for said in map(fields.get, ("bounds", "bins")) if isinstance(said, list | tuple)]
    are_dates = [bool(_DATE.fullmatch(str(value))) for said in lists for value in said]
    if any(are_dates) and "kind" not in fields:
        fields = {**fields, "kind": "date"}
    if fields.get("kind") == "date" and not all(are_dates):
        raise InputError('Write the bounds and bins of a date with the year first, as in "2024-01-31".')
    try:
        column = Column(name=name, **fields)
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"{key}: " for key in problem["loc"][:1])
        raise InputError(f"{place}{problem['msg'].removeprefix('Value error, ')}. {_GUIDE}") from None
    if column.kind is None:
        raise InputError('Give its kind, which is "number", "date" or "category", or list its categories or bins.')
    if column.categories == ():
        raise InputError("Its list of categories is empty. Fill it, or leave it out to have them learned.")
    if column.kind == "date":
        return column.knowing(date_order="ymd")
    # With its decimal mark, a run learns whether a number is whole, which it needs only to choose bins.
    is_settled = column.kind == "number" and (column.bins or column.whole_numbers is not None)
    return column.knowing(decimal="." if is_settled else None, date_order=None)
