"""How a command ends when it fails: what is said, the exit status, and what is kept."""

import contextlib
import errno
import functools
import io
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hushfit.cli.console import say
from hushfit.errors import HushfitError, InputError, VerificationError
from hushfit.option_names import running_a_command
from hushfit.system.files import create_file, rescue
from hushfit.system.interrupts import uninterrupted
from hushfit.system.paths import expanded
from hushfit.system.run_layout import RELEASE

_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# What torch, the loader, threads and C++ say in place of a MemoryError.
_NO_MEMORY = ("allocate memory", "out of memory", "failed to map segment", "can't start new thread", "bad_alloc")


@running_a_command()
def explain(error: BaseException) -> int:
    """Says what went wrong, and returns the exit status. Only our own errors are quoted: others may hold a cell."""
    if isinstance(error, HushfitError):
        say(f"Error: {error}")
        return error.exit_status
    if isinstance(error, BrokenPipeError):  # The reader has gone, as with `| head`.
        return 1
    if os.environ.get("HUSHFIT_DEBUG"):
        raise error
    if isinstance(error, OSError) and error.errno in _DISK_IS_FULL:
        say(f"Error: Can't write {error.filename or 'the output'}: {error.strerror}. Free space, or write elsewhere.")
        return InputError.exit_status
    if _is_lack_of_memory(error):
        say("Error: There isn't enough memory. Allow more, or use fewer rows or columns.")
        return InputError.exit_status
    say("".join(traceback.format_tb(error.__traceback__)))
    cause = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
    say(
        f"Hushfit failed with {type(error).__name__}{cause}. The error's own text is withheld, since it could "
        "quote your data. Set HUSHFIT_DEBUG=1 to see it."
    )
    return 1


def _is_lack_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError | ImportError | OSError):
        return any(words in str(error) for words in _NO_MEMORY)
    return isinstance(error, MemoryError)


def drop_unwritable_output() -> None:
    """Python flushes both streams as it exits, and a failure there would change the exit status to 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def keeping_answer(command: Callable[..., None]) -> Callable[..., None]:
    """For a command whose output is paid for. What standard output can't take goes to standard error and a file."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            with contextlib.redirect_stdout(answer := io.StringIO()):
                command(**arguments)
        finally:
            _print_or_keep(answer.getvalue())

    return run


@uninterrupted()
def _print_or_keep(answer: str) -> None:
    try:
        print(answer, end="", flush=True)
    except OSError as error:
        say(answer.rstrip())
        folder = rescue(lambda folder: create_file(folder / "answer.txt", answer.encode()))
        kept = f", and in {folder / 'answer.txt'}" if folder else ""
        raise InputError(f"Can't write the output: {error.strerror}. The answer is above{kept}.") from None


def telling_of_run(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that saves a run and then goes on. When it fails, its user must hear whether there is one."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        out = arguments["out"]
        was_there = _holds_run(out)
        try:
            command(**arguments)
            print(end="", flush=True)
        except BaseException as error:
            if _holds_run(out) and not was_there and not isinstance(error, VerificationError):
                say(f"The run is saved in {out}, so don't train it again. `hushfit audit` can finish its audit.")
            elif out and not _holds_run(out) and not isinstance(error, HushfitError):
                say(f"Stopped with no run in {out}. A charge, once made, stays: see `hushfit budget log`.")
            raise

    return run


def _holds_run(out: Path | None) -> bool:
    return out is not None and os.access(expanded(out) / RELEASE, os.F_OK)
