"""Counting the steps of runs that can be resumed. The count lives here, so no copy of a checkpoint can rewind it."""

import json
from typing import Any

import sqlalchemy as sa

from hushfit.errors import PolicyError
from hushfit.ledger.damage import refusing_damaged
from hushfit.ledger.schema import step_counts


def start(connection: sa.Connection, run_id: str, left: int, terms: dict[str, Any]) -> None:
    connection.execute(sa.insert(step_counts).values(run_id=run_id, steps_left=left, terms=json.dumps(terms)))


@refusing_damaged("A run's count of steps")
def terms_of(connection: sa.Connection, run_id: str) -> dict[str, Any]:
    return json.loads(_row(connection, run_id).terms)


@refusing_damaged("A run's count of steps")
def change(connection: sa.Connection, run_id: str, wanted: int) -> int:
    """Takes up to `wanted` steps and returns how many. A negative number hands back steps that were never taken."""
    left = _row(connection, run_id).steps_left
    granted = min(wanted, left)
    connection.execute(sa.update(step_counts).where(step_counts.c.run_id == run_id).values(steps_left=left - granted))
    return granted


def _row(connection: sa.Connection, run_id: str) -> sa.Row[Any]:
    row = connection.execute(sa.select(step_counts).where(step_counts.c.run_id == run_id)).one_or_none()
    if row is None:
        raise PolicyError(
            f"This ledger didn't charge run {run_id}, so it can't tell how many of its steps are left. "
            "Resume with the HUSHFIT_HOME or HUSHFIT_LEDGER that the run began with."
        )
    return row
