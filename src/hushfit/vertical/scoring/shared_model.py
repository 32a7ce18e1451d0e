"""Scoring with a model whose weights stay in shares. Its grid is found, and the sender's part rounded, on shares."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Annotated, Self

import numpy as np
from pydantic import Field
from scipy.special import ndtri

from hushfit.errors import ProtocolError
from hushfit.io.table import Table
from hushfit.multiparty.messages import swap
from hushfit.multiparty.sharing import FRACTION_BITS, PRODUCT_LIMIT, Party, Shared, at_least, concatenate
from hushfit.multiparty.sharing.ring import dot, to_ring
from hushfit.net.channel import Channel
from hushfit.runs.predict import places_for
from hushfit.runs.revocation import check_not_revoked
from hushfit.system.terminal import say
from hushfit.system.wire import Array, Message
from hushfit.table_model.encoding import Floats, Term, terms_of
from hushfit.vertical.regression.descent import LEAD, OwnRows, shared_scores
from hushfit.vertical.regression.products import multiplier_by
from hushfit.vertical.release import ModelShare
from hushfit.vertical.scoring.grid import (
    MOST_EXCESS,
    NO_PART,
    STEP_BITS,
    Grid,
    MadeUpPeople,
    best_grid,
    evenly_spread,
    guess_counts,
    sureness,
    wide_bands,
    wrong_guesses,
)
from hushfit.vertical.scoring.terms import gives_away

_MADE_UP_PEOPLE = 4000
_PEOPLE_TRIED = 4000
_CANDIDATES = ndtri(np.arange(1, 16) / 16)
_PEOPLE_AT_ONCE = 1 << 14
_WIDTH = int(PRODUCT_LIMIT).bit_length() + FRACTION_BITS + 1


class SharedScorer:
    """One party's side of scoring with a model in shares. Only the result is opened, and to the receiver alone."""

    def __init__(
        self,
        share: ModelShare,
        table: Table,
        date_order: str | None,
        receives: bool,
        dealer: AbstractContextManager[Channel | None],
    ) -> None:
        check_not_revoked(share.run)
        self._share = share
        self._dealer = dealer
        self.schema = share.described
        self.identity = f"shares of {share.run}"
        self.columns = share.columns
        self._places = places_for(table, share.own_schema, date_order)
        self._rows = OwnRows(share.features.of(self._places), 0, None)
        self._receives = receives
        self._sender = 1 - share.number if receives else share.number
        self._terms = [term for term in terms_of(self.schema) if (term.column.name in self.columns) != receives]
        self._weights = Shared(share.weights, share.number)
        self._is_senders = np.repeat([0, 1], share.widths) == self._sender
        self._is_senders[sum(share.widths[:LEAD])] = False  # The intercept is nobody's cell.

    @contextlib.contextmanager
    def over(self, channel: Channel) -> Iterator[Self]:
        with self._dealer as dealer, Party(self._share.number, channel, dealer) as self._party:
            yield self

    def grid(self) -> Grid:
        if not self._is_senders.any():
            return NO_PART
        say("To round the scores, both sides learn a summary of the sender's weights. The run's ε covers it.")
        # The features follow from the noisy schema, but another machine's eigenvectors may have other signs.
        tables = swap_tables(self._party.peer, None if self._receives else self._share.tables)
        levels = [(len(term.shares),) for term in self._terms]
        if [each.shape[:-1] for each in tables] != levels or sum(e.shape[1] for e in tables) != self._is_senders.sum():
            raise ProtocolError("The partner's share isn't of the same model. Use the folders of one run.")
        return secret_grid(self._party, self._terms, tables, self._weights[self._is_senders])

    def scores(self, people: np.ndarray, grid: Grid | None) -> Floats | None:
        """The receiver's scores."""
        scores = self._sums(people, grid)
        return self._party.open_to(1 - self._sender, self._party.truncate(scores, STEP_BITS) if grid else scores)

    def addends(self, people: np.ndarray, grid: Grid | None, cut: float) -> tuple[np.ndarray, int]:
        """This party's shares of each score less `cut`, and the bits that their sum needs."""
        return (self._sums(people, grid) - np.clip(cut, -PRODUCT_LIMIT, PRODUCT_LIMIT)).words, _WIDTH

    def _sums(self, people: np.ndarray, grid: Grid | None) -> Shared:
        """Each person's score. With a `grid`, the sender's part is replaced by its band's value first."""
        party, share = self._party, self._share
        if grid is None:
            return shared_scores(party, self._rows[people], share.widths, self._weights, share.offset)
        apart = self._weights[:, None] * np.column_stack([self._is_senders, ~self._is_senders])
        parts = shared_scores(party, self._rows[people], share.widths, apart, 0)
        scores = parts[:, 1] + (share.offset + grid.values[0])
        if not grid.edges:
            return scores
        rises = to_ring(np.diff(grid.values), FRACTION_BITS)
        words = []
        for start in range(0, len(people), _PEOPLE_AT_ONCE):
            reached = _reached(party, parts[start : start + _PEOPLE_AT_ONCE, 0], grid.edges)
            words.append(dot(rises, reached.words))
        return scores + scores.holding(np.concatenate(words))

    def check_senders_rows(self, grid: Grid) -> None:
        """Refuses a sender's table in which a band gives a cell away. Only that bit is opened.

        The sender's table alone decides who is tried. A receiver that chose them could aim the bit at one person.
        """
        if not grid.edges:
            return
        party = self._party
        people = np.zeros(0, np.intp) if self._receives else evenly_spread(len(self._places), _PEOPLE_TRIED)
        theirs = swap(party.peer, PeopleTried(count=len(people))).count
        count = theirs if self._receives else len(people)
        if sureness(np.array(count), np.array(0)) < 0:
            return
        blank = OwnRows(np.zeros((count, self._rows.features.shape[1])), 0, None)
        own = blank if self._receives else self._rows[people]
        parts = shared_scores(party, own, self._share.widths, self._weights * self._is_senders, 0)
        reached = _reached(party, parts, grid.edges)
        width = sum(guess_counts(self._terms))
        is_wrong = np.zeros((count, 0)) if self._receives else wrong_guesses(self._terms, self._places[people])
        everyone = party.constant(np.ones((1, count)), 0)
        members = concatenate([everyone, reached]) - concatenate([reached, everyone * 0])
        widths = (0, width) if self._sender else (width, 0)
        times = multiplier_by(party, is_wrong.astype(float), widths, math.sqrt(width) + 1, transposed=True)
        wrong = times(members.holding(members.words.T))
        sizes = Shared(members.sum(1).words[None] << np.uint64(FRACTION_BITS), party.number)
        faults = at_least(party, party.truncate(sureness(sizes, wrong), 0), bound=32 * _PEOPLE_TRIED)
        if party.open(at_least(party, faults.sum()[None], 1, bound=faults.words.size))[0]:
            raise gives_away("a column of the side without --out", "No ID was sent.")


class PeopleTried(Message):
    """How many of its rows the sender tries the bands on, or 0 from the receiver."""

    count: Annotated[int, Field(ge=0, le=_PEOPLE_TRIED)]


class FeatureTables(Message):
    """The sender's `Features.tables`, or none from the receiver."""

    tables: list[Array]


def swap_tables(channel: Channel, own: list[Floats] | None) -> list[Floats]:
    theirs = swap(channel, FeatureTables(tables=own or [])).tables
    if not all(table.dtype == np.float64 and (np.abs(table) < 1e6).all() for table in theirs):
        raise ProtocolError("The partner's features aren't numbers. Check that both run the same Hushfit.")
    return theirs if own is None else own


def secret_grid(party: Party, terms: Sequence[Term], tables: Sequence[Floats], weights: Shared) -> Grid:
    """The grid that meets the conditions of `public_grid`, for weights that neither party sees.

    Both learn a summary of the sender's weights, which the run's ε covers: the variance of its part, the number and
    the total of the made-up people below each candidate edge, and which bands are safe. No real row is used.
    """
    pieces = np.split(weights.words, np.cumsum([table.shape[1] for table in tables])[:-1])
    words = [dot(to_ring(table, FRACTION_BITS), piece) for table, piece in zip(tables, pieces, strict=True)]
    effects = party.truncate(Shared(np.concatenate(words), party.number, 2 * FRACTION_BITS))
    people = MadeUpPeople.of(terms, _MADE_UP_PEOPLE)
    shares = to_ring(np.concatenate([term.shares for term in terms]), FRACTION_BITS)
    weighted = party.truncate(Shared(effects.words * shares, party.number, 2 * FRACTION_BITS))
    # Features are centred, so this is the variance. The scale is rounded so that every meeting finds the same one.
    variance = max(float(party.open(party.multiply(effects, weighted).sum()[None])[0]), 1e-6)
    edges = _CANDIDATES * 2 ** (np.rint(2 * np.log2(variance)) / 4)

    everyone = party.constant(np.ones((1, _MADE_UP_PEOPLE)), 0)
    reached = _reached(party, effects.holding(people.parts(effects.words)), edges)
    below = concatenate([everyone * 0, everyone - reached, everyone])
    people_below = party.open(below.sum(1))
    if people_below[0] or people_below[-1] != _MADE_UP_PEOPLE or (np.diff(people_below) < 0).any():
        raise ProtocolError("The partner's shares make no sense. Check that both run the same Hushfit.")
    by_level = below.holding(people.by_level(below.words))
    total_below = party.open(party.multiply(by_level, effects[None]).sum(1))
    margins = below.holding(people.excess(by_level.words))
    starts, stops = wide_bands(people_below)
    faults = at_least(party, margins[stops] - margins[starts], 1, bound=MOST_EXCESS * _MADE_UP_PEOPLE).sum(1)
    is_safe = party.open(at_least(party, faults, 1, bound=margins.shape[1])) == 0
    return best_grid(np.concatenate([[-np.inf], edges, [np.inf]]), people_below, total_below, is_safe, variance)


def _reached(party: Party, parts: Shared, edges: Sequence[float] | Floats) -> Shared:
    """A row for each edge, with 1 for each part that is at least that."""
    return at_least(party, parts[None] - np.array(edges)[:, None], bound=2 * PRODUCT_LIMIT)
