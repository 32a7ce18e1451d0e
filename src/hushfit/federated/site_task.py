"""The task of a site that holds a table, whichever kind of job it is asked for."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from hushfit.errors import PolicyError
from hushfit.federated.evaluation.job import AgreedEvaluation
from hushfit.federated.evaluation.site import EvaluationQueries
from hushfit.federated.jobs.binding import check_job
from hushfit.federated.protocol.job import Job
from hushfit.federated.protocol.task import Computation
from hushfit.federated.protocol.terms import FederationTerms
from hushfit.federated.statistics.job import AgreedStatistics
from hushfit.federated.statistics.site import StatisticsQueries
from hushfit.federated.tables.messages import QUERIES_VERSION, Header
from hushfit.federated.tables.site import TrainingQueries
from hushfit.federated.tables.site_table import SiteTable
from hushfit.runs.revocation import look_up, notice
from hushfit.system.wire import encode


class Queries(Protocol):
    """What a site answers in one run. It is made from the table, the job, the run's secret and the task's memory."""

    def read(self, query: bytes) -> Computation: ...


_KINDS: Mapping[str, Callable[[SiteTable, Job, bytes, dict[str, Any]], Queries]] = {
    "train": TrainingQueries,
    "stats": StatisticsQueries,
    "evaluate": EvaluationQueries,
}


def job_details(job: Job) -> dict[str, str]:
    """What a ledger's log says that a job asked. It can never be erased, so it names columns and no value of theirs."""
    if job.kind == "evaluate":
        return {"model": AgreedEvaluation.of(job).model}
    if job.kind != "stats":
        return {}
    agreed = AgreedStatistics.of(job)
    named = {
        "statistic": [each.statistic for each in agreed.statistics],
        "column": [name for each in agreed.statistics for name in each.columns],
        "by": agreed.grouped_by,
    }
    return {key: ", ".join(names) for key, names in named.items() if names}


class TableTask:
    """A `SiteTask` on a table. A run can ask only the queries of its job's kind. `split_key` gives a run's secret."""

    def __init__(self, table: SiteTable, split_key: Callable[[str], bytes]) -> None:
        self._table = table
        self._split_key = split_key
        header = Header(
            columns=table.columns,
            separator=table.table.separator,
            where=table.scope.where,
            consent=table.scope.consent,
            queries_version=QUERIES_VERSION,
        )
        self.description = encode(header)
        self.unit = table.unit
        self.alike = b""
        self.memory: dict[str, Any] = {}

    def consider(self, job: Job | None) -> None:
        if job is None:
            raise PolicyError("This site has joined with a table, and the run names no job on one.")
        check_job(job, self._table)
        if job.kind == "stats":
            AgreedStatistics.of(job)
        elif job.kind == "evaluate" and notice(look_up(AgreedEvaluation.of(job).model)):
            raise PolicyError("This site has revoked the run that trained that model.")

    def begin(self, terms: FederationTerms, memory: dict[str, Any]) -> None:
        assert terms.job is not None
        self.memory = dict(memory)
        self._queries = _KINDS[terms.job.kind](self._table, terms.job, self._split_key(terms.run), self.memory)

    def read(self, question: bytes) -> Computation:
        return self._queries.read(question)
