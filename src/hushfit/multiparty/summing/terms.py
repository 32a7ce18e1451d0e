"""What the two sides of an intersection-sum settle before either pays."""

import math
from typing import Annotated, Literal

from pydantic import Field

from hushfit.errors import InputError, PolicyError, ProtocolError
from hushfit.io.text import fold_name
from hushfit.multiparty.psi import IdRules
from hushfit.net.channel import Channel
from hushfit.privacy.gdp import PrivacyCost
from hushfit.system.wire import Message, decode, encode

_LONGEST_MESSAGE = 1 << 16
_AGREED = {"epsilon": "--epsilon", "delta": "δ", "bounds": "--bounds", "rules": "the rules for IDs"}


class SumOffer(Message):
    """What a side proposes: its options and its ledger's quote. None of it depends on a cell."""

    protocol: Literal["hushfit psi sum 1"] = "hushfit psi sum 1"
    run: Annotated[str, Field(pattern=r"^[0-9]{8}-[0-9a-f]{10}$")]
    column: str
    is_holder: bool
    epsilon: float
    delta: float
    mu_squared: Annotated[float, Field(gt=0)]
    slack: Annotated[float, Field(gt=1e-30, lt=1)]
    bounds: tuple[float, float]
    rules: IdRules
    has_looks: bool
    sentences: tuple[str, ...]


def agree(channel: Channel, own: SumOffer) -> SumOffer:
    """The partner's offer, if it fits this side's."""
    received = channel.exchange(encode(own), _LONGEST_MESSAGE)
    try:
        theirs: SumOffer = decode(received, SumOffer)
    except ProtocolError:
        raise ProtocolError(
            "The partner isn't running `hushfit psi --sum`, or runs another release. Both sides give --sum, --bounds "
            "and --epsilon. Nothing was charged."
        ) from None
    differing = [(name, getattr(own, field), getattr(theirs, field)) for field, name in _AGREED.items()]
    for name, here, there in [("--sum", fold_name(own.column), fold_name(theirs.column)), *differing]:
        if here != there:
            raise PolicyError(
                f"The two sides differ on {name}. Here: {here}. There: {there}. Agree on it and start again. "
                "Nothing was charged."
            )
    if own.is_holder and theirs.is_holder:
        raise InputError(
            f"Both tables have a column {own.column!r}. Say whose is summed, with --holder me on that side and "
            "--holder partner on the other. Nothing was charged."
        )
    if not (own.is_holder or theirs.is_holder):
        raise InputError(f"Neither side offers a column {own.column!r}. Check --sum and --holder. Nothing was charged.")
    if not math.isclose(own.mu_squared, theirs.mu_squared):
        raise ProtocolError("The partner's μ² isn't that of the agreed ε. Check that both run the same Hushfit.")
    return theirs


def allowance_of(one: SumOffer, other: SumOffer) -> PrivacyCost:
    """What the run may spend, which is within what either ledger charges."""
    return PrivacyCost(min(one.mu_squared, other.mu_squared), min(one.slack, other.slack))
