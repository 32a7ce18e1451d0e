"""What the ledger knows of a two-party run's journal. It lives here, so no copy of a journal can rewind the run.

The records share the run's row of step counts, under each journal's ID, since both parties may use one ledger.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from hushfit.errors import PolicyError
from hushfit.ledger import steps
from hushfit.ledger.damage import refusing_damaged
from hushfit.ledger.records import Charge
from hushfit.ledger.schema import step_counts


@dataclass(frozen=True)
class JournalRecord:
    """A journal's charge, and the `marks` of all that it has fixed for good. A mark tells nothing of the data."""

    charge: Charge
    marks: dict[str, str] = field(default_factory=dict)
    has_ended: bool = False


_RECORD = TypeAdapter(JournalRecord)


def start(connection: sa.Connection, run_id: str, journal: str, charge: Charge) -> None:
    if read(connection, run_id, journal) is not None:
        raise PolicyError(f"A copy of this journal has paid for run {run_id}. Nothing more was charged.")
    _write(connection, run_id, journal, JournalRecord(replace(charge, notices=())))


@refusing_damaged("A run's journal")
def read(connection: sa.Connection, run_id: str, journal: str) -> JournalRecord | None:
    """None if this ledger hasn't charged the run under that journal, or has wiped it."""
    stored = (_terms(connection, run_id) or {}).get(journal)
    return None if stored is None else _RECORD.validate_python(stored)


def fix(connection: sa.Connection, run_id: str, journal: str, name: str, mark: str) -> bool:
    """Gives `name` this mark unless it has one. Returns whether that is now its mark, in a run that goes on."""
    record = read(connection, run_id, journal)
    if record is None or record.has_ended:
        return False
    if name not in record.marks:
        _write(connection, run_id, journal, replace(record, marks=record.marks | {name: mark}))
    return record.marks.get(name, mark) == mark


def end(connection: sa.Connection, run_id: str, journal: str) -> None:
    if record := read(connection, run_id, journal):
        _write(connection, run_id, journal, JournalRecord(record.charge, has_ended=True))


def _terms(connection: sa.Connection, run_id: str) -> dict[str, Any] | None:
    terms = connection.scalar(sa.select(step_counts.c.terms).where(step_counts.c.run_id == run_id))
    return None if terms is None else json.loads(terms)


def _write(connection: sa.Connection, run_id: str, journal: str, record: JournalRecord) -> None:
    own = {journal: _RECORD.dump_python(record, mode="json")}
    if (terms := _terms(connection, run_id)) is None:
        steps.start(connection, run_id, 0, own)
    else:
        connection.execute(
            sa.update(step_counts).where(step_counts.c.run_id == run_id).values(terms=json.dumps(terms | own))
        )
