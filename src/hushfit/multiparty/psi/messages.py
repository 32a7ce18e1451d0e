"""What both ways of intersecting have in common."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushfit.errors import ProtocolError
from hushfit.multiparty.messages import exactly
from hushfit.net.channel import Channel
from hushfit.privacy.randomness import Keystream

# Among the most IDs on both sides, some pair matches falsely with probability below 2^-80.
TAG = np.dtype("S16")


@dataclass(frozen=True)
class Matches:
    """The places of a side's shared texts, in a fresh common order, and bytes that the partner's result must equal."""

    places: NDArray[np.intp]
    common: bytes


def secret_order(count: int) -> NDArray[np.intp]:
    """A uniformly random permutation."""
    while True:
        draws = Keystream().words(count)
        order = np.argsort(draws)
        if np.diff(draws[order]).all():  # A tie would be broken by the file's order.
            return order


def swap(channel: Channel, content: bytes, due: int) -> bytes:
    return exactly(channel.exchange(content, due), due)


def confirm(channel: Channel, common: bytes) -> None:
    """Returns once the partner has come as far, and holds the same `common`."""
    digest = hashlib.sha256(common).digest()
    if swap(channel, digest, len(digest)) != digest:
        raise ProtocolError("The self-check failed: the two sides' results differ. Start again on both sides.")
