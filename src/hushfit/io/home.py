"""The folder that holds the ledger and the keys."""

import os
from pathlib import Path

import platformdirs

from hushfit.errors import InputError

LEDGER_FILE = "ledger.db"


def home_path() -> Path:
    """Where the home folder is, or would be."""
    folder = os.environ.get("HUSHFIT_HOME") or platformdirs.user_data_dir("hushfit", appauthor=False)
    return Path(folder).expanduser().absolute()


def ledger_may_exist() -> bool:
    return bool(os.environ.get("HUSHFIT_LEDGER")) or os.access(home_path() / LEDGER_FILE, os.F_OK)


def home() -> Path:
    """$HUSHFIT_HOME, or the user's data folder. It is made on first use, for its owner alone."""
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
