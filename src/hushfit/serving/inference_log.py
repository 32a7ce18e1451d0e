"""Who asked, when and how often. It holds no input, no answer and no hash of either."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any, NamedTuple

from hushfit.errors import InputError
from hushfit.serving.refusals import logger
from hushfit.system.home import writing_in_home
from hushfit.system.versioned import StoredFile, refuse_newer

FORMAT = 1
MOST_ENTRIES_A_KEY = 100_000
_TABLES = f"""
CREATE TABLE IF NOT EXISTS entries (id TEXT, key_id TEXT, time REAL, route TEXT, rows INTEGER, status INTEGER);
CREATE INDEX IF NOT EXISTS by_key ON entries (key_id, time);
PRAGMA user_version = {FORMAT};
"""


class InferenceEntry(NamedTuple):
    """One request in the log."""

    id: str
    key_id: str
    time: float
    route: str
    rows: int
    status: int


class InferenceLog:
    """The log of requests, in SQLite.

    Entries wait in memory for up to a second. One thread does all work on the file, in the order asked.
    """

    def __init__(self, days: float) -> None:
        self._seconds = days * 86400
        self._waiting: list[InferenceEntry] = []
        self._thread = ThreadPoolExecutor(1)
        with writing_in_home("serving") as folder:
            path = folder / "inference-log.db"
            path.touch(mode=0o600)
        stored = StoredFile(f"The inference log {path}", "Delete it.")
        try:
            self._database = sqlite3.connect(path, check_same_thread=False)
            refuse_newer(stored.name, self._database.execute("PRAGMA user_version").fetchone()[0], FORMAT)
            # Deleted entries are overwritten, and there is no write-ahead log to keep a copy.
            self._database.executescript("PRAGMA secure_delete = ON; PRAGMA journal_mode = DELETE;" + _TABLES)
        except sqlite3.OperationalError as error:
            raise InputError(f"Can't use the inference log {path}: {error}. Check the disk and its rights.") from None
        except sqlite3.DatabaseError:
            raise stored.damaged() from None

    def record(self, entry: InferenceEntry) -> None:
        if self._seconds:
            self._waiting.append(entry)

    async def read(self, key_id: str, limit: int, offset: int) -> list[dict[str, Any]]:
        """A key's entries, newest first."""
        query = "SELECT id, time, route, rows, status FROM entries WHERE key_id = ? AND time > ? "
        query += "ORDER BY time DESC LIMIT ? OFFSET ?"
        values = (key_id, time.time() - self._seconds, limit, offset)
        found = await self._after_writing(lambda: self._database.execute(query, values).fetchall())
        return [
            {"id": name, "time": datetime.fromtimestamp(at, UTC), "route": route, "rows": rows, "status": status}
            for name, at, route, rows, status in found
        ]

    async def erase(self, key_id: str, entry_id: str | None = None) -> int:
        query = "DELETE FROM entries WHERE key_id = ? AND id = coalesce(?, id)"
        return int(await self._after_writing(lambda: self._database.execute(query, (key_id, entry_id)).rowcount))

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._after_writing(self._prune)
        writer = asyncio.create_task(self._write_every_second())
        try:
            yield
        finally:
            writer.cancel()
            await self._after_writing(self._prune)
            self._thread.shutdown()
            self._database.close()

    async def _write_every_second(self) -> None:
        while True:
            for second in range(1, 61):
                await asyncio.sleep(1)
                try:
                    await asyncio.shield(self._after_writing(self._prune if second == 60 else lambda: None))
                except sqlite3.Error as error:
                    logger.error("Entries of the inference log were lost: %s", error)

    async def _after_writing(self, work: Callable[[], Any]) -> Any:
        entries = self._waiting
        self._waiting = []

        def transaction() -> Any:
            with self._database:
                self._database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)", entries)
                return work()

        return await asyncio.get_running_loop().run_in_executor(self._thread, transaction)

    def _prune(self) -> None:
        self._database.execute("DELETE FROM entries WHERE time <= ?", (time.time() - self._seconds,))
        ranked = "SELECT rowid AS row, row_number() OVER (PARTITION BY key_id ORDER BY time DESC) AS age FROM entries"
        self._database.execute(
            f"DELETE FROM entries WHERE rowid IN (SELECT row FROM ({ranked}) WHERE age > ?)", (MOST_ENTRIES_A_KEY,)
        )
