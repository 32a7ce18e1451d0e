"""Noisy statistics of a table, charged to the same budget as its models.

Each function takes a path, or a pandas or Polars frame, and the fields of `Options`. A whole `Result` is
(ε, δ)-differentially private for adding or removing one unit, given that the header, the separator, the encoding,
the options and the schema's declarations are public.
"""

import dataclasses
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hushfit.errors import InputError
from hushfit.evidence.label import Cost
from hushfit.io.table import ReadOptions, Table
from hushfit.io.terminal import say
from hushfit.ledger import Ledger, Request, fingerprint
from hushfit.ledger.fingerprints import Fingerprint
from hushfit.ledger.records import check_terms
from hushfit.privacy.units import Units
from hushfit.tables.checks import check_delta_suits, find_units
from hushfit.tables.schema import Schema, read_schema
from hushfit.tables.statistics import Answer, Figure, answer, check_answerable
from hushfit.tables.statistics_question import Question, ask
from hushfit.workflows.erasure import without_erased
from hushfit.workflows.lineage import check_lineage
from hushfit.workflows.release import label_epsilon, new_run_id
from hushfit.workflows.scope import Scope, narrow
from hushfit.workflows.table_job import SchemaSource, read_declared

__all__ = ["Figure", "Options", "Result", "count", "histogram", "mean", "quantile", "sum", "top"]

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `hushfit stats`. docs/statistics.md describes each."""

    epsilon: float
    delta: float | None = None
    budget: str | None = None
    by: str | None = None
    unit: str | None = None
    max_rows: int | None = None
    bounds: Sequence[float] | None = None
    bins: int | Sequence[float] | None = None
    q: Sequence[float] | None = None
    k: int | None = None
    mechanism: str | None = None
    where: str | Sequence[str] = ()
    consent: str | None = None
    cohort: str | Sequence[str] = ()
    schema: SchemaSource | None = None
    distinct: bool = False
    encoding: str | None = None
    separator: str | None = None
    header_line: int | None = None
    sheet: str | None = None


@dataclass(kw_only=True)
class Result(Answer):
    """Safe to publish as a whole. `epsilon` also counts the runs that learned the schema; `charged_epsilon` doesn't."""

    statistic: str
    column: str | None
    by: str | None
    mechanism: str
    epsilon: float
    charged_epsilon: float
    delta: float
    unit: str
    budget: str
    run: str

    @property
    def value(self) -> float | str | None:
        return self._only().value

    @property
    def interval(self) -> tuple[float | str | None, float | str | None]:
        """Covers the statistic of the clamped data 95% of the time. It allows for noise, and not for sampling."""
        return self._only().low, self._only().high

    def to_dict(self) -> dict[str, Any]:
        single = {"value": self.value, "interval": self.interval} if len(self.figures) == 1 else {}
        return {"format": FORMAT, **single, **dataclasses.asdict(self)}

    def _only(self) -> Figure:
        if len(self.figures) != 1:
            raise InputError(f"This result has {len(self.figures)} figures. Read its `figures` and `notes`.")
        return self.figures[0]


def count(data: Any, column: str | None = None, **options: Any) -> Result:
    """The number of rows, or of those with a value in `column`. Of the unit's own column, the number of people."""
    return compute(data, "count", column, Options(**options))


def sum(data: Any, column: str, **options: Any) -> Result:
    return compute(data, "sum", column, Options(**options))


def mean(data: Any, column: str, **options: Any) -> Result:
    return compute(data, "mean", column, Options(**options))


def quantile(data: Any, column: str, q: Any = 0.5, **options: Any) -> Result:
    """`q` is one level between 0 and 1, or a list of them."""
    return compute(
        data, "quantile", column, Options(q=[float(q)] if isinstance(q, numbers.Real) else list(q), **options)
    )


def histogram(data: Any, column: str, **options: Any) -> Result:
    """Counts by category, or by bin. `bins` is a number of bins or a list of edges."""
    return compute(data, "histogram", column, Options(**options))


def top(data: Any, column: str, k: int = 5, **options: Any) -> Result:
    """The `k` commonest values, with their counts."""
    return compute(data, "top", column, Options(k=k, **options))


def compute(data: Any, statistic: str, column: str | None, options: Options) -> Result:
    check_terms(options.epsilon, options.delta, options.unit)
    schema = Schema() if options.schema is None else read_schema(options.schema)
    reading = ReadOptions(options.encoding, options.separator, options.header_line, options.sheet)
    table = without_erased(read_declared(data, schema, reading), options.budget, options.distinct)
    for note in table.notes:
        say(note)
    # No column is excused from the repeating-ID stop: the top patients are just where it matters.
    unit = find_units(table, options.unit, target="")[0]
    scope = Scope(options.where, options.consent, options.cohort)
    read = narrow(table, scope, unit, schema, options.budget, options.distinct)
    question = question_of(read.table, schema, statistic, column, unit, options)
    request = dataclasses.replace(request_for(question, options, fingerprint(table, unit)), cohorts=read.cohorts)
    units = find_units(read.table, unit or "row", target="")[1]
    result = pay_and_answer(read.table, units, question, schema, request, rehearse=True)
    result.notes += read.sentences
    return result


def question_of(
    table: Table, schema: Schema, statistic: str, column: str | None, unit: str | None, options: Options
) -> Question:
    asked = {name: getattr(options, name) for name in ("by", "max_rows", "mechanism", "bounds", "bins", "q", "k")}
    return ask(table, schema, statistic, column, unit=unit, **asked)


def request_for(question: Question, options: Options, people: Fingerprint) -> Request:
    return Request(
        epsilon=options.epsilon,
        delta=options.delta,
        unit=question.unit or "row",
        budget=options.budget,
        fingerprint=people,
        action="stats",
        run_id=new_run_id(),
        details={
            "statistic": question.statistic,
            "column": question.column and question.column.name,
            "by": question.by and question.by.name,
            "mechanism": question.mechanism,
        },
        distinct=options.distinct,
    )


def pay_and_answer(
    table: Table, units: Units, question: Question, schema: Schema, request: Request, *, rehearse: bool
) -> Result:
    """`rehearse` refuses a wasteful question by looking at the exact rows, so it is for the operator alone."""
    with Ledger.open() as ledger:
        quote = ledger.quote(request)
        if rehearse:
            check_delta_suits(len(units), quote.delta)
            check_answerable(table, units, question, quote.allowance)
        reused = [Cost.model_validate(source) for source in schema.learned_by]
        epsilon = label_epsilon(request, quote, reused)
        check_lineage(request, reused)
        charge = ledger.charge(request, quote.allowance)
    for notice in charge.notices:
        say(notice)

    found = answer(table, units, question, quote.allowance)
    if charge.looks:
        found.notes.append("Choices made after earlier uncharged looks at this data are outside ε.")
    return Result(
        **vars(found),
        **request.details,
        epsilon=epsilon,
        charged_epsilon=float(request.epsilon),
        delta=charge.delta,
        unit=request.unit,
        budget=charge.budget,
        run=request.run_id,
    )
