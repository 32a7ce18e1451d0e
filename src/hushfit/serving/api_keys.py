"""API keys. Each is a file that holds its hash and is read for every request, so changes need no restart."""

import hashlib
import hmac
import json
import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt

from hushfit.errors import InputError
from hushfit.system.files import create_file
from hushfit.system.home import home_path, unwritable, writing_in_home
from hushfit.system.versioned import StoredFile

SCOPES = ("predict", "stats", "chat")
_FOLDER = ("serving", "api-keys")
_TOKEN = re.compile(r"hushfit_([0-9a-f]{12})_[0-9a-f]{64}")


class ApiKey(BaseModel, frozen=True):
    """An API key as it is stored.

    `rate_limit` of None means the server's. The secret has 256 random bits, so a quick hash is enough.
    """

    format: Literal[1]
    id: str
    name: str
    scopes: tuple[str, ...]
    rate_limit: PositiveInt | None
    created: str
    sha256: str


class ApiKeys:
    """The folder of API keys."""

    def __init__(self) -> None:
        self._folder = home_path().joinpath(*_FOLDER)

    def create(self, name: str = "", scopes: Iterable[str] = ("predict",), rate_limit: int | None = None) -> str:
        """Makes a key and returns its token, which is stored nowhere."""
        wanted = set(scopes)
        if not wanted or not wanted <= set(SCOPES):
            raise InputError(f"A key's scopes are one or more of {', '.join(SCOPES)}.")
        if rate_limit is not None and rate_limit < 1:
            raise InputError("--rate-limit is a number of rows a minute, and at least 1.")
        if len(name) > 100 or not name.isprintable():
            raise InputError("A key's name has at most 100 printable characters.")
        key_id = secrets.token_hex(6)
        token = f"hushfit_{key_id}_{secrets.token_hex(32)}"
        key = ApiKey(
            format=1,
            id=key_id,
            name=name,
            scopes=tuple(scope for scope in SCOPES if scope in wanted),
            rate_limit=rate_limit,
            created=datetime.now(UTC).isoformat(timespec="microseconds"),
            sha256=_digest(token),
        )
        with writing_in_home(*_FOLDER):
            create_file(self._path(key_id), key.model_dump_json(indent=2).encode() + b"\n")
        return token

    def all(self) -> list[ApiKey]:
        """The keys, oldest first."""
        keys = map(_read, self._files())
        return sorted(keys, key=lambda key: (datetime.fromisoformat(key.created), key.id))

    def revoke(self, key_id: str) -> None:
        if key_id not in (path.stem for path in self._files()):
            raise InputError("No API key has that ID. `hushfit api-key list` shows them.")
        try:
            self._path(key_id).unlink()
        except OSError as error:
            refusal = unwritable(self._folder, error)
            raise InputError(f"The key was not revoked, and still works. {refusal}") from None

    def find(self, token: str) -> ApiKey | None:
        if not (parts := _TOKEN.fullmatch(token)):
            return None
        try:
            key = _read(self._path(parts[1]))
        except (FileNotFoundError, InputError):
            return None
        return key if hmac.compare_digest(key.sha256, _digest(token)) else None

    def _files(self) -> list[Path]:
        try:
            return [path for path in self._folder.iterdir() if path.suffix == ".json"]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise InputError(f"Can't read {self._folder}: {error.strerror}. Check its rights and the disk.") from None

    def _path(self, key_id: str) -> Path:
        return self._folder / f"{key_id}.json"


def _read(path: Path) -> ApiKey:
    return StoredFile(f"The API key {path}", "Revoke it.").read(path.read_bytes(), json.loads, ApiKey)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
