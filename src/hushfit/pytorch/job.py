"""What `Training` and `Search` share: checks before the charge, the noisy count, and the label."""

import contextlib
import copy
import hashlib
import os
import secrets
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from pydantic import TypeAdapter

from hushfit.data import Dataset
from hushfit.errors import InputError
from hushfit.ledger import Charge, Quote
from hushfit.privacy.bands import strategy_for
from hushfit.privacy.counting import NoisyCount, count_with_recount
from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.mechanisms import noisy_counts
from hushfit.privacy.plan import MOST_STEPS, DpSgdPlan
from hushfit.privacy.strategy import MOST_BANDS
from hushfit.privacy.units import Units
from hushfit.pytorch.records import RecordOptions, datasets_of
from hushfit.pytorch.step_audit import audit_saved_step
from hushfit.runs.folder import Destination
from hushfit.runs.label import Cost, Label, ScopeRecord
from hushfit.runs.log import RunLog
from hushfit.runs.receipt import Guarantee, Receipt
from hushfit.runs.release import UnsavedRun, make_label
from hushfit.runs.spend import Spend, check_lineage
from hushfit.runs.torch_files.configs import tokenizer_files
from hushfit.system.paths import expanded
from hushfit.training.advice import PlanWarning, advice_on
from hushfit.training.batches import RecordSource
from hushfit.training.clip_norms import AUTO, ClipNorms
from hushfit.training.engine import Engine
from hushfit.training.process_group import ProcessGroup
from hushfit.training.second_moments import suits_correlated_noise

COUNT_SHARE = 0.002
RECOUNT_SHARE = 15 * COUNT_SHARE
CLEAR_COUNT = 20  # Standard deviations. A smaller count is made again.


@dataclass(frozen=True)
class Length:
    """How long a run is: `steps`, or else `epochs`, which become steps once there is a noisy count.

    `bands` is the length of its cycles, as the user asked for it. The plan's strategy has the final number.
    """

    batch_size: int
    steps: int | None
    epochs: float | None
    bands: int | str = field(default=AUTO, compare=False)

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.epochs is None):
            raise InputError("Give either `steps` or `epochs`.")
        check_whole("batch_size", self.batch_size)
        check_whole("steps", self.steps, most=MOST_STEPS)
        if self.epochs is not None and not 0 < self.epochs <= 10_000:
            raise InputError("`epochs` must lie above 0 and at most at 10,000.")
        if self.bands != AUTO:
            if not (isinstance(self.bands, Integral) and 1 <= int(self.bands) <= MOST_BANDS):
                raise InputError(f"`bands` is {AUTO!r} or a whole number from 1 to {MOST_BANDS}.")
            object.__setattr__(self, "bands", int(self.bands))

    def __str__(self) -> str:
        length = f"steps={self.steps}" if self.epochs is None else f"epochs={self.epochs:g}"
        return f"batch_size={self.batch_size} and {length}"

    def plan(self, allowance: PrivacyCost, count: float, engine: Engine) -> DpSgdPlan:
        """The plan for a count. Of the engine, only its kind of optimizer and its size matter."""
        rate, steps = self.rate_and_steps(count)
        usual = None if suits_correlated_noise(engine.optimizer) else 1
        bands = usual if self.bands == AUTO else int(self.bands)
        return DpSgdPlan(
            allowance, count, rate, steps, strategy_for(allowance, rate, steps, _noise_bytes(engine), bands)
        )

    def rate_and_steps(self, count: float) -> tuple[float, int]:
        # Three digits are plenty, and make the plan easy to quote and to check.
        rate = float(f"{min(1.0, self.batch_size / count):.3g}")
        return rate, min(self._steps_at(rate), MOST_STEPS)

    def _steps_at(self, rate: float) -> int:
        return int(self.steps or max(1, round((self.epochs or 0) / rate)))


def _trained(engine: Engine) -> list[torch.nn.Parameter]:
    return [engine.model.get_parameter(name) for names, _ in engine.norms.groups() for name in names]


def _noise_bytes(engine: Engine) -> int:
    """The size of one step's noise."""
    return sum(each.numel() * max(each.element_size(), 4) for each in _trained(engine))


def check_whole(name: str, value: Any, most: float = 1e12) -> None:
    if value is not None and not (isinstance(value, Integral) and 1 <= int(value) <= most):
        raise InputError(f"`{name}` must be a whole number from 1 to {most:,.0f}.")


class SharedSpend:
    """A `Spend` on a PyTorch data set. The leader holds it and talks to the ledger, and every rank hears the outcome.

    Making one takes the erased and the unwilling out of `source`, and out of the `held_out` records that the run also
    reads. `run` is the ID of a run that is being resumed.
    """

    def __init__(
        self,
        source: RecordSource,
        options: RecordOptions,
        action: str,
        epsilon: float,
        delta: float | None,
        ranks: ProcessGroup,
        run: str | None = None,
        held_out: Iterable[RecordSource] = (),
    ) -> None:
        sources = [source, *held_out]
        self._ranks = ranks
        self.receipt: Receipt | None = None

        def open_rows() -> tuple[str, list[tuple[list[int], list[str]]]]:
            opened = datasets_of(sources, options)
            rows, logged = opened[0]
            self.spend = Spend(rows, action, epsilon, delta, details=logged, run=run)
            return self.spend.request.run_id, [
                (left_out_of(each, rows), list(rows.consent_columns))
                for each, (rows, _) in zip(sources, opened, strict=True)
            ]

        self.run, restrictions = ranks.leader_does(open_rows)
        for each, (left_out, withheld) in zip(sources, restrictions, strict=True):
            each.restrict(left_out, withheld)

    def check_lineage(self, ancestors: Sequence[Cost]) -> None:
        self._ranks.leader_does(lambda: bool(check_lineage(self.run, ancestors)))

    def quote(self, reused: Sequence[Cost], ancestors: Sequence[Cost]) -> tuple[Guarantee, Quote]:
        """Raises whatever would stop the run, while that still costs nothing."""

        def ask() -> tuple[Guarantee, Quote]:
            self.spend.build_on(reused, ancestors)
            return self.spend.quote()

        return self._shared(tuple[Guarantee, Quote], ask)

    def commit(self, reused: Sequence[Cost], ancestors: Sequence[Cost], log: RunLog) -> Receipt:
        def pay() -> tuple[Guarantee, Charge | None]:
            self.spend.build_on(reused, ancestors)
            receipt = self.spend.commit(log.note)
            return receipt.guarantee, receipt.charge

        if self.receipt is None:
            guarantee, charge = self._shared(tuple[Guarantee, Charge], pay)
            # The leader alone holds the receipt. The others plan with a copy of it.
            self.receipt = self.spend.receipt if self._ranks.leads else Receipt.of(guarantee, charge)
        assert self.receipt is not None
        return self.receipt

    def _shared(self, kind: Any, job: Callable[[], Any]) -> Any:
        adapter = TypeAdapter(kind)
        return adapter.validate_python(self._ranks.leader_does(lambda: adapter.dump_python(job(), mode="json")))


def left_out_of(source: RecordSource, rows: Dataset) -> list[int]:
    return np.delete(np.arange(len(source)), rows.positions).tolist()


def scope_of(options: RecordOptions) -> ScopeRecord | None:
    return ScopeRecord.of(consent=options.consent, ignore_consent=options.ignore_consent)


def check_agreement(ranks: ProcessGroup, units: Units, *settings: Any) -> None:
    layout = hashlib.sha256(units.rows.tobytes() + units.sizes.tobytes()).hexdigest()
    if not ranks.agrees_on([layout, repr(settings)]):
        raise InputError(
            "The ranks differ in their data, model or settings. Give each the same whole data set, in the same "
            "order and with no DistributedSampler: Hushfit divides it among them."
        )


def check_count(count: float | None, units: Units) -> None:
    if count is not None and not 0.5 <= count / len(units) <= 2:
        raise InputError("`count` is far from the number of units. Leave it out, and it will be learned with noise.")


def advise(engine: Engine, length: Length, allowance: PrivacyCost, units: float, ranks: ProcessGroup) -> list[str]:
    """Refuses a run that couldn't finish, and advises the operator on one that would waste its budget.

    The advice is from a plan that rests on the exact count and is then thrown away.
    """
    if length.batch_size > 1.5 * units:
        raise InputError("`batch_size` is larger than the number of units. Make it at most that.")
    if (length.epochs or 0) * units / length.batch_size > MOST_STEPS:
        raise InputError(f"That many `epochs` would take over {MOST_STEPS:,} steps. Raise `batch_size`.")
    _check_bands(engine, length, units, ranks)
    engine.screen()
    advice = advice_on(length.plan(allowance, units, engine), sum(each.numel() for each in _trained(engine)))
    for text in advice if ranks.leads else ():
        warnings.warn(text, PlanWarning, stacklevel=4)  # Past the constructor and its check of options.
    return advice


def _check_bands(engine: Engine, length: Length, units: float, ranks: ProcessGroup) -> None:
    """Refuses a fixed number of bands that the run has no room for."""
    if length.bands in (AUTO, 1):
        return
    bands = int(length.bands)
    rate, steps = length.rate_and_steps(units)
    if bands > min(steps, 1.01 / rate):
        raise InputError("`bands` can be at most the number of steps, and of batches in an epoch. Lower it.")
    needed = (bands - 1) * _noise_bytes(engine)

    def try_memory() -> None:
        try:
            torch.empty(needed, dtype=torch.uint8, device=_trained(engine)[0].device)
        except RuntimeError:
            raise InputError(
                f"{bands} bands keep {needed / 1e9:.3g} GB of past noise, which doesn't fit in memory. Lower `bands`."
            ) from None

    ranks.leader_does(try_memory)


def count_of(units: Units, declared: float | None, privacy_filter: PrivacyFilter, ranks: ProcessGroup) -> float:
    """The declared count, or else a noisy one paid for from `privacy_filter`."""
    if declared is not None:
        return declared

    def count(cost: PrivacyCost) -> NoisyCount:
        return ranks.leader_does(lambda: float(noisy_counts(np.array([len(units)]), cost).values[0])), 1 / cost.mu

    noisy, deviation = count_with_recount(count, privacy_filter, "count", (COUNT_SHARE, RECOUNT_SHARE), CLEAR_COUNT)
    return max(noisy, deviation, 1.0)


class Clipping(Protocol):
    """Whatever holds a run's clipping norms."""

    @property
    def norms(self) -> ClipNorms: ...


def mechanism_of(plan: DpSgdPlan) -> str:
    if plan.bands == 1:
        return "DP-SGD"
    return f"DP-SGD with correlated noise (banded matrix factorisation, {plan.bands} bands, cyclic Poisson sampling)"


def scored_mechanisms(plan: DpSgdPlan) -> str:
    return f"a discrete Gaussian count; {mechanism_of(plan)}; Gaussian sums of scores."


def torch_label(receipt: Receipt, plan: DpSgdPlan, engine: Clipping, declared: bool, **facts: Any) -> Label:
    public = [
        "The model's design and starting weights, the loss, and the settings of the run.",
        "Anything used to prepare a record, such as a vocabulary or the means for scaling.",
        *(["The number of units, which was declared."] if declared else []),
    ]
    tracked = " The clipping norm followed a noisy vote inside each step." if engine.norms.adaptive.any() else ""
    defaults: dict[str, Any] = {
        "metrics": {},
        "mechanisms": f"a discrete Gaussian count; {mechanism_of(plan)}.",
        "pre_processing_eda_hyperparameter_tuning": "The user chose the settings; how isn't covered." + tracked,
    }
    return make_label(
        receipt,
        plan,
        engine.norms.norm,
        model="torch",
        assumed_public=tuple(public),
        **defaults | facts,
    )


def to_json(record: Any) -> Any:
    return TypeAdapter(type(record)).dump_python(record, mode="json")


def save_run(draft: UnsavedRun, engine: Engine, out: str | os.PathLike[str], audit: bool, tokenizer: Any) -> Path:
    """Writes the run folder, and audits the training step.

    A place that is taken is an error. That would end a script and lose a paid run, so it is saved beside first.
    """
    draft = copy.copy(draft)
    draft.weights = draft.model_files | tokenizer_files(tokenizer)
    taken = None
    with contextlib.ExitStack() as stack:
        try:
            destination = stack.enter_context(Destination(out))
        except InputError:
            taken = expanded(out)
            if not os.path.lexists(taken):
                raise
            destination = stack.enter_context(Destination(f"{taken.resolve()}-{secrets.token_hex(3)}"))
        draft.publish(destination)
    draft_log = draft.log
    del draft  # The audit needs the memory that its copy of the weights takes.
    if audit:
        with draft_log.progress("Auditing the training step"):
            audit_saved_step(engine, destination.path)
    if taken is not None:
        raise InputError(
            f"{taken} already exists, and a run never overwrites anything. This one is paid for, so it was saved to "
            f"{destination.path} instead."
        )
    return destination.path
