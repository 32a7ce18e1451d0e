"""The home folder, which holds the ledger and the keys, and its record of having used a ledger."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from hushfit.errors import InputError
from hushfit.system.lending import only_the_driver
from hushfit.system.paths import expanded

LEDGER_FILE = "ledger.db"
# Besides those under holdout/, the keys that are made only for a job that is charged.
JOB_KEYS = ("enclave", "federation")
_WITNESSES = "ledgers"
_MARK = "witnessing"


def home_path() -> Path:
    """Where the home folder is, or would be."""
    only_the_driver("use the home folder, its keys or the ledger")
    folder = os.environ.get("HUSHFIT_HOME") or platformdirs.user_data_dir("hushfit", appauthor=False)
    return expanded(folder).absolute()


def ledger_may_exist() -> bool:
    """Whether a ledger is configured or present, or this home has used one.

    A lost ledger counts, so that nobody takes it for one with nothing to say.
    """
    if os.environ.get("HUSHFIT_LEDGER"):
        return True
    own = (home_path() / LEDGER_FILE, witness_file(LEDGER_FILE))
    return any(os.access(path, os.F_OK) for path in own) or bool(unwitnessed_runs())


def witness_file(address: str) -> Path:
    """Where this home notes what it has seen of the ledger at `address`."""
    return home_path() / _WITNESSES / f"{hashlib.sha256(os.fsencode(address)).hexdigest()[:16]}.json"


def unwitnessed_runs() -> list[str] | None:
    """The runs whose keys lie in a home that predates ledger witnesses.

    It is None once the home has found their ledger, or if it is newer.
    """
    mark = home_path() / _WITNESSES / _MARK
    keys = home_path() / "keys"
    if os.access(mark, os.F_OK):
        return None
    try:
        runs = [path.stem for path in keys.glob("holdout/*.key")]
        if not runs and any((keys / f"{job}.key").exists() for job in JOB_KEYS):
            runs = [""]  # These keys name no run, and neither does the first entry of any budget.
    except OSError:
        runs = []
    # A racing first run makes the mark before its key.
    return None if os.access(mark, os.F_OK) else runs


def mark_if_unused() -> None:
    """Notes that an unused home keeps witnesses.

    Call it before a ledger or a run's key is made, so that a race or a crash at that point isn't taken for a loss.
    """
    if unwitnessed_runs() == [] and not is_own_ledger_blanked():
        with contextlib.suppress(InputError):
            mark_as_witnessing()


def is_own_ledger_blanked() -> bool:
    """Whether a home from before witnesses has sketched tables, and its own ledger is a file of no bytes."""
    try:
        is_blank = not (home_path() / LEDGER_FILE).stat().st_size
    except OSError:
        return False
    return is_blank and os.access(home_path() / "keys" / "sketch.key", os.F_OK) and unwitnessed_runs() is not None


def mark_as_witnessing() -> None:
    with writing_in_home(_WITNESSES) as folder:
        (folder / _MARK).touch(mode=0o600)


def home() -> Path:
    """The home folder: $HUSHFIT_HOME, or the user's data folder. It is made on first use, for its owner alone."""
    folder = home_path()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that already holds other things isn't ours to lock; what we put in it is private anyway.
        if not any(folder.iterdir()):
            folder.chmod(0o700)
    except OSError as error:
        raise InputError(
            f"Can't keep the ledger and keys in {folder}: {error.strerror}. Set HUSHFIT_HOME to a folder of your own."
        ) from None
    return folder


@contextlib.contextmanager
def writing_in_home(*names: str) -> Iterator[Path]:
    """A private folder under the home, made on first use. A failure to write within the block names the remedy."""
    folder = home()
    try:
        for name in names:
            folder /= name
            folder.mkdir(mode=0o700, exist_ok=True)
        yield folder
    except OSError as error:
        raise unwritable(Path(error.filename or folder), error) from None


def unwritable(path: Path, error: OSError) -> InputError:
    """The error for a failed write. Another home is no remedy, as it would lack the ledger and the keys."""
    remedy = "Choose another place, or free space."
    with contextlib.suppress(RuntimeError):  # A worker may not ask where the home is.
        if path.is_relative_to(home_path()):
            remedy = "Hushfit must write in its home folder, HUSHFIT_HOME. Check its rights and the disk."
    return InputError(f"Can't write {path}: {error.strerror}. {remedy}")
