"""Writing files that are whole and on disk before they get their name, and rescuing them from a full disk."""

import contextlib
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from hushfit.errors import InputError
from hushfit.system.home import home, unwritable
from hushfit.system.paths import expanded
from hushfit.system.posix import IS_POSIX

_OWN_FILES = "/proc/self/fd"
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1, 3)
# Chunks, or a function that writes to the open file.
Stream = Iterable[bytes] | Callable[[BinaryIO], None]


@contextlib.contextmanager
def staged_file(path: Path, content: Stream) -> Iterator[Path]:
    """A whole, private temporary file beside `path`, for the caller to rename or link.

    On Linux it has no name while it is written, so a kill leaves no copy.
    """
    staged = path.with_name(f".hushfit-{secrets.token_hex(6)}.partial")
    try:
        descriptor = _nameless_file(path.parent)
        if is_named := descriptor is None:
            descriptor = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            if callable(content):
                content(file)
            else:
                file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
            if not is_named:  # Only with a descriptor, which the absolute path overrides, does Python follow the link.
                os.link(f"{_OWN_FILES}/{descriptor}", staged, src_dir_fd=descriptor)
        yield staged
    finally:
        staged.unlink(missing_ok=True)


def _nameless_file(folder: Path) -> int | None:
    if hasattr(os, "O_TMPFILE") and Path(_OWN_FILES).is_dir():
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_WRONLY | os.O_TMPFILE, 0o600)
    return None


def sync(path: Path) -> None:
    """Flushes a file or a folder to disk. Windows flushes only a file, and only if it is open for writing."""
    if not IS_POSIX and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if IS_POSIX else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename(path: Path, target: Path) -> Path:
    """Gives a file the name of a file that it replaces, or a folder that of an empty one, or either a new name."""
    if not IS_POSIX:
        if path.is_dir():  # Windows replaces no folder.
            with contextlib.suppress(FileNotFoundError):
                target.rmdir()
        for pause in _PAUSES:  # It refuses while a reader or a virus scanner has either open.
            with contextlib.suppress(PermissionError):
                return path.replace(target)
            time.sleep(pause)
    return path.replace(target)


def check_new_file(path: Path) -> None:
    if os.path.lexists(expanded(path)):
        raise InputError(f"{path} already exists, and Hushfit never overwrites it. Choose another name.")


def create_file(path: Path, content: bytes | Stream) -> None:
    """Writes a new file for its owner alone, whole or not at all. It never replaces one."""
    check_new_file(path)
    _write(path, content, new=True)


def replace_file(path: Path, content: bytes | Stream) -> None:
    """Writes a file for its owner alone. A crash leaves the old file or the new one."""
    _write(path, content, new=False)


def _write(path: Path, content: bytes | Stream, *, new: bool) -> None:
    path = expanded(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged_file(path, [content] if isinstance(content, bytes) else content) as staged:
            if new:  # Claims the name, which something else may have taken during the writing.
                path.touch(0o600, exist_ok=False)
            rename(staged, path)
        sync(path.parent)
    except OSError as error:
        raise unwritable(path, error) from None


def rescue(write: Callable[[Path], None]) -> Path | None:
    """Has `write` fill a new private folder under the home, or else in $TMPDIR. None if neither has room."""
    for parent in (home, tempfile.gettempdir):
        with contextlib.suppress(OSError, InputError), contextlib.ExitStack() as undo:
            folder = Path(tempfile.mkdtemp(prefix="hushfit-rescued-", dir=parent()))
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            write(folder)
            undo.pop_all()
            return folder
    return None
