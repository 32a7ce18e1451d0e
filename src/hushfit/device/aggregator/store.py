"""What an aggregator keeps of one task, in SQLite. A transaction is on disk by the time that it ends."""

import contextlib
import enum
import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hushfit.device.calls import Verifier
from hushfit.errors import InputError
from hushfit.system.versioned import StoredFile

VERSION = 1
_CLEARING_SECONDS = 1.0


class Stage(enum.IntEnum):
    OPEN = 0
    CLOSING = 1  # No upload or withdrawal changes it any more.
    ANSWERED = 2


class Standing(enum.IntEnum):
    """Where a report of the current round stands. Only the leader has READY and PROPOSED ones."""

    HELD = 0
    READY = 1  # Both verifier shares are here.
    PROPOSED = 2
    COUNTED = 3
    WITHDRAWN = 4  # The other aggregator has yet to hear of it.


_IN_BATCH = f"IN ({Standing.PROPOSED}, {Standing.COUNTED})"
_REPORTS = "device, header, verifier, place FROM reports JOIN shares USING (place)"
_TABLES = f"""
CREATE TABLE task (one INTEGER PRIMARY KEY CHECK (one = 1), has_paid, in_batch);
INSERT INTO task VALUES (1, 0, 0);
CREATE TABLE models (serial INTEGER PRIMARY KEY, signed);
CREATE TABLE devices (device BLOB PRIMARY KEY, key_digest, is_withdrawn, spent) WITHOUT ROWID;
CREATE TABLE uploads (device BLOB, round INTEGER, digest, PRIMARY KEY (device, round)) WITHOUT ROWID;
CREATE TABLE rounds (number INTEGER PRIMARY KEY, stage, opened, seconds, uploads, heard_until, mark);
CREATE TABLE announcements (number INTEGER PRIMARY KEY, signed);
CREATE TABLE answers (number INTEGER PRIMARY KEY, answer);
-- The next three hold the current round alone. A change rewrites a whole row, so what is large is kept apart.
CREATE TABLE reports (place INTEGER PRIMARY KEY AUTOINCREMENT, device BLOB UNIQUE, standing INTEGER, header);
CREATE INDEX by_standing ON reports (standing);
CREATE TABLE shares (place INTEGER PRIMARY KEY, verifier, share);
CREATE TABLE offers (device BLOB PRIMARY KEY, header, verifier);
CREATE TRIGGER moved AFTER UPDATE OF standing ON reports BEGIN
    UPDATE task SET in_batch = in_batch + (new.standing {_IN_BATCH}) - (old.standing {_IN_BATCH});
END;
CREATE TRIGGER removed AFTER DELETE ON reports WHEN old.standing {_IN_BATCH} BEGIN
    UPDATE task SET in_batch = in_batch - 1;
END;
PRAGMA user_version = {VERSION};
"""


@dataclass(frozen=True)
class RoundRecord:
    """A round that the trainer has opened. `heard_until` is the leader's place in the helper's reports."""

    number: int
    stage: int
    opened: float
    seconds: float | None
    uploads: int | None
    heard_until: int
    mark: str | None


@dataclass(frozen=True, repr=False)
class Enrolled:
    key_digest: bytes
    is_withdrawn: bool
    spent: float


class Store:
    """One task's file. It is locked while it is open, so no second process can serve from it."""

    def __init__(self, path: Path) -> None:
        stored = StoredFile(f"The aggregator's store {path}", "Its task can't go on. Ask the maker for a new one.")
        path.touch(0o600)
        self._db = sqlite3.connect(path, isolation_level=None, timeout=0)
        # The write-ahead log keeps what was deleted until it is cleared, which the last process may not have done.
        self._clear_by = -math.inf
        try:
            for pragma in (
                "locking_mode = EXCLUSIVE",
                "journal_mode = WAL",
                "synchronous = FULL",
                "secure_delete = ON",
            ):
                self._db.execute(f"PRAGMA {pragma}")
            if not self._value("SELECT count(*) FROM sqlite_master"):
                self._db.executescript(f"BEGIN EXCLUSIVE; {_TABLES} COMMIT;")
            stored.check_version(self._value("PRAGMA user_version"), VERSION)
            with self.transaction():
                self.current()
        except BaseException as error:
            self._db.close()
            if not isinstance(error, sqlite3.Error):
                raise
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError("Another process is already aggregating this task. Stop it first.") from None
            if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise InputError(f"Can't use {path}: {error}. Check its rights and the disk.") from None
            raise stored.damaged() from None

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield
        if time.monotonic() >= self._clear_by:
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._clear_by = math.inf

    # The task

    def has_paid(self) -> bool:
        return bool(self._value("SELECT has_paid FROM task"))

    def note_paid(self) -> None:
        self._db.execute("UPDATE task SET has_paid = 1")

    def model(self) -> bytes | None:
        return self._bytes("SELECT signed FROM models")

    def keep_model(self, serial: int, signed: bytes) -> None:
        """Keeps a model unless a later one is here."""
        self._db.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (serial, signed))
        self._db.execute("DELETE FROM models WHERE serial < (SELECT max(serial) FROM models)")

    # Devices

    def enrolled(self, device: bytes) -> Enrolled | None:
        row = self._row("SELECT key_digest, is_withdrawn, spent FROM devices WHERE device = ?", device)
        return Enrolled(*row) if row else None

    def enrol(self, device: bytes, key_digest: bytes) -> None:
        self._db.execute(
            "INSERT INTO devices VALUES (?, ?, 0, 0) ON CONFLICT (device) DO UPDATE SET is_withdrawn = 0",
            (device, key_digest),
        )

    def withdraw(self, device: bytes) -> None:
        self._db.execute("UPDATE devices SET is_withdrawn = 1 WHERE device = ?", (device,))

    def upload_of(self, device: bytes, number: int) -> bytes | None:
        """The digest of the device's upload in a round."""
        return self._bytes("SELECT digest FROM uploads WHERE device = ? AND round = ?", device, number)

    def note_upload(self, device: bytes, number: int, digest: bytes, mu_squared: float) -> None:
        self._db.execute("INSERT INTO uploads VALUES (?, ?, ?)", (device, number, digest))
        self._db.execute("UPDATE devices SET spent = spent + ? WHERE device = ?", (mu_squared, device))

    # Rounds

    def round(self, number: int) -> RoundRecord | None:
        row = self._row("SELECT * FROM rounds WHERE number = ?", number)
        return RoundRecord(*row) if row else None

    def current(self) -> RoundRecord | None:
        """The one round that isn't answered yet."""
        row = self._row("SELECT * FROM rounds WHERE stage < ?", Stage.ANSWERED)
        return RoundRecord(*row) if row else None

    def marks(self) -> dict[int, str]:
        return dict(self._db.execute("SELECT number, mark FROM rounds WHERE mark IS NOT NULL"))

    def announcement(self, number: int) -> bytes | None:
        return self._bytes("SELECT signed FROM announcements WHERE number = ?", number)

    def open_round(self, number: int, signed: bytes, now: float) -> None:
        self._db.execute("INSERT INTO rounds VALUES (?, ?, ?, NULL, NULL, 0, NULL)", (number, Stage.OPEN, now))
        self._db.execute("INSERT INTO announcements VALUES (?, ?)", (number, signed))

    def set_closing_rule(self, number: int, seconds: float | None, uploads: int | None) -> None:
        self._db.execute(
            "UPDATE rounds SET seconds = ?, uploads = ? WHERE number = ? AND stage = ?",
            (seconds, uploads, number, Stage.OPEN),
        )

    def stop_uploads(self, number: int) -> None:
        self._db.execute(
            "UPDATE rounds SET stage = ? WHERE number = ? AND stage = ?", (Stage.CLOSING, number, Stage.OPEN)
        )

    def answer(self, number: int) -> bytes | None:
        return self._bytes("SELECT answer FROM answers WHERE number = ?", number)

    def keep_answer(self, number: int, answer: bytes, mark: str) -> None:
        """Keeps a round's only answer, and deletes every share of it."""
        self._db.execute("INSERT INTO answers VALUES (?, ?)", (number, answer))
        self._db.execute("UPDATE rounds SET stage = ?, mark = ? WHERE number = ?", (Stage.ANSWERED, mark, number))
        for table in ("reports", "shares", "offers"):
            self._db.execute(f"DELETE FROM {table}")
        self._clear_by = -math.inf

    # The current round's reports

    def add_report(self, verifier: Verifier, share: bytes) -> None:
        is_offered = self._row("SELECT 1 FROM offers WHERE device = ?", verifier.device)
        self._add(verifier, share, Standing.READY if is_offered else Standing.HELD)

    def drop_report(self, device: bytes, *, tell_peer: bool = False) -> None:
        """Takes a report out of the round for good. With `tell_peer`, it leaves word of that in the report's place."""
        if (place := self._value("SELECT place FROM reports WHERE device = ?", device)) is None:
            return
        for table in ("reports", "shares"):
            self._db.execute(f"DELETE FROM {table} WHERE place = ?", (place,))
        if tell_peer:
            self._add(Verifier(device=device, header=b"", share=b""), b"", Standing.WITHDRAWN)
        self._clear_by = min(self._clear_by, time.monotonic() + _CLEARING_SECONDS)

    def report_of(self, device: bytes) -> Verifier | None:
        return self._verifier(f"SELECT {_REPORTS} WHERE device = ?", device)

    def reports(self, standing: Standing, most: int) -> list[Verifier]:
        """The first reports that stand so, in their order of arrival."""
        query = f"SELECT {_REPORTS} WHERE standing = ? ORDER BY place LIMIT ?"
        return [_verifier(row) for row in self._db.execute(query, (standing, most))]

    def reports_after(self, place: int, most: int) -> tuple[list[Verifier], int]:
        """The next reports and withdrawals, and the place of the last."""
        query = f"SELECT {_REPORTS} WHERE place > ? ORDER BY place LIMIT ?"
        rows = self._db.execute(query, (place, most)).fetchall()
        return [_verifier(row) for row in rows], rows[-1][-1] if rows else place

    def move(self, device: bytes, old: Standing, new: Standing) -> None:
        self._db.execute("UPDATE reports SET standing = ? WHERE device = ? AND standing = ?", (new, device, old))

    def add_offers(self, number: int, offers: Sequence[Verifier], until: int) -> None:
        for offer in offers:
            self._db.execute("REPLACE INTO offers VALUES (?, ?, ?)", (offer.device, offer.header, offer.share))
            self.move(offer.device, Standing.HELD, Standing.READY)
        self._db.execute("UPDATE rounds SET heard_until = ? WHERE number = ?", (until, number))

    def offer_of(self, device: bytes) -> Verifier | None:
        return self._verifier("SELECT device, header, verifier FROM offers WHERE device = ?", device)

    def in_batch(self) -> int:
        """How many reports are counted, or proposed for counting."""
        return int(self._value("SELECT in_batch FROM task"))

    def counted_headers(self) -> Iterator[bytes]:
        # The plus keeps SQLite on the index of devices, so that it has nothing to sort.
        rows = self._db.execute("SELECT header FROM reports WHERE +standing = ? ORDER BY device", (Standing.COUNTED,))
        return (header for (header,) in rows)

    def counted_shares(self, at_once: int) -> Iterator[list[bytes]]:
        query = "SELECT share FROM reports JOIN shares USING (place) WHERE standing = ?"
        rows = self._db.execute(query, (Standing.COUNTED,))
        while some := rows.fetchmany(at_once):
            yield [share for (share,) in some]

    def _add(self, verifier: Verifier, share: bytes, standing: Standing) -> None:
        self._db.execute("INSERT INTO reports VALUES (NULL, ?, ?, ?)", (verifier.device, standing, verifier.header))
        self._db.execute("INSERT INTO shares VALUES (last_insert_rowid(), ?, ?)", (verifier.share, share))

    def _verifier(self, query: str, device: bytes) -> Verifier | None:
        row = self._row(query, device)
        return _verifier(row) if row else None

    def _bytes(self, query: str, *values: object) -> bytes | None:
        found: bytes | None = self._value(query, *values)
        return found

    def _row(self, query: str, *values: object) -> Any:
        return self._db.execute(query, values).fetchone()

    def _value(self, query: str, *values: object) -> Any:
        row = self._row(query, *values)
        return row[0] if row else None


def _verifier(row: Sequence[Any]) -> Verifier:
    return Verifier(device=row[0], header=row[1], share=row[2])
