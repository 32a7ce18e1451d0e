"""A sample of keyed row hashes from one view of a table, and the test of whether another table holds those rows."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import scipy  # It loads `special` on first use, which most of the ledger's commands never reach.

from hushfit.ledger.damage import in_ledger
from hushfit.ledger.people.tally import Hashes, Tally

FORMAT = 1
MAX_SAMPLE = 2048
MIN_HITS = 4
# A match is certain if chance gives as many hits less often than this, even were it likelier by the margin.
SIGNIFICANCE = 1e-6
# Short of that, IDs are worth a question. A table has too many views of its rows to ask about each.
SUSPICION = 1e-3
ROWS_MARGIN = 1.5
IDS_MARGIN = 1.1
# A table with no twins may still meet a few in another.
LEAST_RATE = 2**-10
# With so large a share in common, a copy can't be ruled out even where chance would explain it.
DOUBTFUL_ROWS = 0.9
DOUBTFUL_IDS = 0.25
WHOLE_SHARE = 0.98


class OverlapLevel(IntEnum):
    """How many of a table's people a sketch holds. A doubtful match would look the same for strangers."""

    NONE = 0
    DOUBTFUL = 1
    SOME = 2
    WHOLE = 3


@dataclass(frozen=True)
class View:
    """An ordered choice of columns, and three ways to find them again in another table.

    `names` are keyed hashes, and `ranks` count from the most varied column. A "serial unit" runs 1, 2, 3 or so.
    A "copy" is one hash of all rows together. Where rows repeat, a "numbered" view has them with their row key.
    """

    kind: Literal["whole", "narrow", "numbered", "copy", "unit", "serial unit"]
    names: list[str]
    positions: list[int]
    ranks: list[int]
    table_width: int

    @property
    def is_of_rows(self) -> bool:
        return self.kind not in ("unit", "serial unit")


@dataclass(frozen=True, eq=False)
class Sketch:
    """A bottom-k sketch: the smallest row hashes in one view.

    Its length and `duplicate_rate` are powers of two, so neither is exact.
    """

    view: View
    duplicate_rate: float
    sample: Hashes

    @classmethod
    def of(cls, view: View, rows: Tally) -> Self:
        if view.kind == "copy":
            return cls(view, LEAST_RATE, digest_of_copy(rows.total))
        # A repeated ID is one person again, and says nothing about chance.
        rate = rough_rate(rows.twin_share if view.is_of_rows else 0.0)
        return cls(view, rate, rows.smallest[: sample_size(rows.distinct, MAX_SAMPLE)].copy())

    @classmethod
    def from_bytes(cls, content: bytes, digest: str) -> Self:
        header, sample = read_stored(content, digest, FORMAT)
        sketch = cls(View(**header["view"]), header["duplicate_rate"], np.frombuffer(sample, dtype="<u8"))
        vars(sketch)["digest"] = digest  # It has just been checked.
        return sketch

    def to_bytes(self) -> bytes:
        header = {"format": FORMAT, "view": asdict(self.view), "duplicate_rate": self.duplicate_rate}
        return json.dumps(header).encode() + b"\n" + self.sample.astype("<u8").tobytes()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def hits(self, found: Hashes) -> int:
        """How many of these different, sorted hashes are in the sample, or 0 if they are too few to mean anything."""
        least = min(MIN_HITS, len(self.sample))
        if len(found) < least:
            return 0
        hits = int(np.count_nonzero(found.take(np.searchsorted(found, self.sample), mode="clip") == self.sample))
        return hits if hits >= least else 0

    def overlap(self, hits: int, other: Tally, density: float) -> OverlapLevel:
        """Whether more of the smaller table's rows or IDs are in the larger than chance explains, given some `hits`.

        The sample is every hash up to its last, so below that both tables are known in full. `density` is the
        chance that a stranger is in the `other` table, as its columns suggest.
        """
        theirs = other.up_to(int(self.sample[-1]))
        compared = min(theirs, len(self.sample))
        expected = len(self.sample) * density
        if self.view.is_of_rows:
            is_much_shared = hits >= DOUBTFUL_ROWS * compared
            expected = ROWS_MARGIN * max(expected, self._expected_from_twins(other.twin_share, theirs, is_much_shared))
        elif self.view.kind == "serial unit" or density >= DOUBTFUL_IDS:
            # Where IDs leave few gaps, those that are shared may as well be another register's.
            return OverlapLevel.DOUBTFUL
        else:
            is_much_shared = hits >= DOUBTFUL_IDS * compared
            expected *= IDS_MARGIN
        by_chance = scipy.special.bdtrc(hits - 1, compared, min(1.0, expected / compared))
        if by_chance < SIGNIFICANCE:
            return OverlapLevel.WHOLE if hits >= WHOLE_SHARE * theirs else OverlapLevel.SOME
        is_suspect = by_chance < SUSPICION and not self.view.is_of_rows
        return OverlapLevel.DOUBTFUL if is_much_shared or is_suspect else OverlapLevel.NONE

    def has_the_same_numbers_as(self, other: "Sketch") -> bool:
        """Whether most IDs of the smaller table are in the larger."""
        last = min(self.sample[-1], other.sample[-1])
        compared = min(np.count_nonzero(each.sample <= last) for each in (self, other))
        return bool(len(np.intersect1d(self.sample, other.sample, assume_unique=True)) > compared / 2)

    def _expected_from_twins(self, rate: float, theirs: int, is_much_shared: bool) -> float:
        """The hits to expect from strangers, by Good and Turing's estimate.

        A stranger's row is in a table about as often as its own rows have a twin.
        """
        in_ours = theirs * self.duplicate_rate
        in_theirs = len(self.sample) * max(rate, LEAST_RATE)
        if is_much_shared:  # One of the two may be the other with its rows repeated.
            return math.sqrt(in_ours * in_theirs)
        # The larger table has met more twins, and so knows better.
        return in_theirs if theirs > len(self.sample) else in_ours


def digest_of_copy(total: int) -> Hashes:
    """The one hash of a "copy". The bare total of its rows' hashes could be solved for the number of each kind."""
    return np.frombuffer(hashlib.sha256(total.to_bytes(8)).digest()[:8], dtype="<u8")


def sample_size(count: int, most: int) -> int:
    """A sample's size: a power of two, and at most half, as a nearly complete one would give the count away."""
    return min(most, 1 << max(0, count.bit_length() - 2))


def rough_rate(rate: float) -> float:
    """A rate rounded up to a power of two."""
    return 2.0 ** math.ceil(math.log2(max(rate, LEAST_RATE)))


def read_stored(content: bytes, digest: str, known_format: int) -> tuple[dict[str, Any], bytes]:
    """A stored sample's header, and the rest."""
    stored = in_ledger("A sketch")
    if hashlib.sha256(content).hexdigest() != digest:
        raise stored.damaged()
    line, _, sample = content.partition(b"\n")
    header = json.loads(line)
    stored.check_version(header["format"], known_format)
    return header, sample
