"""Scoring with a model that both parties hold in the clear."""

import contextlib
import functools
import hashlib
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from hushfit.errors import InputError, ProtocolError
from hushfit.io.table import Table
from hushfit.io.text import fold_name
from hushfit.net.channel import Channel
from hushfit.runs.label import VerticalRecord
from hushfit.runs.predict import places_for
from hushfit.runs.run import Run
from hushfit.system.signing import own_key
from hushfit.table_model.encoding import Floats, look_up
from hushfit.table_model.schema import Schema
from hushfit.vertical.opening import swap_numbers
from hushfit.vertical.scoring.grid import (
    STEP_BITS,
    Grid,
    evenly_spread,
    guess_counts,
    public_grid,
    sureness,
    wrong_guesses,
)
from hushfit.vertical.scoring.terms import gives_away

_WIDTH = 32
_PEOPLE_TRIED = 20_000


class OpenedScorer:
    """One party's side of scoring with an opened model. A score is the bias plus each party's part."""

    def __init__(self, run: Run, table: Table, date_order: str | None, receives: bool) -> None:
        model = self._model = run.model
        if run.label.vertical is None:
            raise InputError("Joint scoring takes a model from `hushfit vertical`. For this one, use `predict`.")
        own = _own_columns(run.label.vertical, model.schema, table)
        self.schema = model.schema
        self.columns = tuple(column.name for column in own.columns)
        self.identity = hashlib.sha256(model.bias.tobytes() + model.effects.tobytes()).hexdigest()
        self._receives = receives
        self._terms = list(zip(model.terms, model.by_term(model.effects), strict=True))
        places = self._places = places_for(table, own, date_order)
        self._parts = np.zeros(len(places))
        for at, effects in enumerate(each for term, each in self._terms if term.column.name in self.columns):
            self._parts += look_up(effects, places[:, at])[:, 0]

    @contextlib.contextmanager
    def over(self, channel: Channel) -> Iterator[Self]:
        self._channel = channel
        yield self

    def grid(self) -> Grid:
        return self._grid

    @functools.cached_property
    def _grid(self) -> Grid:
        senders = [(term, each) for term, each in self._terms if (term.column.name in self.columns) != self._receives]
        effects = np.concatenate([np.zeros(0), *(each[:, 0] for _, each in senders)])
        return public_grid([term for term, _ in senders], effects)

    def check_own_rows(self) -> None:
        """Refuses a sender's table in which a band gives a cell away, as it can where the columns go together.

        It depends on the rows, so it belongs before the partner is met.
        """
        if not self._grid.edges:
            return
        terms = [term for term, _ in self._terms if term.column.name in self.columns]
        some = evenly_spread(len(self._parts), _PEOPLE_TRIED)
        is_wrong, bands = wrong_guesses(terms, self._places[some]), self._grid.bands_of(self._parts[some])
        wrong = np.array([is_wrong[bands == band].sum(axis=0) for band in range(bands.max() + 1)])
        is_sure = (sureness(np.bincount(bands)[:, None], wrong) >= 0).any(axis=0)
        if is_sure.any():
            name = np.repeat([term.column.name for term in terms], guess_counts(terms))[is_sure.argmax()]
            raise gives_away(f"this table's {str(name)!r}", "The partner wasn't met.")

    def scores(self, people: np.ndarray, grid: Grid | None) -> Floats | None:
        """The receiver's scores. The sender sends each person's band, or with no `grid` their whole part."""
        own = self._parts[people]
        if not self._receives:
            swap_numbers(self._channel, own if grid is None else grid.bands_of(own), 0)
            return None
        own = own + self._model.bias[0]
        theirs = swap_numbers(self._channel, np.zeros(0), len(own))
        if grid is None:
            return own + theirs
        if not np.isin(theirs, range(len(grid.values))).all():
            raise ProtocolError("The partner named a band that the grid lacks. Check that both run the same Hushfit.")
        return np.ldexp(np.rint(np.ldexp(own + np.take(grid.values, theirs.astype(int)), STEP_BITS)), -STEP_BITS)

    def addends(self, people: np.ndarray, grid: Grid | None, cut: float) -> tuple[np.ndarray, int]:
        """Words that add up with the partner's to each score less `cut`, scaled, and the bits that the sum needs."""
        reach = math.fsum(float(np.abs(each).max()) for _, each in self._terms) + 1
        own = self._parts[people]
        if self._receives:
            own = own + np.clip(float(self._model.bias[0]) - cut, -reach, reach)
        elif grid is not None:
            own = np.take(grid.values, grid.bands_of(own))
        scaled = np.ldexp(own, _WIDTH - 2 - math.frexp(reach)[1])
        return np.rint(scaled).astype(np.int64).view(np.uint64), _WIDTH


def _own_columns(record: VerticalRecord, schema: Schema, table: Table) -> Schema:
    """The columns that this side scores with: all of one party's, as in training.

    A receiver that could claim some of the sender's would see the rest alone.
    """
    present = set(map(fold_name, table.cells.columns))
    used = schema.features
    parties = [party for party in record.parties if party.public_key == own_key().hex] or record.parties
    halves = [tuple(each for each in used if each.name in party.columns) for party in parties]
    held = [half for half in halves if all(fold_name(each.name) in present for each in half)]
    if not held or sum(map(bool, held)) > 1:
        wanted = " or ".join(", ".join(repr(each.name) for each in half) for half in halves if half)
        raise InputError(f"The table must hold the columns of one party to the training: {wanted}.")
    return Schema(columns=max(held, key=len))
