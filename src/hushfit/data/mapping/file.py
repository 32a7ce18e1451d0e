"""The mapping file, and which of a table's columns it takes for each agreed one. No cell is read."""

import contextlib
import datetime
import difflib
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import polars as pl
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from hushfit.data.headers import column_in, found_in, loose_name
from hushfit.errors import InputError
from hushfit.io.cells import DecimalMark, category_keys
from hushfit.io.table import Table
from hushfit.io.text import folded
from hushfit.io.toml_file import read_toml
from hushfit.system.versioned import refuse_newer

FORMAT = 1
GUIDE = "See docs/guides/federation-tables.md."
_SAMPLE_DAY = datetime.datetime(2021, 11, 25, 13, 45, 30, tzinfo=datetime.UTC)

_Code = Annotated[str, BeforeValidator(lambda code: str(code).lower() if isinstance(code, bool) else code)]
_Codes = Annotated[tuple[_Code, ...], BeforeValidator(lambda said: said if isinstance(said, list | tuple) else [said])]


def code_keys(cells: pl.Series) -> pl.Series:
    """What a mapping knows a cell by: its category, "" if it is empty, or else its text, since NA can be a code."""
    return category_keys(cells).fill_null(folded(cells)).fill_null("")


class _Said(BaseModel):
    """What a mapping can say of one column, or of all."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    missing: _Codes = ()
    decimal: DecimalMark | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None


class ColumnRule(_Said):
    """How a table writes one agreed column. In `codes` and `otherwise`, "" stands for a missing value."""

    source: str | None = Field(default=None, alias="from")
    codes: dict[_Code, _Code] = {}
    otherwise: _Code | None = None
    factor: float | None = None
    offset: float | None = None
    bands: dict[_Code, float] = {}
    date_format: str | None = None

    @field_validator("codes", "bands", mode="before")
    @classmethod
    def _check_flat(cls, said: Any) -> Any:
        if isinstance(said, Mapping) and any(isinstance(value, Mapping) for value in said.values()):
            raise ValueError('a code with a point in it needs quotes, as in "250.1" = "diabetes"')
        return said

    @field_validator("date_format")
    @classmethod
    def _check_date_format(cls, form: str | None) -> str | None:
        if form is None:
            return None
        with contextlib.suppress(ValueError, re.error):  # The second is for a field that is repeated.
            if datetime.datetime.strptime(_SAMPLE_DAY.strftime(form), form).date() == _SAMPLE_DAY.date():
                return form
        raise ValueError('it needs a year, a month and a day, as in "%d%m%Y"')

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.factor == 0:
            raise ValueError("a factor of 0 would make every value the same")
        if len(set(self.bands.values())) < len(self.bands):
            raise ValueError("two bands begin at the same number")
        if self.date_format and (self.converts_numbers or self.date_order):
            raise ValueError("a date_format goes with no factor, offset, bands or date_order")
        if self.otherwise is not None and (self.converts_numbers or self.date_format):
            raise ValueError("`otherwise` is for codes, and goes with no factor, offset, bands or date_format")
        meant: dict[str, str] = {}
        said = [*self.codes.items(), *((code, "") for code in self.missing)]
        for key, (code, value) in zip(_keys(code for code, _ in said), said, strict=True):
            if meant.setdefault(key, value) != value:
                raise ValueError(f"the code {code!r} has two meanings. Letter case and leading zeros don't count")
        return self

    @property
    def converts_numbers(self) -> bool:
        return self.factor is not None or self.offset is not None or bool(self.bands)

    @property
    def replacements(self) -> dict[str, str | None]:
        """The agreed value for each of the `code_keys` that the rule lists. It is None for a missing one."""
        said = dict.fromkeys(self.missing, "") | self.codes
        return {key: value or None for key, value in zip(_keys(said), said.values(), strict=True)}

    @property
    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class TableMapping(_Said):
    """What a mapping file says. `columns` and `absent` go by the agreed names. All of it stays with the table."""

    format: Literal[1] = 1
    absent: _Codes = ()
    columns: dict[str, ColumnRule] = {}

    @field_validator("columns", mode="before")
    @classmethod
    def _accept_names(cls, said: Any) -> Any:
        if not isinstance(said, Mapping):
            return said
        if stray := next((key for key, rule in said.items() if _is_of_the_file(key, rule)), None):
            raise ValueError(f"move the line of {stray} above [columns]")
        return {name: {"from": rule} if isinstance(rule, str) else rule for name, rule in said.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        seen: set[str] = set()
        for name in (*self.columns, *self.absent):
            if loose_name(name) in seen:
                raise ValueError(f"{name!r} is listed twice, in [columns] or `absent`")
            seen.add(loose_name(name))
        return self

    @classmethod
    def of(cls, source: Any) -> Self:
        """The mapping in a TOML file, or in a dict of the same form. None gives one that changes nothing."""
        if isinstance(source, cls):
            return source
        if source is None or isinstance(source, Mapping):
            return cls._checked(source or {}, "The mapping")
        if not isinstance(source, str | os.PathLike):
            raise InputError("A mapping is the path of a TOML file, or a dict of the same form.")
        document = read_toml(Path(source), "mapping", GUIDE)[0]
        if "format" not in document:
            raise InputError(f"The mapping {source} has no version. Begin it with the line format = {FORMAT}.")
        return cls._checked(document, f"The mapping {source}")

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls._checked(json.loads(text), "The stored mapping")

    @classmethod
    def _checked(cls, document: Mapping[str, Any], name: str) -> Self:
        refuse_newer(name, document.get("format"), FORMAT)
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            problems = " ".join(map(_in_words, error.errors()[:3]))
            raise InputError(f"{name} can't be used. {problems} {GUIDE}") from None

    @property
    def document(self) -> dict[str, Any]:
        return {"format": FORMAT, **self.model_dump(mode="json", by_alias=True, exclude_defaults=True)}

    @property
    def text(self) -> str:
        """The same text for equal mappings."""
        return json.dumps(self.document, sort_keys=True)

    @property
    def is_empty(self) -> bool:
        return len(self.document) == 1

    def own_rule(self, name: str) -> ColumnRule:
        """What the mapping says of this agreed column in particular."""
        return self._rules.get(loose_name(name)) or ColumnRule()

    def rule(self, name: str) -> ColumnRule:
        """The column's own rule, and where that is silent what holds for all columns."""
        own = self.own_rule(name)
        order = own.date_order or self.date_order
        # A date that begins with its year has one reading, so that order settles nothing.
        shared = {"decimal": own.decimal or self.decimal, "date_order": None if order == "ymd" else order}
        return own.model_copy(update={**shared, "missing": (*self.missing, *own.missing)})

    def is_absent(self, name: str) -> bool:
        return loose_name(name) in map(loose_name, self.absent)

    def sources(self, header: Table, names: Sequence[str]) -> dict[str, str]:
        """The table's own column for each of these agreed ones that it has.

        A column that the mapping renames is never taken for another just because it is called so.
        """
        own = header.cells.columns
        named = {name: source for name in names if (source := self.own_rule(name).source) is not None}
        found = {name: _spelling(header, source, name) for name, source in named.items()}
        renamed = [rule.source for rule in self.columns.values() if rule.source and not rule.bands]
        claimed = set(found_in(own, renamed).values())
        free = [name for name in own if name not in claimed]
        found |= found_in(free, (name for name in names if name not in named and not self.is_absent(name)))
        return {name: found[name] for name in names if name in found}

    def renamed(self, header: Table) -> dict[str, str]:
        """`sources` for all of a table's columns. One that the mapping doesn't name keeps its own name."""
        found = self.sources(header, list(self.columns))
        stated = {*map(loose_name, (*found, *self.absent))}
        sources: dict[str, str] = {}
        for own in header.cells.columns:
            names = [name for name, source in found.items() if source == own]
            sources |= dict.fromkeys(names or ([] if loose_name(own) in stated else [own]), own)
        return sources

    @cached_property
    def _rules(self) -> dict[str, ColumnRule]:
        return {loose_name(name): rule for name, rule in self.columns.items()}


def _keys(codes: Iterable[str]) -> list[str]:
    listed = list(codes)  # Most columns' rules list none.
    return code_keys(pl.Series(listed, dtype=pl.String)).to_list() if listed else []


def _spelling(header: Table, source: str, name: str) -> str:
    try:
        return column_in(header, source)
    except InputError as error:
        raise InputError(f"The mapping takes {name!r} from {source!r}. {error.as_written}") from None


def _is_of_the_file(key: str, said: Any) -> bool:
    """Whether a line under [columns] was meant for the whole file. TOML gives it to the table above it."""
    formats = {"decimal": (".", ","), "date_order": ("dmy", "mdy", "ymd")}
    return said in formats.get(key, ()) or (key in ("absent", "missing") and isinstance(said, list))


def _in_words(problem: Mapping[str, Any]) -> str:
    place = [str(key) for key in problem["loc"]]
    of_column = place[:1] == ["columns"] and len(place) > 1
    said = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        keys = [field.alias or key for key, field in (ColumnRule if of_column else TableMapping).model_fields.items()]
        close = difflib.get_close_matches(place[-1], keys, n=1)
        said = f"there is no such key. The {f'nearest is {close[0]}' if close else 'keys are ' + ', '.join(keys)}"
    shown = ", ".join([f"column {place[1]!r}", *place[2:]] if of_column else place)
    return f"At {shown or 'its top'}: {said[:1].lower()}{said[1:]}."
