"""A `Training`'s checkpoint file. What the run may still spend is in the ledger, and never here."""

import contextlib
import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

from pydantic import TypeAdapter
from torch import Tensor

from hushfit.errors import InputError, PolicyError
from hushfit.ledger import Ledger
from hushfit.runs.label import Cost
from hushfit.runs.torch_files.loading import Misfit, load_state
from hushfit.system.paths import expanded
from hushfit.training.engine import Engine
from hushfit.training.process_group import ProcessGroup
from hushfit.training.sharding.shards import state_for, whole_state
from hushfit.training.states import CHECKPOINT, FORMAT, state_from_bytes, state_to_bytes

Owners = dict[str, Any]  # By name, each with `state_dict` and `load_state_dict`.


def owners_of(engine: Engine, stateful: Mapping[str, Any]) -> Owners:
    """Whatever a checkpoint will hold beside the weights. What it couldn't hold is refused now, before the charge."""
    if not all(hasattr(each, "state_dict") and hasattr(each, "load_state_dict") for each in stateful.values()):
        raise InputError("Everything in `stateful` needs `state_dict` and `load_state_dict`.")
    state_to_bytes(whole_state([each.state_dict() for each in stateful.values()], keep=False))
    own = {type(engine.optimizer).__name__: engine.optimizer, "clip": engine.norms}
    return own | {f"user {name}": value for name, value in stateful.items()}


@dataclass(frozen=True)
class Checkpoint:
    """A paused run's weights and states.

    Apart from the user's own `stateful`, all of it follows from noisy steps and public facts.
    """

    run: str
    history: list[tuple[float, float]]
    states: dict[str, Any]
    weights: dict[str, Any]
    reused: list[Cost]

    def to_bytes(self, bands: int) -> bytes:
        # A release that knows no bands would go on with independent noise, which the run's plan doesn't cover.
        version = 1 if bands == 1 else FORMAT
        return state_to_bytes(vars(self) | {"reused": [cost.model_dump() for cost in self.reused]}, version)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            state = state_from_bytes(expanded(path).read_bytes())
        except OSError as error:
            raise InputError(f"Can't read the checkpoint {path}: {error.strerror}. Nothing was charged.") from None
        with CHECKPOINT.reading():
            checkpoint = TypeAdapter(cls).validate_python(state)
        if not all(isinstance(value, Tensor) for value in checkpoint.weights.values()):
            raise CHECKPOINT.damaged()
        return checkpoint

    def restore(self, engine: Engine, owners: Owners) -> None:
        """Loads the checkpoint into the model and its owners.

        A refusal undoes it all: an optimizer's moments left behind would carry a cost that no label counts.
        """
        misfit = InputError(
            "The checkpoint is of another model, optimizer or `clip`, or was written with other names in `stateful`."
        )
        if self.states.keys() != owners.keys():
            raise misfit
        with contextlib.ExitStack() as undo:
            try:
                for name, owner in owners.items():
                    undo.callback(owner.load_state_dict, copy.deepcopy(owner.state_dict()))
                    owner.load_state_dict(state_for(owner, self.states[name]))
            except (ValueError, KeyError, TypeError, AttributeError, IndexError, RuntimeError):
                raise misfit from None
            try:
                load_state(engine.model, self.weights)
            except Misfit as reason:
                raise InputError(f"The checkpoint is of another model. {reason}") from None
            undo.pop_all()
        engine.history = self.history


def check_same_checkpoint(checkpoint: Checkpoint | None, ranks: ProcessGroup) -> None:
    """Each rank reads its own copy. With a stale one, it would clip to a norm that the others' noise doesn't cover."""
    mark = None if checkpoint is None else (checkpoint.run, len(checkpoint.history), checkpoint.states.get("clip"))
    if not ranks.agrees_on(repr(mark)):
        raise InputError(
            "The ranks don't all resume the same checkpoint. Only rank 0 writes it, so keep it on a disk that all "
            "share, or copy it to each. Nothing was charged."
        )


class StepPermits:
    """Grants no more steps than a run was charged for, across all processes that ever resume it.

    Until the first checkpoint nobody else can resume the run, so the steps are counted here. After it the ledger
    holds them, and they are taken from it in small lots before they are run. A crash loses the rest of its lot.

    Each process draws groups of its own, so two must never share a cycle of `bands` steps. Lots are whole cycles, and a
    cycle that has begun is never handed back. Only the plan's last cycle can be short, and it has one holder at a time.
    """

    def __init__(self, run_id: str, steps: int, bands: int, *, resumed: bool) -> None:
        self._bands = bands
        self._taken = 0
        self._run_id = run_id
        self._steps = steps
        self._shared = resumed
        self._in_hand = 0 if resumed else steps
        self._process = os.getpid()

    def __reduce__(self) -> NoReturn:
        raise PolicyError("A copy of a started run would take its steps twice. Use `checkpoint` and `resume=`.")

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise PolicyError("A forked process would take the run's steps twice. Use `checkpoint` and `resume=`.")

    def take(self) -> bool:
        self._check_process()
        if not self._in_hand and self._shared:
            with Ledger.open() as ledger:
                self._in_hand = ledger.take_steps(self._run_id, self._bands * max(1, self._steps // self._bands // 100))
        if not self._in_hand:
            return False
        self._in_hand -= 1
        self._taken += 1
        return True

    def share(self, terms: dict[str, Any]) -> None:
        """Hands the steps in hand to the ledger, but for the rest of this cycle.

        Owed by the caller: no checkpoint exists until a call has returned.
        """
        self._check_process()
        kept = min(self._in_hand, -self._taken % self._bands)
        unused = self._in_hand - kept
        with Ledger.open() as ledger:
            if self._shared:
                # They leave the hand first, so a failure can only lose this lot.
                self._in_hand = kept
                ledger.return_steps(self._run_id, unused)
                return
            # This time the hand holds the whole run, so it lets go last. Nobody can take from the ledger meanwhile.
            try:
                ledger.take_steps(self._run_id, self._steps)  # What an attempt that failed late has left there.
            except PolicyError:
                ledger.start_counting_steps(self._run_id, 0, terms)
            ledger.return_steps(self._run_id, unused)
            self._in_hand = kept
            self._shared = True
