"""What the learner needs of whoever gathers the devices' uploads."""

from dataclasses import dataclass
from typing import Protocol

from hushfit.table_model.encoding import Floats


@dataclass(frozen=True)
class Collected:
    """A round's noisy sum of vectors whose norm is at most 1, and its noisy count of devices, with their noise."""

    total: Floats
    deviation: float
    count: float
    count_deviation: float


class Collector(Protocol):
    """A source of rounds' answers, which are numbered from 0.

    Privacy claim: nothing exact comes out, and a round costs a device at most the μ² that the task pins for it.
    """

    def announced(self, round: int) -> bytes | None:
        """The query with which a round has been opened, if it has. It is the only one that the round will answer."""

    def collect(self, round: int, query: bytes, width: int) -> Collected:
        """Puts the query to the round's side, and waits. A round that has closed gives its stored answer again."""

    def publish(self, round: int, model: bytes) -> None:
        """Offers devices the model as it stands after that round."""
