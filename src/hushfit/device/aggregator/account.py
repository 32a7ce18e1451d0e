"""An aggregator's own ledger: the task is charged once, and each round's release is recorded once."""

from collections.abc import Mapping

import polars as pl

from hushfit.data import Dataset, Scope
from hushfit.device.aggregator.store import Store
from hushfit.device.task import Task
from hushfit.errors import PolicyError
from hushfit.io.table import read_table
from hushfit.ledger import Ledger, journals
from hushfit.ledger.people.fingerprints import fingerprint_of_records
from hushfit.runs.receipt import Receipt
from hushfit.runs.revocation import check_not_revoked
from hushfit.runs.spend import Spend
from hushfit.system.terminal import say

ACTION = "device aggregate"
UNIT = "device"


def run_id_of(task: Task) -> str:
    """What the aggregators' ledgers and the model's label call the task's run."""
    return f"task-{task.digest.hex()[:24]}"


class Account:
    """What one aggregator pays for one task. Its record is in the ledger, so no copy of the store can rewind it."""

    def __init__(self, task: Task, role: int, budget: str) -> None:
        self.run = run_id_of(task)
        self._task = task
        self._journal = f"aggregator {role} of {task.digest.hex()}"
        details = {"task": task.digest.hex(), "maker": task.maker, "rounds": len(task.rounds), "noise": task.noise}
        self._spend = Spend(people_on_devices(budget), ACTION, task.epsilon, task.delta, details=details, run=self.run)

    def quote(self) -> str:
        """What starting would do to the budget, in words. Raises what would refuse it."""
        if record := self._record():
            return f"The budget {record.charge.budget!r} has already paid for this task, as run {self.run}."
        guarantee, _ = self._spend.quote()
        return f"Starting charges ε = {self._task.epsilon:g} to the budget {guarantee.budget!r}, once and for good."

    def pay(self, store: Store) -> Receipt:
        """Charges the task, or takes up its earlier charge."""
        record = self._record()
        if record is None and store.has_paid():
            raise PolicyError(
                "This ledger didn't charge the task, or has wiped it. Use the HUSHFIT_LEDGER that it began with."
            )
        if record is not None:
            self._check_not_rewound(record.marks, store)
            check_not_revoked(self.run)
            self._spend.resume(record.charge)
        receipt = self._spend.commit(say, self._journal)
        if receipt.filter.take_all().mu_squared < self._task.mu_squared * (1 - 1e-12):
            raise RuntimeError("The task asks for more than it was charged.")
        with store.transaction():
            store.note_paid()
        return receipt

    def record_release(self, number: int, mark: str) -> None:
        """Raises unless the answer with this random `mark` is the only one of its round that is ever shown."""
        check_not_revoked(self.run)
        with Ledger.open() as ledger, ledger.transaction(write=True) as connection:
            is_only = journals.fix(connection, self.run, self._journal, str(number), mark)
        if not is_only:
            raise PolicyError(f"By this aggregator's ledger, round {number + 1} has already been released.")

    def _check_not_rewound(self, released: Mapping[str, str], store: Store) -> None:
        kept = store.marks()
        if any(kept.get(int(number)) != mark for number, mark in released.items()):
            raise PolicyError(
                "By the ledger, this task has gone further than its store, which was deleted or is an older copy. A "
                "round's noise can't be drawn twice. Put the latest store back, or ask the maker for a new task."
            )

    def _record(self) -> journals.JournalRecord | None:
        with Ledger.open() as ledger, ledger.transaction(write=False) as connection:
            return journals.read(connection, self.run, self._journal)


def people_on_devices(budget: str) -> Dataset:
    """The dataset of people whose rows never come here. The ledger can't recognise them, so their budget is named."""
    nobody = read_table(pl.DataFrame({UNIT: ["elsewhere"]}))
    rows = Dataset.without_erased(nobody, Scope(budget=budget), lambda: fingerprint_of_records([], None))
    return rows.with_unit(UNIT)
