"""Recalling a run, and honouring a recall. The ledger's modules load only where there is a ledger."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hushfit.errors import InputError, PolicyError
from hushfit.runs.folder import find_release
from hushfit.runs.label import Label
from hushfit.system.home import ledger_may_exist
from hushfit.system.paths import expanded
from hushfit.system.run_layout import LABEL, RELEASE
from hushfit.system.terminal import plain, say

if TYPE_CHECKING:
    from hushfit.ledger import Ledger
    from hushfit.ledger.revocations import RevocationStatus

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Revoked:
    """The outcome of `revoke`: whom to tell, and what else to consider revoking.

    `recipients` received this run, and `data_recipients` are those in its budgets' inventory. `built_on_it` are later
    runs, which this doesn't revoke. With `already`, it had been revoked before.
    """

    run: str
    reason: str
    day: str
    already: bool
    budgets: tuple[str, ...]
    recipients: tuple[str, ...]
    data_recipients: tuple[str, ...]
    built_on_it: tuple[str, ...]


def revoke(run: Place, reason: str, *, search: Place | Iterable[Place] = ()) -> Revoked:
    """Withdraws a run in each budget that paid for it. Nothing is refunded.

    Args:
        run: The run's folder, or its ID.
        reason: Why. It goes into the log, which can never be wiped.
        search: Folders in which to seek later runs that built on it, besides the ledger and the run's neighbours.

    Returns:
        A `Revoked`, with the run's `recipients` and the runs that were `built_on_it`.

    Raises:
        InputError: This ledger didn't pay for the run, or a `search` folder doesn't exist.
        PolicyError: A budget has a team, and this user is neither an owner nor a trainer.

    Guarantee:
        Wherever this ledger is used, the run no longer loads, and nothing can build on it. Copies elsewhere keep
        working, so tell their recipients.

    Example:
        >>> hushfit.revoke("runs/a", "Trained on the wrong extract").recipients
        ('North Clinic',)
    """
    from hushfit.ledger import inventory_records, revocations

    run_id, beside = _identify(run)
    folders = [expanded(each) for each in ([search] if isinstance(search, str | os.PathLike) else search)]
    if absent := [folder for folder in folders if not folder.is_dir()]:
        raise InputError(f"{absent[0]} isn't a folder. Search a folder that holds runs. Nothing was revoked.")
    with _existing_ledger() as ledger:
        status, budgets, is_new = revocations.revoke(ledger, run_id, reason.strip())
        listed = dict.fromkeys(
            name for budget in budgets for name in inventory_records.facts(ledger, budget).recipients
        )
        later = revocations.runs_naming(ledger, run_id) | _reusing(run_id, [*beside, *folders])
    return Revoked(
        run=run_id,
        reason=str(status.reason),
        day=str(status.day),
        already=not is_new,
        budgets=tuple(budgets),
        recipients=status.recipients,
        data_recipients=tuple(listed),
        built_on_it=tuple(sorted(later)),
    )


def record_recipient(run: Place, name: str) -> None:
    """Logs that someone received a run, so that revoking it can name them.

    Args:
        run: The run's folder, or its ID.
        name: The recipient. It goes into the log, which can never be wiped.

    Raises:
        InputError: This ledger didn't pay for the run, or the name is blank or too long.
        PolicyError: A budget has a team, and this user is neither an owner nor a trainer.

    Example:
        >>> hushfit.record_recipient("runs/a", "North Clinic")
    """
    from hushfit.ledger import revocations

    with _existing_ledger() as ledger:
        revocations.add_recipient(ledger, _identify(run)[0], name.strip())


def look_up(run_id: str, *, patient: bool = True) -> "RevocationStatus | None":
    """A run's status, or None if no ledger here paid for it. Raises `InputError` if the ledger can't be read."""
    if not _has_ledger():
        return None
    from hushfit.ledger import revocations

    return revocations.look_up(run_id, patient=patient)


def revocation_status(run_id: str) -> "RevocationStatus | None":
    """Like `look_up`, for a job that uses no model and reports what it couldn't check. It only warns."""
    try:
        return look_up(run_id, patient=False)
    except InputError as error:
        say(f"Couldn't check whether run {run_id} is revoked. {error}")
        return None


def notice(status: "RevocationStatus | None") -> str | None:
    """What to tell a user of a revoked run, or None for any other."""
    if status is None or status.reason is None:
        return None
    return plain(f"Run {status.run} was revoked on {status.day}: {status.reason!r}. Use another run.")


def check_not_revoked(run_id: str) -> None:
    """Refuses a revoked run, and any run while the ledger that would tell can't be read."""
    try:
        status = look_up(run_id)
    except InputError as error:
        raise InputError(f"Run {run_id} wasn't used, since it may have been revoked. {error}") from None
    if message := notice(status):
        raise PolicyError(message)


def _has_ledger() -> bool:
    if not ledger_may_exist():
        return False
    from hushfit.ledger.database import is_yet_to_be_made

    return not is_yet_to_be_made()


def _existing_ledger() -> "Ledger":
    from hushfit.ledger import Ledger

    if not _has_ledger():
        raise InputError("There is no ledger here. Set HUSHFIT_HOME or HUSHFIT_LEDGER to the one that paid.")
    return Ledger.open()


def _identify(run: Place) -> tuple[str, list[Path]]:
    """The run's ID, and the folder that holds it. A run whose other files are damaged can still be revoked."""
    if not isinstance(run, str | os.PathLike):
        raise InputError("Give the run's folder, or its ID, which is `run.label.run`.")
    if not os.path.lexists(expanded(run)):
        return str(run), []
    release = find_release(run).resolve()
    try:
        label = Label.model_validate_json((release / LABEL).read_bytes())
    except (OSError, ValueError):
        raise InputError(f"Can't read {release / LABEL}. Give the run's ID, from `hushfit budget log`.") from None
    return label.run, [release.parent.parent if release.name == RELEASE else release.parent]


def _reusing(run_id: str, folders: Iterable[Path]) -> set[str]:
    found = set()
    for folder in folders:
        for pattern in (f"{RELEASE}/{LABEL}", f"*/{LABEL}", f"*/{RELEASE}/{LABEL}"):
            for path in folder.glob(pattern):
                # A neighbour may be anyone's file of that name.
                with contextlib.suppress(OSError, ValueError):
                    label = Label.model_validate_json(path.read_bytes())
                    if any(cost.run == run_id for cost in label.reused):
                        found.add(label.run)
    return found
