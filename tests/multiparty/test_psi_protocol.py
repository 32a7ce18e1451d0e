import contextlib
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nacl import bindings as sodium

from hushfit.errors import HushfitError, InputError, PeerError, PolicyError, ProtocolError
from hushfit.multiparty.psi import IdRules, diffie_hellman, group, intersect, protocol
from hushfit.net.channel import pair

from support.intersections import meet, named

PRIME = 2**255 - 19
PLANTED = 2 * protocol.CANARIES
TERMS, SIZE, ACCEPTED, ELEMENTS, TAGS, DIGEST = range(6)


def split(content, size):
    return [content[start : start + size] for start in range(0, len(content), size)]


def on_curve(element):
    u = int.from_bytes(element, "little")
    return pow(u**3 + 486662 * u**2 + u, PRIME // 2, PRIME) == 1


def in_prime_order_group(element):
    u = int.from_bytes(element, "little")
    return sodium.crypto_core_ed25519_is_valid_point(((u - 1) * pow(u + 1, -1, PRIME) % PRIME).to_bytes(32, "little"))


TWIST = [element for u in range(2, 40) if not on_curve(element := u.to_bytes(32, "little"))]
ID_LISTS = st.lists(st.text("ab\0é", max_size=3) | st.sampled_from(["both 0", "canary both 0"]), unique=True)


@settings(max_examples=25)
@given(ID_LISTS, ID_LISTS)
def test_both_sides_find_the_plain_intersection_in_one_order(first, second):
    one, other, _ = meet(first, second, job=intersect)
    assert [first[place] for place in one] == [second[place] for place in other]
    assert sorted(first[place] for place in one) == sorted(set(first) & set(second))


@pytest.mark.parametrize("reveal", ["both", "first", "second", "size"])
def test_each_mode_tells_what_it_should_across_chunks(reveal, monkeypatch):
    monkeypatch.setattr(diffie_hellman, "CHUNK", 32)
    one, other, _ = meet(named(range(120)), named(range(100, 130)), reveal=reveal)
    for found, name, partner_size, places in (one, "first", 30, range(100, 120)), (other, "second", 120, range(20)):
        assert found.partner_size == partner_size
        assert found.size == (20 if reveal in ("both", "size", name) else None)
        assert (found.indices and sorted(found.indices)) == (list(places) if reveal in ("both", name) else None)


def test_a_side_that_is_not_to_learn_gets_no_tags_and_no_digest_of_them():
    runs = [meet(named(range(9)), named(numbers), reveal="second")[2] for numbers in (range(9), range(20, 29))]
    assert runs[0][TAGS:] == runs[1][TAGS:]
    assert runs[0][TAGS] == b""


def test_tags_for_a_count_cannot_be_traced_by_their_place():
    tags = split(meet(named(range(40)), named(range(9)), reveal="size")[2][TAGS], 16)
    assert tags == sorted(tags)
    assert len(tags) == 40 + PLANTED


def test_the_order_is_fresh_and_unrelated_to_the_files():
    ids = named(range(200))
    orders = [meet(ids, ids)[0].indices for _ in range(2)]
    assert np.abs(np.corrcoef([range(200), *orders]) - np.eye(3)).max() < 0.45


def test_elements_go_out_shuffled(monkeypatch):
    seen, hash_to_group = [], group.hash_to_group
    monkeypatch.setattr(group, "hash_to_group", lambda texts, key: seen.extend(texts) or hash_to_group(texts, key))
    meet([], named(range(200)))
    places = np.array([int(text.split()[-1]) for text in seen if "person" in text])
    assert 0.35 < np.mean(np.diff(places) > 0) < 0.65


def test_what_is_received_does_not_depend_on_unshared_ids():
    own = named(range(5))
    others = named(range(10, 410)), named(range(10, 410)), ["x" * length for length in range(400)]
    runs = [meet(own, own + rest)[2] for rest in others]
    assert len({tuple(map(len, sent)) for sent in runs}) == 1
    elements = [element for sent in runs for element in split(sent[ELEMENTS], 32)]
    assert len(set(elements)) == len(elements) == 3 * (405 + PLANTED)
    assert all(map(in_prime_order_group, elements))
    for sent in runs:
        bits = np.unpackbits(np.frombuffer(sent[ELEMENTS], np.uint8), bitorder="little").reshape(-1, 256)
        assert np.abs(bits[:, :255].mean(axis=0) - 0.5).max() < 0.17
    # A digest fed straight to X25519 would be on the twist half of the time, which tells a bit of the ID.
    assert not all(map(in_prime_order_group, group.multiply(split(os.urandom(32 * 60), 32), os.urandom(32))))


def test_coordinates_agree_with_libsodium():
    points = [sodium.crypto_core_ed25519_from_uniform(bytes([seed]) * 32) for seed in range(1, 255, 7)]
    assert group.to_montgomery(points) == list(map(sodium.crypto_sign_ed25519_pk_to_curve25519, points))


def test_sessions_hash_an_id_differently():
    assert group.hash_to_group(["a"], bytes(32)) != group.hash_to_group(["a"], b"\1" * 32)


@pytest.mark.parametrize(
    ("step", "change", "words"),
    [
        (TERMS, lambda message: b"nonsense", "malformed"),
        (SIZE, lambda message: b"\xa1cids\x20", "malformed"),
        (ELEMENTS, lambda message: message[:-1], "wrong length"),
        (ELEMENTS, lambda message: message + bytes(32), "isn't what is due"),
        (ELEMENTS, lambda message: TWIST[0] + message[32:], "in the group"),
        (ELEMENTS, lambda message: TWIST[0] + TWIST[1] + message[64:], "in the group"),
        (ELEMENTS, lambda message: bytes(32) + message[32:], "in the group"),
        (ELEMENTS, lambda message: (1).to_bytes(32, "little") + message[32:], "in the group"),
        (ELEMENTS, lambda message: (PRIME + 9).to_bytes(32, "little") + message[32:], "in the group"),
        (ELEMENTS, lambda message: message[:32] * 2 + message[64:], "twice"),
        (TAGS, lambda message: os.urandom(len(message)), "planted"),
        (TAGS, lambda message: b"".join(sorted(split(message, 16))), "planted"),
        (DIGEST, lambda message: bytes(32), "results differ"),
    ],
)
def test_nonsense_gives_an_error_and_no_result(step, change, words):
    error, _, _ = meet(named(range(150)), named(range(140, 160)), step, change)
    assert isinstance(error, ProtocolError)
    assert words in str(error)


@pytest.mark.parametrize("step", range(DIGEST + 1))
def test_a_partner_that_dies_gives_no_result(step):
    def die(message):
        raise HushfitError

    assert isinstance(meet(["a"], ["a"], step, die)[0], PeerError)


def test_a_partner_that_stalls_is_given_up():
    with contextlib.ExitStack() as stack, pytest.raises(PeerError, match="Nothing has come"):
        one, _ = map(stack.enter_context, pair(0.1))
        intersect(one, True, ["a"])


@pytest.mark.parametrize("differ", [{"reveal": "size"}, {"rules": IdRules(match_case=True)}])
def test_other_terms_stop_both_before_anything_about_ids(differ):
    one, other, sent = meet(["a"], ["a"], differ=differ, rules=IdRules())
    assert isinstance(one, PolicyError) and isinstance(other, PolicyError)
    assert len(sent) == 1


def test_a_much_larger_set_is_refused_before_any_element():
    _, error, sent = meet(named(range(100_001)), ["a"])
    assert isinstance(error, PolicyError)
    assert len(sent) == SIZE + 1
    assert isinstance(meet(["a"], ["a", "b"], most=1)[0], PolicyError)
    assert meet(["a"], ["a", "b"], most=2)[0].size == 1


def test_repeated_ids_are_refused():
    assert isinstance(meet(["a", "a"], ["a"])[0], InputError)
