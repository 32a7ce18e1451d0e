"""The coordinator's part in a table's run."""

import dataclasses
import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, Unpack

from hushfit.errors import InputError, PolicyError, ProtocolError
from hushfit.federated.hub_session import hub_session
from hushfit.federated.jobs.job_file import JobFile, Training
from hushfit.federated.protocol.dispatcher import Waits
from hushfit.federated.protocol.messages import SiteHello
from hushfit.federated.protocol.terms import FederationTerms
from hushfit.federated.rehearsal import Rehearsal
from hushfit.federated.session import AggregationOptions, Agreement, Session
from hushfit.federated.tables.classes import ClassChoice, OnePairBackend
from hushfit.federated.tables.columns import for_many_tables, run_columns
from hushfit.federated.tables.messages import QUERIES_VERSION, Header
from hushfit.federated.tables.restart import has_other_queries, under_this_release
from hushfit.io.table import Table
from hushfit.io.text import fold_name, names_of
from hushfit.ledger.validation import check_terms
from hushfit.options import CoordinatorOptions, TableRunOptions
from hushfit.runs.folder import Destination
from hushfit.runs.label import Cost, ScopeRecord
from hushfit.runs.log import RunLog
from hushfit.runs.receipt import Receipt
from hushfit.runs.run import Run
from hushfit.system.option_groups import filled, members_of, takes_options
from hushfit.system.run_layout import RELEASE
from hushfit.system.wire import decode
from hushfit.table_model.queries.rows import without_rows
from hushfit.table_model.schema import Schema
from hushfit.tabular.training.fit import TableFit, fit_table
from hushfit.tabular.training.release import table_run
from hushfit.tabular.training.spec import TableOptions, TaskSpec, task_spec_for

Place = str | os.PathLike[str]
ALGORITHM = "DP-SGD, with each step summed across the sites"
OF_A_SITE = dict.fromkeys(
    members_of(TableRunOptions).keys() - members_of(CoordinatorOptions), "Each site chooses its own, when it joins."
)


@dataclass(frozen=True)
class TableRequest:
    """A table's run as its coordinator asks for it, before any site has answered."""

    training: Training
    aggregation: AggregationOptions
    settings: TableOptions
    schema: Schema

    @classmethod
    def of(cls, target: str | None, options: Mapping[str, Any]) -> Self:
        training = Training.of(target, CoordinatorOptions, options)
        aggregation, settings = split_options(training.target, training.options)
        return cls(training, aggregation, settings, for_many_tables(settings.read_schema()))

    @property
    def hello(self) -> SiteHello:
        settings = self.settings
        return SiteHello(epsilon=settings.epsilon, delta=settings.delta, job=self.training.job)

    @property
    def said(self) -> str:
        """The options that a resumed run must repeat. Only those given, so that a later Hushfit may have more."""
        same = self.settings.replace(epsilon=self.hello.epsilon, positive=None, schema=self.schema.to_json())
        return json.dumps({name: value for name, value in vars(same).items() if value}, default=str)

    @property
    def reused(self) -> list[Cost]:
        return [Cost.model_validate(source) for source in self.schema.learned_by]

    def planned(
        self, headers: Mapping[str, Header], terms: FederationTerms, positive: Any, log: RunLog
    ) -> tuple[Table, TaskSpec]:
        """The run's columns and its task, at sites with these headers."""
        check_unit(terms, self.training.file)
        header = _shared_table(headers, self, terms.unit, log)
        unit = None if terms.unit == "row" else header.column(terms.unit)
        return header, task_spec_for(header, self.schema, self.settings.replace(positive=positive), unit)


@takes_options(advice=OF_A_SITE)
def train(
    hub: Place,
    target: str | None = None,
    *,
    out: Place,
    deadline: float = Waits.deadline,
    patience: float = Waits.patience,
    abandon: bool = False,
    same_class: Sequence[str] = (),
    progress: bool = True,
    **options: Unpack[CoordinatorOptions],
) -> Run:
    """Coordinates a table model's run across the sites that have joined a hub.

    The same call resumes a run that was cut short, which costs nothing more. If a release with other queries began it,
    it begins again on what is left of its charge.

    Args:
        hub: The hub's folder, from `hushfit federate init`. The hub must be running.
        target: The column to predict, unless `job` names it.
        out: A new folder for the run.
        deadline: How many seconds to wait for a straggler, once enough others have answered.
        patience: How many seconds to wait when too few have answered, and at the start for every site that is
            connected or is named in `sites`.
        abandon: Give up an unfinished run instead of resuming it. The new one charges the sites again.
        same_class: For a run that has paused because sites spell a class differently, pairs such as `"died=dead"`.
        progress: Whether to show progress on standard error.
        **options: The fields of `hushfit.options.CoordinatorOptions`, such as `job`, `epsilon` and `sites`.

    Returns:
        The `Run`. Each site gets its release too.

    Raises:
        InputError: The job file or an option can't be used, they contradict each other, or
            an unfinished run had other options.
        PolicyError: A site refuses the terms. Then none is charged.
        PeerError: The hub isn't running, or too few sites answer.

    Guarantee:
        The release, and all that this process sees, is (ε, δ)-differentially private for each site's units, under the
        assumptions that the label lists. Each site is charged in its own ledger.

    Example:
        >>> run = hushfit.federate.train("hub", "readmitted", epsilon=1, out="runs/federated")
    """
    request = TableRequest.of(target, options)
    log = RunLog(progress)
    waits = Waits(deadline, patience)
    opening = hub_session(hub, request.hello, request.aggregation, request.said, request.reused, waits, abandon, log)
    with Destination(out) as destination, opening as opened:
        session = under_this_release(opened, request.training.job, log.note)
        headers = site_headers(session)
        choice = ClassChoice(session, request.settings.positive, names_of(same_class))
        header, task_spec = request.planned(headers, session.terms, choice.first, log)
        scope = shared_scope(headers, session.ignores_consent, log)
        task_spec = dataclasses.replace(choice.applied(task_spec), scope=scope)
        receipt = session.start(task_spec.reused, log.note)
        result = fit_across(session, receipt, task_spec, header, log, choice)
        record = session.record(ALGORITHM)
        spent = 1 - session.coordinator.share_of_charge
        run = table_run(result, task_spec, receipt, log, session.started, None, record, spent_before=spent)
        run.publish(destination)
        session.finish({file.name: file.read_bytes() for file in (destination.path / RELEASE).iterdir()})
    return run


def split_options(target: str, options: Mapping[str, object]) -> tuple[AggregationOptions, TableOptions]:
    settings = TableOptions(target=target, **filled(TableRunOptions, options))
    check_terms(settings.epsilon, settings.delta, settings.unit)
    return AggregationOptions.of(options), settings


def fit_across(
    session: Session,
    receipt: Receipt,
    task_spec: TaskSpec,
    header: Table,
    log: RunLog,
    choice: ClassChoice | None = None,
) -> TableFit:
    """A simulation has no `choice`, since it has checked the classes exactly."""

    def on_classes(found: Collection[str]) -> None:
        # Only from here on, so that a resumed run repeats its earlier questions exactly.
        if choice is not None:
            backend.same_class = choice.check(found)

    backend = OnePairBackend(session.coordinator, tuple(header.cells.columns), header.separator, on_classes)
    task, job = task_spec.declared.task, session.terms.job
    assert task is not None and job is not None
    backend.positive = task.positive
    if choice is None or job.dictionary:
        return fit_table(backend, task_spec, receipt.filter, log)
    settle = choice.ask_sites(backend, task, receipt.filter, log.note)
    return fit_table(backend, task_spec, receipt.filter, log, after_profile=settle)


def check_unit(terms: FederationTerms, file: JobFile | None) -> None:
    """Refuses sites that agree with each other on whom they protect, but not with the job file."""
    if file is not None and file.unit is not None and fold_name(file.unit) != fold_name(terms.unit):
        raise PolicyError(
            f"The job file protects the unit {file.unit!r}, and the sites protect {terms.unit!r}. Have them join with "
            "the same file. No site was charged."
        )


def site_headers(session: Session | Rehearsal) -> dict[str, Header]:
    headers = {}
    is_unfinished = isinstance(session, Rehearsal) and session.resumes  # Its offers may predate an upgrade.
    for site, offer in session.offers.items():
        name = session.roster.sites[site].name
        try:
            headers[name] = decode(offer.task, Header)
        except ProtocolError:
            raise InputError(
                f"{name} hasn't joined with a table, or runs a newer Hushfit. No site was charged."
            ) from None
        if headers[name].queries_version != QUERIES_VERSION and not is_unfinished:
            raise InputError(
                f"{name} runs another release of Hushfit. Install the same one everywhere. No site was charged."
            )
    return headers


def check_same_queries(unfinished: Agreement) -> None:
    """Refuses to resume statistics or an evaluation from sums that answer other queries than this release's."""
    job = unfinished.terms.job
    if job is not None and job.kind in ("stats", "evaluate") and has_other_queries(unfinished.offers):
        raise InputError(
            f"Run {unfinished.terms.run} is unfinished, and was begun by another release of Hushfit. Finish it "
            "with that release, which costs nothing more. Or give it up with --abandon, here and at each "
            "site, and start again, which charges the sites again."
        )


def _shared_table(headers: Mapping[str, Header], request: TableRequest, unit: str, log: RunLog) -> Table:
    tables = {site: without_rows(header.columns).table for site, header in headers.items()}
    columns = run_columns(tables, request.settings, request.schema, unit, log, request.training.file is not None)
    return dataclasses.replace(without_rows(tuple(columns)).table, separator=next(iter(headers.values())).separator)


def shared_scope(headers: Mapping[str, Header], ignores_consent: bool, log: RunLog) -> ScopeRecord | None:
    """The scope for the label: what holds at every site, and whether any ignores consent. The log has the rest."""

    def at_every_site(tests: Callable[[Header], Sequence[str]]) -> list[str]:
        first, *others = map(tests, headers.values())
        return [test for test in first if all(fold_name(test) in map(fold_name, each) for each in others)]

    where = at_every_site(lambda each: each.where)
    consent = at_every_site(lambda each: names_of(each.consent))
    for site, header in headers.items():
        own = [test for test in header.where if fold_name(test) not in map(fold_name, where)]
        own += [
            f"consent in {name!r}"
            for name in names_of(header.consent)
            if fold_name(name) not in map(fold_name, consent)
        ]
        if own:
            log.note(f"{site} reads only rows with {' and '.join(own)}. Not every site does, so the label omits it.")
    return ScopeRecord.of(where=where, consent=consent, ignore_consent=ignores_consent)
