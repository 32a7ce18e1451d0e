"""Typed messages that two parties send each other at the same step."""

from typing import Literal, TypeVar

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
