"""Where an approved table is, and telling without reading it whether it has changed."""

import os
from collections.abc import Hashable
from pathlib import Path

from hushfit.errors import InputError
from hushfit.io.sources.listing import Listing
from hushfit.io.sql_address import is_database
from hushfit.system.paths import expanded

_IN_A_FILE = ("sqlite", "duckdb")


def lasting_source(data: object) -> str:
    """A name by which another process, in another folder, finds the same table."""
    if is_database(data):
        return _lasting_url(data)
    if isinstance(data, str | os.PathLike):
        path = expanded(data).absolute()
        # A pipe can be read only once, and each process has its own descriptors.
        if not (path.parts[1:2] in (("dev",), ("proc",)) and "shm" not in path.parts) and not path.is_fifo():
            return str(path)
    raise InputError("A service reads its table again and again, so give a file, a folder, a glob or a database's URL.")


def _lasting_url(data: object) -> str:
    import sqlalchemy as sa

    try:
        url = data if isinstance(data, sa.URL) else sa.make_url(str(data).strip())
    except (sa.exc.ArgumentError, ValueError):
        return str(data)  # The reader says what is wrong with it, and quotes no password.
    if url.get_backend_name() in _IN_A_FILE and url.database and not url.database.startswith(("file:", ":")):
        return url.set(database=str(Path(url.database).absolute())).render_as_string(hide_password=False)
    return data if isinstance(data, str) else url.render_as_string(hide_password=False)


def source_version(source: str) -> Hashable:
    """What the file system says of a table's files. It is None for a database, and for files that aren't there."""
    if is_database(source):
        return None
    try:
        listing = Listing.of(Path(source))
        paths = [listing.root / name for name in listing.names()] if listing else [Path(source)]
        found = ((path, path.stat()) for path in paths)
        return tuple((path, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for path, each in found)
    except (OSError, InputError):
        return None
