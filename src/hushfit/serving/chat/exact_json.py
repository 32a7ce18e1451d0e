"""A request's JSON, read and written so that its numbers keep their spelling."""

import json
from dataclasses import dataclass
from typing import Any, NoReturn


@dataclass(frozen=True)
class Number:
    """A number as it was written. A float would round 12345678901234567.89, and make infinity of 1e400."""

    text: str


@dataclass(eq=False)
class String:
    """A string that may still be changed before it is written. If it came from a number, it stays one until then."""

    text: str
    unless_changed: Number | None = None


def loads(data: bytes) -> Any:
    """Raises ValueError unless `data` is JSON in UTF-8."""
    return json.loads(data.decode(), parse_int=Number, parse_float=Number, parse_constant=_not_json)


def dumps(value: Any) -> bytes:
    # A lone surrogate can come only from an escape, and goes back as one.
    return _written(value).encode(errors="backslashreplace")


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_written(key)}:{_written(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_written, value)) + "]"
    if isinstance(value, String):
        value = value.unless_changed if value.unless_changed and value.unless_changed.text == value.text else value.text
    return value.text if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


def _not_json(word: str) -> NoReturn:
    raise ValueError("JSON has no NaN or Infinity.")
