"""Measuring a released table model on new data, with noise and charged: its quality, and how the data has drifted."""

import math
import os
from pathlib import Path
from typing import Any

from hushfit.errors import InputError
from hushfit.evidence.evaluation import Evaluation, page
from hushfit.evidence.evaluation_wording import terminal_lines
from hushfit.io.run_folder import create_file
from hushfit.io.terminal import say
from hushfit.ledger import Ledger, Quote
from hushfit.privacy.purse import Purse
from hushfit.tables.central import CentralSurvey
from hushfit.tables.drift import drift_of
from hushfit.tables.drift_reference import Origin
from hushfit.tables.evaluation import size_up
from hushfit.tables.metrics import Quality, error_cap, measure
from hushfit.workflows.evaluate_job import EvaluationJob, EvaluationOptions
from hushfit.workflows.run import Run

Place = str | os.PathLike[str]
_QUALITY_SHARE = 0.5
_LOOKS_NOTE = "Choices made after earlier uncharged looks at this data are outside ε."


def evaluate(run: Run | Place, data: Any, *, out: Place | None = None, **options: Any) -> Evaluation:
    """The quality of `run` on a table (a path, or a pandas or Polars frame), and the table's drift from the run's.

    `options` are those of `hushfit evaluate`: `epsilon`, `budget`, `unit`, `where` and so on. `out` is a new HTML page.

    The result and the page are (ε, δ)-differentially private for adding or removing one unit of `data`, given that
    the run's release, the header, the separator, the encoding and the options are public. The run has its own ε.
    """
    job = EvaluationJob.read(run, data, out, EvaluationOptions(**options))
    request, label = job.request(), job.run.label
    with Ledger.open() as ledger:
        charge = ledger.charge(request, job.quote(request, ledger).allowance)
    for notice in charge.notices:
        say(notice)

    purse, model = Purse(charge.allowance), job.run.model
    sized, everyone = size_up(model, CentralSurvey(job.rows), purse, by_person=job.unit_column is not None)
    quality = Quality({})
    if job.labelled:
        quality = measure(sized, everyone, purse.take(_QUALITY_SHARE, "metrics"), _error_cap_of(job.run))
    origin = Origin.of(model.schema, had_schema=_had_schema(job.run), inflation=_noise_inflation(job.run))
    drift, score_drift = drift_of(model, job.columns, origin, label.score_histogram, everyone, purse.take_rest("drift"))

    result = Evaluation(
        label=label,
        schema=model.schema,
        id=request.run_id,
        epsilon=float(request.epsilon),
        delta=charge.delta,
        unit=request.unit,
        budget=charge.budget,
        estimates=quality.metrics,
        histogram=quality.histogram,
        drift=drift,
        score_drift=score_drift,
        notes=(*job.notes, *_reference_notes(job.run), *(_LOOKS_NOTE,) * bool(charge.looks)),
    )
    if out is not None:
        _write(result, Path(out))
    return result


def dry_run(run: Run | Place, data: Any, *, out: Place | None = None, **options: Any) -> tuple[EvaluationJob, Quote]:
    """Make every check that `evaluate` would, and charge, record and write nothing."""
    job = EvaluationJob.read(run, data, out, EvaluationOptions(**options))
    with Ledger.open() as ledger:
        return job, job.quote(job.request(), ledger)


def _write(result: Evaluation, out: Path) -> None:
    try:
        create_file(out, page(result).encode())
    except InputError:
        say("\n".join(terminal_lines(result)))  # They are paid for, so they mustn't be lost with the page.
        raise


def _error_cap_of(run: Run) -> float | None:
    """The cap on errors that the run's own figures had, so that the new ones can be compared with them."""
    if run.model.task.kind != "regression":
        return None
    label = run.label
    held_out = (run.schema.count or 0) - label.plan.divisor / label.plan.sampling_rate
    share = sum(stage.share for stage in label.stages if stage.name == "metrics")
    return error_cap(run.model, held_out * math.sqrt(share * label.charged.mu_squared))


def _had_schema(run: Run) -> bool:
    inherited = [source.run for source in run.schema.learned_by] != [run.label.run]
    return inherited or run.label.had_schema


def _noise_inflation(run: Run) -> float:
    """At worst, every site or party added the full noise, and a part of the profile went on agreeing on categories."""
    if run.label.federation:
        return math.sqrt(2 * len(run.label.federation.sites))
    return 2 if run.label.vertical else 1


def _reference_notes(run: Run) -> list[str]:
    if not _had_schema(run):
        return []
    earlier = [source.run for source in run.schema.learned_by if source.run != run.label.run]
    inherited = f" or inherited from run {', '.join(earlier)}" if earlier else ""
    return [
        f"The run was given a schema. Where shares were declared there{inherited}, drift is measured from those, "
        "which need not be the training table's."
    ]
