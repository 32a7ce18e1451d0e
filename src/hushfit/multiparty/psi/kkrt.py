"""Set intersection by KKRT, for large sets, read against libPSI's `KkrtPsiSender`.

The receiver puts each of its IDs in one of three bins, and learns each bin's oblivious PRF at that ID alone. The sender
sends the tags of each of its IDs in all three bins, with the IDs in a secret order. A tag that the receiver can't
compute looks random to it. If the sender is to learn too, it gets one bit for each of its IDs, and never which of the
three tags matched: that depends on the receiver's other IDs. Every message's length follows from the two sizes.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hushfit.errors import ProtocolError
from hushfit.multiparty.messages import receive_whole
from hushfit.multiparty.ot import Blocks, random_blocks
from hushfit.multiparty.psi import cuckoo
from hushfit.multiparty.psi.cuckoo import TABLES
from hushfit.multiparty.psi.messages import TAG, Matches, secret_order
from hushfit.multiparty.psi.oprf import OprfReceiver, OprfSender, digests, keyed
from hushfit.net.channel import Channel

CHUNK = 1 << 15


def receive(channel: Channel, texts: Sequence[str], partner_count: int, domain: bytes, tells: bool) -> Matches:
    """The side that finds the matches, and passes them on if it `tells`."""
    items = _items(texts, domain)
    bins = cuckoo.bins_for(len(items))
    tables = cuckoo.place(_choices(items, bins, domain), bins)
    prf = OprfReceiver(channel, domain)
    lookups = [_Lookup(_ask(prf, items, holders), holders[holders >= 0]) for holders in tables]

    found = np.full(partner_count, -1)
    for start in range(0, partner_count, CHUNK):
        part = found[start : start + CHUNK]
        due = len(part) * TABLES * TAG.itemsize
        tags = np.frombuffer(receive_whole(channel, due), np.uint64).reshape(-1, TABLES, 2)
        for table, lookup in enumerate(lookups):
            np.maximum(part, lookup.find(tags[:, table]), out=part)
    if np.bincount(found + 1)[1:].max(initial=0) > 1:
        raise ProtocolError("The partner sent one value twice. Check that both sides run the same Hushfit.")
    is_shared = found >= 0
    if not tells:
        return Matches(found[is_shared], b"")
    channel.send(np.packbits(is_shared).tobytes())
    return _in_common_order(items, found[is_shared])


def send(channel: Channel, texts: Sequence[str], partner_count: int, domain: bytes, learns: bool) -> Matches | None:
    """The other side, which hears of the matches if it `learns`."""
    order = secret_order(len(texts))
    items = _items(texts, domain)
    bins = cuckoo.bins_for(partner_count)
    choices = _choices(items, bins, domain)
    prf = OprfSender(channel, domain)

    tags = np.empty((len(items), TABLES, 2), np.uint64)
    for table, places in enumerate(choices.T):
        by_bin = np.argsort(places)
        starts = range(0, bins, CHUNK)
        for start, due in zip(starts, np.split(by_bin, np.searchsorted(places[by_bin], starts[1:])), strict=True):
            tags[due, table] = prf.answer(min(CHUNK, bins - start), places[due] - start, items[due])
    for start in range(0, len(order), CHUNK):
        channel.send(tags[order[start : start + CHUNK]].tobytes())
    if not learns:
        return None
    length = -(-len(order) // 8)
    is_shared = np.unpackbits(np.frombuffer(receive_whole(channel, length), np.uint8), count=len(order))
    return _in_common_order(items, order[is_shared.view(bool)])


class _Lookup:
    """The receiver's tags in one table, and whose they are.

    It does the same work whatever matches, since a sender who is to learn nothing can time it.
    """

    def __init__(self, tags: Blocks, holders: NDArray[np.int32]) -> None:
        order = np.argsort(tags[:, 0])
        self._heads, self._tails, self._holders = tags[order, 0], tags[order, 1], holders[order]
        self._most_alike = np.unique_counts(self._heads).counts.max(initial=0)

    def find(self, tags: Blocks) -> NDArray[np.int32]:
        """Whose each tag is, or -1."""
        order = np.argsort(tags[:, 0])  # Searching in order is several times as quick.
        heads, tails = tags[order, 0], tags[order, 1]
        firsts = np.searchsorted(self._heads, heads)
        found = np.full(len(tags), -1, np.int32)
        for step in range(self._most_alike):
            places = np.minimum(firsts + step, len(self._heads) - 1)
            is_same = (self._heads[places] == heads) & (self._tails[places] == tails)
            found[order] = np.maximum(found[order], (self._holders[places] + 1) * is_same - 1)
        return found


def _items(texts: Sequence[str], domain: bytes) -> Blocks:
    items = np.empty((len(texts), 2), np.uint64)
    for start in range(0, len(texts), CHUNK):
        salted = [domain + text.encode("utf-8", "surrogatepass") for text in texts[start : start + CHUNK]]
        items[start : start + CHUNK] = digests(salted)
    return items


def _choices(items: Blocks, bins: int, domain: bytes) -> NDArray[np.int32]:
    return (keyed(domain, "bins", items, TABLES) % np.uint64(bins)).astype(np.int32)


def _ask(prf: OprfReceiver, items: Blocks, holders: NDArray[np.int32]) -> Blocks:
    """The tags of one table's IDs, in the order of their bins. An empty bin asks for a random input."""
    values = []
    for start in range(0, len(holders), CHUNK):
        part = holders[start : start + CHUNK]
        filled = np.flatnonzero(part >= 0)
        inputs = random_blocks(len(part))
        inputs[filled] = items[part[filled]]
        values.append(prf.ask(inputs, filled).copy())
    return np.concatenate(values)


def _in_common_order(items: Blocks, places: NDArray[np.intp]) -> Matches:
    """By the salted hash of each shared ID, which depends on neither side's file nor on its other IDs."""
    shared = items[places].view(TAG).ravel()
    order = np.argsort(shared)
    return Matches(places[order], shared[order].tobytes())
