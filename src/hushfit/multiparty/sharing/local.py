"""Both parties, and any dealer, in one process, which hides nothing from whoever runs it."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from hushfit.errors import PeerError, PolicyError
from hushfit.multiparty.sharing.dealer import deal
from hushfit.multiparty.sharing.party import Party
from hushfit.net.channel import PATIENCE, Channel, pair

First = TypeVar("First")
Second = TypeVar("Second")


def run_locally(
    function0: Callable[[Party], First],
    function1: Callable[[Party], Second],
    patience: float = PATIENCE,
    *,
    dealer: bool = True,
) -> tuple[First, Second]:
    """Runs both parties, and any dealer, in this process, which hides nothing from whoever runs it.

    If one of them fails, all stop and its error is raised.

    Args:
        function0: Is called with party 0's `Party`.
        function1: Is called with party 1's.
        patience: How many seconds each waits for another.
        dealer: Whether a dealer helps.

    Returns:
        What the two functions return.

    Example:
        >>> from hushfit.multiparty.sharing import run_locally
        >>> def total(party, own):
        ...     return party.open(party.input(0, own, (1,)) + party.input(1, own, (1,)))
        >>> run_locally(lambda party: total(party, [2]), lambda party: total(party, [3]))
        (array([5.]), array([5.]))
    """
    peers = pair(patience)
    supplies, served = zip(pair(patience), pair(patience), strict=True) if dealer else ((None, None), ())

    def serve() -> None:
        if served:
            with served[0], served[1]:
                deal(*served)

    with ThreadPoolExecutor(3) as threads:
        first = threads.submit(_play, function0, 0, peers[0], supplies[0])
        second = threads.submit(_play, function1, 1, peers[1], supplies[1])
        dealing = threads.submit(serve)
    if errors := [error for job in (first, second, dealing) if (error := job.exception())]:
        # The others only report that somebody stopped.
        raise min(errors, key=lambda error: type(error) in (PeerError, PolicyError))
    return first.result(), second.result()


def _play(function: Callable[[Party], First], number: int, peer: Channel, dealer: Channel | None) -> First:
    with peer, dealer or contextlib.nullcontext(), Party(number, peer, dealer) as party:
        return function(party)
