"""Keyed hashes by which an erased person's rows are known again, and the test of each row against them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter

from hushfit.errors import InputError
from hushfit.io.cells import category_keys
from hushfit.io.table import Table, fold_name
from hushfit.ledger.damage import refusing_damaged
from hushfit.ledger.hashing import Hasher, factorise
from hushfit.ledger.identities import row_identities
from hushfit.ledger.sketch import Hashes

FORMAT = 1
LEAVE_OUTS = 8
# A row that more people than this share points to none of them, and blocking it would cut a whole group out.
MAX_TWINS = 20
# A view speaks against a row's own ID only if it told this share of this many rows apart.
NEARLY_ALL, ENOUGH_ROWS = 0.99, 100

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class View:
    """Some cells of a row: the named columns, or with `by="width"` all cells of any table with that many columns.

    With `unless`, it applies only to tables that lack that ID column.
    """

    by: Literal["name", "width"]
    columns: tuple[str, ...]
    unless: str | None = None


_VIEW, _WORDS = TypeAdapter(View), TypeAdapter(list[Annotated[int, Field(ge=0, lt=2**64, strict=True)]])


@dataclass(frozen=True)
class Marks:
    """All that is stored of a request's people. Without the sketch key it tells only the columns and the counts.

    `identity_sum` is what their rows added to the digest of a table with this `header`.
    """

    key_id: str
    hashes: dict[View, list[int]]
    header: list[str]
    identity_sum: list[int]

    def to_json(self) -> str:
        views = [{**asdict(view), "hashes": hashes} for view, hashes in self.hashes.items()]
        return json.dumps({"format": FORMAT, **vars(self), "hashes": views})

    @classmethod
    @refusing_damaged("An erasure request")
    def from_json(cls, text: str) -> Self:
        stored = json.loads(text)
        if stored["format"] != FORMAT:
            raise InputError("A newer release of Hushfit wrote an erasure request in this ledger. Upgrade Hushfit.")
        hashes = {_VIEW.validate_python(view): _WORDS.validate_python(view["hashes"]) for view in stored["hashes"]}
        return cls(stored["key_id"], hashes, stored["header"], _WORDS.validate_python(stored["identity_sum"]))


class HashedRows:
    """A table's rows under the sketch key. A column is hashed only when some view needs it."""

    def __init__(self, table: Table) -> None:
        self._table, self._hasher = table, Hasher(b"erasure")
        self.key_id = self._hasher.texts(["key"]).tobytes()[:8].hex()
        self._names = {column: _bare_name(column) for column in table.cells.columns}
        self._columns = {name: column for column, name in reversed(self._names.items())}
        self._hashed: dict[str, tuple[Hashes, NDArray[np.unsignedinteger]]] = {}
        self.header = sorted(self._names.values())

    def matching(self, requests: Iterable[Marks]) -> Mask:
        """The rows that any request covers. Each answer depends on that row, the header and `requests` alone."""
        wanted: dict[View, list[int]] = defaultdict(list)
        for marks in requests:
            for view, hashes in marks.hashes.items():
                wanted[view] += hashes
        found = np.zeros(self._table.cells.height, dtype=bool)
        for view, hashes in wanted.items():
            for columns in self._counterparts(view):
                found |= np.isin(self._rows(columns, view.by), np.array(hashes, dtype=np.uint64))
        return found

    def marks(self, id_column: str, erased: Mask) -> tuple[Marks, int]:
        """The marks of the `erased` rows, and how many of those rows can be known by their ID alone."""
        id_name = self._names[id_column]
        hashes = {View("name", (id_name,)): self._rows([id_column], "name")[erased]}
        known = np.zeros(np.count_nonzero(erased), dtype=bool)
        for by, columns, most_twins in self._choices(id_column):
            rows = self._rows(columns, by)
            _, codes, counts = np.unique(rows, return_inverse=True, return_counts=True)
            twins = np.bincount(codes[~erased], minlength=len(counts))[codes[erased]]
            is_telling = len(counts) >= max(NEARLY_ALL * len(rows), ENOUGH_ROWS)
            usable, sure = twins <= most_twins, (twins == 0) & is_telling
            names = tuple(self._names[column] for column in columns)
            hashes[View(by, names)] = rows[erased][sure]
            hashes[View(by, names, unless=id_name)] = rows[erased][usable & ~sure]
            known |= usable
        marks = Marks(
            key_id=self.key_id,
            hashes={view: np.unique(found).tolist() for view, found in hashes.items() if len(found)},
            header=self.header,
            identity_sum=row_identities(Table(self._table.cells.filter(erased))).sum(axis=0, dtype=np.uint64).tolist(),
        )
        return marks, int(np.count_nonzero(~known))

    def _choices(self, id_column: str) -> Iterator[tuple[Literal["name", "width"], list[str], int]]:
        """Views that outlive the loss of the ID: alone, with any one more column, or with names and the like."""
        rest = [column for column in self._names if self._names[column] != self._names[id_column]]
        if not rest:
            return
        yield "name", rest, MAX_TWINS
        yield "width", rest, 0
        people = len(self._values(id_column)[0])
        anonymous = [column for column in rest if 2 * len(self._values(column)[0]) <= people]
        if 1 < len(anonymous) < len(rest):
            yield "name", anonymous, 0
            yield "width", anonymous, 0
        for start in range(min(len(rest), LEAVE_OUTS) if len(rest) > 2 else 0):
            yield "name", [column for place, column in enumerate(rest) if place % LEAVE_OUTS != start], 0

    def _counterparts(self, view: View) -> list[list[str]]:
        if view.unless in self._columns:
            return []
        if view.by == "width":
            return [list(self._names)] if len(self._names) == len(view.columns) else []
        if len(view.columns) == 1:
            return [[column] for column, name in self._names.items() if name == view.columns[0]]
        if self._columns.keys() >= set(view.columns):
            return [[self._columns[name] for name in view.columns]]
        return []

    def _rows(self, columns: Sequence[str], by: str) -> Hashes:
        """64 bits for each row, whatever the order of the columns."""
        sums = np.zeros((self._table.cells.height, 2), dtype=np.uint64)
        for column in columns:
            values, codes = self._values(column)
            if by == "name":
                values = self._hasher.scramble(values ^ self._hasher.texts([f"column {self._names[column]}"]))
            sums += values.take(codes, axis=0)
        # The cipher hides the sums' linear structure: two views that differ by a column would show that cell's hash.
        return self._hasher.scramble(sums)[:, 0]

    def _values(self, column: str) -> tuple[Hashes, NDArray[np.unsignedinteger]]:
        if column not in self._hashed:
            values, codes = factorise(category_keys(self._table.cells[column]))
            self._hashed[column] = self._hasher.texts(values), codes
        return self._hashed[column]


def _bare_name(column: str) -> str:
    """The same for `patient_id`, `Patient ID` and `PatientID`."""
    folded = fold_name(column)
    return re.sub(r"[\W_]", "", folded) or folded
