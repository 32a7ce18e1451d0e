"""A device's storage as a folder."""

import contextlib
import os
import re
import stat
import threading
from collections.abc import Iterator
from pathlib import Path

from hushfit.errors import InputError
from hushfit.system.files import replace_file, sync
from hushfit.system.home import unwritable
from hushfit.system.locks import locked
from hushfit.system.paths import expanded

_NAME = re.compile(r"[a-z0-9-]+")
# The folder may hold other files too, which erasure must leave alone.
_SUFFIX = ".hushfit"


class FolderStorage:
    """A folder that only its owner can read, made by the first write. Processes and threads may share it.

    Args:
        folder: The folder. Erasing unlinks files, so put it on an encrypted disk.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = expanded(folder).absolute()
        self._waiting = threading.local()

    def read(self, name: str) -> bytes | None:
        try:
            return self._path(name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"Can't read {self._folder}: {error.strerror}. Check its path and its rights.") from None

    def write(self, name: str, content: bytes) -> None:
        with self._changing():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            if stat.S_IMODE(self._folder.stat().st_mode) & 0o077 and not any(self._folder.iterdir()):
                self._folder.chmod(0o700)
        self._take_lock()
        replace_file(self._path(name), content)

    def remove(self, name: str) -> None:
        with self._changing(), contextlib.suppress(FileNotFoundError):
            self._path(name).unlink()
            sync(self._folder)

    def names(self) -> list[str]:
        if not self._folder.is_dir():
            return []
        with self._changing():
            names = os.listdir(self._folder)  # noqa: PTH208 (Paths would take ten times as long.)
        return list(filter(_NAME.fullmatch, (name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX))))

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            # Nothing is stored before consent, so there may be no folder to lock. Then the first write locks it.
            self._waiting.stack = held
            try:
                if self._folder.is_dir():
                    self._take_lock()
                yield
            finally:
                self._waiting.stack = None

    def _take_lock(self) -> None:
        if (held := getattr(self._waiting, "stack", None)) is not None:
            self._waiting.stack = None
            with self._changing():
                held.enter_context(locked(self._folder))
                for left in self._folder.glob(".hushfit-*.partial"):  # A killed write may have left a record's copy.
                    left.unlink()

    def _path(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise ValueError("A stored file's name is lower-case letters, digits and dashes.")
        return self._folder / (name + _SUFFIX)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise unwritable(self._folder, error) from None
