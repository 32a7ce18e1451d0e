"""The main job: from a table to a private model, a charged budget and a report."""

import contextlib
import os
import secrets
from dataclasses import dataclass, replace
from typing import Any

import safetensors.numpy

from hushfit.audit.table_rows import Rows
from hushfit.evidence.label import Label, Metric, Stage
from hushfit.io.keys import secret
from hushfit.io.run_folder import Destination
from hushfit.ledger import Charge, Ledger, Quote, Request
from hushfit.privacy.gdp import Allowance
from hushfit.tables.metrics import Estimate, measure
from hushfit.tables.model import as_targets
from hushfit.tables.preparation import LARGEST_SHARE
from hushfit.tables.schema import Column, Schema, Source
from hushfit.workflows.findings import Audit, record_audit_of
from hushfit.workflows.internal import SavedRun
from hushfit.workflows.journal import Journal, now
from hushfit.workflows.release import Draft, label_epsilon, make_label
from hushfit.workflows.run import Run
from hushfit.workflows.table_audit import QUICK, audit_table
from hushfit.workflows.table_fit import TableFit, fit_table
from hushfit.workflows.table_job import TableJob, TableOptions, data_digest, split_key_name

# So large that the noise is nothing beside the sampling error. Only for figures that aren't released.
_NEARLY_EXACT = Allowance(mu_squared=25, slack=0.5)


def train(
    data: Any,
    target: str,
    *,
    out: str | os.PathLike[str] | None = None,
    audit: bool = True,
    progress: bool = True,
    **options: Any,
) -> Run:
    """Train a private model on a table (a path, or a pandas or Polars frame), and charge its budget.

    `options` are those of `hushfit train`: `epsilon`, `delta`, `budget`, `unit`, `positive`, `drop` and so on. With
    no `out`, the run stays in memory until its `save`. If the audit contradicts the label, the run is marked as
    failed and `VerificationError` is raised.

    All of the run's `release/` is (ε, δ)-differentially private for adding or removing one unit, given that the
    header, the separator, the encoding, the options and the schema's declarations are public.
    """
    settings = TableOptions(target=target, **options)
    journal, started = Journal(progress), now()
    with contextlib.ExitStack() as stack:
        destination = None if out is None else stack.enter_context(Destination(out))
        job = TableJob.read(data, settings)
        request = job.request("train")
        with Ledger.open() as ledger:
            quote = _validate(job, request, ledger)
            split_key = secret(split_key_name(request.run_id))
            charge = ledger.charge(request, quote.allowance)
        for notice in charge.notices:
            journal.note(notice)

        result = fit_table(job, quote.allowance, split_key, journal)
        model = replace(result.fit.model, schema=_with_sources(job, result, request, charge))
        label = _label(job, result, request, charge, started)
        warnings = _warnings(model.schema, result.fit.metrics)
        for warning in warnings:
            journal.note(warning)
        weights = safetensors.numpy.save(model.tensors())
        digest = data_digest(job.table, split_key)
        draft = Draft(label, model.schema, weights, charge, result.fit.plan, journal, warnings, digest)
        run = Run(label, model, draft=draft)
        # The run is paid for, so it is safely on disk before the audit starts.
        if destination is not None:
            run.publish(destination)
    if audit:
        record_audit_of(label)
        rows = Rows.of(result.places, as_targets(result.outcomes, model.schema), result.training, result.held_out)
        findings = audit_table(model, label, rows, job.sensitive, QUICK, journal)
        draft.audit = SavedRun(run.path).add(findings) if run.path else Audit.of(findings, mu=label.mu)
        draft.audit.raise_if_failed()
    return run


@dataclass(frozen=True)
class Preview:
    """What `train` would do: the charge, the label's ε, and the columns as far as their names and options tell."""

    quote: Quote
    epsilon: float
    unit: str
    schema: Schema


def dry_run(data: Any, target: str, *, out: str | os.PathLike[str] | None = None, **options: Any) -> Preview:
    """Make every check that `train` would, and charge, record and write nothing."""
    if out is not None:
        Destination(out).check()
    job = TableJob.read(data, TableOptions(target=target, **options))
    request = job.request("train")
    with Ledger.open() as ledger:
        quote = _validate(job, request, ledger)
    return Preview(quote, label_epsilon(request, quote, job.reused), request.unit, job.declared)


@dataclass(frozen=True)
class Exploration:
    """For the operator alone: none of this was charged, so none of it may be published."""

    metrics: dict[str, Estimate]
    schema: Schema
    budget: str


def explore(data: Any, target: str, *, progress: bool = True, **options: Any) -> Exploration:
    """The quality that `train` would reach with these options. Keeps no model and spends nothing, but is recorded."""
    journal = Journal(progress)
    job = TableJob.read(data, TableOptions(target=target, **options))
    request = job.request("explore")
    with Ledger.open() as ledger:
        delta, allowance = ledger.terms(request)
        job.check(allowance, delta)
        look = ledger.record_look(request)
    for notice in look.notices:
        journal.note(notice)
    result = fit_table(job, allowance, secrets.token_bytes(32), journal)
    model = result.fit.model
    # Bins, categories and the count stay behind: given to a later run as a schema, they would pass for public.
    columns = (Column(name=column.name, kind=column.kind, reason=column.reason) for column in model.schema.columns)
    outline = Schema(task=model.task, columns=tuple(columns))
    return Exploration(measure(model, result.held_out_part(), _NEARLY_EXACT), outline, look.budget)


def _validate(job: TableJob, request: Request, ledger: Ledger) -> Quote:
    quote = ledger.quote(request)
    job.check(quote.allowance, quote.delta)
    label_epsilon(request, quote, job.reused)
    return quote


def _with_sources(job: TableJob, result: TableFit, request: Request, charge: Charge) -> Schema:
    """The learned schema, naming every run that paid for part of it, so that a later label can count them."""
    sources = job.declared.learned_by
    if result.profile_share:
        most = charge.allowance.share(LARGEST_SHARE)
        sources += (Source(run=request.run_id, unit=request.unit, mu_squared=most.mu_squared, slack=most.slack),)
    return result.fit.model.schema.model_copy(update={"learned_by": sources})


def _label(job: TableJob, result: TableFit, request: Request, charge: Charge, started: str) -> Label:
    fit, rest = result.fit, 1 - result.profile_share
    stages = [Stage(name="profile", units="all", share=result.profile_share)]
    stages += [Stage(name=name, units="training", share=rest * part) for name, part in fit.training_shares.items()]
    stages += [Stage(name=name, units="held out", share=rest * part) for name, part in fit.held_out_shares.items()]
    public = ["The table's column names, separator and encoding.", "The options of the run."]
    if job.options.schema is not None:
        public.append("Whatever the given schema declares, other than what it says earlier runs learned.")
    return make_label(
        request,
        charge,
        job.reused,
        fit.plan,
        fit.clip,
        started=started,
        model="table",
        stages=tuple(stages),
        metrics={name: Metric.model_validate(estimate) for name, estimate in fit.metrics.items()},
        assumed_public=tuple(public),
        pre_processing_eda_hyperparameter_tuning=(
            "Kinds, formats, bins, categories, classes and the count were declared, or learned with noise inside ε. "
            "Training settings follow from ε and from noisy values alone."
        ),
        mechanisms="discrete Gaussian histograms, with a threshold for categories; DP-SGD; Gaussian sums.",
    )


def _warnings(schema: Schema, metrics: dict[str, Estimate]) -> list[str]:
    if not schema.features:
        return ["No column could be used at this ε, so the model predicts the same for everyone."]
    if any(name in metrics and metrics[name].low <= chance for name, chance in (("auc", 0.5), ("r2", 0))):
        return ["The held-out figures are too noisy, or too poor, to show that this model beats guessing. Test it."]
    return []
