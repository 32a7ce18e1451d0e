"""One intersection, from agreeing on terms to the self-check. The public sizes choose between two protocols."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from hushfit.errors import InputError, PolicyError, ProtocolError
from hushfit.multiparty.psi import diffie_hellman, kkrt
from hushfit.multiparty.psi.identifiers import IdRules
from hushfit.multiparty.psi.messages import confirm
from hushfit.net.channel import Channel
from hushfit.system.wire import Message, decode, encode

Reveal = Literal["both", "first", "second", "size"]
"""Who learns which IDs are shared. With "size" neither does, and both learn how many."""

MOST_IDS = 10_000_000
# With fewer IDs on both sides together, Diffie-Hellman is done before KKRT has set up.
KKRT_FROM = 2000
CANARIES = 4
_SMALL_MESSAGE = 4096
_LEAST_CAP = 100_000
_CAP_RATIO = 10


class PsiTerms(Message):
    """What both sides must agree on, and this side's half of the session's salt."""

    protocol: Literal["hushfit psi 2"] = "hushfit psi 2"
    reveal: Reveal
    rules: IdRules | None
    salt: Annotated[bytes, Field(min_length=32, max_length=32)]


class Size(Message):
    """How many IDs a side brings."""

    ids: Annotated[int, Field(ge=0, le=MOST_IDS)]


@dataclass(frozen=True)
class Overlap:
    """The result of an intersection. `size` and `indices` are None on a side that doesn't learn them."""

    partner_size: int
    size: int | None
    indices: list[int] | None


def check_cap(most: int | None) -> None:
    if most is not None and most < 1:
        raise InputError("--max-partner-ids is the most IDs that the partner may bring: 1 or more.")


def intersect(channel: Channel, is_first: bool, ids: Sequence[str], most: int | None = None) -> list[int]:
    """The indices of the shared `ids`, in a random order that is the same on both sides. See `overlap`."""
    return overlap(channel, is_first, ids, most=most).indices or []


def overlap(
    channel: Channel,
    is_first: bool,
    ids: Sequence[str],
    reveal: Reveal = "both",
    rules: IdRules | None = None,
    most: int | None = None,
) -> Overlap:
    """Compares distinct `ids` with the partner's, once both sides have named the same `reveal` and `rules`.

    Privacy claim: a partner who follows the protocol learns the number of `ids` and what `reveal` grants it, and no
    more, if decisional Diffie-Hellman is hard in the group, AES is a pseudorandom permutation, and SHA-2 and BLAKE2 act
    as random oracles. The result is exact, so it has no ε. The partner chooses its IDs and may guess, so it may bring
    only `most`: by default ten times as many as this side, and at least 100,000.
    """
    if len(ids) > MOST_IDS:
        raise InputError(f"A set may hold {MOST_IDS:,} IDs. Split both sides' tables in the same way, such as by area.")
    if len(set(ids)) < len(ids):
        raise InputError("The IDs to compare must be distinct. Give each once.")
    domain = _agree(channel, is_first, PsiTerms(reveal=reveal, rules=rules, salt=os.urandom(32)))
    partner_size = _partner_size(channel, len(ids), most)

    # Canaries check the whole computation: both sides plant the first ones, and nobody else holds the others.
    planted = [f"both {place}" for place in range(CANARIES)] + [f"{is_first} {place}" for place in range(CANARIES)]
    texts = [f"canary {text}" for text in planted] + [f"id {text}" for text in ids]
    partner_count = partner_size + len(planted)
    learns = reveal != ("second" if is_first else "first")
    tells = reveal != ("first" if is_first else "second")
    if reveal == "size" or len(ids) + partner_size < KKRT_FROM:
        matches = diffie_hellman.match(
            channel, texts, partner_count, domain, learns=learns, tells=tells, size_only=reveal == "size"
        )
    # The receiver learns first. If both are to learn, it is the smaller side, since its IDs cost more bytes.
    elif learns and (not tells or (len(ids), not is_first) < (partner_size, is_first)):
        matches = kkrt.receive(channel, texts, partner_count, domain, tells)
    else:
        matches = kkrt.send(channel, texts, partner_count, domain, learns)
    if matches is None:
        confirm(channel, b"")
        return Overlap(partner_size, None, None)

    found = matches.places
    if len(found) < CANARIES or (reveal != "size" and sorted(found[found < len(planted)]) != list(range(CANARIES))):
        raise ProtocolError("The self-check failed: planted IDs didn't match as they must. Start again on both sides.")
    confirm(channel, matches.common if tells else b"")
    indices = None if reveal == "size" else (found[found >= len(planted)] - len(planted)).tolist()
    return Overlap(partner_size, len(found) - CANARIES, indices)


def _agree(channel: Channel, is_first: bool, own: PsiTerms) -> bytes:
    """The session's domain for hashing, which neither side chooses alone."""
    theirs: PsiTerms = decode(channel.exchange(encode(own), _SMALL_MESSAGE), PsiTerms)
    if theirs.reveal != own.reveal:
        raise PolicyError(
            "The two sides differ on who learns what. Both give --size-only or neither does, and --learner is "
            "'both' on both sides, or 'me' on one and 'partner' on the other. Nothing about the IDs was sent."
        )
    if theirs.rules != own.rules:
        raise PolicyError(
            f"The two sides read IDs by different rules. Here: {own.rules}. There: {theirs.rules}. "
            "Agree on the options. Nothing about the IDs was sent."
        )
    first, second = (own, theirs) if is_first else (theirs, own)
    return hashlib.sha256(encode(first) + encode(second)).digest()


def _partner_size(channel: Channel, own_size: int, most: int | None) -> int:
    size: int = decode(channel.exchange(encode(Size(ids=own_size)), _SMALL_MESSAGE), Size).ids
    if size > (cap := max(_LEAST_CAP, _CAP_RATIO * own_size) if most is None else most):
        raise PolicyError(
            f"The partner brings {size:,} IDs, and this side allows {cap:,}. Each could be a guess at who is in your "
            "table. If you expect so many, raise --max-partner-ids."
        )
    confirm(channel, b"")
    return size
