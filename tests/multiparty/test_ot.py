import contextlib
import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from nacl import bindings as sodium

from hushfit.errors import PeerError, ProtocolError
from hushfit.multiparty import ot
from hushfit.multiparty.ot import base, extension, trees
from hushfit.net.channel import pair

from support.independence import are_unrelated, bits_of
from support.intersections import meet

ORDER_8 = bytes.fromhex("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05")
IDENTITY = (1).to_bytes(32, "little")


def together(one, other):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        near, far = map(stack.enter_context, pair(20))
        pending = pool.submit(other, far)
        return one(near), pending.result()


def ends(k=4):
    return together(lambda channel: ot.Sender.over(channel, k), lambda channel: ot.Receiver.over(channel, k))


def test_transposition_agrees_with_numpy():
    columns = ot.random_blocks(192 * 3).reshape(192, 6)
    expected = bits_of(columns).T
    assert (bits_of(ot.transpose(columns)) == expected).all()


def test_the_hash_is_its_formula_and_never_repeats_a_tweak():
    def aes(block):
        cipher = Cipher(algorithms.AES(b"k" * 16), modes.ECB()).encryptor()
        return int.from_bytes(cipher.update(block.to_bytes(16, "little")), "little")

    hashing = ot.Hash(b"k" * 16)
    tweaks = np.concatenate([hashing.tweaks(2), hashing.tweaks(3)])
    found = hashing(np.array([[7, 1]] * 5, np.uint64), tweaks)
    once = aes(7 + 2**64)
    assert found.tobytes() == b"".join((aes(once ^ tweak) ^ once).to_bytes(16, "little") for tweak in range(5))


def test_base_ot_gives_the_chosen_key_alone_and_binds_the_transcript():
    sender, choices = base.BaseSender(b"use"), [0, 1, 1, 0]
    answer, keys = base.choose(b"use", sender.offer, choices)
    pairs = sender.keys(answer, 4)
    assert keys == [pair[choice] for pair, choice in zip(pairs, choices, strict=True)]
    assert len({key for pair in pairs for key in pair}) == 8
    assert sender.keys(answer[:-32] + answer[:32], 4)[0] != pairs[0]
    answer, keys = base.choose(b"another use", sender.offer, [0])
    assert keys[0] not in sender.keys(answer, 1)[0]


@pytest.mark.parametrize("path", [[0], [1], [1, 0, 1], [0, 0, 1, 1]])
def test_a_tree_gives_every_leaf_but_one(path):
    pairs = [tuple(hashlib.sha256(bytes([level, side])).digest()[:16] for side in (0, 1)) for level in range(len(path))]
    leaves, message = trees.grow(pairs)
    found = trees.regrow(path, [pair[1 - side] for pair, side in zip(pairs, path, strict=True)], message)
    hole = sum(side << level for level, side in enumerate(path))
    assert found == [None, *(leaves[index ^ hole] for index in range(1, len(leaves)))]
    assert not any(leaf in message for leaf in leaves)


@pytest.mark.parametrize("k", [1, 2, 4, 8])
def test_the_receiver_gets_what_it_chose_across_chunks_and_calls(k, monkeypatch):
    monkeypatch.setattr(extension, "_WORDS", 4)
    monkeypatch.setattr(extension, "_HASHED", 100)
    sender, receiver = ends(k)
    assert sender.delta[0] & 1
    for count, blocks in (0, 1), (1, 1), (64, 2), (777, 3):
        choices = ot.random_bits(count)
        message, picked = receiver.extend(choices.view(bool))
        rows = sender.extend(message, count)
        assert (picked == rows ^ choices[:, None] * sender.delta).all()
        zero, one = sender.pads(rows, blocks)
        assert zero.shape == (count, 2 * blocks)
        assert (receiver.pads(picked, blocks) == np.where(choices[:, None], one, zero)).all()


def test_both_directions_run_over_one_channel_with_their_own_secrets():
    def side(channel):
        sender, receiver = ot.both_ways(channel)
        choices = ot.random_bits(100)
        picked = receiver.random(choices)
        return sender.delta, choices, picked, sender.random(100)

    one, other = together(side, side)
    assert (one[0] != other[0]).all()
    for (_, choices, picked, _), (*_, pads) in (one, other), (other, one):
        assert (picked == np.array(pads)[choices, range(100)]).all()


@pytest.mark.parametrize("choice", [0, 1])
def test_the_sender_sees_nothing_of_the_choices(choice):
    sender, receiver = ends()
    messages = [receiver.extend(np.full(4096, choice, np.uint8))[0] for _ in range(2)]
    words = np.frombuffer(b"".join(messages), np.uint64)
    assert len(np.unique(words)) == len(words)
    for seen in bits_of(words.reshape(64, -1)).T, *(bits_of(sender.extend(message, 4096)) for message in messages):
        assert np.abs(seen.mean(axis=0) - 0.5).max() < 0.055
    # Taking off every stream that the sender holds still leaves the one that it lacks.
    masked = np.frombuffer(receiver.extend(np.full(4096, choice, np.uint8))[0], np.uint64).reshape(32, 64)
    known, drawn = np.zeros_like(masked), bytearray(512 + 16)
    for piece, streams in enumerate(sender._streams):
        for fill in filter(None, streams):
            fill(bytes(512), drawn)
            known[piece] ^= np.frombuffer(drawn, np.uint64, 64)
    assert np.abs(bits_of(masked ^ known).mean(axis=1) - 0.5).max() < 0.055


def test_the_values_not_chosen_are_unrelated_to_each_other_and_to_those_chosen():
    sender, receiver = ends()
    rows = sender.extend(receiver.extend(np.zeros(2048, np.uint8))[0], 2048)
    zero, one = (
        np.concatenate(pads).reshape(-1, 2) for pads in zip(*(sender.pads(rows, 2) for _ in "ab"), strict=True)
    )
    assert len(np.unique([zero, one, zero ^ one])) == 3 * zero.size
    assert np.abs(bits_of(zero ^ one).mean(axis=0) - 0.5).max() < 0.04


def test_the_receiver_sees_nothing_of_delta():
    offer = base.BaseSender(b"").offer
    answers = [base.choose(b"", offer, [choice] * 200)[0] for choice in (0, 1)]
    points = [answer[start : start + 32] for answer in answers for start in range(0, len(answer), 32)]
    assert len({*points, offer}) == 401 and all(map(sodium.crypto_core_ed25519_is_valid_point, points))


def test_every_session_has_secrets_of_its_own():
    assert are_unrelated(bits_of([ot.Sender(None, 4).delta for _ in range(200)])[:, 1:])
    assert base.BaseSender(b"").offer != base.BaseSender(b"").offer


def set_up(channel, is_first, end):
    return end.over(channel)


def off_the_subgroup(message):
    return message[:-32] + sodium.crypto_core_ed25519_add(message[-32:], ORDER_8)


@pytest.mark.parametrize(
    ("liar", "step", "change", "words"),
    [
        (ot.Receiver, 0, lambda message: message.replace(b"k=4", b"k=2"), "another oblivious transfer"),
        (ot.Receiver, 0, lambda message: message[:-1], "wrong length"),
        (ot.Receiver, 0, lambda message: message[:-32] + IDENTITY, "in the group"),
        (ot.Receiver, 0, off_the_subgroup, "in the group"),
        (ot.Receiver, 1, lambda message: message[:-1], "wrong length"),
        (ot.Sender, 0, lambda message: message[:-32], "wrong length"),
        (ot.Sender, 0, lambda message: message + IDENTITY, "isn't what is due"),
        (ot.Sender, 0, lambda message: ORDER_8 + message[32:], "in the group"),
        (ot.Sender, 0, lambda message: b"\xff" * len(message), "in the group"),
        (ot.Sender, 0, off_the_subgroup, "in the group"),
    ],
)
def test_nonsense_gives_a_clear_error(liar, step, change, words):
    error, _, _ = meet(ot.Sender if liar is ot.Receiver else ot.Receiver, liar, step, change, job=set_up)
    assert isinstance(error, ProtocolError) and words in str(error)


def test_a_message_for_another_count_is_refused():
    sender, receiver = ends()
    with pytest.raises(ProtocolError, match="wrong length"):
        sender.extend(receiver.extend(ot.random_bits(64))[0], 65)


@pytest.mark.parametrize("start", [ot.Sender.over, ot.Receiver.over, ot.both_ways])
def test_a_partner_that_stalls_is_given_up(start):
    with contextlib.ExitStack() as stack, pytest.raises(PeerError, match="Nothing has come"):
        one, _ = map(stack.enter_context, pair(0.05))
        start(one)
