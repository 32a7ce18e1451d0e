"""How often each person has been scored for each partner. The side whose rows are at risk keeps count.

All models share one count, since each has a grid of its own and several bands of a person say more than one.
"""

import hashlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.io.cells import category_keys
from hushfit.io.text import fold_name
from hushfit.multiparty.psi import IdRules, keys_of
from hushfit.system.files import replace_file
from hushfit.system.home import writing_in_home
from hushfit.system.keys import secret
from hushfit.system.locks import locked
from hushfit.system.versioned import StoredFile
from hushfit.system.wire import Array, Message, encode, parse

MOST_SCORES = 3
_DAYS_KEPT = 365
_REMEDY = "Restore it from a backup. Deleting it lets the partner score these people anew."


class IdReading(Message):
    """A column that has served as the ID, under its folded name, and the rules that it was read by."""

    column: str
    rules: IdRules


class ScoreCounts(Message):
    """One partner's counts. `entries` has three rows: keyed hashes of IDs, their counts, and the day each count began.

    `seal` is a keyed hash of the rest, so it fails if that is damaged or the home's key has changed.
    """

    format: Literal[1] = 1
    readings: tuple[IdReading, ...]
    entries: Array
    seal: bytes

    @classmethod
    def of(cls, readings: Iterable[IdReading], entries: np.ndarray, key: bytes) -> Self:
        readings, entries = tuple(readings), np.ascontiguousarray(entries, "<u8")
        content = b"".join(map(encode, readings)) + entries.tobytes()
        return cls(readings=readings, entries=entries, seal=hashlib.blake2b(content, key=key, person=b"seal").digest())

    @classmethod
    def read(cls, path: Path, key: bytes) -> Self:
        """The counts that haven't lapsed."""
        if not path.exists():
            return cls.of((), np.zeros((3, 0)), key)
        stored = StoredFile(f"The count of scores {path}", _REMEDY, "made with this home's keys/scoring.key")
        found = stored.read(path, parse, cls)
        entries = found.entries
        if (entries.dtype, entries.shape[:-1]) != (np.uint64, (3,)):
            raise stored.damaged()
        if found.seal != cls.of(found.readings, entries, key).seal:
            raise stored.damaged()
        return cls.of(found.readings, entries[:, entries[2] + _DAYS_KEPT > _today()], key)


def limit_of(most: int | None, receives: bool) -> int:
    """The limit that --most-scores sets."""
    if most is None:
        return MOST_SCORES
    if receives:
        raise InputError("--most-scores belongs to the sender, whose rows are at risk. Leave it out on this side.")
    if isinstance(most, bool) or not isinstance(most, int | np.integer) or not 0 < most < 2**31:
        raise InputError("--most-scores is a whole number, 1 or more.")
    return most


def admit(cells: pl.DataFrame, column: str, rules: IdRules, partner: str, most: int) -> np.ndarray:
    """Which of these people have been scored fewer than `most` times in their current year.

    Their counts have risen on disk when it returns. Who is admitted depends only on IDs, and on earlier meetings with
    this partner.
    """
    with writing_in_home("scoring") as folder, locked(folder):
        path = folder / f"{hashlib.sha256(partner.encode()).hexdigest()[:32]}.cbor"
        key = _key_of(path)
        earlier = ScoreCounts.read(path, key)
        reading = IdReading(column=fold_name(column), rules=rules)
        readings = [*earlier.readings, *([] if reading in earlier.readings else [reading])]
        own = _marks(cells, column, readings, key)
        known = earlier.entries.shape[1]
        marks, places = np.unique(np.append(earlier.entries[0], own), return_inverse=True)
        entries = np.zeros((3, len(marks)), np.uint64)
        entries[:, places[:known]] = earlier.entries
        entries[0] = marks
        places = places[known:].reshape(own.shape)
        so_far = entries[1, places].max(axis=0)
        admitted = so_far < most
        # The year runs from the first score. From the last, someone who is scored regularly would never start anew.
        since = np.where(so_far > 0, entries[2, places].max(axis=0), _today())
        for row in places[:, admitted]:
            np.maximum.at(entries[1], row, so_far[admitted] + 1)
            np.maximum.at(entries[2], row, since[admitted])
        replace_file(path, encode(ScoreCounts.of(readings, entries[:, entries[1] > 0], key)))
    return np.asarray(admitted)


def forget(cells: pl.DataFrame, column: str) -> list[str]:
    """Removes these people from every partner's counts. It returns a note for each file that can't be changed."""
    notes = []
    with writing_in_home("scoring") as folder, locked(folder):
        for path in sorted(folder.glob("*.cbor")):
            try:
                counts = ScoreCounts.read(path, key := _key_of(path))
                stays = ~np.isin(counts.entries[0], _marks(cells, column, counts.readings, key))
                replace_file(path, encode(ScoreCounts.of(counts.readings, counts.entries[:, stays], key)))
            except (InputError, OSError) as error:
                notes.append(f"Keyed hashes of their IDs may stay in {path}. {error}")
    return notes


def _marks(cells: pl.DataFrame, column: str, readings: Iterable[IdReading], key: bytes) -> np.ndarray:
    """A row of keyed hashes for each way in which these people may have been counted.

    The ledger's reading of an ID outlasts new rules, the rules outlast a new spelling, and an earlier ID column that
    the table still has outlasts a change of column.
    """
    named = {fold_name(name): name for name in cells.columns} | {fold_name(column): column}
    spellings = [category_keys(cells[column])]
    for reading in readings:
        ids = cells[named.get(reading.column, column)]
        # Without the length in front, most IDs are the same text by both readings, and are hashed once.
        for keys in category_keys(ids), keys_of([ids], reading.rules).str.replace("^[0-9]+:", ""):
            if not any(map((filled := keys.fill_null(spellings[0])).equals, spellings)):
                spellings.append(filled)
    texts = (each.encode() for keys in spellings for each in keys.to_list())
    digests = b"".join(hashlib.blake2b(each, key=key, digest_size=8).digest() for each in texts)
    return np.frombuffer(digests, "<u8").reshape(len(spellings), -1)


def _key_of(path: Path) -> bytes:
    return hashlib.blake2b(path.stem.encode(), key=secret("scoring")).digest()


def _today() -> int:
    return int(time.time() // 86_400)
