"""The grid of a joint score: the few bands to which the sender's part is rounded before it joins the sum.

The receiver can subtract its own part of a score, so it learns the sender's part as finely as that is rounded. A grid
on the sum would let it move the edges by changing its own columns. These edges belong to the sender's part, so it
learns one band of each person, however often it asks and whatever threshold it names.

A grid is judged on made-up people, whose cells are drawn independently by the schema's noisy shares. It is coarse
enough if each band holds a twentieth of them, and a guess about a cell is wrong at least 0.4 times as often within
a band as among everyone. The outer bands have no end, so an extreme value looks like any other of its band.

Real columns go together, which the schema doesn't show. So the bands are also tried on the sender's real rows.
"""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

import numpy as np
from pydantic import Field

from hushfit.multiparty.sharing import Shared
from hushfit.system.wire import Message
from hushfit.table_model.encoding import Floats, Places, Term

STEP_BITS = 4
"""A result is rounded once more, to sixteenths of a logit or of the target's standard deviation."""
MOST_BANDS = 20
MOST_EXCESS = 256
_LEAST_DOUBT = 0.4
_COMMON = 0.6
_NARROW_RANGE = 0.2
_PEOPLE = 20_000
_CANDIDATES = 60

_Counts = TypeVar("_Counts", np.ndarray, Shared)


class Grid(Message):
    """The bands of the sender's part of a score.

    A part from one of `edges` up to the next counts as that band's entry in `values`. `kept` is the share of the
    part's variance that survives.
    """

    edges: Annotated[tuple[float, ...], Field(max_length=MOST_BANDS - 1)]
    values: Annotated[tuple[float, ...], Field(max_length=MOST_BANDS)]
    kept: float

    def bands_of(self, parts: Floats) -> np.ndarray:
        return np.searchsorted(self.edges, parts, side="right").astype(np.uint8)

    def matches(self, other: "Grid") -> bool:
        """Whether the two are the same, but for two machines' last digits."""
        own, theirs = (np.array([*grid.edges, *grid.values]) for grid in (self, other))
        return own.shape == theirs.shape and np.allclose(own, theirs, rtol=0, atol=1e-9)


NO_PART = Grid(edges=(), values=(0,), kept=1)
"""The grid of a sender whose columns add nothing to any score."""


@dataclass(frozen=True)
class MadeUpPeople:
    """People who owe nothing to any table. `levels` has a row for each term, with each person's level of it.

    The methods are linear, and work alike on numbers and on the words of secret shares.
    """

    terms: Sequence[Term]
    levels: np.ndarray

    @classmethod
    def of(cls, terms: Sequence[Term], count: int) -> "MadeUpPeople":
        """The same people on every machine, which NumPy's generators don't promise from one release to the next."""
        levels = np.empty((len(terms), count), np.intp)
        for index, term in enumerate(terms):
            draws = np.frombuffer(hashlib.shake_128(b"made-up people %d" % index).digest(4 * count), "<u4") / 2**32
            levels[index] = np.searchsorted(np.cumsum(term.shares)[:-1], draws, side="right")
        return cls(terms, levels)

    def parts(self, effects: np.ndarray) -> np.ndarray:
        """Each person's sum of `effects`, which has an entry for each level of each term."""
        pairs = zip(self._by_term(effects), self.levels, strict=True)
        return np.asarray(sum(each[levels] for each, levels in pairs))

    def by_level(self, members: np.ndarray) -> np.ndarray:
        """How many people of each group have each level. `members` has a row of 0 and 1 for each group."""
        counts = []
        for term, levels in zip(self.terms, self.levels, strict=True):
            counts.append(np.zeros((len(members), len(term.shares)), members.dtype))
            order = np.argsort(levels)
            present, starts = np.unique(levels[order], return_index=True)
            counts[-1][:, present] = np.add.reduceat(members[:, order], starts, axis=1)
        return np.hstack(counts)

    def excess(self, by_level: np.ndarray) -> np.ndarray:
        """For each group and each guess about a cell, a number that is positive if the guess is right too often.

        It is at most `MOST_EXCESS` a person in size.
        """
        pairs = zip(self.terms, self._by_term(by_level), strict=True)
        return np.hstack([counts @ _excess_by_level(term).astype(counts.dtype).T for term, counts in pairs])

    def _by_term(self, array: np.ndarray) -> list[np.ndarray]:
        return np.split(array, np.cumsum([len(term.shares) for term in self.terms])[:-1], axis=-1)


def _excess_by_level(term: Term) -> np.ndarray:
    """For each guess, how often it must be wrong, less 1 at each level that makes it so."""
    is_wrong = ~_guesses(term)
    return np.rint(MOST_EXCESS * ((is_wrong @ term.shares)[:, None] * _LEAST_DOUBT - is_wrong)).astype(np.int64)


def _guesses(term: Term) -> np.ndarray:
    """What a receiver might guess of a cell: a row for each guess, which marks the levels that make it right.

    It may name a level, unless so many have it that this is a good guess without any score. It may say that a person
    lacks the level that most have. Of a number or a date, it may name a range that holds up to a fifth of the people.
    """
    shares = term.shares
    levels = np.eye(len(shares), dtype=bool)
    guesses = np.vstack([levels[shares <= _COMMON], ~levels[shares > 0.5]])
    if not term.ordered:
        return guesses
    before = np.append(0, np.cumsum(shares[:-1]))
    ends = np.searchsorted(before, before[:-1] + _NARROW_RANGE, side="right") - 1
    places = np.arange(len(shares))
    return np.vstack([guesses, (places >= places[:-1, None]) & (places < ends[:, None])])


def guess_counts(terms: Sequence[Term]) -> list[int]:
    return [len(_guesses(term)) for term in terms]


def evenly_spread(count: int, most: int) -> np.ndarray:
    """The rows on which bands are tried. They never vary, so that repeating a command can't pass a table."""
    tried = min(count, most)
    return np.arange(tried) * count // max(tried, 1)


def wrong_guesses(terms: Sequence[Term], places: Places) -> np.ndarray:
    """For each real person and each guess, whether it is wrong.

    A guess that is mostly right for these people even with no band counts as always wrong, since no band gives it away.
    """
    levels = np.rint(places).astype(np.intp).T
    is_wrong = np.hstack([~_guesses(term).T[own] for term, own in zip(terms, levels, strict=True)])
    return np.asarray(is_wrong | (is_wrong.mean(axis=0) < _LEAST_DOUBT * (1 - _COMMON)))


def sureness(people: _Counts, wrong: _Counts) -> _Counts:
    """At least 0 if a band of real people gives a cell away: a guess is wrong for under 1 in 25, beyond chance."""
    return people - wrong * 25 - 80


def wide_bands(people_below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last edge of each band that holds enough people. The outermost candidates are ±∞."""
    starts, stops = np.nonzero((people_below - people_below[:, None]) * MOST_BANDS >= people_below[-1])
    return starts, stops


def best_grid(
    candidates: Floats, people_below: np.ndarray, total_below: Floats, is_safe: np.ndarray, variance: float
) -> Grid:
    """The grid of safe bands that keeps the most variance, by dynamic programming.

    The two arrays have the number of made-up people below each of the `candidates`, and the total of their parts.
    `is_safe` has an entry for each of the `wide_bands`.
    """
    count = people_below[-1]
    centred = total_below - people_below * total_below[-1] / count
    last = len(candidates) - 1
    best: dict[int, tuple[float, tuple[int, ...]]] = {0: (0, (0,)), last: (0, (0, last))}
    for start, stop in zip(*(ends[is_safe] for ends in wide_bands(people_below)), strict=True):
        if start in best:
            kept = best[start][0] + (centred[stop] - centred[start]) ** 2 / (people_below[stop] - people_below[start])
            # The margin settles a tie in the same way on every machine.
            if stop not in best or kept > best[stop][0] * (1 + 1e-9):
                best[stop] = (kept, (*best[start][1], stop))
    kept, chosen = best[last]
    bands = itertools.pairwise(chosen)
    return Grid(
        edges=tuple(candidates[list(chosen[1:-1])]),
        values=tuple((total_below[j] - total_below[i]) / (people_below[j] - people_below[i]) for i, j in bands),
        kept=min(kept / count / variance, 1),
    )


def public_grid(terms: Sequence[Term], effects: Floats) -> Grid:
    """The grid for the sender's `terms`, where both sides know their `effects`."""
    if not effects.any():
        return NO_PART
    people = MadeUpPeople.of(terms, _PEOPLE)
    parts = people.parts(effects)
    distinct, counts = np.unique(parts, return_counts=True)
    # Each edge lies halfway between two people's parts, just below or just above a quantile.
    at = np.searchsorted(np.cumsum(counts), np.arange(1, _CANDIDATES) * _PEOPLE // _CANDIDATES)
    at = np.union1d(at, at[counts[at] * _CANDIDATES > _PEOPLE] - 1)
    at = at[(at >= 0) & (at < len(distinct) - 1)]
    candidates = np.concatenate([[-np.inf], (distinct[at] + distinct[at + 1]) / 2, [np.inf]])

    below = (parts < candidates[:, None]).astype(np.int32)
    people_below = below.sum(axis=1)
    by_level = people.by_level(below)
    margins = people.excess(by_level)
    is_safe = [(margins[stop] <= margins[start]).all() for start, stop in zip(*wide_bands(people_below), strict=True)]
    return best_grid(candidates, people_below, by_level @ effects, np.array(is_safe), max(parts.var(), 1e-30))
