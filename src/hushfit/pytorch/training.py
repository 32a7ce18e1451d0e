"""Private training of any PyTorch model."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import torch
from torch import nn

from hushfit.errors import InputError, PolicyError
from hushfit.ledger.validation import check_terms
from hushfit.options import TorchRecordOptions
from hushfit.privacy.plan import DpSgdPlan
from hushfit.privacy.step import NoisyStep
from hushfit.pytorch import job
from hushfit.pytorch.checkpoints import Checkpoint, StepPermits, check_same_checkpoint, owners_of
from hushfit.pytorch.job import save_run
from hushfit.pytorch.records import RecordOptions
from hushfit.pytorch.terms import TrainingTerms
from hushfit.pytorch.validation import Evaluations, Validation, sources_of
from hushfit.runs.label import Cost
from hushfit.runs.log import RunLog
from hushfit.runs.release import UnsavedRun
from hushfit.runs.weights import Lineage, Weights, modules_in
from hushfit.system.files import replace_file
from hushfit.system.interrupts import uninterrupted
from hushfit.system.memory import trim_heap
from hushfit.system.option_groups import takes_options
from hushfit.training.advice import diagnosis_of
from hushfit.training.batches import Collate, RecordSource
from hushfit.training.clipping import Loss
from hushfit.training.engine import Engine, Step
from hushfit.training.loss_curve import Estimate
from hushfit.training.process_group import ProcessGroup
from hushfit.training.sharding.shards import local, whole_state


class Training:
    """Trains a PyTorch model with DP-SGD. Each turn of a `for` loop over it makes one noisy update.

    Making one checks the model, the data and the budget, and charges nothing. The whole of ε is charged when the loop
    starts.

    Args:
        model: The model, which is trained in place.
        optimizer: Any that works from one dense gradient. Only its parameters are trained and clipped.
        loss: `loss(model, batch)` gives one value for each record.
        dataset: Anything with `len` and indexing.
        epsilon: What the run spends.
        batch_size: The expected number of units in a step. It can be large: memory depends on `chunk_size` alone.
        steps: The number of steps. Give this or `epochs`.
        epochs: The expected number of passes over the units.
        clip: The bound on each unit's gradient: "auto", a number, a list of those with one for each of the optimizer's
            groups, or (parameter names, bound) pairs.
        bands: Over how many steps the noise is correlated. With 1 it is independent, as in plain DP-SGD. "auto" takes
            more where that promises a clearly better model, and then keeps up to 512 MiB of past noise in memory.
        delta: By default the budget's, or 1e-6.
        collate_fn: Joins the records of one unit into a batch.
        num_workers: How many other processes read and collate the records, a step ahead.
        count: The number of units, if it is public. Otherwise it is learned with noise, inside ε.
        chunk_size: The most records that run at once. By default, what fits in memory.
        autocast: `torch.bfloat16` for mixed precision.
        loss_cap: With it, each `Step` has a noisy `loss`, in which a unit's counts as at most this and at least 0.
            That adds 1% to the noise.
        validation: Held-out records for `evaluate` to score with noise, which takes a share of the cost.
        builds_on: The folders of earlier runs that shaped the starting weights.
        stateful: Other objects for checkpoints to hold, by name, each with `state_dict` and `load_state_dict`.
        resume: A checkpoint to go on from, which costs nothing more.
        progress: Whether to show progress on standard error.
        **records: The fields of `hushfit.options.TorchRecordOptions`: `budget`, which is required, `unit` and others.

    Attributes:
        advice: Warnings about a plan that is likely to waste its budget.

    Raises:
        InputError: The model, the loss, the data or an option can't be used.
        BudgetError: The run doesn't fit in what is left of the budget.
        PolicyError: It breaks a rule of the budget.

    Guarantee:
        The weights after every step, and all that a `Step` tells, are together (ε, δ)-differentially private for adding
        or removing one unit. That assumes that the starting weights and the settings are public, that `dataset[i]`
        depends on that record alone, and that your own code doesn't let the data steer the run (by stopping early on
        the training loss, say).

    Example:
        >>> def loss(model, batch):
        ...     return torch.nn.functional.cross_entropy(model(batch[0]), batch[1], reduction="none")
        >>> training = hushfit.Training(
        ...     model, optimizer, loss, dataset, epsilon=3, steps=600, batch_size=512, budget="scans"
        ... )
        >>> for step in training:
        ...     pass
        >>> folder = training.save("runs/scans")
    """

    @takes_options()
    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss: Loss,
        dataset: Any,
        *,
        epsilon: float,
        batch_size: int,
        steps: int | None = None,
        epochs: float | None = None,
        clip: Any = "auto",
        bands: int | str = "auto",
        delta: float | None = None,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
        count: float | None = None,
        chunk_size: int | None = None,
        autocast: torch.dtype | None = None,
        loss_cap: float | None = None,
        validation: Validation | None = None,
        builds_on: Iterable[str | os.PathLike[str]] | None = None,
        stateful: Mapping[str, Any] | None = None,
        resume: str | os.PathLike[str] | None = None,
        progress: bool = True,
        **records: Unpack[TorchRecordOptions],
    ) -> None:
        self._ranks = ranks = ProcessGroup()
        self._log = RunLog(progress, silent=not ranks.leads)
        self._length = job.Length(batch_size, steps, epochs, bands)
        self._declared_count = count
        job.check_whole("chunk_size", chunk_size)
        check_terms(epsilon, delta, None)
        self._options = options = RecordOptions(**records)
        checkpoint = None if resume is None else Checkpoint.read(Path(resume))
        check_same_checkpoint(checkpoint, ranks)
        source = RecordSource(dataset, collate_fn, self._options.unit, num_workers)
        everyone = len(source.units)
        job.check_agreement(ranks, source.units, epsilon, delta, options, options.unit_name, self._length, count)
        held_out = sources_of(validation, collate_fn, options) if validation else {}
        self._evaluation_share = validation.share if validation else 0
        job.check_agreement(ranks, source.units, self._evaluation_share, list(held_out))
        for each in held_out.values():
            job.check_agreement(ranks, each.units)
        self._spend = job.SharedSpend(
            source,
            options,
            "training",
            epsilon,
            delta,
            ranks,
            checkpoint.run if checkpoint else None,
            held_out.values(),
        )
        self._run = self._spend.run
        self._units = source.units
        if progress:
            self._log.note("Trying the model on a sample of the records, which costs no budget...")
        self._engine = engine = Engine(
            model,
            optimizer,
            loss,
            source,
            ranks,
            clip=clip,
            chunk_size=chunk_size,
            autocast=autocast,
            loss_cap=loss_cap,
        )
        job.check_agreement(ranks, source.units, engine.norms.groups(), loss_cap)
        for layer, reason in self.slow_layers.items():
            self._log.note(f"Slow: {layer} {reason}.")

        self._evaluations = Evaluations(validation, held_out, engine, autocast, ranks) if validation else None
        self._owners = owners_of(engine, stateful or {})
        self._weights = Weights(engine.model)
        # A copy that follows the weights, such as their moving average, rests on the same runs.
        self._models = nn.ModuleList([engine.model, *modules_in(stateful or {})])
        self._lineage = Lineage(builds_on, self._options.budget)
        self._terms: TrainingTerms | None = None
        self._running = False
        self.advice: list[str] = []
        if checkpoint is not None:
            terms = TrainingTerms.from_ledger(checkpoint.run, ranks)
            terms.check_resumed_by(epsilon, delta, options, self._length, (everyone, len(source.units)))
            if validation and terms.evaluation is None:
                raise PolicyError("The checkpoint's run paid for no evaluation. Resume it without evaluation data.")
            ranks.leader_does(lambda: terms.check_paid_for(self._spend.spend.request))
            self._resume(checkpoint, terms)
            ranks.leader_does(lambda: terms.cover(self._spend.spend.request))
            return
        self._guarantee = self._spend.quote(self._reused(), self._lineage.whole(self._models))[0]
        job.check_count(count, source.units)
        allowance = self._guarantee.allowance.share(1 - job.COUNT_SHARE - self._evaluation_share)
        self.advice = job.advise(engine, self._length, allowance, len(source.units), ranks)

    @property
    def epsilon(self) -> float:
        """The label's ε: this run's, with that of any earlier run on the same weights."""
        return replace(self._guarantee, reused=tuple(self._reused())).epsilon

    @property
    def plan(self) -> DpSgdPlan:
        """The sampling rate, steps, bands and noise multiplier. They rest on a noisy count, so follow the charge."""
        if not self._running:
            raise InputError("The plan is fixed when the run is charged. Start the loop, or call `start()`, first.")
        return self._noisy_step.plan

    @property
    def slow_layers(self) -> dict[str, str]:
        """Why each slow layer or parameter is slow, by name."""
        return self._engine.accumulator.slow_layers

    @property
    def diagnosis(self) -> list[str]:
        """What seems to be going wrong, as far as the noisy share of clipped records tells."""
        engine = self._engine
        finite = all(bool(local(each).isfinite().all()) for each in engine.model.parameters() if each.requires_grad)
        return diagnosis_of(engine.history, bool(engine.norms.adaptive.any()), finite)

    @property
    def score_names(self) -> list[str]:
        """The names of the scores that `evaluate` can give."""
        return self._evaluations.names if self._evaluations else []

    def evaluate(self) -> dict[str, Estimate]:
        """Scores the `validation` records with noise. The more steps since the last call, the less noise there is.

        Returns:
            Each score's mean as `value`, with its `margin`, by name. One that noise swamps is absent. Until another
            step is taken, the figures stay the same.

        Raises:
            InputError: The run has no `validation`, or hasn't taken a step in this process.
        """
        if self._evaluations is None:
            raise InputError("Give the Training a `validation`, so that its cost is set aside before the run starts.")
        with uninterrupted():
            scores = self._evaluations()
        if len(scores) < len(self.score_names):
            self._log.note("Noise swamps a score. Evaluate less often, on more people, or with a larger share.")
        return scores

    def recent_loss(self, steps: int) -> Estimate | None:
        """The noisy training loss, which costs nothing more.

        Args:
            steps: How many of the latest steps to average. More are taken where noise would swamp the figure.

        Returns:
            The mean capped loss as `value`, and its `margin`. None without `loss_cap`, and while noise swamps it.
        """
        return self._engine.curve.recent(steps) if self._engine.curve else None

    def start(self) -> DpSgdPlan:
        """Charges the run, if that hasn't happened yet. The loop calls this itself, and again after an interruption.

        Returns:
            The plan: the sampling rate, the steps and the noise multiplier.

        Raises:
            InputError: One of the model's buffers has changed since the `Training` was made.
            BudgetError: The run no longer fits in what is left of the budget.
        """
        if self._spend.receipt is None and self._terms is None:
            if changed := self._weights.changed_buffers():
                raise InputError(
                    f"The buffer {changed[0]!r} has changed since the Training was made, perhaps from the data. "
                    "Prepare the model first, and then make the Training. Nothing was charged."
                )
            self._weights = Weights(self._engine.model)
        if self._terms is None:
            receipt = self._spend.commit(self._reused(), self._lineage.whole(self._models), self._log)
            scope = job.scope_of(self._options)
            self._terms = TrainingTerms.of(
                receipt, self._length, scope, self._units, self._declared_count, self._ranks, self._evaluation_share
            )
        if not self._running:
            self._adopt(self._terms.with_strategy(self._engine, self._ranks), resumed=False)
        return self.plan

    def __iter__(self) -> Iterator[Step]:
        plan = self.start()
        history = self._engine.history
        self._mark_model()
        with self._log.progress("Training", plan.steps - len(history)) as advance:
            while step := self._step():
                advance()
                yield step
        if lost := plan.steps - len(history):
            self._log.note(f"The plan is spent. {lost} of its steps were taken by another process, or lost in a crash.")
        for finding in self.diagnosis:
            self._log.note(finding)

    def checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Writes all that `resume` needs. It holds no key, and steps taken after it are never regained.

        Nor does it hold past noise, so with several bands a run that resumes it skips to the start of the next cycle.

        Args:
            path: The file, which replaces any earlier one.

        Raises:
            InputError: The run hasn't started, or the file can't be written.
        """
        terms = self._charged("checkpoint")
        states = whole_state({name: owner.state_dict() for name, owner in self._owners.items()}, self._ranks.leads)

        def write() -> None:
            run = self._run
            history = self._engine.history
            content = Checkpoint(run, history, states, self._weights.state(), self._reused()).to_bytes(self.plan.bands)
            with uninterrupted():
                self._permits.share(job.to_json(terms))
                replace_file(Path(path), content)

        self._engine.sharding.leader_does(write)

    def save(self, out: str | os.PathLike[str], *, audit: bool = True, tokenizer: Any = None) -> Path:
        """Writes the run folder. It can be called at any step and more than once, and costs nothing more.

        Args:
            out: A new folder.
            audit: Whether to audit the training step afterwards.
            tokenizer: A Hugging Face tokenizer or processor to put in the release. Its tokens must be public.

        Returns:
            The folder's path.

        Raises:
            InputError: The run hasn't started, or `out` exists, in which case the run is saved beside it.
            VerificationError: The audit contradicts the label. The run is then marked as failed.
        """
        terms = self._charged("save")

        def draft() -> UnsavedRun:
            receipt = terms.receipt(self._run, self._reused())
            label = job.torch_label(
                receipt,
                self.plan,
                self._engine,
                terms.count_declared,
                started=terms.started,
                stages=terms.stages,
                scope=terms.scope,
                **({"mechanisms": job.scored_mechanisms(self.plan)} if terms.evaluation else {}),
            )
            warnings = self.diagnosis
            if changed := self._weights.changed_buffers():
                warnings.append(f"Other code changed the buffer {changed[0]!r}, so its starting value was saved.")
                self._log.note(warnings[-1])
            return UnsavedRun(label, None, self._weights.files(), receipt, self.plan, self._log, warnings)

        engine = self._engine
        engine.optimizer.zero_grad()  # The last step's gradients are spent, and saving needs their memory.
        trim_heap()
        return Path(engine.sharding.leader_does(lambda: str(save_run(draft(), engine, out, audit, tokenizer))))

    def _step(self) -> Step | None:
        # Stopping midway would lose a paid step, and can leave torch inside vmap for the rest of the process.
        with uninterrupted():
            permitted = self._ranks.leader_does(self._permits.take)
            if permitted and self._evaluations:
                self._evaluations.earn()
            return self._engine.update(self._noisy_step, self._own_units) if permitted else None

    def _charged(self, action: str) -> TrainingTerms:
        if self._terms is None or not self._running:
            raise InputError(f"There is nothing to {action} yet. Loop over the training first.")
        return self._terms

    def _adopt(self, terms: TrainingTerms, resumed: bool) -> None:
        plan = terms.plan()
        self._noisy_step = NoisyStep(plan)
        self._permits = StepPermits(self._run, plan.steps, plan.bands, resumed=resumed)
        if self._evaluations and terms.evaluation:
            self._evaluations.start(terms.evaluation, plan.steps)
        self._own_units = self._engine.share_of(self._units)
        self._terms = terms
        self._guarantee = terms.receipt(self._run, ()).guarantee
        self._lineage.named += terms.reused
        self._mark_model()
        self._running = True

    def _reused(self) -> list[Cost]:
        return [cost for cost in self._lineage.counted(self._models) if cost.run != self._run]

    def _mark_model(self) -> None:
        self._lineage.mark(self._models, self._guarantee.cost)

    def _resume(self, checkpoint: Checkpoint, terms: TrainingTerms) -> None:
        self._lineage.named += [*checkpoint.reused, *terms.reused]
        self._spend.check_lineage(self._lineage.whole(self._models))
        terms.receipt(self._run, self._reused())  # It refuses runs that no label could count together.
        checkpoint.restore(self._engine, self._owners)
        self._weights = Weights(self._engine.model)
        self._adopt(terms, resumed=True)
