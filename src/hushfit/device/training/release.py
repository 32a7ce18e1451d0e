"""From a model that devices trained to its run."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hushfit.device.learning.fitting import Learned
from hushfit.device.schedule import CALIBRATION, METRICS, TRAINING
from hushfit.device.task import Task
from hushfit.privacy.plan import DpSgdPlan
from hushfit.runs.label import AggregatorRecord, DeviceRecord, Label, RoundRecord
from hushfit.runs.log import RunLog
from hushfit.runs.receipt import Receipt
from hushfit.runs.report import device_wording
from hushfit.runs.run import Run
from hushfit.tabular.training.fit import TableFit
from hushfit.tabular.training.release import table_run
from hushfit.tabular.training.spec import TaskSpec

TASK_FILE = "task.json"
RECEIPTS_FILE = "receipts.json"


def record_of(task: Task, rounds: Sequence[int], devices: float, *, simulated: bool, too_few: bool) -> DeviceRecord:
    """What a label says of a task, of which these rounds were opened."""
    return DeviceRecord(
        simulated=simulated,
        noise=task.noise,
        task_digest=None if simulated else task.digest.hex(),
        aggregators=() if simulated else tuple(map(AggregatorRecord.model_validate, task.aggregators)),
        rounds=tuple(map(RoundRecord.model_validate, task.rounds)),
        opened=tuple(rounds),
        devices=max(round(devices), 0),
        too_few=too_few,
    )


def device_run(
    learned: Learned,
    task: Task,
    task_spec: TaskSpec,
    receipt: Receipt,
    log: RunLog,
    started: str,
    *,
    data_digest: str | None = None,
    receipts: Sequence[dict[str, Any]] | None = None,
) -> Run:
    """The unsaved run. Without the aggregators' `receipts`, it is a simulation's."""
    allowance = receipt.guarantee.allowance

    def share(name: str) -> float:
        return math.fsum(each.mu_squared for each in task.rounds if each.name == name) / allowance.mu_squared

    rest = share(TRAINING) + share(CALIBRATION)
    fit = learned.fit
    steps = sum(each.name == TRAINING for each in task.rounds)
    fit = replace(
        fit,
        model=replace(fit.model, schema=fit.model.schema.model_copy(update={"reading": task_spec.declared.reading})),
        plan=DpSgdPlan(allowance.share(share(TRAINING)), fit.plan.population, 1.0, steps),
        training_shares={name: share(name) / rest for name in (TRAINING, CALIBRATION)},
        held_out_shares={METRICS: share(METRICS) / rest},
    )
    record = record_of(task, learned.rounds, learned.devices, simulated=receipts is None, too_few=learned.too_few)

    def amended(label: Label) -> Label:
        return label.model_copy(update=device_wording.label_fields(label, record))

    result = TableFit(fit, 1 - rest, learned.precision)
    run = table_run(result, task_spec, receipt, log, started, data_digest, amended=amended)
    if receipts is not None:
        assert run.unsaved is not None
        run.unsaved.evidence = {TASK_FILE: task.to_json(), RECEIPTS_FILE: json.dumps(receipts, indent=1).encode()}
    return run
