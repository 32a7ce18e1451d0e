"""Private training of any PyTorch model."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import nn

from hushfit.errors import InputError, PolicyError
from hushfit.evidence.label import Cost, Stage
from hushfit.io.run_folder import Destination, replace_file
from hushfit.io.text import fold_name
from hushfit.ledger import Charge, Ledger
from hushfit.privacy.gdp import Allowance
from hushfit.privacy.plan import Plan
from hushfit.privacy.purse import Purse
from hushfit.training.advice import diagnosis_of
from hushfit.training.batches import Collate, Source
from hushfit.training.clipping import Loss
from hushfit.training.engine import Engine, Step
from hushfit.training.states import state_from_bytes, state_to_bytes, tensors_to_bytes
from hushfit.training.step import NoisyStep
from hushfit.training.team import Team
from hushfit.workflows import torch_job
from hushfit.workflows.journal import Journal, now
from hushfit.workflows.release import Draft, cost_of, label_epsilon
from hushfit.workflows.step_audit import audit_saved_step
from hushfit.workflows.step_permits import StepPermits
from hushfit.workflows.weights import Weights, costs_of, costs_of_runs, load_state, remember_costs


@dataclass(frozen=True)
class _Terms:
    """What a run paid for. All of it is public or noisy. A resumed run gets it from the ledger, not from its file."""

    epsilon: float
    unit: str
    length: torch_job.Length
    started: str
    charge: Charge
    reused: list[Cost]
    count: float
    count_declared: bool
    shares: dict[str, float]
    allowance: Allowance


class Training:
    """Trains `model` with DP-SGD. Each turn of a `for` loop over it makes one noisy update.

    Making one checks the model, the data and the budget, and charges nothing. The whole of ε is charged when the
    loop starts. docs/training-pytorch.md describes the arguments.

    The weights after every step, and all that a `Step` tells, are together (ε, δ)-differentially private for adding
    or removing one unit. That assumes that the starting weights and the settings are public, that `dataset[i]`
    depends on that record alone, and that your own code doesn't let the data steer the run (by stopping early on
    the training loss, say).
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss: Loss,
        dataset: Any,
        *,
        epsilon: float,
        batch_size: int,
        budget: str,
        steps: int | None = None,
        epochs: float | None = None,
        clip: Any = "auto",
        delta: float | None = None,
        unit: str | Sequence[Any] | None = None,
        collate_fn: Collate | None = None,
        count: float | None = None,
        chunk_size: int | None = None,
        autocast: torch.dtype | None = None,
        builds_on: Iterable[str | os.PathLike[str]] | None = None,
        stateful: Mapping[str, Any] | None = None,
        resume: str | os.PathLike[str] | None = None,
        progress: bool = True,
    ) -> None:
        self._team = team = Team()
        self._journal = Journal(progress, silent=not team.leads)
        self._length, self._declared_count = torch_job.Length(batch_size, steps, epochs), count
        torch_job.check_whole("chunk_size", chunk_size)
        self._request = torch_job.request_for("training", epsilon, delta, budget, unit, team)
        source = Source(dataset, collate_fn, unit)
        self._units = source.units
        self._engine = engine = Engine(
            model, optimizer, loss, source, team, clip=clip, chunk_size=chunk_size, autocast=autocast
        )
        self._stateful: dict[str, Any] = {type(optimizer).__name__: optimizer, "clip": engine.norms} | {
            f"user {name}": value for name, value in (stateful or {}).items()
        }
        torch_job.check_agreement(team, source.units, self._request, self._length, count, engine.norms.groups())
        for layer, reason in self.slow_layers.items():
            self._journal.note(f"Slow: {layer} {reason}.")

        if not all(
            hasattr(each, "state_dict") and hasattr(each, "load_state_dict") for each in self._stateful.values()
        ):
            raise InputError("Everything in `stateful` needs `state_dict` and `load_state_dict`.")
        state_to_bytes([each.state_dict() for each in (stateful or {}).values()])
        self._weights = Weights(engine.model)
        self._named_costs = costs_of_runs(builds_on or ())
        self._only_budget = None if builds_on is None else budget
        self._charging = False
        self._terms: _Terms | None = None
        self.advice: list[str] = []
        if resume is not None:
            self._resume(Path(resume))
            return
        self._quote = torch_job.quote_for(self._request, source.units, count, self._reused(), team)
        allowance = self._quote.allowance.share(1 - torch_job.COUNT_SHARE)
        self.advice = torch_job.advise(engine, self._length, allowance, len(source.units), team)

    @property
    def epsilon(self) -> float:
        """The label's ε: this run's, with that of any earlier run on the same weights."""
        return label_epsilon(self._request, self._quote, self._reused())

    @property
    def plan(self) -> Plan:
        """The sampling rate, steps and noise multiplier. They rest on a noisy count, so they follow the charge."""
        if self._terms is None:
            raise InputError("The plan is fixed when the run is charged. Start the loop, or call `start()`, first.")
        return self._noisy_step.plan

    @property
    def slow_layers(self) -> dict[str, str]:
        return self._engine.summer.slow_layers

    @property
    def diagnosis(self) -> list[str]:
        """What seems to be going wrong, as far as the noisy share of clipped records tells."""
        engine = self._engine
        finite = all(bool(each.isfinite().all()) for each in engine.model.parameters() if each.requires_grad)
        return diagnosis_of(engine.history, bool(engine.norms.adaptive.any()), finite)

    def start(self) -> Plan:
        """Charges the run, if that hasn't happened yet. The loop calls this itself."""
        if self._terms is None:
            request, started, reused = self._request, now(), self._reused()
            if self._charging:
                raise InputError("This run was interrupted as it was being charged. Make a new Training.")
            if changed := self._weights.changed_buffers():
                raise InputError(
                    f"The buffer {changed[0]!r} has changed since the Training was made, perhaps from the data. "
                    "Prepare the model first, and then make the Training. Nothing was charged."
                )
            label_epsilon(request, self._quote, reused)
            self._charging = True
            charge = torch_job.charge_for(request, self._quote, self._team)
            for notice in charge.notices:
                self._journal.note(notice)
            purse = Purse(self._quote.allowance)
            count = torch_job.count_of(self._units, self._declared_count, purse, self._team)
            allowance, declared = purse.take_rest("training"), self._declared_count is not None
            terms = _Terms(
                request.epsilon,
                request.unit,
                self._length,
                started,
                charge,
                reused,
                count,
                declared,
                dict(purse.taken),
                allowance,
            )
            self._adopt(terms, resumed=False)
        return self.plan

    def __iter__(self) -> Iterator[Step]:
        plan, history = self.start(), self._engine.history
        self._mark_model()
        with self._journal.progress("Training", plan.steps - len(history)) as advance:
            while self._team.leader_does(self._permits.take):
                step = self._engine.update(self._noisy_step, self._own_units)
                advance()
                yield step
        if lost := plan.steps - len(history):
            self._journal.note(
                f"The plan is spent. {lost} of its steps were taken by another process, or lost in a crash."
            )
        for finding in self.diagnosis:
            self._journal.note(finding)

    def checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Writes all that `resume=` needs. It holds no key, and steps taken after it are never regained."""
        terms = self._charged("checkpoint")

        def write() -> None:
            states = {name: owner.state_dict() for name, owner in self._stateful.items()}
            state = {"run": self._request.run_id, "history": self._engine.history, "states": states}
            reused = [cost.model_dump() for cost in self._reused()]
            content = state_to_bytes(state | {"weights": self._weights.state(), "reused": reused})
            self._permits.share(torch_job.to_json(terms))
            replace_file(Path(path), content)

        self._team.leader_does(write)

    def save(self, out: str | os.PathLike[str], *, audit: bool = True) -> Path:
        """Writes the run folder. It can be called at any step and more than once, and costs nothing more.

        The training step is then audited. If that contradicts the label, the run is marked as failed and
        `VerificationError` is raised.
        """
        terms = self._charged("save")

        def write() -> str:
            stages = tuple(Stage(name=name, units="all", share=share) for name, share in terms.shares.items())
            label = torch_job.torch_label(
                self._request,
                terms.charge,
                self._reused(),
                self.plan,
                self._engine,
                terms.count_declared,
                started=terms.started,
                stages=stages,
            )
            warnings = self.diagnosis
            if changed := self._weights.changed_buffers():
                warnings.append(f"Other code changed the buffer {changed[0]!r}, so its starting value was saved.")
                self._journal.note(warnings[-1])
            weights = tensors_to_bytes(self._weights.state())
            with Destination(out) as destination:
                Draft(label, None, weights, terms.charge, self.plan, self._journal, warnings).publish(destination)
            if audit:
                audit_saved_step(self._engine, destination.path)
            return str(destination.path)

        return Path(self._team.leader_does(write))

    def _charged(self, action: str) -> _Terms:
        if self._terms is None:
            raise InputError(f"There is nothing to {action} yet. Loop over the training first.")
        return self._terms

    def _adopt(self, terms: _Terms, resumed: bool) -> None:
        plan = terms.length.plan(terms.allowance, terms.count)
        self._noisy_step = NoisyStep(plan)
        self._permits = StepPermits(self._request.run_id, plan.steps, resumed=resumed)
        self._own_units = self._engine.share_of(self._units)
        self._weights = Weights(self._engine.model)
        self._terms, self._quote = terms, terms.charge
        self._named_costs += terms.reused
        self._mark_model()

    def _reused(self) -> list[Cost]:
        """Asked anew each time, since another run may have touched the model meanwhile."""
        costs = costs_of(self._engine.model, self._named_costs, self._only_budget)
        return [cost for cost in costs if cost.run != self._request.run_id]

    def _mark_model(self) -> None:
        remember_costs(self._engine.model, [*self._reused(), cost_of(self._request, self._quote)])

    def _resume(self, path: Path) -> None:
        try:
            state = state_from_bytes(path.expanduser().read_bytes())
        except OSError as error:
            raise InputError(f"Can't read the checkpoint {path}: {error.strerror}. Nothing was charged.") from None

        def recall() -> Any:
            with Ledger.open() as ledger:
                return ledger.terms_of_run(state["run"])

        terms, request = TypeAdapter(_Terms).validate_python(self._team.leader_does(recall)), self._request
        charged = (
            terms.epsilon,
            terms.charge.delta,
            fold_name(terms.charge.budget),
            fold_name(terms.unit),
            terms.length,
        )
        asked = (
            request.epsilon,
            request.delta or charged[1],
            fold_name(str(request.budget)),
            fold_name(request.unit),
            self._length,
        )
        if asked != charged:
            raise PolicyError(
                f"The checkpoint's run was charged ε = {terms.epsilon:g} to {terms.charge.budget!r}, per {terms.unit}, "
                f"for {terms.length}. Resume it with the same settings."
            )
        doubt = (
            terms.count if terms.count_declared else 6 / terms.charge.allowance.share(terms.shares["count"] * 0.9).mu
        )
        if abs(len(self._units) - terms.count) > doubt:
            raise PolicyError(
                "This isn't the data set that the checkpoint's run was charged for. Resume with that one."
            )
        if state["states"].keys() != self._stateful.keys() or not load_state(self._engine.model, state["weights"]):
            raise InputError(
                "The checkpoint is of another model or optimizer, or was written with other names in `stateful`."
            )
        for name, owner in self._stateful.items():
            owner.load_state_dict(state["states"][name])
        self._named_costs += [Cost(**cost) for cost in state["reused"]]
        self._engine.history = state["history"]
        self._request = replace(request, run_id=state["run"])
        self._adopt(terms, resumed=True)
