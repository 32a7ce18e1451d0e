"""The file in which an app's maker words its title, its purpose and its form, in English and Chinese."""

import dataclasses
import os
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hushfit.device.fields import Words
from hushfit.errors import InputError
from hushfit.io.text import fold_name
from hushfit.io.toml_file import read_toml
from hushfit.system.versioned import refuse_newer
from hushfit.table_model.plain import PlainSchema
from hushfit.table_model.schema import Schema

_FORMAT = 1
_REMEDY = "See docs/guides/phones.md."


@dataclass(frozen=True)
class Labels:
    """What people read. `Task` checks the texts themselves."""

    title: Words | None = None
    maker: str | None = None
    purpose: Words | None = None
    columns: dict[str, Any] = field(default_factory=dict)

    def overridden(self, said: Mapping[str, Any]) -> "Labels":
        """The labels with a title, maker or purpose from elsewhere. Plain text replaces only the English."""
        changes: dict[str, Any] = {}
        if (maker := said.get("maker")) is not None:
            changes["maker"] = _tidy(maker)
        for name in ("title", "purpose"):
            if said.get(name) is not None:
                changes[name] = (getattr(self, name) or {}) | _words(said[name], name)
        return dataclasses.replace(self, **changes)

    def for_columns(self, schema: Schema) -> dict[str, Any]:
        """The columns' labels as a task holds them, under the schema's spellings."""
        known = {fold_name(column.name): column for column in PlainSchema.of(schema).fields}
        found = {}
        for name, said in self.columns.items():
            if (column := known.get(fold_name(name))) is None:
                raise InputError(f"The labels name {name!r}, which is no column of the task. Correct or remove it.")
            label = _words(said, f"label of {name!r}")
            categories = label.pop("categories", {})
            if not (isinstance(categories, dict) and set(categories) <= set(column.categories or ())):
                raise InputError(f"The labels of {name!r} name a category that the schema lacks. Spell it as there.")
            worded = {key: _words(each, f"label of {key!r}") for key, each in categories.items()}
            found[column.name] = {"label": label, "categories": worded}
        return found


def read_labels(source: str | os.PathLike[str] | Mapping[str, Any] | None) -> Labels:
    """The labels in a TOML file, or in the same structure in Python."""
    if source is None:
        return Labels()
    said = dict(source) if isinstance(source, Mapping) else read_toml(Path(source), "labels file", _REMEDY)[0]
    refuse_newer("The labels file", said.get("format"), _FORMAT)
    columns = said.pop("columns", {})
    if (
        said.pop("format", _FORMAT) != _FORMAT
        or set(said) - {"title", "maker", "purpose"}
        or not isinstance(columns, dict)
    ):
        raise InputError(f"A labels file holds only `title`, `maker`, `purpose` and [columns]. {_REMEDY}")
    return Labels(columns=columns).overridden(said)


def _words(said: Any, what: str) -> dict[str, Any]:
    """Text by language. A long text may be written over several lines."""
    if not isinstance(said, str | Mapping):
        raise InputError(f'The {what} must be text, or {{en = "...", zh = "..."}}. {_REMEDY}')
    texts = {"en": said} if isinstance(said, str) else said
    return {key: _tidy(text) for key, text in texts.items()}


def _tidy(text: Any) -> Any:
    return " ".join(unicodedata.normalize("NFC", text).split()) if isinstance(text, str) else text
