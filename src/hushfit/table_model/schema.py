"""What is known about a table without looking at it: declared by the user, or learned with noise by a run."""

import functools
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import polars as pl
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from hushfit.errors import InputError
from hushfit.io.keys import ETC, LONGEST_PREFIX
from hushfit.io.text import fold_name
from hushfit.io.toml_file import read_toml
from hushfit.privacy.cohorts import Cohorts
from hushfit.system.paths import expanded
from hushfit.system.versioned import refuse_newer
from hushfit.table_model.description import (
    FORMAT,
    MENTIONED,
    MOST_LEVELS,
    Described,
    DescribedColumn,
    DescribedMasking,
    DescribedTask,
    as_days,
    with_written_dates,
)
from hushfit.table_model.prefixes import keys_of
from hushfit.table_model.texts import redactor_for

_FIRST_TASK_FIELDS = {"target", "classes", "positive", "centre", "spread"}  # All that format 1 knew.
Share = Annotated[float, Field(ge=0, le=1)]
# Left out when unset, so that what is stored or sent without one keeps its bytes.
Prefix = Annotated[
    Annotated[int, Field(ge=1, le=LONGEST_PREFIX, strict=True)] | None, Field(exclude_if=lambda prefix: prefix is None)
]
# Left out when unset, like a prefix.
_Optional = Field(exclude_if=lambda value: not value)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


@functools.lru_cache(maxsize=1024)  # Each check of a column asks, and each copy of a schema checks them all.
def _keys_of_categories(categories: tuple[str, ...], prefix: int | None) -> tuple[str, ...]:
    return tuple(keys_of(pl.Series(categories, dtype=pl.String), prefix))


def _are_dates(values: Any) -> bool:
    """Whether bounds or bins are written as dates, with or without quotes."""
    return isinstance(values, list | tuple) and any(re.fullmatch(r"\d{4}-\d\d-\d\d", str(each)) for each in values)


class Column(_Strict, DescribedColumn):
    """What is known about one column. A field left as None is still to be learned.

    Dates are held as days since 1970. `shares` has one entry for each bin and then one for missing cells, or one for
    each category and then two, for other values and for missing cells. With a `prefix`, the categories are groups of
    codes. With a `mention`, which is a text column and a word, it says whether that text has the word.
    """

    name: str
    kind: Literal["number", "date", "category", "dropped"] | None = None
    reason: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    whole_numbers: bool | None = None
    bounds: tuple[float, float] | None = None
    bins: Annotated[tuple[float, ...], Field(min_length=1, max_length=MOST_LEVELS)] | None = None
    prefix: Prefix = None
    categories: Annotated[tuple[str, ...], Field(max_length=MOST_LEVELS)] | None = None
    shares: tuple[Share, ...] | None = None
    mention: Annotated[tuple[str, str] | None, _Optional] = None

    @model_validator(mode="before")
    @classmethod
    def _imply_kind(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        fields = dict(fields)
        if fields.get("kind") is None and (fields.get("categories") is not None or fields.get("prefix")):
            fields["kind"] = "category"
        if fields.get("kind") is None and (
            fields.get("date_order") or _are_dates(fields.get("bounds") or fields.get("bins"))
        ):
            fields["kind"] = "date"
        if fields.get("kind") is None and (fields.get("bounds") or fields.get("bins") or fields.get("decimal")):
            fields["kind"] = "number"
        if isinstance(fields.get("categories"), list | tuple):
            fields["categories"] = [
                str(name).lower() if isinstance(name, bool) else name for name in fields["categories"]
            ]
        for key in ("bounds", "bins"):
            if fields.get("kind") == "date" and isinstance(fields.get(key), list | tuple):
                fields[key] = [as_days(value) for value in fields[key]]
        return fields

    @field_validator("categories")
    @classmethod
    def _name_groups(cls, names: tuple[str, ...] | None, info: ValidationInfo) -> tuple[str, ...] | None:
        if names is None or (prefix := info.data.get("prefix")) is None:
            return names
        codes = [name + ETC if name.strip() else name for name in names]
        groups = tuple(keys_of(pl.Series(codes, dtype=pl.String), prefix))
        if None in groups or len(set(groups)) < len(groups):
            raise ValueError("with a prefix, each category is a group of codes: list each group once")
        return groups

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.check_levels()
        return self

    @property
    def keys(self) -> list[str]:
        """The categories in the form that cells are compared in."""
        return list(_keys_of_categories(tuple(self.categories or ()), self.prefix))

    def knowing(self, **fields: Any) -> "Column":
        """A validated copy with these fields set."""
        return Column(**(self.model_dump() | fields))

    def dropped(self, reason: str) -> "Column":
        """The column, dropped for `reason`. The format stays, since a filter or a hold-out may still read it."""
        return Column(name=self.name, kind="dropped", reason=reason, decimal=self.decimal, date_order=self.date_order)


class Reading(_Strict):
    encoding: str | None = None
    separator: str | None = None
    header_line: int | None = None
    sheet: str | None = None


class Precision(_Strict):
    """The noisy number of units behind a run's shares, and the noise on a category's share and on that number."""

    units: Annotated[float, Field(gt=0)]
    noise: Annotated[float, Field(ge=0)]
    count_noise: Annotated[float, Field(ge=0)]


class SchemaOrigin(_Strict):
    """A run that learned part of a schema, and the most that this can have cost."""

    run: str
    unit: str
    mu_squared: Annotated[float, Field(gt=0)]
    slack: Annotated[float, Field(gt=0)]
    cohorts: Cohorts | None = None
    precision: Precision | None = Field(default=None, exclude_if=lambda precision: precision is None)


class Task(_Strict, DescribedTask):
    """What a run predicts. With `positive`, the classes are everything else and then that class.

    `centre` and `spread` are roughly the mean and the standard deviation of a regression's target. For a count or an
    amount, `centre` is the mean for an exposure of 1, and `spread` is the usual size of a target that isn't zero.

    With an `event` column, the target is a time, and `positive` may be the value that means the event. `times` then
    divides time into periods, and `hazards` has each period's events for a unit of time, at a score of 0.

    Only a task that is still open has the `family` "regression", which rules out a count and an amount.
    """

    target: str
    classes: tuple[str, ...] | None = None
    positive: str | None = None
    centre: float = 0
    spread: Annotated[float, Field(gt=0)] = 1
    family: Annotated[Literal["regression", "count", "amount"] | None, _Optional] = None
    exposure: Annotated[str | None, _Optional] = None
    weight: Annotated[str | None, _Optional] = None
    event: Annotated[str | None, _Optional] = None
    times: Annotated[tuple[float, ...], _Optional] = ()
    hazards: Annotated[tuple[float, ...], _Optional] = ()
    increasing: Annotated[tuple[str, ...], _Optional] = ()
    decreasing: Annotated[tuple[str, ...], _Optional] = ()


class Masking(_Strict, DescribedMasking):
    """The patterns that are masked in text columns, besides all that a phone masks anyway."""

    patterns: dict[str, str] = {}

    def __hash__(self) -> int:
        return hash(frozenset(self.patterns))

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            redactor_for(self)
        except InputError as error:
            raise ValueError(str(error).rstrip(".")) from None
        return self


class Schema(_Strict, Described):
    format: int = FORMAT
    reading: Reading | None = None
    count: Annotated[float, Field(ge=1)] | None = None
    rows_per_unit: Annotated[int, Field(ge=1)] | None = None
    task: Task | None = None
    columns: tuple[Column, ...] = ()
    masking: Annotated[Masking | None, _Optional] = None
    learned_by: tuple[SchemaOrigin, ...] = ()

    if TYPE_CHECKING:

        def column(self, name: str) -> Column: ...

        @property
        def features(self) -> list[Column]: ...

    @field_validator("format")
    @classmethod
    def _check_format(cls, version: int) -> int:
        if not 1 <= version <= FORMAT:
            raise ValueError(f"this release reads formats 1 to {FORMAT}")
        return FORMAT

    @field_serializer("format")
    def _oldest_format(self, _: int) -> int:
        """A schema that an older format can hold keeps its bytes, by whose digest partners and clients know it."""
        if self.words or self.masking:
            return FORMAT
        return 2 if self.task and self.task.model_dump().keys() - _FIRST_TASK_FIELDS else 1

    @field_validator("columns", mode="before")
    @classmethod
    def _accept_mapping(cls, columns: Any) -> Any:
        return _listed(columns)

    @model_validator(mode="after")
    def _check_words(self) -> Self:
        self.check_words()
        return self

    @field_validator("columns")
    @classmethod
    def _check_names(cls, columns: tuple[Column, ...]) -> tuple[Column, ...]:
        if len({fold_name(column.name) for column in columns}) < len(columns):
            raise ValueError("a column is listed twice")
        return columns

    def to_json(self) -> str:
        document = with_written_dates(self.model_dump(mode="json", exclude_none=True))
        return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def read_schema(source: str | Path | dict[str, Any] | Schema) -> Schema:
    """A schema from a JSON or TOML file, or from the same structure in Python."""
    if isinstance(source, Schema):
        return source
    where = "The schema" if isinstance(source, dict) else f"The schema {source}"
    try:
        if not isinstance(source, dict):
            path = expanded(source)
            is_toml = path.suffix.lower() == ".toml"
            source = (
                read_toml(path, "schema", "See docs/reference/input-files.md.")[0]
                if is_toml
                else json.loads(path.read_bytes())
            )
        if isinstance(source, dict):
            refuse_newer(where, source.get("format"), FORMAT)
        schema = Schema.model_validate(source)
        schema.to_json().encode()  # Half of a surrogate pair would otherwise fail only when the run is written.
        return schema
    except InputError:
        raise
    except ValidationError as error:
        problems = "; ".join(f"{_locate(source, problem['loc'])}: {problem['msg']}" for problem in error.errors()[:5])
        raise InputError(f"{where} is not valid. {problems}. See docs/reference/input-files.md.") from None
    except OSError as error:
        raise InputError(f"{where} can't be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{where} is not JSON in UTF-8 or UTF-16: {error}. TOML needs a .toml name. "
            "See docs/reference/input-files.md."
        ) from None


def _listed(columns: Any) -> Any:
    """A document's columns as a list, with a column for each word in place of a text column."""
    if isinstance(columns, dict):
        columns = [
            {"name": name, **(said if isinstance(said, dict) else {"kind": said})} for name, said in columns.items()
        ]
    if not isinstance(columns, list | tuple):
        return columns
    return [each for column in columns for each in (_word_columns(column) if _is_text(column) else [column])]


def _is_text(column: Any) -> bool:
    return isinstance(column, dict) and ("words" in column or column.get("kind") == "text")


def _word_columns(text: dict[str, Any]) -> list[dict[str, Any]]:
    name, words = text.get("name"), text.get("words")
    if text.keys() - {"name", "kind", "words"} or text.get("kind", "text") != "text" or not isinstance(name, str):
        raise ValueError(f"the text column {name!r} has a name and words, and nothing else")
    is_list = isinstance(words, list | tuple) and all(isinstance(word, str) and word.strip() for word in words)
    if not (is_list and words and len(words) <= MOST_LEVELS):
        raise ValueError(f'the text column {name!r} needs 1 to {MOST_LEVELS} words, as in words = ["fever", "cough"]')
    if len({fold_name(word) for word in words}) < len(words):
        raise ValueError(f"the words of {name!r} must differ by more than letter case")
    return [
        {"name": f"{name}: {word}", "categories": MENTIONED, "mention": (name, word)} for word in map(str.strip, words)
    ]


def _locate(document: Any, path: tuple[int | str, ...]) -> str:
    """Where a problem is, naming a column rather than numbering it."""
    parts = [str(part) for part in path]
    if len(path) > 1 and path[0] == "columns" and isinstance(path[1], int):
        entry = _listed(document["columns"])[path[1]]
        parts[:2] = [f"column {entry.get('name', path[1] + 1) if isinstance(entry, dict) else entry!r}"]
    return ", ".join(parts) or "top level"
