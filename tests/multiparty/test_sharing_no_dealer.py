"""With no dealer, what a party receives must not depend on the other's secrets, and a faulty peer must stop the job."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import chisquare

from hushfit.errors import HushfitError, InputError, PeerError, ProtocolError
from hushfit.multiparty import ot
from hushfit.multiparty.sharing import (
    PRODUCT_LIMIT,
    MaskedMatrix,
    Party,
    Shared,
    at_least,
    clamp,
    oblivious,
    run_locally,
    sigmoid,
    transfers,
)
from hushfit.multiparty.sharing.comparison import rough_sigmoid
from hushfit.multiparty.sharing.correlations import JOB_BYTES
from hushfit.multiparty.sharing.link import Link
from hushfit.net import channel

from support.independence import are_unrelated, bits_of

COUNT = 4096


@pytest.fixture(autouse=True)
def _brief_partings(monkeypatch):
    monkeypatch.setattr(channel, "_PARTING_SECONDS", 0.05)


def alone(program):
    return run_locally(program, program, 30, dealer=False)


def transcript(secret):
    """The arrays that each party sent, and its shares of the results."""

    def program(party):
        sent, trade = [], party.trade
        party.trade = lambda step, arrays, due: sent.extend(arrays) or trade(step, arrays, due)
        x, y = (party.input(owner, np.full(COUNT, secret), (COUNT,)) for owner in (0, 1))
        flags = party.input(0, np.full(COUNT, secret != 0), (COUNT,), 0)
        results = [
            party.multiply(x[:1024], y[:1024], truncate=False),
            party.select(flags, y),
            at_least(party, x + y, bound=4000),
            clamp(party, x - y, -1, 1),
        ]
        rough_sigmoid(party, x + y, 4000)
        party.truncate(x, 0)
        return [array for array in sent if array.size] + [result.words for result in results]

    first, second = alone(program)
    return first + second


def leaks(arrays):
    counts = [np.bincount(np.frombuffer(array.tobytes(), np.uint8), minlength=256) for array in arrays]
    words = np.sort(np.concatenate([np.frombuffer(array.tobytes(), np.uint64) for array in arrays]))
    return chisquare(counts, axis=1).pvalue.min() < 1e-12 or bool(np.any(words[1:] == words[:-1]))


def test_traffic_and_shares_are_uniform_and_of_the_same_sizes_for_very_different_secrets():
    zeros, large = transcript(0.0), transcript(-1999.37)
    assert [array.shape for array in zeros] == [array.shape for array in large]
    assert not leaks(zeros + large)


def without_choices(patch):
    patch.setattr(ot, "random_bits", lambda count: np.zeros(count, np.uint8))


def without_pads(patch):
    patch.setattr(ot.Hash, "__call__", lambda self, blocks, tweaks: 0 * blocks)


def with_transfers_used_twice(patch):
    def take(self, count, new):
        self._blocks, self._choices = new or (self._blocks, self._choices)
        return self._blocks[:count], self._choices[:count]

    patch.setattr(transfers._Stock, "shortfall", lambda self, count: count * (count > len(self._blocks)))
    patch.setattr(transfers._Stock, "take", take)


@pytest.mark.parametrize("damage", [without_choices, without_pads, with_transfers_used_twice])
def test_the_check_notices_a_mask_left_out(monkeypatch, damage):
    damage(monkeypatch)
    assert leaks(transcript(0.0))


def test_the_entry_that_a_party_can_read_is_uniform(monkeypatch):
    def is_uniform():
        picked = []
        receive = transfers.Transfers.receive_tables

        def watched(self, step, indices, layout):
            tables = receive(self, step, indices, layout)
            entries = tables[np.arange(len(tables)), indices] if step == "look-up" else tables >> indices[:, None] & 1
            picked.append(np.unpackbits(entries.view(np.uint8)) if step == "look-up" else entries)
            return tables

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(transfers.Transfers, "receive_tables", watched)
            alone(lambda party: rough_sigmoid(party, party.input(0, np.zeros(COUNT), (COUNT,)), 4000))
        return [abs(bits.mean() - 0.5) < 3 / np.sqrt(bits.size) for bits in picked]

    assert is_uniform() == [True, True]
    monkeypatch.setattr(oblivious, "_random", np.zeros)
    assert is_uniform() == [False, False]


def test_no_mix_of_the_other_entries_of_a_table_can_be_read(monkeypatch):
    layout = -(np.arange(64) >> np.arange(6)[:, None] & 1).astype(np.uint16)

    def program(party):
        if party.number == 0:
            return party.source._transfers.send_tables("test", np.zeros((COUNT, 64), np.uint16), layout)
        return party.source._transfers.receive_tables("test", np.full(COUNT, 37, np.uint8), layout)

    def is_hidden():
        tables = alone(program)[1]
        assert not tables[:, 37].any()
        return are_unrelated(bits_of(np.delete(tables, 37, axis=1)))

    assert is_hidden()
    # Each pad then repeats after eight entries. All bytes still look uniform, but four entries' pads can cancel.
    monkeypatch.setattr(ot.Hash, "tweaks", lambda self, count: np.zeros((count, 2), np.uint64))
    assert not is_hidden()


def test_all_the_bits_of_a_digits_tables_are_unrelated(monkeypatch):
    """The values are all alike, so any XOR of bits that tells of party 0's digit is the same for each."""
    received, receive = [], transfers.Transfers.receive_tables
    monkeypatch.setattr(
        transfers.Transfers, "receive_tables", lambda *given: received.append(receive(*given)) or received[-1]
    )
    alone(lambda party: sigmoid(party, party.input(0, np.full(COUNT, 0.7), (COUNT,)), 8))
    by_digit = received[0].reshape(-1, COUNT, received[0].shape[1])
    assert are_unrelated(bits_of(np.hstack(by_digit)))


def test_a_partys_triples_tell_nothing_of_the_others_masks():
    def program(party):
        (masks,), (products,) = party.source._transfers.triples([(COUNT,)])
        return np.unpackbits(np.concatenate([masks, products]), axis=1)

    one, other = alone(program)
    whole = one ^ other
    np.testing.assert_array_equal(whole[3:], whole[0] & whole[1:3])
    for own, theirs in (one, other), (other, one):
        cells = np.packbits(np.concatenate([own, theirs[:3]]), axis=0)[0]
        assert chisquare(np.bincount(cells, minlength=256)).pvalue > 1e-9


def test_work_in_many_parts_gives_the_same_results(monkeypatch):
    monkeypatch.setattr(oblivious, "_AT_ONCE", 1000)
    a = np.linspace(-12, 12, 1537)

    def program(party):
        x = party.input(0, a, a.shape)
        square = x[:60].reshape(6, 10)
        results = clamp(party, x, -1, 2), rough_sigmoid(party, x, 12), party.matmul(square, square.T)
        return [party.open(each) for each in (*results, party.multiply(x[:50], x[50:100]))]

    clamped, chances, gram, products = alone(program)[0]
    np.testing.assert_array_equal(clamped, np.clip(a, -1, 2))
    np.testing.assert_allclose(chances, expit(a), atol=0.07)
    np.testing.assert_allclose(gram, a[:60].reshape(6, 10) @ a[:60].reshape(6, 10).T, atol=1e-6)
    np.testing.assert_allclose(products, a[:50] * a[50:100], atol=1e-6)


def test_the_table_is_unbiased_between_its_steps():
    a = np.tile([-3.1, -1.3, 0.06, 1.37, 7.9], (20_000, 1))
    chances = alone(lambda party: party.open(rough_sigmoid(party, party.input(1, a, a.shape), 9)))[0]
    np.testing.assert_allclose(chances.mean(0), expit(a[0]), atol=0.002)


def job(number, peer):
    with peer, Party(number, peer) as party:
        x = party.input(0, [1, 2], (2,))
        return party.open(sigmoid(party, x) + rough_sigmoid(party, x, 9))


@pytest.mark.parametrize("honest", [0, 1])
@pytest.mark.parametrize(
    ("fault", "at"),
    [*itertools.product(["short"], [0, 2, 4, 5, 6, 7, 11, 19]), ("long", 4), ("long", 6), ("stop", 14), ("stall", 6)],
)
def test_a_faulty_peer_gives_an_error_and_no_result(honest, fault, at):
    ours, theirs = channel.pair(1 if fault == "stall" else 30)
    exchange, rounds = theirs.exchange, iter(range(1000))

    def faulty(message, most):
        if next(rounds) < at:
            return exchange(message, most)
        if fault == "stall":
            own.exception()
        elif fault != "stop":
            exchange(message[:-1] if fault == "short" else message + bytes(100), most)
        raise InputError("The mock has done its harm.")

    theirs.exchange, theirs.refuse = faulty, lambda reason: None
    with ThreadPoolExecutor(1) as thread:
        own = thread.submit(job, honest, ours)
        with contextlib.suppress(HushfitError):
            job(1 - honest, theirs)
    assert isinstance(own.exception(), PeerError if fault in ("stop", "stall") else ProtocolError)


def test_a_party_with_no_dealer_refuses_one_that_has_a_dealer():
    ours, theirs = channel.pair(30)
    with ours, theirs, ThreadPoolExecutor(1) as thread:
        thread.submit(Link(1, theirs).swap, "job", np.zeros(JOB_BYTES, np.uint8))
        with pytest.raises(ProtocolError, match="The partner uses a dealer"):
            Party(0, ours)


def test_a_masked_matrix_asks_for_a_dealer():
    with pytest.raises(InputError, match="needs a dealer"):
        alone(lambda party: MaskedMatrix.mask(party, [[1]], 1, (1, 1)))


def awkward_shares(values):
    """Each value, split in every way that puts a share at the edge of a step, of the sign or of the word."""
    edges = [edge + step for edge in (0, 1 << 20, 1 << 38, 1 << 62, 1 << 63, 3 << 62) for step in (-1, 0, 1)]
    splits = [(edge % 2**64, (value - edge) % 2**64)[::way] for value in values for edge in edges for way in (1, -1)]
    return np.repeat(np.array(values, object), 2 * len(edges)), np.array(splits, np.uint64).T


def test_results_are_exact_for_the_most_awkward_shares(monkeypatch):
    monkeypatch.setattr(oblivious.Oblivious, "_reshared", lambda self, words: words)
    sizes = [0, 1 << 20, 1 << 38, 31 << 38, 8 << 40, 1 << 61]
    inside = [sign * size + step for size in sizes for sign in (1, -1) for step in (-1, 0, 1)] + [-(2**62), 2**62 - 1]
    values, shares = awkward_shares([*inside, 2**62, 2**63 - 1, -(2**63)])
    is_inside = np.isin(values, inside)

    def program(party):
        x = Shared(shares[party.number], party.number, 40)
        cut = party.truncate(x)
        results = cut, clamp(party, cut, -2, 2, 8 * PRODUCT_LIMIT), rough_sigmoid(party, x, PRODUCT_LIMIT / 2 + 1)
        return [party.open(each) for each in (*results, rough_sigmoid(party, x, 1))]

    cut, clamped, chances, past_the_bound = alone(program)[0]
    steps = (cut * 2**20).astype(np.int64)
    assert ((steps == values >> 20) | (steps == -(-values >> 20)))[is_inside].all()
    np.testing.assert_array_equal(clamped, np.clip(cut, -2, 2))
    scores = (values / 2**40).astype(float)
    assert np.abs(chances - expit(scores))[np.abs(scores) <= PRODUCT_LIMIT / 2].max() < 0.07
    assert all(((each >= 0) & (each <= 1)).all() for each in (chances, past_the_bound))
