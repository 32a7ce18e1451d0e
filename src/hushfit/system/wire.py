"""Messages between processes that don't trust each other: typed records, carried as CBOR."""

import functools
import hashlib
import math
from typing import Annotated, Any

import cbor2
import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, TypeAdapter, ValidationError

from hushfit.errors import ProtocolError

_ARRAY_TYPES = {np.dtype(name).str for name in ("?", "u1", "i1", "<i2", "<i4", "<i8", "<u4", "<u8", "<f4", "<f8")}


def _to_array(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    match value:
        case [str(kind), [*shape], bytes(content)] if kind in _ARRAY_TYPES:
            sound = all(isinstance(side, int) and side >= 0 for side in shape)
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


def parse(content: bytes) -> Any:
    """The plain values that `content` holds. Raises ValueError if it isn't CBOR."""
    try:
        return cbor2.loads(content)
    except cbor2.CBORError:
        raise ValueError("not CBOR") from None


def decode(content: bytes, kind: Any) -> Any:
    """The message of this type, or union of types, that `content` holds."""
    try:
        return _adapter(kind).validate_python(parse(content))
    except (ValueError, TypeError, RecursionError, OverflowError):
        raise ProtocolError("A peer's message is malformed. Check that both sides run the same Hushfit.") from None


def first_fault(error: ValidationError) -> str:
    """Where a record is first wrong, and how. Never quotes the value, which may be a secret key."""
    fault = error.errors(include_input=False)[0]
    place = ".".join(map(str, fault["loc"]))
    return ": ".join(filter(None, [place, fault["msg"].removeprefix("Value error, ").rstrip(".")]))


_adapter = functools.cache(TypeAdapter)
