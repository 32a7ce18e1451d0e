"""Messages between processes that don't trust each other: typed records, carried as CBOR."""

import functools
import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NoReturn

import cbor2
import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, TypeAdapter, ValidationError

from hushfit.errors import ProtocolError

_ARRAY_TYPES = {np.dtype(name).str for name in ("?", "u1", "i1", "<i2", "<i4", "<i8", "<u4", "<u8", "<f4", "<f8")}
_MOST_AXES = 64  # NumPy's own limit
_WRITTEN_TAGS = {0, 2, 3, 1004}  # a time, long integers and a date


def _to_array(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    match value:
        case [str(kind), [*shape], bytes(content)] if kind in _ARRAY_TYPES and len(shape) <= _MOST_AXES:
            sound = all(isinstance(side, int) and 0 <= side < 2**63 for side in shape)
            if sound and math.prod(shape) * np.dtype(kind).itemsize == len(content):
                return np.frombuffer(content, kind).reshape(shape)
    raise ValueError("not an array")


def _from_array(array: np.ndarray) -> list[Any]:
    return [array.dtype.str, list(array.shape), array.tobytes()]


Array = Annotated[np.ndarray, PlainValidator(_to_array), PlainSerializer(_from_array)]
"""A NumPy array of numbers. One that was received is read-only, and its type and shape are the sender's choice."""


class Message(BaseModel):
    """The base of all messages: frozen, with no unknown field and no infinity or NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def encode(message: BaseModel) -> bytes:
    """A message as canonical CBOR. Equal messages give equal bytes, so these can be hashed and signed."""
    return cbor2.dumps(message.model_dump(), canonical=True)


def digest_of_fields(fields: dict[str, Any]) -> bytes:
    """The `digest` of a stored record. It covers the stored fields, so a later release's new ones don't change it."""
    return hashlib.sha256(cbor2.dumps(fields | {"digest": None}, canonical=True)).digest()


class _OtherTags(Mapping[int, Any]):
    """A refusal for every tag that Hushfit doesn't write.

    cbor2 would follow references, compile patterns and reduce fractions, at a cost far beyond a message's size.
    """

    def __getitem__(self, tag: int) -> Any:
        if tag in _WRITTEN_TAGS:
            raise KeyError(tag)
        return self._refuse

    def __iter__(self) -> Iterator[int]:
        return iter(())

    def __len__(self) -> int:
        return 1  # They can't be listed, but there are some.

    @staticmethod
    def _refuse(*_: object) -> NoReturn:
        raise cbor2.CBORDecodeError("unknown tag")


def parse(content: bytes, text_keys: bool = False) -> Any:
    """The plain values that `content` holds. Raises ValueError if it isn't CBOR as `encode` writes it.

    `text_keys` refuses a map's other keys, which can be chosen to have equal hashes.
    """
    try:
        return cbor2.loads(
            content, semantic_decoders=_OtherTags(), allow_duplicate_keys=False, strict_hashable_types=text_keys
        )
    except cbor2.CBORError:
        raise ValueError("not CBOR") from None


def decode(content: bytes, kind: Any) -> Any:
    """The message of this type, or union of types, that `content` holds."""
    try:
        return _adapter(kind).validate_python(parse(content, _has_text_keys(kind)))
    except (ValueError, TypeError, RecursionError, OverflowError):
        raise ProtocolError("A peer's message is malformed. Check that both sides run the same Hushfit.") from None


def first_fault(error: ValidationError) -> str:
    """Where a record is first wrong, and how. Never quotes the value, which may be a secret key."""
    fault = error.errors(include_input=False)[0]
    place = ".".join(map(str, fault["loc"]))
    return ": ".join(filter(None, [place, fault["msg"].removeprefix("Value error, ").rstrip(".")]))


_adapter = functools.cache(TypeAdapter)


@functools.cache
def _has_text_keys(kind: Any) -> bool:
    """Whether this type is sure to have no use for a map with other keys."""

    def allows_others(schema: Any) -> bool:
        if not isinstance(schema, dict):
            return isinstance(schema, list | tuple) and any(map(allows_others, schema))
        match schema:
            case {"type": "any" | "function-before" | "function-wrap"}:
                return True
            case {"type": "function-plain", "function": {"function": function}}:
                return function is not _to_array
            case {"type": "dict"} if schema.get("keys_schema", {}).get("type") != "str":
                return True
            case {"type": "model"} if schema.get("config", {}).get("extra_fields_behavior") != "forbid":
                return True
        return any(allows_others(part) for name, part in schema.items() if name != "serialization")

    return not allows_others(_adapter(kind).core_schema)
