"""Seeded damage to what a partner sends and to a journal. Only Hushfit's own errors may come of it."""

import contextlib
import random

import numpy as np
import pytest

from hushfit.errors import HushfitError, InputError
from hushfit.multiparty.bfv import BfvKeys, EncryptedProducts
from hushfit.multiparty.openings import UNRECORDED
from hushfit.multiparty.psi import intersect, protocol
from hushfit.multiparty.resuming.stored import Entry, StoredJournal
from hushfit.multiparty.sharing.link import Link
from hushfit.multiparty.sharing.oblivious import Oblivious
from hushfit.multiparty.sharing.ring import Shared
from hushfit.multiparty.summing import protocol as summing
from hushfit.multiparty.summing.plan import Plan
from hushfit.privacy.gdp import PrivacyCost
from hushfit.vertical.scoring import decisions

from support.damaged_messages import SCALE, changed, damaged_cbor
from support.intersections import meet, named

WORDS = np.arange(5, dtype=np.uint64)


def matched(channel, is_first, ids):
    return intersect(channel, is_first, ids)


def summed(channel, is_first, ids):
    side = summing.Side(channel, UNRECORDED, Plan.of(PrivacyCost(4.0, 1e-3)), ids)
    return summing.hold(side, lambda: np.arange(len(ids))) if is_first else summing.count(side)


def decided(channel, is_first, _):
    return (decisions.garble if is_first else decisions.evaluate)(channel, WORDS, 8)


def looked_up(channel, is_first, _):
    return Oblivious(Link(int(is_first), channel)).look_up(WORDS, 2, 100, np.arange(8))


def multiplied(channel, is_first, _):
    keys = BfvKeys(channel, int(is_first), 3, 1)
    return EncryptedProducts(keys, np.ones((3, 1)), (1, 1), 2).times(Shared(WORDS[:2], keys.number, 0))


@pytest.mark.parametrize("job", [matched, "kkrt", summed, decided, looked_up, multiplied])
def test_a_damaged_message_gives_a_result_or_an_error_of_ours(job, monkeypatch):
    if job == "kkrt":
        monkeypatch.setattr(protocol, "KKRT_FROM", 0)
        job = matched
    draw = random.Random(0)
    for is_turned in (False, True):

        def either(channel, is_first, ids, is_turned=is_turned):
            channel.peer = channel.channel.peer
            return job(channel, is_first != is_turned, ids)

        *results, sent = meet(named(range(5)), named(range(3, 9)), job=either)
        assert not any(isinstance(result, HushfitError) for result in results)
        for _ in range(SCALE):
            step = draw.randrange(len(sent))
            meet(named(range(5)), named(range(3, 9)), step, lambda sent: damaged(bytes(sent), draw), job=either)


def damaged(message, draw):
    return spoilt if isinstance(spoilt := changed(message, draw), bytes) else b""


def test_a_damaged_journal_is_refused_or_unchanged(tmp_path):
    path = tmp_path / "journal.cbor"
    fields = {"id": "a", "key": b"k", "run": "r", "session": "s", "contents": "c", "meeting": b"m", "erasures": ("e",)}
    stored = StoredJournal(**fields, options={"a": "b"}, entries={"sum": Entry(mark="m", content=b"c")}).write(path)
    for content in damaged_cbor(path.read_bytes(), 100 * SCALE):
        path.write_bytes(content)
        with contextlib.suppress(InputError):
            assert StoredJournal.read(path) == stored
