"""A device's own ledger: the rounds that it has paid for, in each task.

It holds each task's digest, the side that the coin gave and the rounds' costs, and no time, token or record. So it
can outlive erasure and withdrawal, without which they would renew the budget.
"""

import hashlib
import json
import math
import secrets
from typing import Any

from hushfit.device.client.host import Storage, load, named, save
from hushfit.device.task import Task
from hushfit.errors import BudgetError, VerificationError
from hushfit.privacy.gdp import DEFAULT_DELTA, epsilon_for, mu_for

LIFETIME_EPSILON = 8.0
_NAME = "spend"
_ROUNDING = 1e-9


class DamagedSpend(VerificationError):
    """The device can't tell what it has spent, so it spends nothing more."""

    def __init__(self) -> None:
        super().__init__(
            "This device's record of its privacy budget is damaged, so it uploads nothing more. "
            "Records and predictions still work."
        )


class Budget:
    """The spend as it is stored now. Make one, and use it, within one hold of the storage's lock.

    Guarantee:
        A round is paid for once, before its upload exists in storage. The rounds of a task are those of one side,
        which `Task` has checked against its ε. All tasks together stay within the lifetime ε, at δ = 1e-6.
    """

    def __init__(self, storage: Storage, task: Task, lifetime_epsilon: float) -> None:
        self._storage = storage
        self._task = task
        self._lifetime_epsilon = lifetime_epsilon
        self._tasks = self._read()

    def _read(self) -> dict[str, Any]:
        stored = load(self._storage, _NAME, tasks=dict, check=str)
        if stored is None and self._storage.read(_NAME) is not None:
            raise DamagedSpend
        if stored is not None and stored["check"] != _check(stored["tasks"]):
            raise DamagedSpend
        tasks = stored["tasks"] if stored else {}
        # A task's account is opened before it enrols, so an enrolment without one shows that the spend was lost.
        if any(name.removeprefix("enrolment-") not in tasks for name in named(self._storage, "enrolment-")):
            raise DamagedSpend
        return tasks

    def open(self) -> None:
        """Draws the device's side, once for good, by a coin that ignores its data."""
        if self.side is None:
            held_out = secrets.SystemRandom().random() < self._task.held_out
            self._tasks[self._task.digest.hex()] = {"side": "held_out" if held_out else "training", "rounds": {}}
            self._save()

    @property
    def side(self) -> str | None:
        return self._tasks.get(self._task.digest.hex(), {}).get("side")

    @property
    def _paid(self) -> dict[str, float]:
        return self._tasks.get(self._task.digest.hex(), {}).get("rounds", {})

    @property
    def left(self) -> list[int]:
        """The rounds of this device's side that come after the last one that it paid for."""
        last = max(map(int, self._paid), default=-1)
        return [number for number in self._task.rounds_of(self.side or "training") if number > last]

    def check(self, number: int) -> None:
        if self.side is None or number not in self.left:
            raise BudgetError("This device has paid for that round already, or it isn't one of its rounds.")
        cap = mu_for(self._lifetime_epsilon, DEFAULT_DELTA) ** 2
        if self._lifetime_spend + self._task.rounds[number].mu_squared > cap * (1 + _ROUNDING):
            raise BudgetError(f"That round would pass this device's lifetime limit of ε = {self._lifetime_epsilon:g}.")

    def charge(self, number: int) -> None:
        self.check(number)
        self._paid[str(number)] = self._task.rounds[number].mu_squared
        self._save()

    @property
    def _lifetime_spend(self) -> float:
        return math.fsum(cost for account in self._tasks.values() for cost in account["rounds"].values())

    def summary(self) -> dict[str, Any]:
        return {
            "spent_epsilon": _shown(math.fsum(self._paid.values()), self._task.delta),
            "rounds_done": len(self._paid),
            "rounds_total": len(self._task.rounds_of(self.side or "training")),
            "lifetime_spent_epsilon": _shown(self._lifetime_spend, DEFAULT_DELTA),
        }

    def _save(self) -> None:
        save(self._storage, _NAME, tasks=self._tasks, check=_check(self._tasks))


def _shown(mu_squared: float, delta: float) -> float:
    return round(epsilon_for(math.sqrt(mu_squared), delta), 8)


def _check(tasks: dict[str, Any]) -> str:
    """Shows up damage that leaves valid JSON, such as one changed digit."""
    return hashlib.sha256(json.dumps(tasks, sort_keys=True).encode()).hexdigest()
