"""Prio3, from the CFRG's VDAF draft, for two aggregators and vectors of bounded norm."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hushfit.device.vdaf import field
from hushfit.device.vdaf.circuit import BoundedNorm
from hushfit.device.vdaf.fixed_point import NORM, fixed_point
from hushfit.device.vdaf.xof import SEED_SIZE, Usage, Xof
from hushfit.errors import InputError, ProtocolError

NONCE_SIZE = 16
VERIFY_KEY_SIZE = SEED_SIZE
MAX_WIDTH = 2**16
MAX_CONTEXT_SIZE = 60_000
# The draft's least number for Field64, since a device can search offline for joint randomness that suits it.
PROOFS = 3

_LEADER, _HELPER = 0, 1
# Reports are worked on in groups of about this many elements, so that the arrays stay in the processor's cache.
_GROUP_ELEMENTS = 2**18


class Report(NamedTuple):
    """Both aggregators get the public share. Each gets its own input share, and must never see the other's."""

    public_share: bytes
    input_shares: tuple[bytes, bytes]


class BoundedSum:
    """The sum of integer vectors that neither aggregator sees, each proved to have a norm of at most `NORM`.

    Privacy: an aggregator's input share, the public share and the other's verifier share tell it nothing of a valid
    vector. This assumes that the other answers for an input share under one verify key only, and with the nonce and
    public share that the device sealed to it. A second query point, or other joint randomness, leaks the vector.
    Soundness assumes that both aggregators are honest, and keep the verify key from the devices.
    """

    NORM = NORM

    def __init__(self, width: int) -> None:
        if not 1 <= width <= MAX_WIDTH:
            raise InputError(f"An upload holds 1 to {MAX_WIDTH:,} values, not {width:,}. Use fewer columns or bins.")
        self.width = int(width)
        self._circuit = circuit = BoundedNorm(self.width)
        self._leader_length = circuit.measurement_length + PROOFS * circuit.proof_length
        self.public_share_size = 2 * SEED_SIZE
        self.input_share_sizes = (8 * self._leader_length + SEED_SIZE, 2 * SEED_SIZE)
        self.verifier_share_size = 8 * PROOFS * circuit.verifier_length + self.public_share_size

    def fixed_point(self, vectors: np.ndarray) -> np.ndarray:
        """Each row clipped to norm 1, as integers in units of 1 / `NORM` that `shard` is sure to accept."""
        vectors = self._rows(vectors, "biuf", "numbers")
        integers = np.empty(vectors.shape, np.int64)
        for group in _groups(len(vectors), self.width):
            integers[group] = fixed_point(vectors[group])
        return integers

    def shard(self, context: bytes, nonces: Sequence[bytes], integers: np.ndarray) -> list[Report]:
        """A report for each row, which verifies under this context and the row's nonce only."""
        xof, integers = self._xof(context), self._rows(integers, "iu", "integers")
        if len(nonces) != len(integers) or any(len(nonce) != NONCE_SIZE for nonce in nonces):
            raise InputError(f"Give each vector one nonce of {NONCE_SIZE} bytes.")
        if (np.square(integers, dtype=np.float64).sum(axis=1) > NORM**2).any():
            raise InputError(f"A vector's norm is over {NORM}. Make the integers with `fixed_point`.")
        groups = _groups(len(integers), 4 * self._leader_length)
        return [report for group in groups for report in self._shard(xof, nonces[group], integers[group])]

    def verify_init(
        self,
        aggregator: int,
        verify_key: bytes,
        context: bytes,
        nonces: Sequence[bytes],
        public_shares: Sequence[bytes],
        input_shares: Sequence[bytes],
    ) -> tuple[list[bytes], np.ndarray]:
        """One aggregator's verifier shares, and its shares of the vectors, which count only if `decide` accepts them.

        A report that this aggregator can already tell is bad gets an empty verifier share, and zeros.
        """
        if aggregator not in (_LEADER, _HELPER) or len(verify_key) != VERIFY_KEY_SIZE:
            raise InputError(f"Verifying takes aggregator 0 or 1, and a key of {VERIFY_KEY_SIZE} bytes.")
        if not len(nonces) == len(public_shares) == len(input_shares):
            raise InputError("Give each report one nonce, one public share and one input share.")
        xof = self._xof(context)
        sizes = (NONCE_SIZE, self.public_share_size, self.input_share_sizes[aggregator])
        reports = list(zip(nonces, public_shares, input_shares, strict=True))
        whole = [row for row, report in enumerate(reports) if tuple(map(len, report)) == sizes]
        verifier_shares = [b""] * len(reports)
        output_shares = np.zeros((len(reports), self.width), np.uint64)
        for group in _groups(len(whole), self._leader_length):
            rows = whole[group]
            columns = zip(*(map(bytes, reports[row]) for row in rows), strict=True)
            shares, output_shares[rows] = self._verify(xof, aggregator, verify_key, *columns)
            for row, share in zip(rows, shares, strict=True):
                verifier_shares[row] = share
        return verifier_shares, output_shares

    def decide(self, leader_shares: Sequence[bytes], helper_shares: Sequence[bytes]) -> np.ndarray:
        """Whether each report is valid, from its two verifier shares, which may be any bytes."""
        if len(leader_shares) != len(helper_shares):
            raise ProtocolError("The aggregators have verifier shares for different numbers of reports.")
        # Each aggregator vouched for its own part of the public share. If both saw the same one, it is all true.
        agreed = [
            row
            for row, (leader, helper) in enumerate(zip(leader_shares, helper_shares, strict=True))
            if len(leader) == len(helper) == self.verifier_share_size
            and leader[-self.public_share_size :] == helper[-self.public_share_size :]
        ]
        length = PROOFS * self._circuit.verifier_length
        valid = np.zeros(len(leader_shares), bool)
        for group in _groups(len(agreed), 4 * length):
            rows = agreed[group]
            leaders, leaders_sound = _decode([leader_shares[row] for row in rows], length)
            helpers, helpers_sound = _decode([helper_shares[row] for row in rows], length)
            passed = self._circuit.decide(_by_proof(field.add(leaders, helpers))).all(axis=1)
            valid[rows] = leaders_sound & helpers_sound & passed
        return valid

    def aggregate(self, shares: np.ndarray) -> np.ndarray:
        """The sum of output shares, or of earlier such sums."""
        if len(shares) == 0:
            return np.zeros(self.width, np.uint64)
        return field.total(self._rows(shares, "u", "shares").astype(np.uint64, copy=False), axis=0)

    def add_noise(self, share: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """A share of a sum, plus integers in units of 1 / `NORM`, one for each entry."""
        return self.aggregate(np.stack([share, field.from_integers(self._rows([noise], "i", "integers")[0])]))

    def encode_share(self, share: np.ndarray) -> bytes:
        return field.encode(self._rows([share], "u", "shares"))

    def decode_share(self, encoded: bytes) -> np.ndarray:
        if len(encoded) == 8 * self.width:
            shares, sound = _decode([encoded], self.width)
            if sound[0]:
                return shares[0]
        raise ProtocolError(f"An aggregator's share of the sum isn't {self.width:,} elements of the field.")

    def unshard(self, leader_share: np.ndarray, helper_share: np.ndarray) -> np.ndarray:
        """The sum, in units of 1 / `NORM`. It is exact while its entries, with any noise, are within ±9 · 10¹⁸."""
        return field.to_integers(self.aggregate(np.stack([leader_share, helper_share])))

    def _shard(self, xof: Xof, nonces: Sequence[bytes], integers: np.ndarray) -> Iterator[Report]:
        circuit = self._circuit
        helper_seeds, helper_blinds, leader_blinds, prove_seeds = zip(*(_seeds(4) for _ in nonces), strict=True)
        measurements = circuit.encode(integers.astype(np.int64))
        helper_measurements, helper_proofs = self._helper_shares(xof, helper_seeds)
        leader_measurements = field.subtract(measurements, helper_measurements)
        leader_parts = _parts(xof, _LEADER, leader_blinds, nonces, leader_measurements)
        helper_parts = _parts(xof, _HELPER, helper_blinds, nonces, helper_measurements)
        public_shares = [leader + helper for leader, helper in zip(leader_parts, helper_parts, strict=True)]
        wire_seeds = _for_proofs(xof, Usage.PROVE_RANDOMNESS, prove_seeds, circuit.prove_randomness_length)
        proofs = circuit.prove(measurements, wire_seeds, self._joint_randomness(xof, public_shares))
        leader_shares = np.hstack([leader_measurements, field.subtract(proofs, helper_proofs).reshape(len(nonces), -1)])
        for row, public_share in enumerate(public_shares):
            leader_share = field.encode(leader_shares[row]) + leader_blinds[row]
            yield Report(public_share, (leader_share, helper_seeds[row] + helper_blinds[row]))

    def _verify(
        self,
        xof: Xof,
        aggregator: int,
        verify_key: bytes,
        nonces: Sequence[bytes],
        public_shares: Sequence[bytes],
        input_shares: Sequence[bytes],
    ) -> tuple[list[bytes], np.ndarray]:
        circuit = self._circuit
        if aggregator == _LEADER:
            elements, sound = _decode(input_shares, self._leader_length)
            measurements, flat_proofs = np.hsplit(elements, [circuit.measurement_length])
            proofs = _by_proof(flat_proofs)
        else:
            measurements, proofs = self._helper_shares(xof, [share[:SEED_SIZE] for share in input_shares])
            sound = np.ones(len(nonces), bool)
        parts = _parts(xof, aggregator, [share[-SEED_SIZE:] for share in input_shares], nonces, measurements)
        own = slice(aggregator * SEED_SIZE, (aggregator + 1) * SEED_SIZE)
        sound &= [part == public_share[own] for part, public_share in zip(parts, public_shares, strict=True)]
        keys = [verify_key] * len(nonces)
        query = _for_proofs(xof, Usage.QUERY_RANDOMNESS, keys, circuit.query_randomness_length, nonces)
        sound &= ~circuit.exposes(query).any(axis=1)
        verifiers = circuit.query(measurements, proofs, query, self._joint_randomness(xof, public_shares))
        shares = [field.encode(verifiers[row]) + public_shares[row] if ok else b"" for row, ok in enumerate(sound)]
        return shares, circuit.truncate(measurements) * sound[:, None]

    def _helper_shares(self, xof: Xof, seeds: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """The helper's shares of the measurements and of the proofs."""
        binders = [bytes([_HELPER])] * len(seeds)
        measurements = xof.expand(Usage.MEASUREMENT_SHARE, seeds, binders, self._circuit.measurement_length)
        return measurements, _for_proofs(xof, Usage.PROOF_SHARE, seeds, self._circuit.proof_length, binders)

    def _joint_randomness(self, xof: Xof, public_shares: Sequence[bytes]) -> np.ndarray:
        seeds = [xof.seed(Usage.JOINT_RANDOMNESS_SEED, bytes(SEED_SIZE), parts) for parts in public_shares]
        return _for_proofs(xof, Usage.JOINT_RANDOMNESS, seeds, self._circuit.joint_randomness_length)

    def _xof(self, context: bytes) -> Xof:
        if len(context) > MAX_CONTEXT_SIZE:
            raise InputError(f"A context holds at most {MAX_CONTEXT_SIZE:,} bytes. Pass a digest of it.")
        return Xof(self.width.to_bytes(4, "big") + context)

    def _rows(self, values: np.ndarray | Sequence[np.ndarray], kinds: str, name: str) -> np.ndarray:
        rows = np.asarray(values)
        if rows.ndim != 2 or rows.shape[1] != self.width or rows.dtype.kind not in kinds:
            raise InputError(f"Expected rows of {self.width:,} {name}, but got {rows.dtype} in the shape {rows.shape}.")
        return rows


def _groups(count: int, elements_each: int) -> Iterator[slice]:
    size = max(1, _GROUP_ELEMENTS // elements_each)
    return (slice(start, start + size) for start in range(0, count, size))


def _seeds(count: int) -> list[bytes]:
    return [os.urandom(SEED_SIZE) for _ in range(count)]


def _parts(
    xof: Xof, aggregator: int, blinds: Sequence[bytes], nonces: Sequence[bytes], shares: np.ndarray
) -> list[bytes]:
    """An aggregator's parts of the joint randomness, which commit a device to its share of the measurement."""
    return [
        xof.seed(Usage.JOINT_RANDOMNESS_PART, blind, bytes([aggregator]) + nonce + field.encode(share))
        for blind, nonce, share in zip(blinds, nonces, shares, strict=True)
    ]


def _for_proofs(
    xof: Xof, usage: Usage, seeds: Sequence[bytes], length: int, binders: Sequence[bytes] = ()
) -> np.ndarray:
    """`length` elements for each proof of each report."""
    counted = [bytes([PROOFS]) + binder for binder in binders or [b""] * len(seeds)]
    return _by_proof(xof.expand(usage, seeds, counted, PROOFS * length))


def _by_proof(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), PROOFS, -1)


def _decode(messages: Sequence[bytes], length: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `length` words of each message, and whether they are all elements. If they aren't, the row is zeros."""
    rows = np.stack([np.frombuffer(message, field.ELEMENT, length) for message in messages])
    sound = rows.max(axis=1) < field.MODULUS
    rows[~sound] = 0
    return rows, sound
