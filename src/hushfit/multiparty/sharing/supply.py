"""A party's end of its connection to the dealer."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from hushfit.errors import InputError, ProtocolError
from hushfit.multiparty.sharing.correlations import (
    JOB_BYTES,
    SEED_BYTES,
    VERSION,
    Arrays,
    DealerHello,
    MaskStream,
    Operation,
    Order,
    Slot,
)
from hushfit.net.channel import Channel
from hushfit.system import wire


def checked(kind: type[wire.Message], /, **fields: Any) -> Any:
    try:
        return kind(**fields)
    except ValidationError:
        raise InputError(
            "An operation on shares has shapes that don't match, or is too large. Use smaller batches."
        ) from None


def unpack(content: bytes, slots: list[Slot], sender: Channel) -> Arrays:
    if len(content) != sum(slot.bytes for slot in slots):
        raise ProtocolError(f"A message from {sender.peer} is too short. Check that all run the same command.")
    arrays = []
    rest = memoryview(content)
    for slot in slots:
        arrays.append(np.frombuffer(rest[: slot.bytes], slot.kind).reshape(slot.shape))
        rest = rest[slot.bytes :]
    return arrays


class Supply:
    """A party's source of correlated randomness.

    Call `masks`, exchange masked values with the peer, then call `derived`: the dealer works meanwhile.
    """

    def __init__(self, number: Literal[0, 1], dealer: Channel) -> None:
        self._number = number
        self._dealer = dealer
        dealer.send(wire.encode(DealerHello(version=VERSION, number=number)))
        slots = [Slot((JOB_BYTES,), "u1"), Slot((SEED_BYTES,), "u1")]
        self.job, seed = self._receive(slots)
        self._stream = MaskStream(seed.tobytes())
        self._recorded: list[Operation] | None = None
        self._ordered: Iterator[Operation] | None = None

    def masks(self, operation: Operation) -> Arrays:
        if self._ordered is None:
            self._order([operation])
            if self._recorded is not None:
                self._recorded.append(operation)
        else:
            self._expect(operation)
        return self._stream.draw(operation.masks(self._number))

    def derived(self, operation: Operation) -> Arrays:
        return self._receive(operation.derived()) if self._number else self._stream.draw(operation.derived())

    def repeat(self, times: int) -> Iterator[int]:
        if times < 2 or self._recorded is not None:
            yield from range(times)
            return
        self._recorded = []
        yield 0
        if self._recorded:
            self._order(self._recorded, times - 1)
        for index in range(1, times):
            self._ordered = iter(self._recorded)
            yield index
            self._expect(None)
        self._recorded = self._ordered = None

    def finish(self) -> None:
        if self._ordered is not None:
            raise RuntimeError("A loop over `repeat` must run to its end.")
        self._order([])
        self._receive([])

    def _expect(self, operation: Operation | None) -> None:
        if next(self._ordered or iter(()), None) != operation:
            raise RuntimeError("Every pass of `repeat` must do the same operations on the same shapes.")

    def _order(self, operations: list[Operation], times: int = 1) -> None:
        self._dealer.send(wire.encode(checked(Order, operations=operations, times=times)))

    def _receive(self, slots: list[Slot]) -> Arrays:
        return unpack(self._dealer.receive(sum(slot.bytes for slot in slots)), slots, self._dealer)
