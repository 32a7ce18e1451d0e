"""What a device needs from the platform that it runs on."""

import contextlib
import json
from contextlib import AbstractContextManager
from typing import Any, Protocol

from hushfit.errors import PeerError
from hushfit.system.versioned import refuse_newer

FORMAT = 1


class Storage(Protocol):
    """Named files that only this app can read. Names are lower-case letters, digits and dashes."""

    def read(self, name: str) -> bytes | None:
        """Reads a file.

        Args:
            name: Its name.

        Returns:
            Its content, or None if there is no such file. Any other failure must raise.
        """

    def write(self, name: str, content: bytes) -> None:
        """Replaces a file, whole or not at all. Changes must reach the disk in order, and before any request.

        Args:
            name: Its name.
            content: Its new content.
        """

    def remove(self, name: str) -> None:
        """Removes a file, if it exists.

        Args:
            name: Its name.
        """

    def names(self) -> list[str]:
        """Lists the files.

        Returns:
            Their names, in any order.
        """

    def lock(self) -> AbstractContextManager[Any]:
        """Keeps other threads and processes out of the storage.

        Returns:
            A context manager. It is never nested, and never held over an `await`.
        """


class UntrustedCertificate(PeerError):
    """A server answered with a certificate that the transport doesn't trust, which waiting won't mend."""


class Transport(Protocol):
    """A platform's cryptography and network."""

    async def seal(self, public_key: bytes, info: bytes, plaintext: bytes) -> bytes:
        """Encrypts by HPKE's base mode, with X25519, HKDF-SHA256, AES-128-GCM and no associated data.

        Args:
            public_key: The recipient's 32 bytes.
            info: What the message is bound to.
            plaintext: The message.

        Returns:
            The encapsulated key, and then the ciphertext.
        """

    async def verify(self, public_key: bytes, signature: bytes, message: bytes) -> bool:
        """Checks an Ed25519 signature.

        Args:
            public_key: The signer's 32 bytes.
            signature: The signature.
            message: What it is said to sign.

        Returns:
            Whether it is good.
        """

    async def fetch(self, method: str, url: str, body: bytes | None, limit: int) -> tuple[int, bytes]:
        """Makes one request. It must follow no redirect and keep no cookie, and raise if there is no reply.

        Args:
            method: "GET" or "POST".
            url: An address under one of the task's aggregators.
            body: What to post.
            limit: The most bytes to read. It must raise if the reply is longer.

        Returns:
            The reply's status and body.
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
