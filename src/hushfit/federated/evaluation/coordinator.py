"""The coordinator's part in an evaluation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from hushfit.data.mapping.new_rows import words_hint
from hushfit.errors import InputError, ProtocolError
from hushfit.federated.evaluation.codes import check_codes
from hushfit.federated.evaluation.job import AgreedEvaluation, packed, worded
from hushfit.federated.measuring.backend import Interrupted, SummedBackend
from hushfit.federated.measuring.gathering import Gathering
from hushfit.federated.measuring.run import Measuring, MeasuringRun, Opening
from hushfit.federated.measuring.signed import MODEL
from hushfit.federated.measuring.site import Question
from hushfit.federated.protocol.dispatcher import Waits
from hushfit.federated.protocol.job import Job
from hushfit.federated.tables.coordinator import OF_A_SITE
from hushfit.federated.tables.messages import OwnClass
from hushfit.federated.tables.preview import FederationPreview
from hushfit.federated.tables.target_check import OWN_CLASS_SHARE, shows_doubt
from hushfit.io.text import fold_name, names_of
from hushfit.options import FederatedEvaluateOptions, Place
from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy
from hushfit.runs.label import ScopeRecord
from hushfit.runs.run import Run
from hushfit.system.option_groups import takes_options
from hushfit.system.paths import expanded
from hushfit.table_model.fit.metrics import Quality
from hushfit.table_model.queries.definitions import Query
from hushfit.table_model.schema import Column
from hushfit.tabular.evaluation.evaluate import measured, write_page
from hushfit.tabular.evaluation.job import check_writable, columns_read, open_run
from hushfit.tabular.evaluation.result import Evaluation

# What the sites get to learn how they write each kind of column, where no dictionary says so.
_FORMAT_SHARES = {"date": 0.06, "number": 0.03}
_DOUBTED = (
    "Some site's outcomes don't seem to have the model's class. Its people could be counted wrongly, so no quality "
    "is given. That site's operator has been told what to map. If the class is just rare there, use a job file."
)


@dataclass(frozen=True, repr=False)
class FederatedEvaluation(Evaluation):
    """An `Evaluation` on several sites' rows. Its quality is of the rows at `sites`, and of none at `left_out`."""

    sites: tuple[str, ...]
    left_out: tuple[str, ...]

    @property
    def paid_from(self) -> str:
        return "each site's own budget"

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"sites": list(self.sites), "left_out": list(self.left_out)}


class _SteadyBackend(SummedBackend):
    """A backend whose single queries must all be answered by the same sites, `steady`.

    Figures of quality join several sums. Each figure of drift comes from one, so those are spared. A `class_check`
    goes with the next sum, after which `is_doubted` says whether any site's values don't suit the model's class.
    """

    steady: tuple[int, ...] | None = None
    class_check: tuple[OwnClass, PrivacyCost] | None = None
    is_doubted = False

    def _sum(self, asked: Sequence[tuple[Question, PrivacyCost]]) -> list[Noisy]:
        check, self.class_check = self.class_check, None
        if check is None:
            return super()._sum(asked)
        *answers, doubts = super()._sum([*asked, check])
        self.is_doubted = shows_doubt(doubts)
        return answers

    def ask(self, query: Query, cost: PrivacyCost) -> Noisy:
        noisy = super().ask(query, cost)
        if self.steady not in (None, self.sites):
            raise Interrupted("A site dropped out or came back, so the sums so far are of different rows.")
        self.steady = self.sites
        return noisy


@takes_options(advice=OF_A_SITE)
def evaluate(
    hub: Place,
    run: Run | Place,
    *,
    out: Place | None = None,
    deadline: float = Waits.deadline,
    patience: float = Waits.patience,
    abandon: bool = False,
    **options: Unpack[FederatedEvaluateOptions],
) -> FederatedEvaluation:
    """Measures a table model's quality, and the drift, on the tables at the sites that have joined a hub.

    The same call resumes a run that was cut short, which costs nothing more.

    Args:
        hub: The hub's folder, from `hushfit federate init`. The hub must be running.
        run: A `Run`, or the path of a run's folder or of a sealed run. The sites are sent its model.
        out: A new file for the results as an HTML page.
        deadline: How many seconds to wait for a straggler, once enough others have answered.
        patience: How many seconds to wait when too few have answered.
        abandon: Give up an unfinished run instead of resuming it. The new one charges the sites again.
        **options: The fields of `hushfit.options.FederatedEvaluateOptions`, such as `epsilon`, `job` and `sites`.

    Returns:
        An `Evaluation` that also names the `sites` in its figures, and those `left_out`. Each site gets it too, signed.

    Raises:
        InputError: The run, the job file or an option can't be used, or a site lacks a column.
        PolicyError: A site refuses the terms, or the run is revoked here or at a site. Then none is charged.
        VerificationError: The run's files were changed, or it failed its audit.
        PeerError: The hub isn't running, or too few sites answer.

    Guarantee:
        The result, and all that this process sees, is (ε, δ)-differentially private for each site's units, under the
        assumptions that its notes list, and given that the run's release is public. Each site is charged in its own
        ledger. The run has its own ε, and someone who trained it too bears both.

    Example:
        >>> auc = hushfit.federate.evaluate("hub", "runs/federated", epsilon=1).metrics["auc"]
    """
    return compute(hub, run, out, options, Waits(deadline, patience), abandon)


def compute(
    hub: Place,
    run: Run | Place,
    out: Place | None,
    options: Mapping[str, Any],
    waits: Waits,
    abandon: bool,
    show: Callable[[FederatedEvaluation], None] = lambda _: None,
) -> FederatedEvaluation:
    """`show` gets the result before any file is written, which could fail."""
    measuring, released, job = _read(run, out, options)
    with measuring.running(Opening(hub, waits, job), abandon) as across:
        labelled = _is_labelled(across.gathering, released, options)
        found = _measured(across, released, labelled, settles_formats=measuring.file is None)
        show(found)
        across.finish(found.to_dict(), {MODEL: packed(released.model)})
    if out is not None:
        write_page(found, Path(out))
    return found


def dry_run(
    hub: Place, run: Run | Place, out: Place | None, options: Mapping[str, Any], waits: Waits
) -> FederationPreview:
    """Makes every check that `compute` would before the charge, and asks the sites whether they would agree."""
    measuring, released, job = _read(run, out, options)
    return measuring.rehearsed(Opening(hub, waits, job), lambda gathering: _is_labelled(gathering, released, options))


def _read(run: Run | Place, out: Place | None, options: Mapping[str, Any]) -> tuple[Measuring, Run, Job]:
    measuring = Measuring.of(options, 1.0)
    if out is not None:
        check_writable(expanded(out))
    released = open_run(run, options.get("identity"))
    return measuring, released, _job(measuring, released, bool(options.get("drift_only")))


def _is_labelled(gathering: Gathering, released: Run, options: Mapping[str, Any]) -> bool:
    """Whether quality is measured at these sites. It raises if the model can't be measured there at all."""
    labelled = not options.get("drift_only") and bool(gathering.sites_with(released.model.task.target))
    if hint := words_hint(each for each in released.schema.features if not gathering.sites_with(each.name)):
        raise InputError(f"Sites measure no raw text. {hint} No site was charged.")
    gathering.check_columns([column.name for column in columns_read(released.schema, labelled)])
    _check_scope(gathering, released, bool(options.get("no_where")))
    return labelled


def _job(measuring: Measuring, released: Run, drift_only: bool) -> Job:
    """The job, once the model has passed the checks that every site will make after it has paid."""
    task = released.model.task
    if (file := measuring.file) and file.target is not None and fold_name(file.target) != fold_name(task.target):
        raise InputError(
            f"The job file's target is {file.target!r}, and the model predicts {task.target!r}. Give that model's job."
        )
    try:
        agreed = AgreedEvaluation.asking(released.label.run, released.model, drift_only)
        job = measuring.job("evaluate", agreed.chosen, target=task.target, positive=task.positive)
        agreed.model_in(packed(released.model), job)
    except InputError:
        raise
    except (ProtocolError, ValueError) as error:
        why = error.as_written if isinstance(error, ProtocolError) else "It is larger than any that a site runs."
        raise InputError(f"Each site would refuse this model. {why} No site was charged.") from None
    if file:
        check_codes(file.dictionary, columns_read(released.schema, labelled=not drift_only), task)
    return job


def _check_scope(gathering: Gathering, released: Run, no_where: bool) -> None:
    """Holds the sites to the run's own consent and filter, which only their operators can apply."""
    own = released.label.scope or ScopeRecord()
    for site, header in gathering.headers.items():
        if own.consent and not header.consent:
            raise InputError(
                f"The run read only rows with consent in {names_of(own.consent)[0]!r}, and {site} names no such "
                "column. Have it join with --consent COL, or leave it out with --sites. No site was charged."
            )
        if unmet := [test for test in own.where if fold_name(test) not in map(fold_name, header.where)]:
            other_rows = f"The run read only rows with {' and '.join(unmet)}"
            if not no_where:
                raise InputError(
                    f"{other_rows}, and {site} doesn't say that it does. Have it join with that --where, or add "
                    "--no-where. No site was charged."
                )
            gathering.notes.append(f"{other_rows}. Reading others at {site} can look like drift.")
    if fold_name(gathering.unit) != fold_name(released.label.unit):
        gathering.notes.append(f"The run's unit was {released.label.unit!r}. Counting other units can look like drift.")


def _measured(across: MeasuringRun, released: Run, labelled: bool, settles_formats: bool) -> FederatedEvaluation:
    session = across.session
    guarantee = session.start((), across.log.note).guarantee
    names = [column.name for column in columns_read(released.schema, labelled=True)]
    backend = _SteadyBackend(session.coordinator, packed(released.model), names, None, worded)

    def attempt(cost: PrivacyCost) -> Evaluation:
        backend.steady = None
        privacy_filter = PrivacyFilter(cost)
        task = released.model.task
        if labelled and task.positive is not None and not (session.terms.job and session.terms.job.dictionary):
            check = OwnClass(column=task.event or task.target, positive=task.positive, is_event=task.event is not None)
            backend.class_check = check, privacy_filter.take(OWN_CLASS_SHARE, "class")
        if settles_formats:
            backend.settle_formats(_format_costs(columns_read(released.schema, labelled), privacy_filter))
        return measured(released, backend, guarantee, privacy_filter, labelled=labelled, notes=())

    found = across.attempted(backend, attempt)
    sites = (backend.steady if labelled else None) or backend.sites
    notes = [*across.remarks(sites), *_trained_here(across, released, sites if found.estimates else ())]
    if backend.sites != sites:
        notes.insert(1, f"The drift is that of the rows at {', '.join(across.names(backend.sites))}.")
    if backend.is_doubted:
        across.log.note(_DOUBTED)
        found = replace(found, estimates=Quality().metrics, histogram=None, notes=(_DOUBTED, *found.notes))
    found = replace(found, notes=(*found.notes, *notes))
    return FederatedEvaluation(**vars(found), sites=across.names(sites), left_out=across.left_out(sites))


def _format_costs(columns: Sequence[Column], privacy_filter: PrivacyFilter) -> dict[str, PrivacyCost]:
    costs: dict[str, PrivacyCost] = {}
    for kind, share in _FORMAT_SHARES.items():
        if names := [column.name for column in columns if column.kind == kind]:
            costs |= dict.fromkeys(names, privacy_filter.take(share, "format").share(1 / len(names)))
    return costs


def _trained_here(across: MeasuringRun, released: Run, sites: Sequence[int]) -> list[str]:
    record = released.label.federation
    trainers = {fold_name(site.name) for site in record.sites} if record else set()
    if both := [name for name in across.names(sites) if fold_name(name) in trainers]:
        return [
            f"The model was trained at {', '.join(both)}. Unless the tables there now hold other people, these figures "
            "are mostly of its training rows, and the run's own are the better guide to new people."
        ]
    return []
