"""The third process, which deals correlated randomness and hears only operations and shapes."""

import os
from collections.abc import Sequence

import numpy as np

from hushfit.errors import HushfitError, PeerError, ProtocolError
from hushfit.multiparty.sharing.correlations import (
    JOB_BYTES,
    MOST_OPERATIONS,
    SEED_BYTES,
    VERSION,
    DealerHello,
    MaskStream,
    Matrices,
    Operation,
    Order,
)
from hushfit.net.channel import Channel
from hushfit.system import wire

_LONGEST_OPERATION = 200


def deal(one: Channel, other: Channel) -> int:
    """Serves correlated randomness to the two parties of one job.

    Args:
        one: The channel to either party.
        other: The channel to the other.

    Returns:
        The number of operations.

    Raises:
        ProtocolError: The parties claim the same role, or ask for different operations.

    Guarantee:
        The dealer hears only operations and shapes, but knows every mask. With what passes between the parties it could
        read their secrets, so it must collude with neither.

    Example:
        >>> from hushfit.multiparty.sharing import deal
        >>> operations = deal(first_channel, second_channel)  # doctest: +SKIP
    """
    try:
        return _serve(_by_number([one, other]))
    except PeerError:
        raise  # A refusal would stop the other party for good, where a closed connection lets it resume.
    except HushfitError as error:
        for channel in (one, other):
            channel.refuse(error.as_written)
        raise


def _by_number(channels: Sequence[Channel]) -> list[Channel]:
    hellos = [wire.decode(channel.receive(_LONGEST_OPERATION), DealerHello) for channel in channels]
    if {(hello.version, hello.number) for hello in hellos} != {(VERSION, 0), (VERSION, 1)}:
        raise ProtocolError("The parties claim the same role, or run another Hushfit than the dealer. Check all three.")
    return [channels[hello.number] for hello in hellos]


def _serve(parties: list[Channel]) -> int:
    job = os.urandom(JOB_BYTES)
    seeds = [os.urandom(SEED_BYTES) for _ in parties]
    for party, seed in zip(parties, seeds, strict=True):
        party.send(job + seed)
    streams = [MaskStream(seed) for seed in seeds]
    served = 0
    matrices: Matrices = []
    while (order := _agreed_order(parties)).operations:
        for _ in range(order.times):
            for operation in order.operations:
                parties[1].send(_correction(operation, streams, matrices))
        served += order.times * len(order.operations)
    for party in parties:
        party.send(b"")
    return served


def _agreed_order(parties: list[Channel]) -> Order:
    first, second = (party.receive(MOST_OPERATIONS * _LONGEST_OPERATION) for party in parties)
    if first != second:
        raise ProtocolError("The parties asked for different operations. Check that both run the same command.")
    return wire.decode(first, Order)


def _correction(operation: Operation, streams: list[MaskStream], matrices: Matrices) -> bytes:
    first, second = (stream.draw(operation.masks(number)) for number, stream in enumerate(streams))
    try:
        values = operation.derive(first, second, matrices)
    except ValueError:
        raise ProtocolError(
            "The parties asked for a matrix that the dealer lacks, or for more than it holds."
        ) from None
    shares = zip(values, streams[0].draw(operation.derived()), strict=True)
    return b"".join((value - share if share.dtype == np.uint64 else value ^ share).tobytes() for value, share in shares)
