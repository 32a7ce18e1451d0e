"""A schema and a model as plain JSON, for a phone, which has no pydantic. A server sends them, so both are checked."""

import base64
import dataclasses
import json
import math
import types
import typing
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hushfit.io.keys import LONGEST_PREFIX, key_of
from hushfit.table_model.description import (
    FORMAT,
    MOST_LEVELS,
    Described,
    DescribedColumn,
    DescribedMasking,
    DescribedTask,
    as_days,
    with_written_dates,
)
from hushfit.table_model.model import TableModel, moderate

MODEL_FORMAT = 1
MOST_MODEL_BYTES = 1 << 24
_MOST_COLUMNS = 2000
_MOST_SQUARES = 4096
# What a schema's file says of the table and the runs that it came from. A record has no use for them.
_UNUSED = ("format", "reading", "rows_per_unit", "learned_by", "reason", "decimal", "date_order")


@dataclass(frozen=True)
class PlainColumn(DescribedColumn):
    """A `Column`. Only one of a schema's `fields` has the kind "text", and `words`."""

    name: str
    kind: Literal["number", "date", "category", "dropped", "text"] | None = None
    whole_numbers: bool | None = None
    bounds: tuple[float, float] | None = None
    bins: tuple[float, ...] | None = None
    prefix: int | None = None
    categories: tuple[str, ...] | None = None
    shares: tuple[float, ...] | None = None
    mention: tuple[str, str] | None = None
    words: tuple[str, ...] | None = None

    @cached_property
    def keys(self) -> list[str]:
        return typing.cast(list[str], [key_of(name, self.prefix) for name in self.categories or ()])

    def check_levels(self) -> None:
        if self.kind == "text" or self.words is not None:
            raise ValueError("a text column must be given as a column for each word, as `Schema` writes it")
        if self.bins == () or max(len(self.bins or ()), len(self.categories or ())) > MOST_LEVELS:
            raise ValueError(f"a column has 1 to {MOST_LEVELS} levels")
        if self.prefix is not None and not 1 <= self.prefix <= LONGEST_PREFIX:
            raise ValueError("a prefix is out of range")
        if not all(0 <= share <= 1 for share in self.shares or ()):
            raise ValueError("a share is out of range")
        super().check_levels()


@dataclass(frozen=True)
class PlainTask(DescribedTask):
    """A `Task`."""

    target: str
    classes: tuple[str, ...] | None = None
    positive: str | None = None
    centre: float = 0
    spread: float = 1
    family: Literal["regression", "count", "amount"] | None = None
    exposure: str | None = None
    weight: str | None = None
    event: str | None = None
    times: tuple[float, ...] = ()
    hazards: tuple[float, ...] = ()
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()


@dataclass(frozen=True)
class PlainMasking(DescribedMasking):
    """A `Masking`."""

    patterns: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class PlainSchema(Described):
    """A `Schema`, without what it says of the table that it came from."""

    columns: tuple[PlainColumn, ...]
    task: PlainTask | None = None
    count: float | None = None
    masking: PlainMasking | None = None

    if TYPE_CHECKING:

        def column(self, name: str) -> PlainColumn: ...

    @classmethod
    def of(cls, source: Any) -> "PlainSchema":
        """The schema in a document like that of `Schema.to_json`, or a schema's plain twin. Raises ValueError."""
        if isinstance(source, PlainSchema):
            return source
        document = _fields_of(source) if isinstance(source, Described) else source
        if isinstance(document, dict) and document.get("format", 1) not in range(1, FORMAT + 1):
            raise ValueError(f"this release reads schemas of formats 1 to {FORMAT}")
        try:
            schema: PlainSchema = _read(cls, document, "schema")
        except OverflowError:
            raise ValueError("a number is out of range") from None
        names = {column.name for column in schema.columns}
        if not len(schema.columns) == len(names) <= _MOST_COLUMNS:
            raise ValueError(f"a schema has at most {_MOST_COLUMNS} columns, each listed once")
        for column in schema.columns:
            column.check_levels()
        schema.check_words()
        if schema.task and not (schema.task.spread > 0 and names >= set(schema.task.roles)):
            raise ValueError("the task doesn't fit the columns")
        return schema

    def document(self) -> dict[str, Any]:
        """The inverse of `of`, ready for JSON. `read_schema` reads it too."""
        return with_written_dates(_fields_of(self))

    @cached_property
    def fields(self) -> tuple[PlainColumn, ...]:
        """What a record holds, in order: the columns that aren't dropped, with each text in place of its words."""
        texts = {name: PlainColumn(name, "text", words=tuple(words)) for name, words in self.words.items()}
        used = (texts[each.mention[0]] if each.mention else each for each in self.columns if each.kind != "dropped")
        return tuple({column.name: column for column in used}.values())


def model_to_bytes(model: TableModel) -> bytes:
    """A model and its schema, as JSON. Each tensor is its shape and its little-endian floats in base 64."""
    tensors = {
        name: [tensor.shape, base64.b64encode(tensor.astype("<f4").tobytes()).decode()]
        for name, tensor in model.tensors().items()
    }
    document = {"format": MODEL_FORMAT, "schema": _fields_of(model.schema), "tensors": tensors}
    return json.dumps(document, separators=(",", ":"), sort_keys=True).encode()


def model_from_bytes(content: bytes, like: Described | None = None) -> TableModel:
    """The inverse of `model_to_bytes`. Raises ValueError for anything but a sound model.

    With `like`, the model may read only what that schema declares: its columns and words, under its masking.
    """
    if len(content) > MOST_MODEL_BYTES:
        raise ValueError("the model is too large")
    try:
        document = json.loads(content)
        if document["format"] != MODEL_FORMAT:
            raise ValueError(f"this release reads models of format {MODEL_FORMAT}")
        schema = PlainSchema.of(document["schema"])
        tensors = {
            name: moderate(np.frombuffer(base64.b64decode(floats, validate=True), "<f4").reshape(shape))
            for name, (shape, floats) in document["tensors"].items()
        }
    except (KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        raise ValueError("the model is malformed") from None
    if not (schema.is_complete and schema.task_fits_target):
        raise ValueError("the model's schema leaves something open")
    if like is not None and not _reads_within(schema, PlainSchema.of(like)):
        raise ValueError("the model reads what the task doesn't declare")
    model = TableModel.of(schema, tensors)
    if model.factor_bias.size > _MOST_SQUARES:
        raise ValueError("the model is too large")
    return model


def _reads_within(schema: PlainSchema, declared: PlainSchema) -> bool:
    def read(each: PlainSchema) -> set[tuple[Any, ...]]:
        used = (column for column in each.columns if column.kind != "dropped")
        return {(column.name, column.kind, column.categories, column.prefix, column.mention) for column in used}

    return read(schema) <= read(declared) and schema.masking == declared.masking


def _fields_of(value: Any) -> Any:
    """A schema of either kind, or a part of one, as the lists and dictionaries of its plain twin."""
    for plain in (PlainSchema, PlainColumn, PlainTask, PlainMasking):
        if isinstance(value, plain.__base__):  # type: ignore[arg-type]
            said = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(plain)}
            return {name: _fields_of(each) for name, each in said.items() if each is not None}
    return list(map(_fields_of, value)) if isinstance(value, tuple) else value


_hints = cache(typing.get_type_hints)


def _read(kind: Any, value: Any, where: str) -> Any:
    """`value` as the type that a field is annotated with."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return None if value is None else _read(parts[0], value, where)
    if origin is Literal and value in parts:
        return value
    if origin is tuple and isinstance(value, list | tuple) and (parts[1] is ... or len(value) == len(parts)):
        return tuple(_read(parts[0], each, where) for each in value)
    if origin is dict and isinstance(value, dict):
        return {_read(str, key, where): _read(str, each, where) for key, each in value.items()}
    if kind is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if kind in (str, int, bool) and type(value) is kind:
        return value
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _read_record(kind, value, where)
    raise ValueError(f"`{where}` is malformed")


def _read_record(kind: Any, document: dict[str, Any], where: str) -> Any:
    said = {name: value for name, value in document.items() if name not in _UNUSED}
    for name in ("bounds", "bins"):
        if said.get("kind") == "date" and isinstance(said.get(name), list):
            said[name] = list(map(as_days, said[name]))
    hints = _hints(kind)
    try:
        return kind(**{name: _read(hints[name], value, name) for name, value in said.items()})
    except (KeyError, TypeError):
        raise ValueError(f"`{where}` has an unknown field, or lacks one") from None
