"""Simulated devices and aggregators, in one process. Each step is the code that the real ones run."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from hushfit.device.aggregator.noise import collected, draw_noise
from hushfit.device.client.contribution import uploads
from hushfit.device.encoding import Record
from hushfit.device.learning.collector import Collected
from hushfit.device.queries import Holdings, read_query
from hushfit.device.task import Task
from hushfit.device.vdaf import NONCE_SIZE, VERIFY_KEY_SIZE, BoundedSum
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.mechanisms import noisy_counts
from hushfit.privacy.randomness import Keystream, poisson_sample

Devices = Sequence[Sequence[Record]]

_RECORDS_AT_ONCE = 512
_PROVED = 8  # Devices a round.


class Crowd:
    """A `Collector` whose devices hold these records, by side, and each miss a round with the chance `dropout`.

    Shares and proofs don't change a sum, so only a few devices of each round make theirs, unless `proves_all`.

    Privacy claim: only what both aggregators' noise is in comes out. Owed by the caller: the task is paid for.
    """

    def __init__(
        self,
        task: Task,
        sides: Mapping[str, Devices],
        *,
        dropout: float = 0,
        proves_all: bool = False,
        on_round: Callable[[], None] = lambda: None,
    ) -> None:
        self._task = task
        self._batches = {side: list(_batches(devices, task)) for side, devices in sides.items()}
        self._dropout = dropout
        self._proves_all = proves_all
        self._on_round = on_round
        self._next = 0

    def announced(self, round: int) -> bytes | None:
        """A simulation is never resumed."""
        return None

    def collect(self, round: int, query: bytes, width: int) -> Collected:
        if round < self._next:
            raise RuntimeError("The run asked for a round twice, which it wasn't charged for.")
        self._next = round + 1
        vdaf = BoundedSum(width)
        shares, count = self._summed(round, query, vdaf)
        noises = [draw_noise(self._task, round, width) for _ in shares]
        total = vdaf.unshard(*(vdaf.add_noise(share, noise.total) for share, noise in zip(shares, noises, strict=True)))
        self._on_round()
        return collected(self._task, round, total, (count + noises[0].count, count + noises[1].count))

    def publish(self, round: int, model: bytes) -> None:
        """Simulated devices predict nothing."""

    def _summed(self, round: int, query: bytes, vdaf: BoundedSum) -> tuple[list[np.ndarray], int]:
        """Each aggregator's share of the round's exact sum, and the number of uploads in it."""
        task = self._task
        asked = read_query(query, task.plain)
        shares = [np.zeros(vdaf.width, np.uint64)] * 2
        count = 0
        for side, batches in self._batches.items():
            for holdings in batches if round in task.rounds_of(side) else ():
                vectors = asked.on(holdings)
                if self._dropout:
                    vectors = vectors[poisson_sample(len(vectors), 1 - self._dropout)]
                integers = vdaf.fixed_point(uploads(task, round, vectors))
                proved = len(integers) if self._proves_all else max(_PROVED - count, 0)
                verified = _verified(vdaf, task.digest + round.to_bytes(4, "big"), integers[:proved])
                shares = [vdaf.aggregate(np.vstack(pair)) for pair in zip(shares, verified, strict=True)]
                shares[0] = vdaf.add_noise(shares[0], integers[proved:].sum(axis=0))
                count += len(integers)
        return shares, count


def of_noisy_size(devices: Devices, cost: PrivacyCost) -> Devices:
    """A crowd whose size is the noisy count: a random part of these devices, or all and some without records.

    Privacy claim: the count costs `cost`. Given the count, adding or removing a device only replaces one in the crowd,
    which is the change that local noise covers.
    """
    size = max(int(noisy_counts(np.array([len(devices)]), cost).values[0]), 0)
    kept = np.sort(np.argsort(Keystream().words(len(devices)))[:size])
    return [*(devices[index] for index in kept), *[()] * (size - len(kept))]


def _batches(devices: Devices, task: Task) -> Iterator[Holdings]:
    batch: list[Sequence[Record]] = []
    records = 0
    for own in devices:
        batch.append(own)
        records += max(len(own), 1)
        if records >= _RECORDS_AT_ONCE:
            yield Holdings(batch, task.plain)
            batch, records = [], 0
    if batch:
        yield Holdings(batch, task.plain)


def _verified(vdaf: BoundedSum, context: bytes, integers: np.ndarray) -> list[np.ndarray]:
    """Each aggregator's shares of these vectors, once it has checked their proofs."""
    if not len(integers):
        return [np.zeros((0, vdaf.width), np.uint64)] * 2
    key = os.urandom(VERIFY_KEY_SIZE)
    nonces = [os.urandom(NONCE_SIZE) for _ in integers]
    reports = vdaf.shard(context, nonces, integers)
    public = [report.public_share for report in reports]
    (leaders, leader_shares), (helpers, helper_shares) = (
        vdaf.verify_init(each, key, context, nonces, public, [report.input_shares[each] for report in reports])
        for each in (0, 1)
    )
    valid = vdaf.decide(leaders, helpers)
    return [leader_shares[valid], helper_shares[valid]]
