"""A job's scratch folder, which is its owner's alone and is removed however the job ends."""

import hashlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from hushfit.errors import InputError
from hushfit.system.paths import expanded

_PREFIX = "hushfit-scratch-"
_LOCK = "in-use"
_LONG_UNUSED = 7 * 86400
# Its input ends when this process does, even by a kill. It tries again, since a worker may still be writing.
_JANITOR = """
import os, shutil, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager sends it to all of a job's processes.
sys.stdin.read()
for pause in (0, 1, 10, 60):
    if os.path.exists(sys.argv[1]):
        time.sleep(pause)
        shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


def scratch_folder() -> AbstractContextManager[Path]:
    """A new folder under $HUSHFIT_SCRATCH, or else under the system's temporary folder."""
    parent = expanded(os.environ.get("HUSHFIT_SCRATCH") or tempfile.gettempdir()).absolute()
    return passing_folder(parent, _PREFIX, "Set HUSHFIT_SCRATCH to a folder with room.")


@contextmanager
def passing_folder(parent: Path, prefix: str, remedy: str) -> Iterator[Path]:
    """A new private folder under `parent`, which goes however the process ends."""
    with ExitStack() as cleanup:
        try:
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _sweep(parent, prefix)
            folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
            cleanup.callback(_remove, folder, _janitor_of(folder), os.getpid())
            cleanup.enter_context(FileLock(folder / _LOCK, thread_local=False))
            (folder / _mark()).touch(0o600)
        except OSError as error:
            raise InputError(f"Can't make a scratch folder in {parent}: {error.strerror}. {remedy}") from None
        yield folder


def _janitor_of(folder: Path) -> subprocess.Popen[bytes] | None:
    """A process that outlives this one to remove the folder. Where none can start, that is left to the next job."""
    try:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _JANITOR, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # Out of reach of Ctrl-C and of a closing terminal, on POSIX and on Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError:
        return None


def _remove(folder: Path, janitor: subprocess.Popen[bytes] | None, owner: int) -> None:
    if os.getpid() != owner:  # A forked child is ending, and its parent still works.
        return
    try:
        shutil.rmtree(folder, ignore_errors=True)
    finally:  # After a second Ctrl-C, the janitor finishes.
        if janitor and janitor.stdin:
            janitor.stdin.close()
            if not folder.exists():
                janitor.kill()
                janitor.wait()


def _mark() -> str:
    """The name of the file that says that a job on this machine took the folder's lock."""
    return f"locked-{hashlib.sha256(os.fsencode(socket.gethostname())).hexdigest()[:16]}"


def _sweep(parent: Path, prefix: str) -> None:
    """Removes the folders of jobs that a power cut ended.

    Some network file systems don't show one machine's locks to another, so a free lock proves nothing about another
    machine's folder until that has long been unused.
    """
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError):  # A job that still runs holds its lock, and another user's folder is closed.
            is_known = (folder / _mark()).exists() or time.time() - folder.stat().st_mtime > _LONG_UNUSED
            if is_known and not folder.is_symlink():
                FileLock(folder / _LOCK, blocking=False).acquire().lock.release()
                shutil.rmtree(folder)
