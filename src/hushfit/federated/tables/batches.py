"""Several queries in one secure sum: how a site joins their answers, and how the coordinator parts them again."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushfit.federated.aggregation import heavy_keys
from hushfit.federated.aggregation.encoding import Floats
from hushfit.federated.protocol.coordinator import Coordinator, SumQuery
from hushfit.federated.protocol.site_filter import QueryCost
from hushfit.federated.protocol.task import Computation
from hushfit.io.limits import MAX_ROWS
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy

MOST_PARTS = 100
WIDEST_BATCH = 10 * heavy_keys.WIDTH
_VALUES_AT_ONCE = 1 << 25  # From all the sites together, which the coordinator must hold.
_UNKNOWN = 1e9  # The deviation of an answer that was lost.


def joined(parts: Sequence[Computation], weights: Sequence[float]) -> Computation:
    """The parts' answers end to end, each multiplied by √share / its own bound. Shares follow the positive `weights`.

    Privacy claim: the shares add up to 1, so a unit moves the whole by at most 1 in L2 norm. Noise of deviation 1/μ on
    the whole is then, on each part, the noise that its share of μ² calls for. Every unit pays.
    """
    width = sum(part.width for part in parts)
    if width > WIDEST_BATCH:
        raise ValueError("The batch is too wide.")
    shares = _shares(weights)

    def compute(price: QueryCost) -> Floats:
        return np.concatenate(
            [
                part.compute(price.for_part(share)) * (math.sqrt(share) / part.sensitivity)
                for part, share in zip(parts, shares, strict=True)
            ]
        )

    return Computation(compute, width)


@dataclass(frozen=True)
class Pending:
    """A query that waits for its batch. Its weight there is its cost's μ²."""

    query: Any
    cost: PrivacyCost
    width: int
    bound: float = 1.0


def cost_of(batch: Sequence[Pending]) -> PrivacyCost:
    return PrivacyCost(sum(each.cost.mu_squared for each in batch), sum(each.cost.slack for each in batch))


def parted(total: Noisy, batch: Sequence[Pending]) -> list[Noisy]:
    """Each query's answer, out of a sum of `joined` ones."""
    shares = _shares([each.cost.mu_squared for each in batch])
    scales = (each.bound / math.sqrt(share) for each, share in zip(batch, shares, strict=True))
    answers = np.split(total.values, np.cumsum([each.width for each in batch])[:-1])
    return [Noisy(values * scale, total.deviation * scale) for values, scale in zip(answers, scales, strict=True)]


class TableSums:
    """The secure sums of a run on tables. `write` gives the question for a batch, which the sites answer `joined`."""

    def __init__(self, coordinator: Coordinator, write: Callable[[Sequence[Pending]], bytes]) -> None:
        self._coordinator = coordinator
        self._write = write
        self._left = coordinator.terms.mu_squared * coordinator.share_of_charge
        self._affordable = 1.0

    def alone(self, question: bytes, cost: PrivacyCost, width: int, bound: float) -> Noisy:
        """One question's answer. If its sum is lost, that is zeros with a deviation that swamps anything."""
        price = QueryCost.once(cost.share(self._affordable))
        found = self._coordinator.total(SumQuery(question, price, width, bound, bound * MAX_ROWS))
        return Noisy(found.values, found.deviation) if found else Noisy(np.zeros(width), _UNKNOWN)

    def together(self, pending: Sequence[Pending]) -> list[Noisy]:
        """Each query's answer, from as few sums as will hold them."""
        return [answer for batch in self._batches(pending) for answer in self._answer(batch)]

    def _batches(self, pending: Sequence[Pending]) -> Iterator[list[Pending]]:
        widest = min(WIDEST_BATCH, _VALUES_AT_ONCE // len(self._coordinator.terms.nonces))
        batch: list[Pending] = []
        for each in pending:
            if batch and (len(batch) == MOST_PARTS or sum(part.width for part in (*batch, each)) > widest):
                yield batch
                batch = []
            batch.append(each)
        if batch:
            yield batch

    def _answer(self, batch: list[Pending]) -> list[Noisy]:
        return parted(self._with_retries(self._write(batch), cost_of(batch), sum(each.width for each in batch)), batch)

    def _with_retries(self, question: bytes, cost: PrivacyCost, width: int) -> Noisy:
        """Asks again for a sum that was lost, since every part needs it. All later queries share what that costs."""
        while True:
            total = self.alone(question, cost, width, 1)
            left = self._left
            self._left -= cost.share(self._affordable).mu_squared
            if total.deviation != _UNKNOWN:
                return total
            self._affordable *= self._left / left


def _shares(weights: Sequence[float]) -> list[float]:
    total = math.fsum(weights)
    return [weight / total for weight in weights]
