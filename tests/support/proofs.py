"""Both aggregators of `BoundedSum` in one process, and the plain reference for the same width."""

import random

import numpy as np

from hushfit.device.vdaf.circuit import BoundedNorm

from support.plain_prio3 import PlainPrio3

KEY, CONTEXT, NONCE = bytes(range(32)), b"task 1, round 2", bytes(range(16))
SEEDS = [bytes([number]) * 32 for number in range(1, 5)]


def seed_the_system(monkeypatch):
    """Makes the operating system's randomness repeatable, so that no test fails by chance."""
    monkeypatch.setattr("os.urandom", random.Random(0).randbytes)


def plain(width):
    circuit = BoundedNorm(width)
    return PlainPrio3(width, (circuit.bits.chunk, circuit.squares.chunk), CONTEXT)


def verify_init(vdaf, aggregator, reports, *, key=KEY, context=CONTEXT, nonces=None):
    public_shares = [public_share for public_share, _ in reports]
    input_shares = [shares[aggregator] for _, shares in reports]
    return vdaf.verify_init(aggregator, key, context, nonces or [NONCE] * len(reports), public_shares, input_shares)


def run(vdaf, reports, **settings):
    """Which reports are accepted, and the sum of those."""
    (leader, leader_outputs), (helper, helper_outputs) = (verify_init(vdaf, n, reports, **settings) for n in (0, 1))
    valid = vdaf.decide(leader, helper)
    total = vdaf.unshard(vdaf.aggregate(leader_outputs[valid]), vdaf.aggregate(helper_outputs[valid]))
    return valid.tolist(), total.tolist()


def honest(vdaf, integers):
    return vdaf.shard(CONTEXT, [NONCE] * len(integers), np.array(integers))
