"""Prio3 for vectors of bounded norm, on Python's integers, by textbook interpolation. It proves whatever it is given.

It shares no code with `hushfit.device.vdaf`. The sizes of the chunks are parameters, as they are in the draft.
"""

import hashlib
import math
import operator
from functools import cache
from itertools import starmap

Q = 2**64 - 2**32 + 1
NORM, PROOFS = 511, 3


def encode(entries, slack=None):
    slack = NORM**2 - sum(entry**2 for entry in entries) if slack is None else slack
    return [entry >> bit & 1 for bit in range(10) for entry in entries] + [slack >> bit & 1 for bit in range(18)]


def to_bytes(elements):
    return b"".join((element % Q).to_bytes(8, "little") for element in elements)


def from_bytes(encoded):
    return [int.from_bytes(encoded[start : start + 8], "little") for start in range(0, len(encoded), 8)]


def dot(a, b):
    return sum(starmap(operator.mul, zip(a, b, strict=True))) % Q


@cache
def roots(order):
    return tuple(pow(7, (Q - 1) // order * k, Q) for k in range(order))


@cache
def basis(nodes, point):
    """Lagrange's polynomials for these nodes, at a point."""
    return [
        math.prod(point - x for x in nodes if x != node)
        * pow(math.prod(node - x for x in nodes if x != node), -1, Q)
        % Q
        for node in nodes
    ]


def multiply_pairs(inputs):
    return dot(inputs[0::2], inputs[1::2])


def wires_at(seeds, calls, order, point):
    rows = [seeds, *calls] + [[0] * len(seeds)] * (order - 1 - len(calls))
    weights = basis(roots(order), point)
    return [dot(wire, weights) for wire in zip(*rows, strict=True)]


class PlainPrio3:
    def __init__(self, width, chunks, context):
        self.width, self.chunks, self.context = width, chunks, width.to_bytes(4, "big") + context
        self.length = 10 * width + 18
        self.calls = [-(-length // chunk) for length, chunk in zip((self.length, width), chunks, strict=True)]
        self.orders = [2 ** calls.bit_length() for calls in self.calls]
        self.proof_length = 2 * sum(chunks) + 2 * sum(self.orders) - 2

    def stream(self, usage, seed, binder, size):
        tag = bytes.fromhex("1200ffff4801") + usage.to_bytes(2, "big") + self.context
        return hashlib.shake_128(len(tag).to_bytes(2, "little") + tag + b"\x20" + seed + binder).digest(size)

    def expand(self, usage, seed, binder, length):
        return [word for word in from_bytes(self.stream(usage, seed, binder, 8 * length + 80)) if word < Q][:length]

    def for_proofs(self, usage, seed, binder, length):
        elements = self.expand(usage, seed, bytes([PROOFS]) + binder, PROOFS * length)
        return [elements[proof * length : (proof + 1) * length] for proof in range(PROOFS)]

    def joint_randomness(self, public_share):
        return self.for_proofs(3, self.stream(6, bytes(32), public_share, 32), b"", self.chunks[0] + self.calls[0])

    def entries(self, measurement):
        places = [1, 2, 4, 8, 16, 32, 64, 128, 256, -512]
        return [dot(measurement[entry : 10 * self.width : self.width], places) for entry in range(self.width)]

    def inputs(self, measurement, joint, one):
        """The inputs of each call of each gadget. `one` is 1, or a share of it."""
        (bit_chunk, entry_chunk), (bit_calls, entry_calls) = self.chunks, self.calls
        bits, entries = iter(measurement + [0] * bit_chunk), iter(self.entries(measurement) + [0] * entry_chunk)
        return (
            [
                [
                    wire
                    for weight, bit in zip(joint[:bit_chunk], bits, strict=False)
                    for wire in (weight * bit, bit - one)
                ]
                for _ in range(bit_calls)
            ],
            [[wire for _ in range(entry_chunk) for wire in [next(entries)] * 2] for _ in range(entry_calls)],
        )

    def prove(self, measurement, seeds, joint):
        proof = []
        for calls, chunk, order in zip(self.inputs(measurement, joint, 1), self.chunks, self.orders, strict=True):
            own, seeds = seeds[: 2 * chunk], seeds[2 * chunk :]
            proof += own + [multiply_pairs(wires_at(own, calls, order, point)) for point in roots(2 * order)[:-1]]
        return proof

    def query(self, measurement, proof, query, joint):
        half, claimed, tests = pow(2, -1, Q), [], []
        gadgets = zip(self.inputs(measurement, joint, half), self.chunks, self.orders, query[2:], strict=True)
        for calls, chunk, order, point in gadgets:
            end = 2 * chunk + 2 * order - 1
            seeds, values, proof = proof[: 2 * chunk], proof[2 * chunk : end], proof[end:]
            claimed.append([values[2 * call + 2] for call in range(len(calls))])
            tests += [*wires_at(seeds, calls, order, point), dot(values, basis(roots(2 * order)[:-1], point))]
        slack = dot(measurement[-18:], [2**bit for bit in range(18)])
        outputs = [dot(claimed[0], joint[self.chunks[0] :]), sum(claimed[1]) + slack - NORM**2 * half]
        return [dot(outputs, query[:2]), *tests]

    def shard(self, nonce, measurement, seeds, forge=lambda proofs: None, claim=lambda parts: parts):
        """A public share and two input shares. `forge` may edit the proofs, and `claim` replace the public share."""
        helper_seed, helper_blind, leader_blind, prove_seed = seeds
        helper = self.expand(1, helper_seed, b"\1", self.length)
        leader = to_bytes(whole - share for whole, share in zip(measurement, helper, strict=True))
        public_share = claim(
            self.stream(7, leader_blind, b"\0" + nonce + leader, 32)
            + self.stream(7, helper_blind, b"\1" + nonce + to_bytes(helper), 32)
        )
        wire_seeds = self.for_proofs(4, prove_seed, b"", 2 * sum(self.chunks))
        joint = self.joint_randomness(public_share)
        proofs = [self.prove(measurement, *randomness) for randomness in zip(wire_seeds, joint, strict=True)]
        forge(proofs)
        for proof, mask in zip(proofs, self.for_proofs(2, helper_seed, b"\1", self.proof_length), strict=True):
            leader += to_bytes(whole - share for whole, share in zip(proof, mask, strict=True))
        return public_share, (leader + leader_blind, helper_seed + helper_blind)

    def open(self, aggregator, input_share):
        """An aggregator's share of the measurement, and of each proof."""
        if aggregator == 1:
            seed = input_share[:32]
            return self.expand(1, seed, b"\1", self.length), self.for_proofs(2, seed, b"\1", self.proof_length)
        elements = from_bytes(input_share[:-32])
        starts = range(self.length, len(elements), self.proof_length)
        return elements[: self.length], [elements[start : start + self.proof_length] for start in starts]

    def verify_init(self, aggregator, key, nonce, public_share, input_share):
        measurement, proofs = self.open(aggregator, input_share)
        each = zip(proofs, self.for_proofs(5, key, nonce, 4), self.joint_randomness(public_share), strict=True)
        verifiers = b"".join(to_bytes(self.query(measurement, *arguments)) for arguments in each)
        return verifiers + public_share, self.entries(measurement)
