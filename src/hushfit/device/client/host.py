"""What a device needs from the platform that it runs on."""

import contextlib
import json
from contextlib import AbstractContextManager
from typing import Any, Protocol

from hushfit.system.versioned import refuse_newer

FORMAT = 1


class Storage(Protocol):
    """Named files that only this app can read. Names are lower-case letters, digits and dashes."""

    def read(self, name: str) -> bytes | None:
        """The content, or None if there is no such file."""

    def write(self, name: str, content: bytes) -> None:
        """Replaces a file, whole or not at all. It has reached the disk when this returns."""

    def remove(self, name: str) -> None:
        """Removes a file, if it exists."""

    def names(self) -> list[str]:
        """The names of all files."""

    def lock(self) -> AbstractContextManager[Any]:
        """A block in which nobody else uses the storage. It is never nested, and never held over an `await`."""


class Transport(Protocol):
    """A platform's cryptography and network."""

    async def seal(self, public_key: bytes, info: bytes, plaintext: bytes) -> bytes:
        """The encapsulated key and the ciphertext, by HPKE's base mode in the suite of `messages.HPKE_SUITE`."""

    async def verify(self, public_key: bytes, signature: bytes, message: bytes) -> bool:
        """Whether an Ed25519 signature is good."""

    async def fetch(self, method: str, url: str, body: bytes | None, limit: int) -> tuple[int, bytes]:
        """A reply's status and body. It follows no redirect and keeps no cookie.

        It raises if there is no reply, or if the body is longer than `limit`.
        """


def save(storage: Storage, name: str, **content: Any) -> None:
    storage.write(name, json.dumps({"format": FORMAT, **content}, ensure_ascii=False, allow_nan=False).encode())


def load(storage: Storage, name: str, **kinds: Any) -> dict[str, Any] | None:
    """What `save` wrote, or None if it is absent, damaged, or lacks a value of each of these types."""
    document = None
    with contextlib.suppress(ValueError, RecursionError):
        document = json.loads(storage.read(name) or b"null")
    if not isinstance(document, dict):
        return None
    refuse_newer("This device's data", document.get("format"), FORMAT)
    whole = all(key in document and isinstance(document[key], kind) for key, kind in kinds.items())
    return document if document.pop("format", None) == FORMAT and whole else None


def named(storage: Storage, *prefixes: str) -> list[str]:
    return sorted(name for name in storage.names() if name.startswith(prefixes))
