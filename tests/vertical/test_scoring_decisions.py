"""The garbled comparison: its answers, what each side receives, and a partner that misbehaves."""

import numpy as np
import pytest

from hushfit.errors import PeerError, ProtocolError
from hushfit.multiparty import ot
from hushfit.vertical.scoring import decisions

from support.joint_scores import both_sides


def compared(senders, receivers, width=32, change=lambda message: message):
    """The answers, and the last message that the receiver and the sender each got."""
    got = {}

    def side(function, addends, change):
        def run(channel):
            receive = channel.receive

            def recorded(most):
                got[function] = change(receive(most))
                return got[function]

            channel.receive = recorded
            return function(channel, np.asarray(addends).astype(np.int64).view(np.uint64), width)

        return run

    answers, _ = both_sides(side(decisions.evaluate, receivers, change), side(decisions.garble, senders, bytes))
    return answers, got[decisions.evaluate], got[decisions.garble]


def test_every_pair_of_small_numbers_across_chunks(monkeypatch):
    monkeypatch.setattr(decisions, "_PEOPLE_A_MESSAGE", 300)
    monkeypatch.setattr(decisions, "_PEOPLE_IN_CACHE", 70)
    one, other = (each.ravel() for each in np.mgrid[-16:16, -16:16])
    np.testing.assert_array_equal(compared(one, other, 6)[0], one + other >= 0)


@pytest.mark.parametrize("width", [32, 44])
def test_shares_of_sums_at_zero_and_at_the_ends(width):
    sums = np.tile([0, -1, 1, 2 ** (width - 1) - 1, -(2 ** (width - 1))], 200)
    masks = np.random.default_rng(0).integers(-(2**63), 2**63, len(sums))
    np.testing.assert_array_equal(compared(masks, sums - masks, width)[0], sums >= 0)


@pytest.mark.parametrize("secret", [0, 2**30 - 1])
def test_what_each_side_receives_is_uniform_whatever_the_secrets(secret):
    _, tables, choices = compared([secret] * 2048, [secret] * 2048)
    # Each bit of each gate's table, over the people, is a fair coin, and no block comes twice.
    ones = np.unpackbits(np.frombuffer(tables, np.uint8).reshape(64, 2048, 16), axis=-1).mean(axis=1)
    assert np.abs(ones - 0.5).max() < 0.08
    assert len(np.unique(np.frombuffer(tables, np.uint64))) == len(tables) // 8
    assert np.abs(np.unpackbits(np.frombuffer(choices, np.uint8)).reshape(-1, 2048).mean(axis=1) - 0.5).max() < 0.08


def test_no_tweak_serves_two_half_gates(monkeypatch):
    used, hashed = {}, ot.Hash.__call__

    def watched(self, blocks, tweaks):
        used.setdefault(self, []).extend(map(tuple, tweaks.reshape(-1, 2).tolist()))
        return hashed(self, blocks, tweaks)

    monkeypatch.setattr(ot.Hash, "__call__", watched)
    monkeypatch.setattr(decisions, "_PEOPLE_A_MESSAGE", 8)
    compared(range(20), range(20))
    assert [(len(each), len(set(each))) for each in used.values()] == [(20 * 63, 20 * 63)] * 2


@pytest.mark.parametrize("change", [lambda message: message[:-1], lambda message: message[::-1]])
def test_a_damaged_circuit_gives_an_error_and_no_answer(change):
    with pytest.raises(ProtocolError, match="garbled"):
        compared(range(50), range(50), change=lambda message: change(message) if len(message) == 50 * 1024 else message)


@pytest.mark.parametrize("stalls", [False, True])
def test_a_sender_that_stops_or_stalls_gives_an_error(stalls):
    def sender(channel):
        ot.Sender.over(channel, 2).correlated(32 * 5)
        if stalls:
            channel.receive(1)

    with pytest.raises(PeerError):
        both_sides(lambda channel: decisions.evaluate(channel, np.zeros(5, np.uint64), 32), sender, patience=1)
