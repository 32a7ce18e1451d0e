"""What one aggregator sees doesn't depend on the vector, and does once any mask is taken away."""

import numpy as np
import pytest

from hushfit.device.vdaf import NORM, BoundedSum, field, prio3
from hushfit.device.vdaf.xof import Usage, Xof

from support.plain_prio3 import roots
from support.proofs import honest, plain, seed_the_system, verify_init

VDAF, PLAIN = BoundedSum(4), plain(4)
REPORTS = 400


def words(messages):
    return np.stack([np.frombuffer(message, "<u8") for message in messages])


def view(aggregator, vector):
    """All that it receives, and the whole verifiers, under one key and nonce so that the query points stay the same."""
    reports = honest(VDAF, [vector] * REPORTS)
    shares = [words(verify_init(VDAF, each, reports)[0]) for each in (0, 1)]
    verifiers = field.add(shares[0][:, :-8], shares[1][:, :-8]).reshape(REPORTS, prio3.PROOFS, -1)
    # The circuit's output, which comes first, is zero for every valid vector.
    tests = verifiers[..., 1:].reshape(REPORTS, -1)
    return np.hstack([words(report.input_shares[aggregator] for report in reports), shares[1 - aggregator], tests])


def looks_uniform(seen):
    """No word comes twice, in one report or in two, and each bit of each word is a fair coin."""
    ones = np.unpackbits(seen.view(np.uint8), axis=1).sum(axis=0)
    return len(np.unique(seen)) == seen.size and np.abs(ones - REPORTS / 2).max() < 6 * np.sqrt(REPORTS) / 2


def replace_draws(monkeypatch, usage, edit):
    expand = Xof.expand

    def edited(self, asked, *arguments):
        rows = expand(self, asked, *arguments)
        if asked is usage:
            edit(rows)
        return rows

    monkeypatch.setattr(Xof, "expand", edited)


@pytest.mark.parametrize("aggregator", [0, 1])
@pytest.mark.parametrize("vector", [[0, 0, 0, 0], [NORM, 0, 0, 0], [-255, 255, -1, 77]])
def test_the_view_is_uniform_whatever_the_vector(monkeypatch, aggregator, vector):
    seed_the_system(monkeypatch)
    assert looks_uniform(view(aggregator, vector))


@pytest.mark.parametrize("usage", [Usage.MEASUREMENT_SHARE, Usage.PROOF_SHARE, Usage.PROVE_RANDOMNESS])
def test_the_check_fails_without_a_mask(monkeypatch, usage):
    replace_draws(monkeypatch, usage, lambda rows: rows.fill(0))
    assert not looks_uniform(view(0, [-255, 255, -1, 77]))


def test_the_helper_cannot_test_a_guess_against_the_public_share(monkeypatch):
    """With the helper's seeds fixed, the leader's part still varies, since a blind hides the share that is hashed."""
    fresh = prio3._seeds
    monkeypatch.setattr(prio3, "_seeds", lambda count: [bytes(32), bytes(32), *fresh(2)])
    assert len({report.public_share[:32] for report in honest(VDAF, [[1, 2, 3, 4]] * 20)}) == 20


@pytest.mark.parametrize("aggregator", [0, 1])
@pytest.mark.parametrize("gadget", [0, 1])
@pytest.mark.parametrize("proof", range(prio3.PROOFS))
def test_a_query_point_in_the_domain_of_the_wires_gets_no_answer(monkeypatch, aggregator, gadget, proof):
    domain = roots(PLAIN.orders[gadget])

    def choose(rows):
        rows[1:, 4 * proof + 2 + gadget] = domain

    replace_draws(monkeypatch, Usage.QUERY_RANDOMNESS, choose)
    shares, outputs = verify_init(VDAF, aggregator, honest(VDAF, [[1, 2, 3, 4]] * (1 + len(domain))))
    assert [len(share) for share in shares] == [VDAF.verifier_share_size] + [0] * len(domain)
    assert not outputs[1:].any()
