"""Run folders, which appear whole or not at all and never replace anything."""

import contextlib
import datetime
import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from hushfit.errors import InputError, VerificationError
from hushfit.system.files import rename, rescue, sync
from hushfit.system.locks import locked
from hushfit.system.paths import expanded
from hushfit.system.run_layout import FAILED, INTERNAL, LABEL, RELEASE, RESULT, SHARE_FILE, STATEMENT, WEIGHT_FILES
from hushfit.system.terminal import say

RESERVED_BYTES = 2**21  # More than a table's run usually takes.
_RESERVE = "reserve"


class Destination:
    """A claim on the place where a run will go, taken before the run is charged.

    Files are written to a hidden folder beside it, which is then renamed. That folder is locked, so a second
    process with the same destination is refused at once, and one left by a killed process is cleared. It holds
    some space until the run is written, so a full disk is met before the charge.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = expanded(path)
        self._target = self.path.resolve()
        self._staging = self._target.parent / f".{self._target.name}.partial"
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
                self._staging.mkdir(parents=True, exist_ok=True)
                if self._staging.resolve() != self._staging:  # Whatever it leads to would be cleared.
                    raise OSError(errno.ELOOP, f"{self._staging.name} beside it is a link")
                cleanup.enter_context(locked(self._staging, wait=False, stand_in=self._staging.with_suffix(".lock")))
                self._staging.mkdir(exist_ok=True)  # Where a stand-in is locked, the last holder may have taken it.
            except BlockingIOError:
                raise InputError(f"Another run is being written to {self.path}. Choose a new --out.") from None
            except OSError as error:
                raise self._unwritable(error) from None
            cleanup.callback(self._discard)
            self.check()
            try:
                for leftover in self._staging.iterdir():
                    shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
                # Random, since some file systems would compress zeros away.
                _write_files(self._staging, {_RESERVE: secrets.token_bytes(RESERVED_BYTES)})
            except OSError as error:
                raise self._unwritable(error) from None
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def publish(self, release: Mapping[str, bytes], internal: Mapping[str, bytes]) -> Path:
        halves = ((RELEASE, release), (INTERNAL, internal))
        files = {f"{half}/{name}": content for half, named in halves for name, content in named.items()}
        return self.publish_files(files, paid=True)

    def publish_files(self, files: Mapping[str, bytes], *, paid: bool = False) -> Path:
        """Writes the run and returns where it is: beside the destination, if something took that meanwhile.

        A run that was `paid` for can't be made again, so it goes to another disk if this one fails.
        """
        try:
            (self._staging / _RESERVE).unlink()
            _write_files(self._staging, files)
            try:
                rename(self._staging, self._target)
            except OSError:
                wanted = self.path
                self.path = rename(self._staging, Path(f"{self._target}-{secrets.token_hex(3)}"))
                say(f"Something else took {wanted} meanwhile, so the run is in {self.path}.")
        except OSError as error:
            shutil.rmtree(self._staging, ignore_errors=True)  # The other places may be on the same disk.
            if not (paid and (folder := rescue(lambda folder: _write_files(folder, files)))):
                raise self._unwritable(error) from None
            say(f"Can't write to {self.path}: {error.strerror}. The run is in {folder} instead. Move it from there.")
            self.path = folder
        self._published = True
        with contextlib.suppress(OSError):  # The run is in place, even if its parent can't be opened or synced.
            sync(self._target.parent)
        return self.path

    def _discard(self) -> None:
        if not self._published:
            shutil.rmtree(self._staging, ignore_errors=True)

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(f"Can't write a run to {self.path}: {error.strerror}. Choose another --out, or free space.")


def _write_files(root: Path, files: Mapping[str, bytes]) -> None:
    folders = sorted({folder for name in files for folder in Path(name).parents}, key=lambda each: each.parts)
    for folder in folders[1:]:
        (root / folder).mkdir(mode_of(folder.as_posix(), 0o777))
    for name, content in files.items():
        (root / name).touch(mode_of(name, 0o666), exist_ok=False)
        (root / name).write_bytes(content)
    day = day_of(files)
    for each in (*map(Path, files), *folders):
        backdate(root / each, day)
        sync(root / each)


def day_of(files: Mapping[str, bytes]) -> str:
    """The day that a run's label gives, or today if these files have no label."""
    try:
        started = json.loads(files[f"{RELEASE}/{LABEL}"])["started"]
        return datetime.datetime.fromisoformat(started).date().isoformat()
    except (KeyError, TypeError, ValueError, RecursionError):
        return datetime.datetime.now(datetime.UTC).date().isoformat()


def backdate(path: Path, day: str) -> None:
    """Dates a file or folder to the start of a day in UTC, so that a copy of it doesn't tell when a run ended."""
    # Some network disks refuse, which mustn't cost a paid run.
    with contextlib.suppress(OSError, ValueError):
        midnight = datetime.datetime.fromisoformat(day).replace(tzinfo=datetime.UTC).timestamp()
        os.utime(path, (midnight, midnight))


def mode_of(name: str, widest: int) -> int:
    """The permissions of a file or folder in a run. All but the release is for its owner alone."""
    return widest if name.partition("/")[0] == RELEASE else widest & 0o700


def find_release(path: str | os.PathLike[str]) -> Path:
    """The release folder of a run, given either of the two."""
    folder = expanded(path)
    # The outer folder comes first, or a good copy tucked inside a changed release would be checked in its place.
    for candidate in (folder, folder / RELEASE):
        if any(os.path.lexists(candidate / name) for name in (LABEL, *WEIGHT_FILES, STATEMENT)):
            return candidate
    if os.path.lexists(folder / SHARE_FILE):
        raise InputError(f"{folder} holds one side's share of a model, which only `hushfit vertical score` can use.")
    raise InputError(
        f"{folder} is not a run: it has no {RELEASE}/{LABEL}. Give the folder that --out named, or unseal it first."
    )


def find_result(path: str | os.PathLike[str]) -> Path | None:
    """The folder of a federation's statistics or evaluation, given it or the one around it. A run comes first."""
    try:
        folder = find_release(path)
    except InputError:
        return None
    is_run = any(os.path.lexists(folder / name) for name in (LABEL, *WEIGHT_FILES))
    return folder if os.path.lexists(folder / RESULT) and not is_run else None


def internal_beside(release: Path) -> Path:
    return release.resolve().parent / INTERNAL


def check_not_failed(release: Path) -> None:
    # The internal folder may be someone else's to open, and then says nothing.
    if os.access(mark := internal_beside(release) / FAILED, os.F_OK):
        raise failed_audit(mark)


def failed_audit(evidence: object) -> VerificationError:
    return VerificationError(f"This run failed its audit, so its label can't be trusted. See {evidence}.")


def walk(folder: Path) -> Iterator[str]:
    """The name of all that is under a folder, other than folders with something in them. Links aren't followed."""
    waiting = [folder]
    while waiting:
        path = waiting.pop()
        try:
            inside = path.is_dir() and (path == folder or not path.is_symlink()) and sorted(path.iterdir())
        except OSError as error:
            raise InputError(f"Can't list {str(path)!r}: {error.strerror}. Check its rights.") from None
        if inside:
            waiting += reversed(inside)
        elif path != folder:
            yield path.relative_to(folder).as_posix()
