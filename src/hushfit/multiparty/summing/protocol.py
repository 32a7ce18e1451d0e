"""The intersection-sum protocol of Google's Private Join and Compute, with dummies and noise from both sides.

The holder has a value for each of its IDs, and the counter has IDs alone. They blind each other's IDs, and the holder
returns the counter's in sorted order. So the counter sees which of the holder's shuffled entries match, but not whose
they are. It adds up their encrypted values, and the holder decrypts the sum.

Privacy claim: for a partner who follows the protocol, all that it receives costs the `Plan`'s charge, for adding or
removing one ID or for changing one ID's value. That assumes that decisional Diffie-Hellman is hard, and that SHA-512
acts as a random oracle. docs/internals/two-party.md has the argument.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hushfit.errors import ProtocolError
from hushfit.multiparty.ed25519 import POINT
from hushfit.multiparty.messages import receive_whole
from hushfit.multiparty.openings import Openings
from hushfit.multiparty.psi.diffie_hellman import CHUNK, tag_theirs
from hushfit.multiparty.psi.messages import TAG, secret_order
from hushfit.multiparty.summing.elgamal import CIPHERTEXT, EncryptedSum, SecretKey
from hushfit.multiparty.summing.plan import Plan
from hushfit.net.channel import Channel
from hushfit.system.wire import Message, decode, encode

MOST_PEOPLE = 2_000_000
_SMALL_MESSAGE = 4096
_WRONG = "A message from the partner isn't what is due. Check that both sides run the same Hushfit."

Whole = Annotated[int, Field(gt=-(2**53), lt=2**53, strict=True)]
Advance = Callable[[int], None]
"""Hears of each chunk that is done, and is given the number of chunks. That depends only on the padded lengths."""


class Dummies(Message):
    """A side's secret numbers of dummies: those from the common pool, and its own."""

    pooled: int
    own: int


class Listing(Message):
    """The padded length of a side's list, and its half of the session's salt."""

    entries: Annotated[int, Field(ge=0)]
    salt: Annotated[bytes, Field(min_length=32, max_length=32)]


class Reply(Message):
    """The count and the encrypted total, each with the counter's noise."""

    count: Whole
    total: Annotated[bytes, Field(min_length=CIPHERTEXT, max_length=CIPHERTEXT)]


class Opened(Message):
    """The number of shared people and the sum of their levels, each with both sides' noise."""

    count: Whole
    levels: Whole


@dataclass(frozen=True)
class Side:
    """What both roles have. Owed by the caller: `ids` are distinct, and `plan` has been paid for."""

    channel: Channel
    openings: Openings
    plan: Plan
    ids: Sequence[str]
    advance: Advance = lambda chunks: None


def hold(side: Side, levels: Callable[[], NDArray[np.int64]]) -> Opened:
    """The holder's part. `levels` gives a level of the grid for each ID."""
    channel, plan = side.channel, side.plan
    texts = _padded(side, is_holder=True)

    def send_entries() -> bytes:
        key = SecretKey.fresh()
        values = np.concatenate([levels(), np.zeros(len(texts) - len(side.ids), np.int64)])
        order = secret_order(len(texts))
        tags, advance = _compare(side, [texts[place] for place in order], is_holder=True)
        # Sorted tags can't be traced to the IDs, or the dummies, that they came from.
        channel.send(np.sort(tags).tobytes())
        channel.send(key.public)
        for start in range(0, len(texts), CHUNK):
            channel.send(key.encrypt(values[order[start : start + CHUNK]].tolist()))
            advance()
        return key.content

    secret = side.openings.settle("sum", send_entries)
    received = channel.receive(_SMALL_MESSAGE)
    reply: Reply = decode(received, Reply)
    side.openings.pin("reply", received)

    def decrypt() -> bytes:
        # This side's noise goes in before the search, which then handles only the number that will be published.
        total = SecretKey(secret).decrypt(reply.total, plan.draw_total_noise(), plan.reach(len(texts)))
        return encode(Opened(count=reply.count, levels=total))

    opened = side.openings.settle("result", decrypt)
    channel.send(opened)
    return decode(opened, Opened)


def count(side: Side) -> Opened:
    """The counter's part."""
    channel, plan = side.channel, side.plan
    texts = _padded(side, is_holder=False)

    def add_up() -> bytes:
        count_noise, total_noise = plan.draw_count_noise(), plan.draw_total_noise()
        theirs, advance = _compare(side, [texts[place] for place in secret_order(len(texts))], is_holder=False)
        own = np.frombuffer(receive_whole(channel, len(texts) * TAG.itemsize), TAG)
        if not (own[:-1] < own[1:]).all():
            raise ProtocolError(_WRONG)
        matches = (own[np.searchsorted(own, theirs).clip(max=len(own) - 1)] == theirs).astype(np.uint8)
        total = EncryptedSum(receive_whole(channel, POINT))
        for start in range(0, len(theirs), CHUNK):
            chosen = matches[start : start + CHUNK].tolist()
            total.add(receive_whole(channel, len(chosen) * CIPHERTEXT), chosen)
            advance()
        return encode(Reply(count=int(matches.sum()) - plan.mean_matches + count_noise, total=total.plus(total_noise)))

    reply = side.openings.settle("sum", add_up)
    channel.send(reply)
    side.openings.settle("result", lambda: b"")
    received = channel.receive(_SMALL_MESSAGE)
    opened: Opened = decode(received, Opened)
    if opened.count != decode(reply, Reply).count or abs(opened.levels) > plan.reach(MOST_PEOPLE + plan.most_dummies):
        raise ProtocolError(_WRONG)
    side.openings.pin("opened", received)
    return opened


def _padded(side: Side, is_holder: bool) -> list[str]:
    """The IDs and then the dummies. The partner sees noisy lengths, so a resumed run keeps the numbers of dummies."""

    def draw() -> bytes:
        pooled, own = side.plan.draw_dummies(is_holder)
        return encode(Dummies(pooled=pooled, own=own))

    dummies: Dummies = decode(side.openings.keep("dummies", draw), Dummies)
    role = "holder" if is_holder else "counter"
    return [
        *(f"id {text}" for text in side.ids),
        *(f"pool {place}" for place in range(dummies.pooled)),
        *(f"{role} {place}" for place in range(dummies.own)),
    ]


def _compare(side: Side, texts: list[str], is_holder: bool) -> tuple[np.ndarray, Callable[[], None]]:
    """A tag for each of the partner's entries, and what to call after each chunk of ciphertexts."""
    own = Listing(entries=len(texts), salt=os.urandom(32))
    theirs: Listing = decode(side.channel.exchange(encode(own), _SMALL_MESSAGE), Listing)
    if theirs.entries > MOST_PEOPLE + side.plan.most_dummies:
        raise ProtocolError(_WRONG)
    side.openings.pin("length of the partner's list", str(theirs.entries).encode())
    holders, counters = (own, theirs) if is_holder else (theirs, own)
    chunks = -(-max(own.entries, theirs.entries) // CHUNK) - (-holders.entries // CHUNK)

    def advance() -> None:
        side.advance(chunks)

    domain = hashlib.sha256(b"hushfit psi sum" + holders.salt + counters.salt).digest()
    return tag_theirs(side.channel, texts, theirs.entries, domain, advance), advance
