"""Run folders, which appear whole or not at all and never replace anything."""

import contextlib
import fcntl
import os
import secrets
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from hushfit.errors import InputError

RELEASE, INTERNAL = "release", "internal"
FAILED = "FAILED.txt"  # In the internal folder of a run whose audit contradicts its label.


class Destination:
    """A claim on the place where a run will go, taken before the run is charged.

    Files are written to a hidden folder beside it, which is then renamed. That folder is locked, so a second
    process with the same destination is refused at once, and one left by a killed process is cleared.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._target = self.path.resolve()
        self._draft = self._target.parent / f".{self._target.name}.partial"
        self._published = False

    def check(self) -> None:
        try:
            taken = self._target.exists() and (not self._target.is_dir() or any(self._target.iterdir()))
        except OSError as error:
            raise self._unwritable(error) from None
        if taken or self._target == Path.cwd() or os.path.ismount(self._target):
            raise InputError(f"{self.path} already exists, and a run never overwrites anything. Choose a new folder.")

    def __enter__(self) -> Self:
        self.check()
        with contextlib.ExitStack() as cleanup:
            try:
                self._draft.mkdir(parents=True, exist_ok=True)
                lock = os.open(self._draft, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                cleanup.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have renamed or removed the folder between our opening and our locking it.
                if not (self._draft.exists() and os.path.samestat(os.fstat(lock), self._draft.stat())):
                    raise BlockingIOError
            except BlockingIOError:
                raise InputError(f"Another run is being written to {self.path}. Choose a new --out.") from None
            except OSError as error:
                raise self._unwritable(error) from None
            cleanup.callback(self._discard)
            self.check()
            for leftover in self._draft.iterdir():
                shutil.rmtree(leftover)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def publish(self, release: Mapping[str, bytes], internal: Mapping[str, bytes]) -> Path:
        """Writes the run and returns where it is: beside the destination, if something took that meanwhile."""
        try:
            for name, files, mode in ((RELEASE, release, 0o777), (INTERNAL, internal, 0o700)):
                folder = self._draft / name
                folder.mkdir(mode)
                for file_name, content in files.items():
                    (folder / file_name).write_bytes(content)
                    _sync(folder / file_name)
                _sync(folder)
            _sync(self._draft)
            try:
                self._draft.rename(self._target)
            except OSError:
                self.path = self._draft.rename(f"{self._target}-{secrets.token_hex(3)}")
            self._published = True
            _sync(self._target.parent)
        except OSError as error:
            raise self._unwritable(error) from None
        return self.path

    def _discard(self) -> None:
        if not self._published:
            shutil.rmtree(self._draft, ignore_errors=True)

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(f"Can't write a run to {self.path}: {error.strerror}. Choose another --out, or free space.")


def find_release(path: str | os.PathLike[str]) -> Path:
    """The release folder of a run, given either of the two."""
    folder = Path(path).expanduser()
    for candidate in (folder / RELEASE, folder):
        if (candidate / "label.json").is_file():
            return candidate
    raise InputError(f"{folder} is not a run: it has no {RELEASE}/label.json. Give the folder that --out named.")


def check_new_file(path: Path) -> None:
    if os.path.lexists(path.expanduser()):
        raise InputError(f"{path} already exists, and Hushfit never overwrites it. Choose another name.")


def create_file(path: Path, content: bytes) -> None:
    check_new_file(path)
    replace_file(path, content)


def replace_file(path: Path, content: bytes) -> None:
    """Writes a file for its owner alone. A crash leaves the old file or the new one."""
    path = path.expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as draft:
            try:
                draft.write(content)
                draft.flush()
                os.fsync(draft.fileno())
                Path(draft.name).replace(path)
            finally:
                Path(draft.name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Choose another place, or free space.") from None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
