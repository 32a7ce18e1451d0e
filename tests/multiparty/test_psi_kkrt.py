import hashlib
import itertools
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import gammaln, logsumexp
from scipy.stats import binom

from hushfit.errors import HushfitError, PeerError, ProtocolError
from hushfit.multiparty.psi import MOST_IDS, cuckoo, intersect, kkrt, oprf, protocol
from hushfit.multiparty.psi.messages import TAG

from support.independence import are_unrelated
from support.intersections import meet, named

PLANTED = 2 * protocol.CANARIES
# What the second side sends after the terms and sizes: as the sender, and as the receiver, who is the smaller side.
ANSWER, TAGS, DIGEST = 3, 4, 5
OFFER, ROWS, BITS = 3, 4, 7
FEW, MANY = named(range(140, 160)), named(range(150))
USUAL_FROM = protocol.KKRT_FROM


@pytest.fixture(autouse=True)
def at_every_size(monkeypatch):
    monkeypatch.setattr(protocol, "KKRT_FROM", 0)


def bits_of(message, width):
    return np.unpackbits(np.frombuffer(message, np.uint8)).reshape(-1, width)


ID_LISTS = st.lists(st.text("ab\0é\ud800", max_size=3) | st.sampled_from(["both 0", "canary both 0"]), unique=True)


@settings(max_examples=12)
@given(ID_LISTS, ID_LISTS)
def test_both_sides_find_the_plain_intersection_in_one_order(first, second):
    one, other, _ = meet(first, second, job=intersect)
    assert [first[place] for place in one] == [second[place] for place in other]
    assert sorted(first[place] for place in one) == sorted(set(first) & set(second))


@pytest.mark.parametrize("reveal", ["both", "first", "second"])
def test_each_mode_tells_what_it_should_across_chunks(reveal, monkeypatch):
    monkeypatch.setattr(kkrt, "CHUNK", 512)
    monkeypatch.setattr(oprf, "_HASHED", 100)
    one, other, _ = meet(named(range(3000)), named(range(2000, 3300)), reveal=reveal)
    for found, name, places in (one, "first", range(2000, 3000)), (other, "second", range(1000)):
        assert found.size == (1000 if reveal in ("both", name) else None)
        assert (found.indices and sorted(found.indices)) == (list(places) if reveal in ("both", name) else None)


@pytest.mark.parametrize(
    ("count", "reveal", "is_used"), [(USUAL_FROM - 1, "both", True), (9, "both", False), (USUAL_FROM, "size", False)]
)
def test_the_sizes_and_the_mode_choose_the_protocol(count, reveal, is_used, monkeypatch):
    monkeypatch.setattr(protocol, "KKRT_FROM", USUAL_FROM)
    one, _, sent = meet(named([0]), named(range(count)), reveal=reveal)
    assert one.size == 1
    assert (len(sent[ANSWER]) == 32 * oprf.CODE_BITS) == is_used


def test_the_order_is_fresh_and_unrelated_to_the_files():
    ids = named(range(400))
    orders = [meet(ids, ids, reveal=reveal)[0].indices for reveal in ("both", "both", "first", "first")]
    assert np.abs(np.corrcoef([range(400), *orders]) - np.eye(5)).max() < 0.33


def test_the_sender_sees_uniform_rows_whatever_the_ids(monkeypatch):
    runs = [meet(MANY, ids, reveal="second")[2] for ids in (FEW, ["x" * length for length in range(20)])]
    assert list(map(len, runs[0])) == list(map(len, runs[1]))
    # With every codeword zero, rows that lacked their mask would be zero too.
    keyed = oprf.keyed
    monkeypatch.setattr(oprf, "keyed", lambda *given: 0 * keyed(*given))
    bits = bits_of(b"".join(meet(MANY, FEW, reveal="second")[2][ROWS : ROWS + 3]), oprf.CODE_BITS)
    assert np.abs(bits.mean(axis=0) - 0.5).max() < 0.07
    assert np.abs(bits.mean(axis=1) - 0.5).max() < 0.17
    assert are_unrelated(bits) and len(np.unique(bits, axis=0)) == len(bits)


def test_every_bit_of_a_codeword_hides_behind_a_fresh_secret_bit():
    def side(channel, is_first, _):
        if is_first:
            return bits_of(oprf.OprfSender(channel, b"")._secret.tobytes(), oprf.CODE_BITS)
        return oprf.OprfReceiver(channel, b"")

    one, other = (meet(None, None, job=side)[0] for _ in range(2))
    assert all(abs(bits.mean() - 0.5) < 0.15 for bits in (one, other, one ^ other))


def test_a_sender_that_is_not_to_learn_gets_nothing_after_the_rows():
    for ids in MANY[:20], named(range(500, 520)):
        assert meet(MANY, ids, reveal="second")[2][BITS:] == [hashlib.sha256().digest()]


def test_a_sender_that_is_to_learn_gets_one_bit_for_each_of_its_ids():
    bits = bits_of(meet(MANY, FEW)[2][BITS], 8)
    assert (len(bits), bits.sum()) == (-(-(len(MANY) + PLANTED) // 8), 10 + protocol.CANARIES)


def test_the_receiver_can_compute_no_tag_but_those_of_shared_ids(monkeypatch):
    """It tries each of its rows, as it is and moved to the codeword of each of the sender's IDs."""
    asked, inputs, domains, ask, items = [], [], [], oprf.OprfReceiver.ask, kkrt._items

    def watched(self, given, wanted):
        rows = self._zero.rows
        self._zero.rows = lambda count: asked.append(rows(count)) or asked[-1]
        inputs.append(given)
        values = ask(self, given, wanted)
        self._zero.rows = rows
        return values

    monkeypatch.setattr(oprf.OprfReceiver, "ask", watched)
    monkeypatch.setattr(kkrt, "_items", lambda texts, domain: domains.append(domain) or items(texts, domain))
    sent = meet(FEW, MANY, reveal="first")[2][TAGS]
    rows, domain, bins = np.concatenate(asked), domains[0], len(asked[0])
    guesses = items([f"id {text}" for text in MANY] + [f"canary both {place}" for place in range(4)], domain)
    places = (kkrt._choices(guesses, bins, domain) + bins * np.arange(3)).ravel()
    moves = oprf.keyed(domain, "code", np.concatenate(inputs)[places], 7)
    moves = moves ^ oprf.keyed(domain, "code", guesses.repeat(3, axis=0), 7)
    tried = {tag.tobytes() for move in (0 * moves, moves) for tag in oprf._hashed(rows[places] ^ move, places)}
    tags = {tag.tobytes() for tag in np.frombuffer(sent, np.uint64).reshape(-1, 2)}
    assert len(tags) == 3 * (len(MANY) + PLANTED)
    assert len(tried & tags) == 10 + protocol.CANARIES
    assert np.abs(bits_of(sent, 128).mean(axis=0) - 0.5).max() < 0.16


@pytest.mark.parametrize(
    ("second", "step", "change", "words"),
    [
        (MANY, ANSWER, lambda message: message[:-1], "wrong length"),
        (MANY, ANSWER, lambda message: bytes(32) + message[32:], "in the group"),
        (MANY, TAGS, lambda message: message[:-1], "wrong length"),
        (MANY, TAGS, lambda message: message + bytes(48), "isn't what is due"),
        (MANY, TAGS, lambda message: os.urandom(len(message)), "planted"),
        (MANY, TAGS, lambda message: message[: len(message) // 2] * 2, "twice|planted"),
        (MANY, DIGEST, lambda message: bytes(32), "results differ"),
        (FEW, OFFER, lambda message: bytes(32), "in the group"),
        (FEW, ROWS, lambda message: message[:-56], "wrong length"),
        (FEW, BITS, lambda message: message[:-1], "wrong length"),
        (FEW, BITS, lambda message: b"\xff" * len(message), "planted"),
    ],
)
def test_nonsense_gives_an_error_and_no_result(second, step, change, words):
    error, _, _ = meet(FEW if second is MANY else MANY, second, step, change)
    assert isinstance(error, ProtocolError)
    assert any(word in str(error) for word in words.split("|"))


@pytest.mark.parametrize(
    ("second", "step"), [(MANY, ANSWER), (MANY, TAGS), (MANY, DIGEST), (FEW, ROWS), (FEW, BITS + 1)]
)
def test_a_partner_that_dies_gives_no_result(second, step):
    def die(message):
        raise HushfitError

    assert isinstance(meet(FEW if second is MANY else MANY, second, step, die)[0], PeerError)


def test_ids_that_do_not_fit_stop_the_run_before_any_is_sent(monkeypatch):
    monkeypatch.setattr(cuckoo, "bins_for", lambda count: 64)
    one, error, sent = meet(FEW, named(range(200)), reveal="second")
    assert isinstance(one, PeerError) and "didn't fit" in str(error)
    assert len(sent) == OFFER


@settings(max_examples=60)
@given(st.lists(st.tuples(*[st.integers(0, 1)] * 3), min_size=1, max_size=7))
def test_a_placement_is_found_whenever_there_is_one(choices):
    picks = itertools.product(*(enumerate(row) for row in choices))
    if not any(len(set(pick)) == len(choices) for pick in picks):
        with pytest.raises(ProtocolError, match="didn't fit"):
            cuckoo.place(np.array(choices, np.int32), 2)
        return
    tables = cuckoo.place(np.array(choices, np.int32), 2)
    assert sorted(tables[tables >= 0]) == list(range(len(choices)))
    assert all(choices[tables[table, place]][table] == place for table, place in np.argwhere(tables >= 0))


def test_tags_that_start_alike_are_told_apart():
    lookup = kkrt._Lookup(np.array([[5, 1], [9, 1], [5, 2], [5, 3]], np.uint64), np.arange(4, dtype=np.int32))
    wanted = np.array([[5, 3], [5, 4], [10, 1], [5, 1], [5, 2], [9, 1], [0, 1]], np.uint64)
    assert lookup.find(wanted).tolist() == [3, -1, -1, 0, 2, 1, -1]


def misfit_bits(count, bins):
    """log₂ of a bound on the chance that `count` IDs have no placement in three tables of `bins`.

    By Hall's theorem, some least set of s ≥ 4 IDs then chooses only s - 1 bins, each twice or more. In one table, the
    ways for s IDs to hit b given bins so are s! [z^s] (e^z - 1 - z)^b, and at most s! (e^z - 1 - z)^b / z^s for any z.
    """

    def choose(n, k):
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    z, parts = 2.149, []
    for start in range(4, count + 1, 1 << 18):
        s = np.arange(start, min(count + 1, start + (1 << 18)), dtype=float)
        ways = 3 * (gammaln(s + 1) - s * np.log(z * bins)) + (s - 1) * np.log(np.exp(z) - 1 - z)
        parts.append(logsumexp(choose(count, s) + choose(3 * bins, s - 1) + ways))
    return logsumexp(parts) / np.log(2)


def test_all_failures_together_are_rarer_than_2_to_the_minus_40():
    most = MOST_IDS + PLANTED
    # More IDs in the same bins fail more often, so the last count for each size of table stands for the others.
    counts = [count for count in range(4, 30_000) if cuckoo.bins_for(count + 1) > cuckoo.bins_for(count)]
    misfit = max(misfit_bits(count, cuckoo.bins_for(count)) for count in [*counts, 10**5, 10**6, most])
    assert misfit < -44
    assert misfit_bits(100, 43) > -40 and misfit_bits(10**5, 36_000) > -40
    close_codewords = cuckoo.TABLES * most * binom.cdf(127, oprf.CODE_BITS, 0.5)
    false_match = 2 * most**2 / 2 ** (8 * TAG.itemsize)
    assert false_match < 2**-80
    assert 2**misfit + close_codewords + false_match < 2**-40
