"""A site that holds a table: it turns each query that it receives into a computation with its bound."""

from dataclasses import replace
from typing import Any

from hushfit.errors import ProtocolError
from hushfit.federated.jobs.binding import check_query
from hushfit.federated.protocol.job import Job
from hushfit.federated.protocol.task import Computation
from hushfit.federated.tables.batches import joined
from hushfit.federated.tables.computations import check_model_size, computation_of
from hushfit.federated.tables.messages import Batch, OwnClass, TableQuery
from hushfit.federated.tables.site_table import SiteTable
from hushfit.federated.tables.target_check import class_computation
from hushfit.federated.tables.yes_no import SameClass
from hushfit.system.wire import decode
from hushfit.table_model.queries.gradient import DesignQuery
from hushfit.table_model.queries.rows import without_rows
from hushfit.table_model.queries.scores import ScoreQuery

# Several times what the learner asks for.
_MOST_GRID_VALUES = 1 << 25


class TrainingQueries:
    """What a site answers in a training run. The answers and their bounds are those of `table_model.queries`."""

    def __init__(self, table: SiteTable, job: Job, split_key: bytes, memory: dict[str, Any]) -> None:
        self._table = table
        self._agreed = job
        self._split_key = split_key
        self.memory = memory
        self._reading: tuple[tuple[str, ...], SameClass] | None = None
        self._designed: DesignQuery | None = None

    def read(self, query: bytes) -> Computation:
        asked: TableQuery = decode(query, TableQuery)
        check_query(self._agreed, asked.columns, asked.question)
        if asked.same_class and (self._agreed.dictionary or self._agreed.positive is not None):
            raise ProtocolError("The job that this site agreed to fixes the target's classes.")
        try:
            self._use(asked.columns, asked.same_class)
            return replace(self._job(asked.question), kind=self._kind(asked.question))
        except Exception:  # No row has been read, so whatever it was, the query is at fault.
            raise ProtocolError("The question doesn't fit this site's columns, or doesn't make sense.") from None

    def _use(self, columns: tuple[str, ...], same_class: SameClass) -> None:
        if (columns, same_class) != self._reading:
            self._rows = self._table.queried(columns, self._split_key, self._agreed, same_class)
            self._rows.formats = self.memory
            self._no_rows = without_rows(columns)
            self._reading = columns, same_class
            self._designed = None  # The new rows have no features yet.

    def _job(self, query: Any) -> Computation:
        if isinstance(query, Batch):
            return joined([self._job(part.question) for part in query.parts], [part.weight for part in query.parts])
        if isinstance(query, OwnClass):
            return class_computation(query, self._rows, self._no_rows, self._table.mapping)
        if isinstance(query, ScoreQuery):
            check_size(query)
        job = computation_of(query, self._rows, self._no_rows)
        if isinstance(query, ScoreQuery):
            return replace(job, payers=query.side.name, share=query.side.share)
        return job

    def _kind(self, query: Any) -> str:
        """What the answer's time is padded by. Like the question that it follows from, it is public.

        A pass on a new design works out the features, and takes ten times as long as the many passes that reuse them.
        """
        kind: str = query.kind
        if not isinstance(query, DesignQuery):
            return kind
        is_new = self._designed is None or not query.has_features_of(self._designed)
        self._designed = query
        return f"{kind} on a new design" if is_new else kind


def check_size(query: ScoreQuery) -> None:
    """Refuses a model or a design that is short to send, and would yet fill the site's memory or take it days."""
    model = query.model
    check_model_size(model)
    if isinstance(query, DesignQuery) and query.design.grid_ends[-1] * model.task.outputs > _MOST_GRID_VALUES:
        raise ValueError("The design is too large.")
