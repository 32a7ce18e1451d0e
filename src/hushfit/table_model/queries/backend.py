"""The protocols through which a job gets noisy answers, whether the rows are in this process or elsewhere."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy
from hushfit.table_model.model import TableModel
from hushfit.table_model.queries.definitions import KeyCounts, Query
from hushfit.table_model.queries.scores import ScoreQuery
from hushfit.table_model.queries.split import Split
from hushfit.table_model.queries.statistics import Selection, Totals

Item = TypeVar("Item")
Result = TypeVar("Result")
Asked = tuple[Query, PrivacyCost]


class Answerer(Protocol):
    """Anything that answers a query with Gaussian noise.

    Privacy claim, for this protocol and those that extend it: nothing exact comes out, and a call costs each unit that
    it reads no more than the `cost` that it is given.
    """

    def ask(self, query: Query, cost: PrivacyCost) -> Noisy: ...


class ProfileBackend(Answerer, Protocol):
    """A backend that can profile columns. `separator` is the file's, which is public."""

    separator: str | None

    def common_keys(self, query: KeyCounts, cost: PrivacyCost) -> dict[str, float]:
        """The noisy counts of the keys that stand out, commonest first."""


class TrainingBackend(Answerer, Protocol):
    """A backend that can train the table model on a complete schema."""

    has_groups: bool
    """Whether a query may read one `Group` of the training units."""
    spread: float
    """The most that an answer's noise can be, as a multiple of the least that its cost calls for."""


class QueryBackend(ProfileBackend, TrainingBackend, Protocol):
    """A backend that can profile columns and train the table model."""

    overhead: float
    """How many times the usual cost it takes to learn a column's format, or its categories."""

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`function` of each item. No call may need another's result, so that their queries can travel together."""


class SummingBackend(ProfileBackend, Protocol):
    """A backend that can profile columns and answer several queries at once, as a federation's sums can."""

    def ask_all(self, asked: Sequence[Asked]) -> list[Noisy]:
        """The answer to each query, at its own cost. All of them are of the same units."""


class StatisticsBackend(SummingBackend, Protocol):
    """A backend that also has the mechanisms which need all rows in one place."""

    def ask_laplace(self, query: Totals, cost: PrivacyCost) -> Noisy:
        """The answer with Laplace noise."""

    def select(self, query: Selection, cost: PrivacyCost) -> np.ndarray:
        """The place of each group's best candidate, by the exponential mechanism."""


@dataclass(frozen=True)
class SplitView:
    """A backend narrowed to the training units or the held-out ones. `count` is their noisy number."""

    backend: Answerer
    split: Split
    count: float

    def ask(self, kind: type[ScoreQuery], model: TableModel, cost: PrivacyCost, **fields: Any) -> Noisy:
        return self.backend.ask(kind.about(model, self.split, **fields), cost)
