"""Honest reports, the plain reference, and callers' mistakes."""

import numpy as np
import pytest

from hushfit.device.vdaf import MAX_WIDTH, NORM, BoundedSum, prio3
from hushfit.errors import InputError, ProtocolError

from support.plain_prio3 import Q, encode
from support.proofs import CONTEXT, KEY, NONCE, SEEDS, honest, plain, run, verify_init


def vectors(vdaf, count):
    return vdaf.fixed_point(np.random.default_rng(vdaf.width).normal(size=(count, vdaf.width)))


@pytest.mark.parametrize("width", [1, 2, 3, 7, 20, 50])
def test_every_message_equals_the_plain_reference_byte_for_byte(monkeypatch, width):
    monkeypatch.setattr(prio3, "_seeds", lambda count: SEEDS)
    vdaf, reference = BoundedSum(width), plain(width)
    integers = vectors(vdaf, 2)
    reports = honest(vdaf, integers)
    assert reports == [reference.shard(NONCE, encode(row), SEEDS) for row in integers.tolist()]
    for aggregator in (0, 1):
        shares, outputs = verify_init(vdaf, aggregator, reports)
        expected = [reference.verify_init(aggregator, KEY, NONCE, public, own[aggregator]) for public, own in reports]
        assert list(zip(shares, outputs.tolist(), strict=True)) == expected


@pytest.mark.parametrize(("width", "count"), [(1, 5), (31, 5), (32, 5), (150, 300), (4000, 8), (MAX_WIDTH, 1)])
def test_honest_reports_have_the_stated_sizes_and_add_up_exactly(width, count):
    vdaf = BoundedSum(width)
    integers = vectors(vdaf, count)
    reports = honest(vdaf, integers)
    assert run(vdaf, reports) == ([True] * count, integers.sum(axis=0).tolist())
    sizes = {(len(public), tuple(map(len, shares))) for public, shares in reports}
    assert sizes == {(vdaf.public_share_size, vdaf.input_share_sizes)}


def test_the_chunks_stay_as_they_are_since_stored_reports_depend_on_them():
    assert [plain(width).chunks for width in (50, 150, 400, 4000)] == [(17, 8), (49, 10), (64, 27), (157, 64)]


def test_zeros_and_vectors_exactly_on_the_bound_are_accepted():
    vdaf = BoundedSum(3)
    integers = [[0, 0, 0], [NORM, 0, 0], [0, 0, -NORM], [146, -219, 438]]
    assert run(vdaf, honest(vdaf, integers)) == ([True] * 4, [657, -219, -73])


def test_an_empty_batch_adds_up_to_zeros():
    vdaf = BoundedSum(2)
    assert run(vdaf, honest(vdaf, vdaf.fixed_point(np.empty((0, 2))))) == ([], [0, 0])


def test_a_hundred_million_devices_and_great_noise_do_not_wrap():
    vdaf = BoundedSum(2)
    reports = honest(vdaf, [[361, -361]])
    shares = []
    for aggregator in (0, 1):
        share = verify_init(vdaf, aggregator, reports)[1][0]
        for _ in range(2):
            share = vdaf.aggregate(np.tile(share, (10_000, 1)))
        shares.append(vdaf.decode_share(vdaf.encode_share(vdaf.add_noise(share, np.array([2**61, -(2**61)])))))
    assert vdaf.unshard(*shares).tolist() == [361 * 10**8 + 2**62, -361 * 10**8 - 2**62]


@pytest.mark.parametrize("encoded", [b"", bytes(15), bytes(24), bytes(8) + Q.to_bytes(8, "little")])
def test_a_malformed_share_of_a_sum_is_refused(encoded):
    with pytest.raises(ProtocolError, match="2 elements"):
        BoundedSum(2).decode_share(encoded)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda vdaf: BoundedSum(0), "1 to 65,536"),
        (lambda vdaf: BoundedSum(MAX_WIDTH + 1), "1 to 65,536"),
        (lambda vdaf: vdaf.fixed_point(np.zeros(2)), "rows of 2 numbers"),
        (lambda vdaf: honest(vdaf, [[NORM, 1]]), "norm is over"),
        (lambda vdaf: honest(vdaf, [[2**32, -(2**63)]]), "norm is over"),
        (lambda vdaf: honest(vdaf, [[0.5, 0.5]]), "rows of 2 integers"),
        (lambda vdaf: honest(vdaf, [[1, 2, 3]]), "rows of 2 integers"),
        (lambda vdaf: vdaf.shard(CONTEXT, [b"short"], np.array([[1, 2]])), "nonce of 16"),
        (lambda vdaf: vdaf.shard(bytes(70_000), [NONCE], np.array([[1, 2]])), "context"),
        (lambda vdaf: verify_init(vdaf, 2, []), "aggregator 0 or 1"),
        (lambda vdaf: verify_init(vdaf, 0, [], key=b"short"), "key of 32"),
        (lambda vdaf: verify_init(vdaf, 0, [], nonces=[NONCE]), "one nonce"),
        (lambda vdaf: vdaf.add_noise(np.zeros(2, np.uint64), np.array([0.4, 0.4])), "integers"),
        (lambda vdaf: vdaf.add_noise(np.zeros(2, np.uint64), np.array([4])), "rows of 2"),
    ],
)
def test_a_mistake_of_the_caller_is_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(BoundedSum(2))
