"""How often each person has been scored, for each model and partner. The side whose rows are at risk keeps count."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.multiparty.psi import IdRules, keys_of
from hushfit.system.files import replace_file
from hushfit.system.home import writing_in_home
from hushfit.system.keys import secret
from hushfit.system.locks import locked
from hushfit.system.versioned import StoredFile
from hushfit.system.wire import Array, Message, encode, parse

MOST_SCORES = 3
_REMEDY = "Restore it from a backup. Deleting it lets the partner score these people anew."


class ScoreCounts(Message):
    """The sorted, keyed hashes of the IDs that were scored, and each one's count.

    `seal` is a keyed hash of both, so it fails if either is damaged or the home's key has changed.
    """

    format: Literal[1] = 1
    marks: Array
    counts: Array
    seal: bytes

    @classmethod
    def of(cls, marks: np.ndarray, counts: np.ndarray, key: bytes) -> "ScoreCounts":
        marks, counts = marks.astype("<u8"), counts.astype("<u4")
        seal = hashlib.blake2b(marks.tobytes() + counts.tobytes(), key=key, person=b"seal").digest()
        return cls(marks=marks, counts=counts, seal=seal)

    @classmethod
    def read(cls, path: Path, key: bytes) -> "ScoreCounts":
        if not path.exists():
            return cls.of(np.zeros(0), np.zeros(0), key)
        stored = StoredFile(f"The count of scores {path}", _REMEDY, "made with this home's keys/scoring.key")
        found = stored.read(path, parse, cls)
        is_sound = (found.marks.dtype, found.counts.dtype, found.marks.ndim) == (np.uint64, np.uint32, 1)
        if not is_sound or found.marks.shape != found.counts.shape:
            raise stored.damaged()
        if found.seal != cls.of(found.marks, found.counts, key).seal:
            raise stored.damaged()
        return found


def limit_of(most: int | None, receives: bool) -> int:
    """The limit that --most-scores sets."""
    if most is None:
        return MOST_SCORES
    if receives:
        raise InputError("--most-scores belongs to the sender, whose rows are at risk. Leave it out on this side.")
    if isinstance(most, bool) or not isinstance(most, int | np.integer) or not 0 < most < 2**31:
        raise InputError("--most-scores is a whole number, 1 or more.")
    return most


def admit(ids: pl.Series, rules: IdRules, model: str, partner: str, most: int) -> np.ndarray:
    """Which of these people have been scored fewer than `most` times. Their counts have risen on disk when it returns.

    A person is counted under their ID as `rules` read it, which outlasts a new spelling, and as plain text, which
    outlasts new rules. Who is admitted depends only on earlier meetings with this partner, and on no other cell.
    """
    name = hashlib.sha256(f"{model}\n{partner}".encode()).hexdigest()[:32]
    key = hashlib.blake2b(name.encode(), key=secret("scoring")).digest()
    agreed = keys_of([ids], rules)
    spellings = [agreed, keys_of([ids], IdRules()).fill_null(agreed)]
    own = np.stack([_marks(each.to_list(), key) for each in spellings[: 1 if agreed.equals(spellings[1]) else 2]])
    with writing_in_home("scoring") as folder, locked(folder):
        path = folder / f"{name}.cbor"
        earlier = ScoreCounts.read(path, key)
        marks, places = np.unique(np.append(earlier.marks, own), return_inverse=True)
        counts = np.zeros(len(marks), np.uint32)
        counts[places[: len(earlier.marks)]] = earlier.counts
        places = places[len(earlier.marks) :].reshape(own.shape)
        so_far = counts[places].max(axis=0)
        admitted = so_far < most
        for row in places:
            np.maximum.at(counts, row, so_far + admitted)
        replace_file(path, encode(ScoreCounts.of(marks, counts, key)))
    return np.asarray(admitted)


def _marks(keys: Sequence[str], key: bytes) -> np.ndarray:
    digests = (hashlib.blake2b(each.encode(), key=key, digest_size=8).digest() for each in keys)
    return np.frombuffer(b"".join(digests), "<u8")
