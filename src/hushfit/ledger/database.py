"""Connecting to the ledger's database: its address, its transactions and its migrations."""

import contextlib
import functools
import os
import re
import secrets
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from hushfit.errors import HushfitError, InputError
from hushfit.ledger.loss import LedgerWatch, LostLedger
from hushfit.ledger.schema import REVISION, REVISION_TABLE, metadata
from hushfit.system.extras import require
from hushfit.system.home import LEDGER_FILE, home, home_path, ledger_may_exist, mark_if_unused
from hushfit.system.versioned import refuse_newer

LOCK_WAIT_SECONDS = 60
# Without these, a server that has gone silent would hold a run for many minutes.
_POSTGRESQL_TIMEOUTS = {"connect_timeout": "15", "keepalives_idle": "30", "tcp_user_timeout": "60000"}
_NO_RIGHT = "42501"
_POSTGRESQL_LOCK = int.from_bytes(b"hushfit")
_URL_HELP = "Use sqlite:////path/to/ledger.db or postgresql://user@host/database, or unset it."
_GLANCE_SECONDS = 2


class DamagedLedger(InputError):
    """The ledger's database can't be made sense of."""


class Database:
    """An SQL database whose schema is this release's, and which still holds all that this home has seen in it."""

    def __init__(self) -> None:
        self._url = _configured_url()
        self._is_sqlite = self._url.get_backend_name() == "sqlite"
        self._watch = LedgerWatch(self._url)
        self._watch.check_file()
        mark_if_unused()
        if self._is_sqlite:
            _create_private_file(self._url)
        try:
            self._engine = _engine(self._url.set(database=str(self._watch.file)) if self._is_sqlite else self._url)
        except (ImportError, ValueError, sa.exc.ArgumentError):
            raise InputError(
                f"HUSHFIT_LEDGER has a bad option, or needs a missing driver ({self._url.drivername}). {_URL_HELP}"
            ) from None
        self._migrate()
        self._witness()

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[sa.Connection]:
        """A transaction. A reader sees one consistent state. A writer excludes other writers, and is durable."""
        self._watch.check_file()
        seen = self._watch.recall()
        with self._transaction(write=write) as connection:
            if write:
                self._watch.check(connection, seen)
            yield connection
        if write:
            self._witness()

    def started_afresh(self) -> str | None:
        """When this home last went on without what the ledger had lost."""
        seen = self._watch.recall()
        return seen.started_afresh if seen else None

    def _witness(self) -> None:
        # What was committed stands, even if the ledger is out of reach a moment later.
        with contextlib.suppress(HushfitError):
            seen = self._watch.recall()
            with self._transaction(write=False) as connection:
                self._watch.note(connection, seen)

    @contextlib.contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sa.Connection]:
        committing = False
        try:
            with self._engine.connect() as connection:
                for statement in self._opening_statements(write):
                    connection.exec_driver_sql(statement).close()
                yield connection
                committing = write
                connection.commit()
        except sa.exc.DBAPIError as error:
            is_damaged = getattr(error.orig, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
            raise (DamagedLedger if is_damaged else InputError)(self._explain(error, committing)) from None
        except (UnicodeDecodeError, sa.exc.NoResultFound):  # A damaged schema's own text, or a damaged index.
            raise DamagedLedger("The ledger is damaged. Restore it from a backup.") from None

    def _opening_statements(self, write: bool) -> list[str]:
        if self._is_sqlite:
            return [
                f"PRAGMA busy_timeout = {LOCK_WAIT_SECONDS * 1000}",
                "PRAGMA foreign_keys = ON",
                "PRAGMA synchronous = EXTRA",
                "PRAGMA fullfsync = ON",
                "BEGIN IMMEDIATE" if write else "BEGIN",
            ]
        # Hashes cover every digit of a number, whatever the server prints by default.
        exact = "SET LOCAL extra_float_digits = 3"
        if not write:
            return ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", exact]
        return [
            # A stricter level would fix the snapshot before the lock is won, and so miss the last holder's charge.
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
            exact,
            "SET LOCAL synchronous_commit = on",
            # A client that vanishes with the lock mustn't stop the whole team.
            f"SET LOCAL idle_in_transaction_session_timeout = '{LOCK_WAIT_SECONDS}s'",
            f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'",
            f"SELECT pg_advisory_xact_lock({_POSTGRESQL_LOCK})",
        ]

    def _explain(self, error: sa.exc.DBAPIError, committing: bool) -> str:
        cause = str(error.orig).partition("\n")[0]
        if self._is_sqlite:
            return (
                f"Can't use the ledger {self._url.database}: {cause}. Check its rights, the disk, and whether another "
                "program holds it. If it is damaged, restore a backup. Without one, see `hushfit budget start-afresh`."
            )
        # An unescaped @ spills the rest of a password into the host, which the driver's message then quotes.
        if "@" in (self._url.host or ""):
            return "Can't use the ledger: HUSHFIT_LEDGER holds a second @. In a password, write it as %40."
        if error.connection_invalidated and committing:
            return (
                "The connection to the ledger was lost while committing, so whether the change was recorded is "
                "unknown. Nothing was released. See `hushfit budget log` before trying again: a recorded charge stays."
            )
        if error.connection_invalidated:
            return "The connection to the ledger was lost before this step was recorded. Check the server, and retry."
        if getattr(error.orig, "sqlstate", None) == _NO_RIGHT:
            return (
                f"Your database role lacks a right: {cause}. Nothing was changed. Only the ledger's administrator can "
                "set it up, upgrade it, or fix the cap or unit of a budget that has none yet "
                "(see docs/guides/budgets.md)."
            )
        return f"Can't use the PostgreSQL ledger: {cause}. Check HUSHFIT_LEDGER and the server."

    def _migrate(self) -> None:
        seen = self._watch.recall()
        with self._transaction(write=False) as connection:
            is_current = _is_current(connection)
            self._watch.check(connection, seen)
        if is_current:
            return
        with self._transaction(write=True) as connection:
            if not sa.inspect(connection).has_table(REVISION_TABLE):
                _create_tables(connection)
            elif not _is_current(connection):
                upgrade(connection)


@functools.lru_cache(maxsize=8)  # An engine keeps its compiled statements, and a job opens the ledger several times.
def _engine(url: sa.URL) -> sa.Engine:
    # No pool: a connection is never carried across a fork, or left to go stale during a long run.
    return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)


def upgrade(connection: sa.Connection, revision: str = REVISION) -> None:
    """Runs the migrations up to `revision`."""
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "hushfit.ledger:migrations")
    command.upgrade(settings, revision)


def _create_tables(connection: sa.Connection) -> None:
    """Builds a new ledger as the migrations would, without the time that Alembic takes to load."""
    # A table that is already there is a ledger's that has lost its version, or another program's. Both must fail.
    metadata.create_all(connection, checkfirst=False)
    version = sa.Column("version_num", sa.String(32), primary_key=True)
    revisions = sa.Table(REVISION_TABLE, sa.MetaData(), version)
    revisions.create(connection)
    connection.execute(revisions.insert().values(version_num=REVISION))


def start_afresh() -> Path | None:
    """Goes on with whatever a lost ledger still holds. A file of no use is kept under the name that this returns."""
    watch = LedgerWatch(_configured_url())
    kept = None
    try:
        Database().close()
    except (LostLedger, DamagedLedger) as error:
        is_unusable = not isinstance(error, LostLedger) or error.is_unusable
    else:
        raise InputError("The ledger has lost nothing that this home has seen in it, so nothing was changed.")
    try:
        if is_unusable:
            if watch.file is None:
                raise InputError(
                    "What is left of the ledger can't be used. Have its administrator restore the database, or create "
                    "an empty one, and then repeat this command."
                )
            kept = watch.file.rename(watch.file.with_name(f"{watch.file.name}.damaged-{secrets.token_hex(4)}"))
        watch.forget()
    except OSError as error:
        raise InputError(f"Can't change {error.filename}: {error.strerror}. Check its rights and the disk.") from None
    Database().close()
    return kept


def _is_current(connection: sa.Connection) -> bool:
    if not sa.inspect(connection).has_table(REVISION_TABLE):
        return False
    revision = connection.scalar(sa.select(sa.table(REVISION_TABLE, sa.column("version_num"))))
    if not (isinstance(revision, str) and re.fullmatch("(?!0000)[0-9]{4}", revision)):
        raise DamagedLedger("The ledger's version is damaged. Restore the ledger from a backup.")
    refuse_newer("This ledger", revision, REVISION)
    return revision == REVISION


def may_exist() -> bool:
    """Whether there may be a ledger. Unlike `ledger_may_exist`, it raises if the home is closed to this user."""
    return ledger_may_exist() or (home_path() / LEDGER_FILE).exists()


def is_yet_to_be_made() -> bool:
    """Whether the ledger is an SQLite file that its folder lacks. A folder out of reach may be an unmounted share."""
    url = _configured_url()
    if url.get_backend_name() != "sqlite" or not url.database:
        return False
    try:
        LedgerWatch(url).check_file()
    except LostLedger:
        return False
    path = Path(url.database)
    return os.access(path.parent, os.X_OK) and not os.path.lexists(path)


@contextlib.contextmanager
def glance(*, even_if_lost: bool = False, patient: bool = False) -> Iterator[sa.Connection]:
    """A connection for reading that creates, migrates and records nothing.

    It soon gives up, with `InputError` or `LostLedger`. A `patient` one waits for a lock as long as a job would.
    """
    url = _configured_url()
    seconds = LOCK_WAIT_SECONDS if patient else _GLANCE_SECONDS
    milliseconds = seconds * 1000
    watch = LedgerWatch(url)
    try:
        watch.check_file()
        seen = watch.recall()
        if url.get_backend_name() == "sqlite":
            # Opened read-only, SQLite couldn't undo a killed writer's journal, and so would refuse to read at all.
            address = f"{Path(url.database or '').absolute().as_uri()}?mode=rw"
            engine = sa.create_engine(
                "sqlite://", creator=lambda: sqlite3.connect(address, seconds, uri=True), poolclass=sa.NullPool
            )
            opening = "BEGIN"
        else:
            waits = {"connect_timeout": str(_GLANCE_SECONDS), "tcp_user_timeout": str(milliseconds)}
            engine = sa.create_engine(url if patient else url.update_query_dict(waits), poolclass=sa.NullPool)
            opening = f"SET LOCAL statement_timeout = {milliseconds}"
        with engine.connect() as connection:
            connection.exec_driver_sql(opening).close()
            if not even_if_lost:
                watch.check(connection, seen)
            yield connection
    except (sa.exc.SQLAlchemyError, ImportError, ValueError, LookupError, TypeError):
        # The driver's message may quote a password.
        raise InputError("The ledger is out of reach, busy or damaged. Try `hushfit budget list` to see why.") from None


def _configured_url() -> sa.URL:
    address = os.environ.get("HUSHFIT_LEDGER")
    if not address:
        return sa.URL.create("sqlite", database=str(home() / LEDGER_FILE))
    try:
        url = sa.make_url(address)
    except (ValueError, sa.exc.ArgumentError):
        # The address isn't quoted, since it may hold a password.
        raise InputError(f"HUSHFIT_LEDGER isn't an SQLAlchemy URL. {_URL_HELP}") from None
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise InputError(f"HUSHFIT_LEDGER must name an SQLite or PostgreSQL database. {_URL_HELP}")
    if url.drivername in ("postgresql", "postgresql+psycopg"):
        require("A PostgreSQL ledger", "psycopg")
        # With autocommit, the writers' lock would end with the statement that took it.
        url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_TIMEOUTS, **url.query})
        return url.difference_update_query(["autocommit"])
    return url


def _create_private_file(url: sa.URL) -> None:
    """Creates an SQLite ledger for its owner alone, where SQLite would make it readable by everyone.

    SQLite's rollback journal takes the file's permissions.
    """
    if not url.database or url.database == ":memory:" or url.query or url.host:
        raise InputError(f"An SQLite ledger must be a plain file, so that it remembers what was spent. {_URL_HELP}")
    try:
        with contextlib.suppress(FileExistsError):
            Path(url.database).touch(mode=0o600, exist_ok=False)
    except OSError as error:
        raise InputError(f"Can't create the ledger {url.database}: {error.strerror}. Check its folder.") from None
