"""The query backend of a table that lies at a federation's sites."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from hushfit.federated.aggregation import heavy_keys
from hushfit.federated.protocol.coordinator import Coordinator
from hushfit.federated.tables.batches import MOST_PARTS, Pending, TableSums
from hushfit.federated.tables.lock_step import LockStep
from hushfit.federated.tables.messages import Batch, BatchPart, ProfileQuery, TableQuery
from hushfit.io.cells import Shape
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy
from hushfit.table_model.profile.task_choice import KnownWords
from hushfit.table_model.queries.backend import Item, Result
from hushfit.table_model.queries.definitions import KeyCounts, OwnFormat, Query, Shapes, Spellings
from hushfit.table_model.queries.rows import without_rows

_AMBIGUOUS = [Shape.AMBIGUOUS_POINT, Shape.AMBIGUOUS_COMMA, Shape.DATE_AMBIGUOUS]


class FederatedBackend:
    """A `QueryBackend` whose every answer is a secure sum with the sites' noise.

    `on_classes` hears which of the target's values stood out of the noise, and may stop the run.
    """

    overhead = 4.0
    has_groups = False
    same_class: tuple[tuple[str, str], ...] = ()

    def __init__(
        self,
        coordinator: Coordinator,
        columns: tuple[str, ...],
        separator: str | None,
        on_classes: Callable[[Collection[str]], None] | None,
    ) -> None:
        self._columns = columns
        self.separator = separator
        self._no_rows = without_rows(columns)
        self._on_classes = on_classes or (lambda _: None)
        self.spread = coordinator.widest_spread
        self._sums = TableSums(coordinator, self._write_batch)
        self._lock_step = LockStep(self._together)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        groups = (items[start : start + MOST_PARTS] for start in range(0, len(items), MOST_PARTS))
        return [result for group in groups for result in self._lock_step.map(function, group)]

    def ask(self, query: Query, cost: PrivacyCost) -> Noisy:
        width = len(query.exact(self._no_rows))
        if not isinstance(query, ProfileQuery):
            return self._sums.alone(self._write(query), cost, width, query.bound)
        if isinstance(query, Shapes):
            return self._shapes(query, cost, width)
        noisy = self._lock_step.ask(Pending(query, cost, width, query.bound))
        if isinstance(query, Spellings) and (known := KnownWords(noisy)).are_all_classes:
            self._on_classes(known.words)
        return noisy

    def _shapes(self, query: Shapes, cost: PrivacyCost, width: int) -> Noisy:
        noisy = self._lock_step.ask(Pending(query, cost.share(0.49), width))
        # One site may write 03/04 for March and the next for April.
        if noisy.values[_AMBIGUOUS].max() > 3 * noisy.deviation:
            self._lock_step.ask(Pending(OwnFormat(column=query.column), cost.share(0.5), 1))
        return noisy

    def common_keys(self, query: KeyCounts, cost: PrivacyCost) -> dict[str, float]:
        noisy = self._lock_step.ask(Pending(query, cost, heavy_keys.WIDTH))
        found = heavy_keys.recover(noisy.values, noisy.deviation)
        if query.spelt:  # Only a target's spellings are asked for.
            self._on_classes(found)
        return found

    def _together(self, pending: list[Pending]) -> list[Noisy]:
        return self._sums.together(pending)

    def _write_batch(self, pending: Sequence[Pending]) -> bytes:
        parts = tuple(BatchPart(question=each.query, weight=each.cost.mu_squared) for each in pending)
        return self._write(Batch(parts=parts))

    def _write(self, query: Any) -> bytes:
        return TableQuery(columns=self._columns, same_class=self.same_class, question=query).content
