"""From a fitted table model to its run: the label, the warnings and the first audit."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import safetensors.numpy

from hushfit.audit.tables.rows import AuditRows
from hushfit.runs.findings import Audit, record_audit_of
from hushfit.runs.internal import SavedRun
from hushfit.runs.label import FederationRecord, Label, Stage
from hushfit.runs.log import RunLog
from hushfit.runs.receipt import Receipt
from hushfit.runs.release import UnsavedRun, make_label
from hushfit.runs.report.audit_wording import giveaway_warning
from hushfit.runs.run import Run
from hushfit.system.terminal import say
from hushfit.table_model.estimates import NoisyFigure
from hushfit.table_model.profile.preparation import LARGEST_SHARE
from hushfit.table_model.quality import CAPPED, NAMES, Metrics
from hushfit.table_model.schema import Schema, SchemaOrigin
from hushfit.tabular.training.fit import TableFit
from hushfit.tabular.training.later_rows import LaterRows
from hushfit.tabular.training.spec import TaskSpec

_CHANCE = {"auc": 0.5, "concordance": 0.5}


def table_run(
    result: TableFit,
    task_spec: TaskSpec,
    receipt: Receipt,
    log: RunLog,
    started: str,
    data_digest: str | None,
    federation: FederationRecord | None = None,
    later: LaterRows | None = None,
    amended: Callable[[Label], Label] = lambda label: label,
    spent_before: float = 0,
) -> Run:
    """The unsaved run of a fitted model, with its label and warnings.

    `spent_before` is the share of the charge that an earlier attempt used, so that the fit had only the rest.
    """
    model = replace(result.fit.model, schema=_with_sources(result, task_spec, receipt, spent_before))
    label = amended(_label(result, task_spec, receipt, started, federation, later, spent_before))
    warnings = warnings_for(model.schema, result.fit.metrics)
    for warning in warnings:
        log.note(warning)
    weights = safetensors.numpy.save(model.tensors())
    unsaved = UnsavedRun(label, model.schema, weights, receipt, result.fit.plan, log, warnings, data_digest)
    return Run(label, model, unsaved=unsaved)


def audit_new_run(run: Run, rows: AuditRows, sensitive: Sequence[str], log: RunLog) -> None:
    """Audits a new run. If that contradicts the label, the run is marked as failed and this raises."""
    from hushfit.tabular.attacks import QUICK, audit_table  # A run with no audit needn't wait for scikit-learn.

    assert run.unsaved is not None
    record_audit_of(run.label)
    findings = audit_table(run.as_trained, run.label, rows, sensitive, QUICK, log)
    run.unsaved.audit = SavedRun(run.path).add(findings) if run.path else Audit.of(findings, mu=run.label.mu)
    if warning := giveaway_warning(run.unsaved.audit.document):
        say(warning)
    run.unsaved.audit.raise_if_failed()


def _with_sources(result: TableFit, task_spec: TaskSpec, receipt: Receipt, spent_before: float) -> Schema:
    """The learned schema, naming every run that paid for part of it, so that a later label can count them."""
    schema = result.fit.model.schema
    sources = task_spec.declared.learned_by
    if task_spec.carried:  # The earlier weights choose which columns are looked at again.
        known = {source.run: source.precision for source in sources}
        sources = tuple(
            SchemaOrigin(**cost.model_dump(exclude={"budget"}), precision=known.get(cost.run))
            for cost in task_spec.reused
        )
    if result.profile_share:
        # What an earlier attempt left depends on its answers, so then only the whole is a bound known beforehand.
        most = receipt.guarantee.allowance.share(1 if spent_before else LARGEST_SHARE)
        cost = receipt.guarantee.cost.model_dump(include={"run", "unit", "cohorts"})
        sources += (SchemaOrigin(**cost, mu_squared=most.mu_squared, slack=most.slack, precision=result.precision),)
    return schema.model_copy(update={"learned_by": sources})


def _label(
    result: TableFit,
    task_spec: TaskSpec,
    receipt: Receipt,
    started: str,
    federation: FederationRecord | None,
    later: LaterRows | None,
    spent_before: float,
) -> Label:
    fit = result.fit
    public = ["The table's column names, separator and encoding.", "The options of the run."]
    if task_spec.has_schema:
        public.append("Whatever the given schema declares, other than what it says earlier runs learned.")
    if result.start and result.start.has_public:
        public.append("The whole of the table that was declared public, and that the first model was learned from.")
    central = "discrete Gaussian histograms, with a threshold for categories; DP-SGD; Gaussian sums."
    return make_label(
        receipt,
        fit.plan,
        fit.clip,
        federation,
        started=started,
        model="table",
        stages=_stages(result, later, spent_before),
        scope=task_spec.scope,
        source=task_spec.source,
        start=result.start,
        terms=() if result.start else fit.terms,
        **fit.metrics.as_fields(),
        groups=fit.groups,
        held_out_share=fit.held_out.share,
        score_histogram=fit.histogram,
        assumed_public=tuple(public),
        had_schema=task_spec.has_schema,
        pre_processing_eda_hyperparameter_tuning=(
            "Kinds, formats, bins, categories, classes and the count were declared, or learned with noise inside ε. "
            "Training settings follow from ε and from noisy values alone."
        ),
        mechanisms="Gaussian histograms and sums, and DP-SGD, with noise added at the sites."
        if federation
        else central,
    )


def _stages(result: TableFit, later: LaterRows | None, spent_before: float) -> tuple[Stage, ...]:
    fit = result.fit
    whole = later.earlier_share if later else 1 - spent_before
    rest = whole * (1 - result.profile_share)
    return (
        *([Stage(name="earlier attempt", units="all", share=spent_before)] if spent_before else []),
        Stage(name="profile", units="earlier" if later else "all", share=whole * result.profile_share),
        *(Stage(name=name, units="training", share=rest * part) for name, part in fit.training_shares.items()),
        *(Stage(name=name, units="held out", share=rest * part) for name, part in fit.held_out_shares.items()),
        *([Stage(name="metrics", units="later", share=later.share)] if later else []),
    )


def warnings_for(schema: Schema, metrics: Metrics[NoisyFigure]) -> list[str]:
    if not schema.features:
        return ["No column could be used at this ε, so the model predicts the same for everyone."]
    name = NAMES[schema.task.kind][0] if schema.task else ""
    figure = metrics.get(name) or metrics.get(CAPPED + name)
    if figure is None or figure.low <= _CHANCE.get(name, 0):
        return ["The held-out figures are too noisy, or too poor, to show that this model beats guessing. Test it."]
    # The figures are released, so this costs no look at the rows, and reaches those who skip the audit.
    if figure.low > 0.9 and figure.high > 0.995:
        return ["The held-out figures are close to perfect. Check that no column is only known after the outcome."]
    return []
