"""A sample of keyed row hashes from one view of a table, and the test of whether another table holds those rows."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from hushfit.errors import InputError

Hashes = NDArray[np.uint64]

FORMAT = 1
MAX_SAMPLE = 2048
MIN_HITS = 4
# Unrelated tables may share this many rows with no duplicate to warn of it, as when both draw IDs from one range.
BASE_CHANCE = 0.02
# Past this share, tables are the same people however common their rows: a false match costs budget, a miss privacy.
ALWAYS_SAME = 0.9
WHOLE_SHARE = 0.98


class Overlap(IntEnum):
    """How many of a table's people a sketch holds."""

    NONE = 0
    SOME = 1
    WHOLE = 2


@dataclass(frozen=True)
class View:
    """An ordered choice of columns, and three ways to find them again in another table.

    `names` are keyed hashes, and `ranks` count from the most varied column. A "serial unit" runs 1, 2, 3 or so.
    """

    kind: Literal["whole", "narrow", "unit", "serial unit"]
    names: list[str]
    positions: list[int]
    ranks: list[int]
    table_width: int

    @property
    def is_of_rows(self) -> bool:
        return self.kind in ("whole", "narrow")


@dataclass(frozen=True, eq=False)
class Sketch:
    """The smallest hashes of a view. Its length and `duplicate_rate` are powers of two, so neither is exact."""

    view: View
    duplicate_rate: float
    sample: Hashes

    @classmethod
    def of(cls, view: View, hashes: Hashes) -> Self:
        distinct, counts = np.unique(hashes, return_counts=True)
        size = sample_size(len(distinct), MAX_SAMPLE)
        return cls(view, rough_rate(_duplicate_rate(view, counts)), distinct[:size].copy())

    @classmethod
    def from_bytes(cls, content: bytes, digest: str) -> Self:
        header, sample = read_stored(content, digest, FORMAT)
        return cls(View(**header["view"]), header["duplicate_rate"], np.frombuffer(sample, dtype="<u8"))

    def to_bytes(self) -> bytes:
        header = {"format": FORMAT, "view": asdict(self.view), "duplicate_rate": self.duplicate_rate}
        return json.dumps(header).encode() + b"\n" + self.sample.astype("<u8").tobytes()

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def overlap(self, hashes: Hashes) -> Overlap:
        """Whether more of the smaller table's rows are in the larger than chance explains.

        The sample is every hash up to its last, so below that both tables are known in full. A stranger's row is in a
        table about as often as that table's own rows have a twin in it (Good and Turing's estimate).
        """
        theirs = np.unique(hashes[hashes <= self.sample[-1]])
        hits = len(np.intersect1d(theirs, self.sample, assume_unique=True))
        if hits < min(MIN_HITS, len(self.sample)):
            return Overlap.NONE
        rate = self.duplicate_rate
        if len(theirs) > len(self.sample):
            rate = _duplicate_rate(self.view, np.unique(hashes, return_counts=True)[1])
        compared = min(len(theirs), len(self.sample))
        by_chance = compared * (BASE_CHANCE + 1.5 * rate)
        if hits < min(ALWAYS_SAME * compared, by_chance + 4 * math.sqrt(by_chance)):
            return Overlap.NONE
        return Overlap.WHOLE if hits >= WHOLE_SHARE * len(theirs) else Overlap.SOME


def sample_size(count: int, most: int) -> int:
    """A power of two, and at most half: the top of a nearly complete sample would give the count away."""
    return min(most, 1 << max(0, count.bit_length() - 2))


def rough_rate(rate: float) -> float:
    return 2.0 ** math.ceil(math.log2(max(rate, 2**-10)))


def read_stored(content: bytes, digest: str, known_format: int) -> tuple[dict[str, Any], bytes]:
    """A stored sample's header, and the rest."""
    if hashlib.sha256(content).hexdigest() != digest:
        raise InputError("A sketch in the ledger is damaged. Restore the ledger from a backup.")
    line, _, sample = content.partition(b"\n")
    header = json.loads(line)
    if header["format"] != known_format:
        raise InputError("A newer release of Hushfit wrote a sketch in this ledger. Upgrade Hushfit to use it.")
    return header, sample


def _duplicate_rate(view: View, counts: NDArray[np.intp]) -> float:
    """The share of rows that have a twin. A repeated ID is one person again, and says nothing about chance."""
    return float(counts[counts > 1].sum() / counts.sum()) if view.is_of_rows else 0.0
