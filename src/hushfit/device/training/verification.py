"""Checking that a run's label says what its task pins, and that both aggregators signed for each of its rounds."""

import math

from hushfit.device.receipts import check_receipts
from hushfit.device.task import LARGEST_TASK, Task
from hushfit.device.training.release import RECEIPTS_FILE, TASK_FILE, record_of
from hushfit.errors import InputError, VerificationError
from hushfit.runs.statement.facts import strict_json
from hushfit.runs.statement.files import Release
from hushfit.system.versioned import NewerFormatError


def verify_devices(release: Release) -> None:
    """Raises `VerificationError` if a run that devices trained doesn't bear its label out."""
    label = release.label
    record = label.devices
    assert record is not None
    for side in ("training", "held_out"):
        cost = math.fsum(each.mu_squared for each in record.rounds if each.side in ("everybody", side))
        if cost > label.charged.mu_squared * (1 + 1e-9):
            raise _unsound("its rounds cost more than was charged")
    if record.simulated:
        return
    if not {TASK_FILE, RECEIPTS_FILE} <= release.digests.keys():
        raise _unsound("it lacks its task or its aggregators' receipts")
    try:
        task = Task.from_json(release.read(TASK_FILE, LARGEST_TASK + 1))
        receipts = list(strict_json(release.read(RECEIPTS_FILE, LARGEST_TASK)))
    except NewerFormatError:
        raise
    except (InputError, ValueError, TypeError, RecursionError):
        raise _unsound("its task or its receipts can't be read") from None
    pinned = record_of(task, check_receipts(task, receipts), record.devices, simulated=False, too_few=record.too_few)
    if record != pinned or (task.epsilon, task.delta) != (label.charged_epsilon, label.delta):
        raise _unsound("its label differs from its task, or from its aggregators' receipts")


def _unsound(fault: str) -> VerificationError:
    return VerificationError(f"This run says that devices trained it, but {fault}. Don't rely on it.")
