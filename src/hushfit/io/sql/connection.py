"""A read-only connection to the database that a URL names."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import sqlalchemy as sa

from hushfit.errors import InputError
from hushfit.io.sql.failures import explained
from hushfit.system.extras import require
from hushfit.system.paths import expanded

_EXAMPLES = "Write it like postgresql://USER@HOST/DATABASE or sqlite:///FILE, and in Python as a str, not a Path."
_WAIT_SECONDS = 30
_OPENING = {
    "postgresql": (
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        # A cell's text must not depend on a server's or a role's settings.
        "SET LOCAL DateStyle = ISO",
        "SET LOCAL IntervalStyle = postgres",
        "SET LOCAL extra_float_digits = 3",
        "SET LOCAL standard_conforming_strings = on",
        # Plan for all of the rows, and give them in the same order each time.
        "SET LOCAL cursor_tuple_fraction = 1",
        "SET LOCAL synchronize_seqscans = off",
    ),
    "sqlite": ("PRAGMA query_only = ON", "BEGIN"),
}


@contextmanager
def snapshot(source: object) -> Iterator[sa.Connection]:
    """A connection in one transaction, which is never committed. In PostgreSQL and SQLite it sees one snapshot."""
    engine = _engine(_url(source))
    with explained():
        connection = engine.connect()
    try:
        with explained():
            for statement in _OPENING.get(engine.dialect.name, ()):
                connection.exec_driver_sql(statement)
        yield connection
    finally:
        connection.invalidate()  # Closing ends the transaction, and can't fail on a connection that is lost.
        connection.close()


def _url(source: object) -> sa.URL:
    try:
        url = source if isinstance(source, sa.URL) else sa.make_url(str(source).strip())
    except (ValueError, sa.exc.ArgumentError):
        raise InputError(
            f"The table's address is neither a file nor an SQLAlchemy URL. It isn't quoted, since it may hold a "
            f"password. {_EXAMPLES}"
        ) from None
    # The rest of such a password would be looked up as a host's name.
    if url.get_backend_name() != "sqlite" and "@" in "".join((url.host or "", url.database or "", *url.query)):
        raise InputError("The database's URL holds a second @. In a password, write it as %40.")
    return url


def _engine(url: sa.URL) -> sa.Engine:
    system = url.get_backend_name()
    if system == "sqlite":
        address = f"{_sqlite_file(url).as_uri()}?mode=ro"
        connect = partial(
            sqlite3.connect, address, _WAIT_SECONDS, uri=True, isolation_level=None, check_same_thread=False
        )
        return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)
    if system in ("postgresql", "postgres"):
        require("Reading from PostgreSQL", "psycopg")
        settings = {"connect_timeout": str(_WAIT_SECONDS), "application_name": "hushfit", **url.query}
        url = url.set(drivername="postgresql+psycopg", query=settings).difference_update_query(["autocommit"])
    try:
        with explained():
            return sa.create_engine(url, poolclass=sa.NullPool)
    except ImportError as error:
        raise InputError(f"SQLAlchemy needs the module {error.name!r} for this database. Install it.") from None


def _sqlite_file(url: sa.URL) -> Path:
    name = url.database or ""
    if name in ("", ":memory:") or url.host or url.username or url.password:
        raise InputError("An SQLite URL names a file: sqlite:///clinic.db here, or sqlite:////data/clinic.db in full.")
    path = expanded(unquote(name.removeprefix("file:")) if "uri" in url.query else name).absolute()
    if not os.path.isfile(path):  # noqa: PTH113 (`Path.is_file` raises in a closed folder)
        raise InputError(
            f"There is no SQLite file {str(path)!r}. After sqlite: three slashes start a relative path, and four an "
            "absolute one."
        )
    return path
