"""Quality, attack success and time against ε: the table that ε is picked from."""

import json
import os
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from hushfit.audit.findings import Claim
from hushfit.audit.tables import minimisation, subgroups
from hushfit.audit.tables.membership import Attacker, twin_learner
from hushfit.audit.tables.quality import QUALITY_NAMES, expectations, quality
from hushfit.audit.tables.rows import AuditRows, is_usable
from hushfit.audit.tables.twin import train_twin
from hushfit.errors import InputError
from hushfit.io.text import fold_name
from hushfit.options import CurveOptions
from hushfit.privacy.detection import best_detection_rate
from hushfit.privacy.gdp import check_epsilon
from hushfit.runs.findings import encoded
from hushfit.runs.internal import SavedRun
from hushfit.runs.log import RunLog
from hushfit.runs.receipt import Receipt
from hushfit.runs.report import pages
from hushfit.system.files import check_new_file, create_file
from hushfit.system.option_groups import takes_options
from hushfit.table_model.model import TableModel
from hushfit.table_model.queries.local import LocalBackend
from hushfit.table_model.queries.rows import PrivateRows
from hushfit.tabular.attacks import DEEP, QUICK, sensitive_terms
from hushfit.tabular.training.fit import fit_table
from hushfit.tabular.training.job import TableJob
from hushfit.tabular.training.options import CentralOptions, read_job

EPSILONS = (0.1, 0.3, 1.0, 3.0, 10.0)
_HELD_OUT = 0.15


@takes_options()
def curve(
    data: Any,
    target: str,
    *,
    epsilons: Sequence[float] = EPSILONS,
    out: str | os.PathLike[str] | None = None,
    run: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **options: Unpack[CurveOptions],
) -> dict[str, Any]:
    """Trains at each ε and without privacy, on one split, and attacks each model, to help with choosing ε.

    Args:
        data: The table: a path, or a pandas or Polars frame.
        target: The column to predict.
        epsilons: From 1 to 20 values of ε.
        out: A new file for an HTML page with the plots.
        run: The folder of a run on the same people and target, which keeps the figures for its impact assessment.
        progress: Whether to show progress on standard error.
        **options: The fields of `hushfit.options.CurveOptions`, such as `budget` and `unit`.

    Returns:
        A dictionary whose "points" have the quality and the attack's success at each ε, and last without privacy.

    Raises:
        InputError: The table or an option can't be used, the table is too small, or `run` is of another task.
        PolicyError: The options break a rule of the budget, such as its unit.

    Guarantee:
        None: the figures are exact, so don't publish them. No model is kept, nothing is spent, and the ledger records a
        look.

    Example:
        >>> found = hushfit.curve("patients.csv", "readmitted", epsilons=[1, 3], unit="patient_id")
        >>> [point["epsilon"] for point in found["points"]]
        [1, 3, None]
    """
    epsilons = sorted(set(epsilons))
    if not 1 <= len(epsilons) <= 20:
        raise InputError("Give from 1 to 20 values of ε.")
    for epsilon in epsilons:
        check_epsilon(epsilon)
    if out is not None:
        check_new_file(Path(out))
    saved = None if run is None else SavedRun(run)
    log = RunLog(progress)
    settings = CentralOptions(target=target, epsilon=epsilons[-1], **options)
    if any(each is not None for each in (settings.holdout, settings.warm_start, settings.public)):
        raise InputError("A curve compares cold starts on a random hold-out. Try that option with `explore`.")
    job = read_job(data, settings)
    if saved is not None:
        _check_same_task(saved, job)
    terms = {epsilon: job.spend("curve", epsilon).terms() for epsilon in epsilons}
    job.check(terms[epsilons[-1]])
    look = job.spend("curve").look(log.note).guarantee
    delta = look.delta
    if saved is not None and look.budget != saved.label.budget:
        raise InputError(
            f"This table belongs to the budget {look.budget!r}, and the run to {saved.label.budget!r}. "
            "Give the table that the run was trained on."
        )

    # One generous hold-out for all, so that the models differ by ε and not by the luck of the split.
    private_rows = job.private_rows(secrets.token_bytes(32))
    assert isinstance(private_rows, PrivateRows)
    fitted = {}
    with log.progress("Training at each ε", len(epsilons)) as advance:
        for epsilon, guarantee in terms.items():
            try:
                job.check(guarantee)
                start = time.perf_counter()
                receipt = Receipt.for_look(guarantee)
                result = fit_table(
                    LocalBackend(private_rows), job.task_spec, receipt.filter, RunLog(silent=True), _HELD_OUT
                )
                fitted[epsilon] = (result.fit.model, time.perf_counter() - start)
            except InputError:
                log.note(f"The table is too small for ε = {epsilon:g}.")
            advance()
    if not fitted:
        raise InputError("No model could be trained at any of these ε. Try larger ones.")

    def rows_for(model: TableModel) -> AuditRows:
        own = private_rows.encoded(model.schema)
        return replace(rows, places=own.places[rows.source], outcomes=own.outcomes[rows.source])

    schema = result.fit.model.schema
    rows = result.rows_for_audit(private_rows)
    start = time.perf_counter()
    twin = train_twin(schema, rows.places[rows.trained_on], rows.outcomes[rows.trained_on]).model
    seconds = time.perf_counter() - start
    with log.progress("Attacking", QUICK.references) as advance:
        attacker = Attacker(schema, rows, twin_learner, QUICK.references, advance)

    def point(model: TableModel, claim: Claim | None, seconds: float) -> dict[str, Any]:
        own = rows_for(model)
        expected = expectations(model, own.places)
        tested = ~own.trained_on & is_usable(own.outcomes)
        attack = attacker.attack(expected, own.outcomes, claim).figures
        return {
            "epsilon": claim and claim.epsilon,
            "quality": quality(model.task.kind, expected[tested], own.outcomes[tested]),
            "attack_auc": attack["auc"],
            "attack_auc_interval": attack["auc_interval"],
            "attack_tpr": attack["tpr"]["0.01"],
            "best_possible_tpr": min(1, float(best_detection_rate(claim.mu, 0.01)) + delta) if claim else 1.0,
            "seconds": round(seconds, 1),
        }

    # With few values, noise can make a target classes at one ε and a number at another.
    fitted = {epsilon: found for epsilon, found in fitted.items() if found[0].task.kind == twin.task.kind}
    points = [
        point(model, Claim(epsilon, delta, terms[epsilon].allowance.mu), spent)
        for epsilon, (model, spent) in fitted.items()
    ]

    findings = {"minimisation": minimisation.droppable(twin, rows, DEEP.rows)} if twin.terms else {}
    usual = min(fitted, key=lambda epsilon: abs(np.log(epsilon)))
    model = fitted[usual][0]
    if columns := sensitive_terms(model, job.sensitive):
        own = rows_for(model)
        own = own.where(is_usable(own.outcomes))
        its_twin = train_twin(model.schema, own.places[own.trained_on], own.outcomes[own.trained_on]).model
        findings["subgroups"] = subgroups.compare(model, its_twin, own.where(~own.trained_on), columns)
        findings["subgroups"].figures["epsilon"] = usual
    document = {
        "format": 1,
        "target": twin.task.target,
        "budget": look.budget,
        "delta": delta,
        "measure": QUALITY_NAMES[twin.task.kind],
        "points": [*points, point(twin, None, seconds)],
        "left_out": [each for each in epsilons if each not in fitted],
        **encoded(findings),
    }
    if out is not None:
        create_file(Path(out), pages.curve_page(document).encode())
    if saved is not None:
        saved.put("curve.json", json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False).encode())
    return document


def _check_same_task(saved: SavedRun, job: TableJob) -> None:
    task = saved.schema.task if saved.schema else None
    asked = job.declared.task
    if task is None or asked is None:
        raise InputError("A curve can only be kept with a table's run. Leave out --run.")
    if fold_name(task.target) != fold_name(asked.target):
        raise InputError(f"The run predicts {task.target!r}. Give that as --target, or leave out --run.")
    if fold_name(saved.label.unit) != fold_name(job.rows.unit):
        raise InputError(f"The run protects the unit {saved.label.unit!r}. Give that as --unit, or leave out --run.")
