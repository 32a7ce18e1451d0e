"""What `Training` and `Search` share: checks before the charge, the noisy count, and the label."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol

import numpy as np
from pydantic import TypeAdapter

from hushfit.errors import HushfitError, InputError
from hushfit.evidence.label import Cost, Label
from hushfit.io.terminal import say
from hushfit.ledger import Charge, Ledger, Quote, Request
from hushfit.privacy.gdp import Allowance
from hushfit.privacy.mechanisms import noisy_counts
from hushfit.privacy.plan import MOST_STEPS, Plan
from hushfit.privacy.purse import Purse
from hushfit.privacy.units import Units
from hushfit.tables.checks import check_delta_suits
from hushfit.training.advice import PlanWarning, advice_on
from hushfit.training.clip_norms import ClipNorms
from hushfit.training.engine import Engine
from hushfit.training.team import Team
from hushfit.workflows.journal import Journal
from hushfit.workflows.lineage import check_lineage, erasure_warnings
from hushfit.workflows.release import Paid, label_epsilon, make_label, new_run_id

COUNT_SHARE = 0.002


@dataclass(frozen=True)
class Length:
    """How long a run is: `steps`, or else `epochs`, which become steps once there is a noisy count."""

    batch_size: int
    steps: int | None
    epochs: float | None

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.epochs is None):
            raise InputError("Give either `steps` or `epochs`.")
        check_whole("batch_size", self.batch_size)
        check_whole("steps", self.steps, most=MOST_STEPS)
        if self.epochs is not None and not 0 < self.epochs <= 10_000:
            raise InputError("`epochs` must lie above 0 and at most at 10,000.")

    def __str__(self) -> str:
        length = f"steps={self.steps}" if self.epochs is None else f"epochs={self.epochs:g}"
        return f"batch_size={self.batch_size} and {length}"

    def plan(self, allowance: Allowance, count: float) -> Plan:
        return Plan(allowance, count, *self.rate_and_steps(count))

    def rate_and_steps(self, count: float) -> tuple[float, int]:
        # Three digits are plenty, and make the plan easy to quote and to check.
        rate = float(f"{min(1.0, self.batch_size / count):.3g}")
        return rate, min(self._steps_at(rate), MOST_STEPS)

    def _steps_at(self, rate: float) -> int:
        return int(self.steps or max(1, round((self.epochs or 0) / rate)))


def check_whole(name: str, value: Any, most: float = 1e12) -> None:
    if value is not None and not (isinstance(value, Integral) and 1 <= int(value) <= most):
        raise InputError(f"`{name}` must be a whole number from 1 to {most:,.0f}.")


def request_for(action: str, epsilon: float, delta: float | None, budget: str, unit: Any, team: Team) -> Request:
    if not isinstance(budget, str):
        raise InputError("Name a `budget`: the same one for every run on these people. A new name registers one.")
    name = "row" if unit is None else unit if isinstance(unit, str) else "person"
    return Request(epsilon, delta, name, budget, None, action, team.leader_does(new_run_id))


def check_agreement(team: Team, units: Units, *settings: Any) -> None:
    layout = hashlib.sha256(units.rows.tobytes() + units.sizes.tobytes()).hexdigest()
    if not team.agrees_on([layout, repr(settings)]):
        raise InputError(
            "The ranks differ in their data, model or settings. Give each the same whole data set, in the same "
            "order and with no DistributedSampler: Hushfit divides it among them."
        )


def quote_for(request: Request, units: Units, count: float | None, reused: Sequence[Cost], team: Team) -> Quote:
    """Raises whatever would stop the run, while that still costs nothing."""

    def ask() -> Any:
        check_lineage(request, reused)
        with Ledger.open() as ledger:
            quote = ledger.quote(request)
            for warning in () if quote.is_new else erasure_warnings(ledger, quote.budget, reused):
                say(warning)
            return to_json(quote)

    quote = TypeAdapter(Quote).validate_python(team.leader_does(ask))
    check_delta_suits(len(units), quote.delta, "delta=")
    label_epsilon(request, quote, reused)
    if count is not None and not 0.5 <= count / len(units) <= 2:
        raise InputError("`count` is far from the number of units. Leave it out, and it will be learned with noise.")
    return quote


def check_ancestry(request: Request, earlier: Sequence[Cost], team: Team) -> None:
    team.leader_does(lambda: check_lineage(request, earlier))


def advise(engine: Engine, length: Length, allowance: Allowance, units: float, team: Team) -> list[str]:
    """Advice for the operator, from a plan that rests on the exact count and is then thrown away."""
    if length.batch_size > 1.5 * units:
        raise InputError("`batch_size` is larger than the number of units. Make it at most that.")
    if (length.epochs or 0) * units / length.batch_size > MOST_STEPS:
        raise InputError(f"That many `epochs` would take over {MOST_STEPS:,} steps. Raise `batch_size`.")
    names = [name for names, _ in engine.norms.groups() for name in names]
    advice = advice_on(length.plan(allowance, units), sum(engine.model.get_parameter(name).numel() for name in names))
    for text in advice if team.leads else ():
        warnings.warn(text, PlanWarning, stacklevel=3)
    return advice


def charge_for(request: Request, quote: Quote, team: Team) -> Charge:
    def pay() -> Any:
        with Ledger.open() as ledger:
            return to_json(ledger.charge(request, quote.allowance))

    return TypeAdapter(Charge).validate_python(team.leader_does(pay))


class Payment:
    """Charges a request once, however often it's asked to. After a refusal it may be asked again."""

    def __init__(self, request: Request, team: Team, journal: Journal) -> None:
        self._request, self._team, self._journal = request, team, journal
        self._in_doubt = False
        self.charge: Charge | None = None

    def make(self, quote: Quote) -> Charge:
        if self.charge is None:
            if self._in_doubt:
                raise InputError(
                    "This run was interrupted as it was being charged. `hushfit budget log` shows whether it was. "
                    "Make a new one."
                )
            self._in_doubt = True
            try:
                self.charge = charge_for(self._request, quote, self._team)
            except HushfitError:
                self._in_doubt = False
                raise
            for notice in self.charge.notices:
                self._journal.note(notice)
        return self.charge


def count_of(units: Units, declared: float | None, purse: Purse, team: Team) -> float:
    """The declared count, or else a noisy one paid for from `purse`."""
    if declared is not None:
        return declared
    allowance = purse.take(COUNT_SHARE, "count")
    noisy = team.leader_does(lambda: float(noisy_counts(np.array([len(units)]), allowance).values[0]))
    # A count that is mostly noise would make a wild divisor, so a small data set is counted again with less.
    if noisy * allowance.mu < 20:
        allowance = purse.take(15 * COUNT_SHARE, "count")
        noisy = team.leader_does(lambda: float(noisy_counts(np.array([len(units)]), allowance).values[0]))
    return max(noisy, 1 / allowance.mu, 1.0)


class Clipping(Protocol):
    @property
    def norms(self) -> ClipNorms: ...


def torch_label(
    request: Request, charge: Paid, reused: Sequence[Cost], plan: Plan, engine: Clipping, declared: bool, **facts: Any
) -> Label:
    public = [
        "The model's design and starting weights, the loss, and the settings of the run.",
        "Anything used to prepare a record, such as a vocabulary or the means for scaling.",
        *(["The number of units, which was declared."] if declared else []),
    ]
    tracked = " The clipping norm followed a noisy vote inside each step." if engine.norms.adaptive.any() else ""
    defaults: dict[str, Any] = {
        "metrics": {},
        "mechanisms": "a discrete Gaussian count; DP-SGD.",
        "pre_processing_eda_hyperparameter_tuning": "The user chose the settings; how isn't covered." + tracked,
    }
    return make_label(
        request,
        charge,
        reused,
        plan,
        engine.norms.norm,
        model="torch",
        assumed_public=tuple(public),
        **defaults | facts,
    )


def to_json(record: Any) -> Any:
    return TypeAdapter(type(record)).dump_python(record, mode="json")
