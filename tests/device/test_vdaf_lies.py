"""Every kind of lie is rejected, and costs the honest reports of its batch nothing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushfit.device.vdaf import NORM, BoundedSum
from hushfit.errors import ProtocolError

from support.plain_prio3 import PROOFS, Q, encode, from_bytes, to_bytes
from support.proofs import KEY, NONCE, SEEDS, honest, plain, run, verify_init

VDAF, PLAIN = BoundedSum(5), plain(5)
VECTOR = [3, -4, 0, 100, -200]
(GOOD,) = honest(VDAF, [VECTOR])
ROOT_OF_MINUS_ONE = 2**48


def rejected(*reports):
    return run(VDAF, [GOOD, *reports, GOOD]) == ([True, *[False] * len(reports), True], [2 * x for x in VECTOR])


def proved(measurement, **tricks):
    return PLAIN.shard(NONCE, measurement, SEEDS, **tricks)


def flipped(message, place):
    return message[:place] + bytes([message[place] ^ 1]) + message[place + 1 :]


def with_share(aggregator, share):
    shares = list(GOOD.input_shares)
    shares[aggregator] = share
    return GOOD.public_share, shares


def test_the_lying_prover_is_accepted_when_it_tells_the_truth():
    assert run(VDAF, [proved(encode(VECTOR))]) == ([True], VECTOR)


@pytest.mark.parametrize("entries", [[NORM, 1, 0, 0, 0], [0, 0, 0, 0, -NORM - 1], [NORM] * 5, [NORM, NORM, 45, 0, 0]])
def test_a_norm_over_the_bound(entries):
    negative = NORM**2 - sum(entry**2 for entry in entries)
    with_negative_slack = [*encode(entries, 0)[:-18], negative, *[0] * 17]
    assert rejected(proved(encode(entries, 0)), proved(encode(entries)), proved(with_negative_slack))


def test_huge_entries_whose_squares_wrap_around_to_zero():
    measurement = encode([0] * 5)
    measurement[:2] = 1000, 1000 * ROOT_OF_MINUS_ONE
    assert sum(entry**2 for entry in PLAIN.entries(measurement)) % Q == 0
    assert rejected(proved(measurement))


def test_an_element_that_is_no_bit_in_any_place_though_the_norm_adds_up():
    reports = []
    for low in [*range(45), *range(50, 67)]:
        high = low + (5 if low < 50 else 1)
        measurement = encode(VECTOR)
        measurement[low] += 4 if 40 <= low < 45 else -4
        measurement[high] += 2
        assert PLAIN.entries(measurement) == [entry % Q for entry in VECTOR]
        reports.append(proved(measurement))
    assert rejected(*reports)


@pytest.mark.parametrize("gap", [1, PLAIN.chunks[0]], ids=["in one call", "on one wire"])
def test_two_elements_whose_faults_would_cancel_without_joint_randomness(gap):
    """Two of the slack's elements, x and y, add nothing to it, and x · (x - 1) + y · (y - 1) is zero."""
    first, ratio = 50 + -50 % PLAIN.chunks[0], -(2**gap)
    measurement = encode([NORM, 0, 0, 0, 0])
    y = (ratio + 1) * pow(ratio**2 + 1, -1, Q)
    measurement[first], measurement[first + gap] = ratio * y, y
    assert sum(element * (element - 1) for element in measurement) % Q == 0
    assert rejected(proved(measurement))


def test_a_proof_edited_to_claim_a_smaller_norm():
    def forge(proofs):
        for proof in proofs:
            proof[2 - (2 * PLAIN.orders[1] - 1)] -= 1

    report = proved(encode([NORM, 1, 0, 0, 0], 0), forge=forge)
    assert outputs_of(report) == [0] * PROOFS
    assert rejected(report)


def test_a_proof_edited_to_claim_that_all_are_bits():
    def forge(proofs):
        for proof in proofs:
            for call in range(PLAIN.calls[0]):
                proof[2 * PLAIN.chunks[0] + 2 * call + 2] = 0

    measurement = encode([0] * 5)
    measurement[:2] = 1000, 1000 * ROOT_OF_MINUS_ONE
    report = proved(measurement, forge=forge)
    assert outputs_of(report) == [0] * PROOFS
    assert rejected(report)


def outputs_of(report):
    """The circuit's output in each proof. Where it is zero, only the gadgets' tests can catch a lie."""
    leader, helper = (from_bytes(verify_init(VDAF, aggregator, [report])[0][0][:-64]) for aggregator in (0, 1))
    return [(a + b) % Q for a, b in zip(leader, helper, strict=True)][:: len(leader) // PROOFS]


@pytest.mark.parametrize("place", [0, 32])
def test_joint_randomness_that_the_device_chose(place):
    assert rejected(proved(encode(VECTOR), claim=lambda parts: flipped(parts, place)))


@pytest.mark.parametrize("aggregator", [0, 1])
def test_a_change_anywhere_in_an_input_share(aggregator):
    share = GOOD.input_shares[aggregator]
    assert rejected(*(with_share(aggregator, flipped(share, place)) for place in range(len(share))))


def test_a_change_anywhere_in_the_public_share_for_one_aggregator_or_both():
    changed = [(flipped(GOOD.public_share, place), GOOD.input_shares) for place in range(64)]
    assert rejected(*changed)
    for leader, helper in [(changed, [GOOD] * 64), ([GOOD] * 64, changed)]:
        assert not VDAF.decide(verify_init(VDAF, 0, leader)[0], verify_init(VDAF, 1, helper)[0]).any()


def test_shares_of_two_reports():
    assert rejected(with_share(1, honest(VDAF, [VECTOR])[0].input_shares[1]))


def test_an_element_written_with_the_modulus_added():
    """It would be a second encoding of a valid report."""

    def forge(proofs):
        proofs[0][0] = PLAIN.open(1, SEEDS[0] + SEEDS[1])[1][0][0]

    public_share, (leader, helper) = proved(encode(VECTOR), forge=forge)
    start = 8 * PLAIN.length
    assert leader[start : start + 8] == bytes(8)
    assert verify_init(VDAF, 0, [(public_share, (leader, helper))])[0] != [b""]
    leader = leader[:start] + Q.to_bytes(8, "little") + leader[start + 8 :]
    assert verify_init(VDAF, 0, [(public_share, (leader, helper))])[0] == [b""]


@pytest.mark.parametrize(
    "other",
    [{"context": b"task 2, round 2"}, {"context": b"task 1, round 3"}, {"nonces": [bytes(16)]}, {"nonces": [b""]}],
)
def test_another_task_round_or_nonce(other):
    assert run(VDAF, [GOOD], **other) == ([False], [0] * 5)


def test_aggregators_with_different_keys():
    assert not VDAF.decide(verify_init(VDAF, 0, [GOOD])[0], verify_init(VDAF, 1, [GOOD], key=KEY[::-1])[0]).any()


def test_a_change_anywhere_in_a_verifier_share():
    (leader,), (helper,) = (verify_init(VDAF, aggregator, [GOOD])[0] for aggregator in (0, 1))
    for own, other, order in [(leader, helper, 1), (helper, leader, -1)]:
        changed = [flipped(own, place) for place in range(len(own))]
        changed += [b"", own[8:], own + own, b"\xff" * 8 + own[8:], own]
        assert np.flatnonzero(VDAF.decide(*[changed, [other] * len(changed)][::order])).tolist() == [len(changed) - 1]
    with pytest.raises(ProtocolError, match="different numbers"):
        VDAF.decide([leader], [])


def test_verifier_shares_that_are_not_elements_do_not_pass_as_zeros():
    share = b"\xff" * VDAF.verifier_share_size
    assert VDAF.decide([share, b""], [share, b""]).tolist() == [False, False]


@given(
    st.integers(0, 2), st.integers(0, 2000), st.integers(0, 80), st.binary(max_size=80) | st.just(to_bytes([-1] * 9))
)
def test_spliced_bytes(which, start, removed, inserted):
    messages = [GOOD.public_share, *GOOD.input_shares]
    before = messages[which]
    start %= len(before)
    messages[which] = before[:start] + inserted + before[start + removed :]
    assert messages[which] == before or rejected((messages[0], messages[1:]))


def test_random_bytes_of_the_right_sizes():
    draw = np.random.default_rng(0).bytes
    assert rejected(*((draw(64), [draw(size) for size in VDAF.input_share_sizes]) for _ in range(50)))
