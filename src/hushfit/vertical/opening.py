"""Opening shared results so that a resumed run opens the same ones."""

import functools
from collections.abc import Callable

import numpy as np

from hushfit.errors import ProtocolError
from hushfit.multiparty.messages import swap
from hushfit.multiparty.openings import Openings
from hushfit.multiparty.sharing import Shared
from hushfit.multiparty.sharing.ring import from_ring
from hushfit.net.channel import Channel
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy
from hushfit.system.wire import Array, Message, decode, encode
from hushfit.table_model.encoding import Floats
from hushfit.table_model.queries.definitions import Query
from hushfit.vertical.regression.metrics import HeldOut

_NOT_DUE = "The partner's numbers aren't those that are due. Check that both run the same command."


class Numbers(Message):
    """An array that is sent in the clear."""

    values: Array


class Half(Message):
    """One party's share of an array."""

    words: Array
    bits: int

    @classmethod
    def of(cls, share: Shared) -> "Half":
        return cls(words=share.words, bits=share.bits)


class _Answer(Message):
    """A party's share of a query's noisy totals, and what reading them takes."""

    half: Half
    scales: Array
    deviation: float


def swap_numbers(channel: Channel, own: np.ndarray, count: int) -> Floats:
    """The `count` numbers that the partner sends."""
    theirs = swap(channel, Numbers(values=own.astype(np.float64))).values
    if theirs.dtype != np.float64 or theirs.shape != (count,) or not np.all(np.abs(theirs) < 1e12):
        raise ProtocolError(_NOT_DUE)
    return theirs


def opened(channel: Channel, openings: Openings, name: str, own: Half) -> Floats:
    """The values of which `own` is a settled half."""
    theirs = swap(channel, own)
    if (theirs.words.dtype, theirs.words.shape, theirs.bits) != (np.uint64, own.words.shape, own.bits):
        raise ProtocolError(_NOT_DUE)
    openings.pin(name, theirs.words.tobytes())
    return from_ring(own.words + theirs.words, own.bits)


class OpenedAnswers:
    """Answers the metrics' queries. `held_out` is called only if an answer has to be worked out.

    Privacy claim: that of `HeldOut`, over all attempts. The queries and their costs follow from earlier openings, so
    the nth is the same each time, and it gets its first answer.
    """

    def __init__(self, channel: Channel, openings: Openings, held_out: Callable[[], HeldOut]) -> None:
        self._channel = channel
        self._openings = openings
        self._held_out = functools.cache(held_out)
        self._asked = 0

    def ask(self, query: Query, cost: PrivacyCost) -> Noisy:
        def answered() -> bytes:
            share, scales, deviation = self._held_out().noisy(query, cost)
            return encode(_Answer(half=Half.of(share), scales=scales, deviation=deviation))

        self._asked += 1
        name = f"metric {self._asked}"
        answer = decode(self._openings.settle(name, answered), _Answer)
        return Noisy(opened(self._channel, self._openings, name, answer.half) * answer.scales, answer.deviation)
