"""Messages between processes that don't trust each other: typed records, carried as CBOR."""

import contextlib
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
# CBOR's major types, and the first byte of a whole number under 2³².
_STRINGS, _LIST, _MAP, _TAG = (2, 3), 4, 5, 6
_LAST_SHORT_NUMBER = 26
_MOST_NUMBERED = 4096  # More than a roster has sites.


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


def parse(content: bytes) -> Any:
    """The plain values that `content` holds. Raises ValueError if it isn't CBOR as `encode` writes it."""
    read = functools.partial(cbor2.loads, content, semantic_decoders=_OtherTags(), allow_duplicate_keys=False)
    try:
        with contextlib.suppress(cbor2.CBORError):
            return read(strict_hashable_types=True)  # Most messages have only text for keys.
        _check_keys(content)
        return read()
    except (cbor2.CBORError, IndexError, RecursionError):
        raise ValueError("not CBOR") from None


def _check_keys(content: bytes, at: int = 0) -> int:
    """Where the item that starts `at` ends. Raises ValueError for a map whose keys could be chosen to collide.

    Python salts the hashes of text and bytes alone. The only other keys that we write are the numbers of sites.
    """
    kind, size = divmod(content[at], 32)
    at += 1
    if size > 27:
        raise ValueError("no definite length")
    if size > 23:
        start, at = at, at + 2 ** (size - 24)
        size = int.from_bytes(content[start:at])
    if kind in _STRINGS:
        return at + size
    for _ in range(size if kind in (_LIST, _MAP) else kind == _TAG):
        if kind == _MAP:
            if content[at] >> 5 not in _STRINGS and content[at] > _LAST_SHORT_NUMBER:
                raise ValueError("a key is neither text nor a small number")
            if content[at] <= _LAST_SHORT_NUMBER and size > _MOST_NUMBERED:
                raise ValueError("too many numbered keys")
            at = _check_keys(content, at)
        at = _check_keys(content, at)
    return at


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
