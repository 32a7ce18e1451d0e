"""Applying one function to all the text in plain strings, JSON and identifiers."""

import functools
import json
import re
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

_ESCAPE = re.compile(r"\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|\\[nrt]")


class Masker:
    """Serves one request or one reply. `hide` takes a text, and returns it without personal details."""

    def __init__(self, hide: Callable[[str], str]) -> None:
        self.plain = functools.cache(hide)
        self._aliases: dict[str, str] = {}

    def text(self, text: str) -> str:
        """Text that may be JSON, whose escapes would hide a match and whose syntax a mask would break."""
        try:
            value = from_json(text, cache_strings=False) if text.lstrip().startswith(("{", "[")) else None
        except ValueError:
            value = None
        if value is not None:
            # Written afresh even if nothing was masked, since parsing skips the first of two equal keys.
            return json.dumps(self.value(value), ensure_ascii=False)
        as_written, as_meant = self.plain(text), self.plain(_unescaped(text))
        return as_written if as_meant in (_unescaped(as_written), _unescaped(text)) else as_meant

    def value(self, value: Any, key: str = "") -> Any:
        """Any JSON value: keys, strings and numbers."""
        if isinstance(value, dict):
            return {self.identifier(name): self.value(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [self.value(each, key) for each in value]
        if value is None or isinstance(value, bool):
            return value
        # A key such as "phone" is the context that some matches need.
        alone, lead = self.text(str(value)), f"{key[:40].replace('_', ' ')}: "
        in_context = self.plain(lead + alone) if key else alone
        masked = in_context.removeprefix(lead) if in_context.startswith(lead) else alone
        return value if masked == str(value) else masked

    def identifier(self, name: str) -> str:
        """A mask isn't a valid name, and two names mustn't become one."""
        spaced = name.replace("_", " ")
        return name if self.text(name) == name and self.plain(spaced) == spaced else self.alias(name)

    def alias(self, name: str) -> str:
        return self._aliases.setdefault(name, f"masked_{len(self._aliases) + 1}")


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
