"""Diffie-Hellman set intersection. Each side blinds its IDs with a secret scalar, and then blinds the other's."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from hushfit.errors import ProtocolError
from hushfit.multiparty.psi import group
from hushfit.multiparty.psi.messages import TAG, Matches, secret_order, swap
from hushfit.net.channel import Channel

CHUNK = 8192


def match(
    channel: Channel,
    texts: Sequence[str],
    partner_count: int,
    domain: bytes,
    *,
    learns: bool,
    tells: bool,
    size_only: bool,
) -> Matches | None:
    """The matches, if this side `learns` them. With `size_only`, only the number of their places means anything."""
    order = secret_order(len(texts))
    theirs = tag_theirs(channel, [texts[place] for place in order], partner_count, domain)
    # Sorted tags can't be traced to the elements that they came from.
    told = (np.sort(theirs) if size_only else theirs).tobytes() if tells else b""
    own = np.frombuffer(swap(channel, told, len(texts) * TAG.itemsize if learns else 0), TAG)
    if not learns:
        return None
    shared, places, _ = np.intersect1d(_distinct(own), theirs, assume_unique=True, return_indices=True)
    return Matches(order[places], shared.tobytes())


def tag_theirs(
    channel: Channel, texts: list[str], partner_count: int, domain: bytes, advance: Callable[[], None] = lambda: None
) -> np.ndarray:
    """Sends own elements blinded, and gives a tag for each of the partner's, blinded by both sides."""
    scalar = os.urandom(32)
    cores = os.cpu_count() or 1

    def blind(part: Sequence[str]) -> bytes:
        return b"".join(group.multiply(group.hash_to_group(part, domain), scalar))

    def tag(part: Sequence[bytes]) -> bytes:
        twice = group.multiply(part, scalar)
        return b"".join(hashlib.sha256(b"tag" + domain + element).digest()[: TAG.itemsize] for element in twice)

    with ThreadPoolExecutor(cores) as pool:

        def on_all_cores(work: Callable[[Any], bytes], items: Sequence[Any]) -> bytes:
            share = len(items) // cores + 1
            return b"".join(pool.map(work, (items[start : start + share] for start in range(0, len(items), share))))

        tags = bytearray()
        for start in range(0, max(len(texts), partner_count), CHUNK):
            due = min(CHUNK, max(0, partner_count - start)) * group.ELEMENT
            content = swap(channel, on_all_cores(blind, texts[start : start + CHUNK]), due)
            elements = [content[place : place + group.ELEMENT] for place in range(0, due, group.ELEMENT)]
            group.check_on_curve(elements)
            tags += on_all_cores(tag, elements)
            advance()
    return _distinct(np.frombuffer(tags, TAG))


def _distinct(tags: np.ndarray) -> np.ndarray:
    ordered = np.sort(tags)
    if (ordered[1:] == ordered[:-1]).any():
        raise ProtocolError("The partner sent one value twice. Check that both sides run the same Hushfit.")
    return tags
