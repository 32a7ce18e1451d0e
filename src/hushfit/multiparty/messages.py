"""Messages between two parties: those of a known length, and typed ones that both send at the same step."""

from typing import Literal, TypeVar

from hushfit.errors import ProtocolError
from hushfit.net.channel import Channel
from hushfit.system.wire import Message, decode, encode

_LONGEST_MESSAGE = 1 << 24
Sent = TypeVar("Sent", bound=Message)


class Paid(Message):
    """Tells the partner that this side's ledger has been charged."""

    step: Literal["paid"] = "paid"


def swap(channel: Channel, own: Sent) -> Sent:
    """The partner's message of the same type."""
    return decode(channel.exchange(encode(own), _LONGEST_MESSAGE), type(own))


def exactly(message: bytes, length: int) -> bytes:
    if len(message) != length:
        raise ProtocolError(
            "A message from the partner has the wrong length. Check that both sides run the same Hushfit."
        )
    return message


def receive_whole(channel: Channel, due: int) -> bytes:
    return exactly(channel.receive(due), due)
