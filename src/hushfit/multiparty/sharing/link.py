"""The rounds in which two parties exchange arrays."""

import zlib

import numpy as np

from hushfit.errors import InputError, ProtocolError
from hushfit.multiparty.sharing.correlations import Arrays, Slot
from hushfit.multiparty.sharing.supply import unpack
from hushfit.net.channel import Channel


class Link:
    """A party's number, and its channel to the other party."""

    def __init__(self, number: int, peer: Channel) -> None:
        if number not in (0, 1):
            raise InputError("A party's number is 0 or 1.")
        self.number = number
        self.peer = peer

    def reveal(self, step: object, *shares: np.ndarray) -> Arrays:
        """Opens values that are already masked, in one round. It is for writing new protocols.

        Args:
            step: A public name for this round, the same on both sides.
            *shares: This party's words.

        Returns:
            Each array with the peer's share put in.
        """
        pairs = zip(shares, self.swap(step, *shares), strict=True)
        return [mine + theirs if mine.dtype == np.uint64 else mine ^ theirs for mine, theirs in pairs]

    def swap(self, step: object, *arrays: np.ndarray) -> Arrays:
        """Exchanges arrays of the same shapes, in one round. It is for writing new protocols.

        Args:
            step: A public name for this round, the same on both sides.
            *arrays: What to send, as it is.

        Returns:
            The peer's arrays.
        """
        slots = [Slot(array.shape, array.dtype.str) for array in arrays]
        return self.trade((step, slots), list(arrays), slots)

    def trade(self, step: object, arrays: Arrays, due: list[Slot]) -> Arrays:
        """Exchanges any arrays, in one round. It is for writing new protocols.

        Args:
            step: A public name for this round, the same on both sides.
            arrays: What to send, as it is.
            due: The shapes and types of what the peer sends.

        Returns:
            The peer's arrays.

        Raises:
            ProtocolError: The peer is at another step.
        """
        tag = zlib.crc32(repr(step).encode())
        slots = [*due, Slot((), "<u4")]
        message = b"".join([*(array.tobytes() for array in arrays), tag.to_bytes(4, "little")])
        *received, their_tag = unpack(self.peer.exchange(message, sum(slot.bytes for slot in slots)), slots, self.peer)
        if their_tag != tag:
            raise ProtocolError(f"{self.peer.peer.capitalize()} is at another step. Check that both run the same job.")
        return received
