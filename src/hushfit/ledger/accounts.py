"""One budget's arithmetic. Decisions are made on μ²; ε is only for showing, and is rounded the safe way."""

import math
from dataclasses import dataclass
from functools import cached_property

from hushfit.privacy.gdp import DEFAULT_DELTA, MIN_EPSILON, epsilon_for, mu_for

DEFAULT_CAP = 3.0
LOW_SHARE = 0.2
_STEPS_PER_EPSILON = 10_000


@dataclass(frozen=True)
class Account:
    """A budget and the μ² of its charges. `id` is None before it is stored, and `name` before one is drawn."""

    id: int | None = None
    name: str | None = None
    created: str = ""
    cap_epsilon: float = DEFAULT_CAP
    delta: float = DEFAULT_DELTA
    unit: str | None = None
    provisional: bool = True
    charges: tuple[float, ...] = ()

    def cost(self, epsilon: float) -> float:
        return mu_for(epsilon, self.delta) ** 2

    @cached_property
    def cap_mu_squared(self) -> float:
        # Worked out like any cost, so that a run at exactly the cap fits with no tolerance.
        return self.cost(self.cap_epsilon)

    def fits(self, epsilon: float) -> bool:
        """Whether the budget stays within (cap, δ) after a run at `epsilon`, however the runs were chosen."""
        return math.fsum((*self.charges, self.cost(epsilon))) <= self.cap_mu_squared

    @property
    def share_left(self) -> float:
        return max(0.0, 1 - math.fsum(self.charges) / self.cap_mu_squared)

    @property
    def spent_epsilon(self) -> float:
        steps = epsilon_for(math.sqrt(math.fsum(self.charges)), self.delta) * _STEPS_PER_EPSILON
        # The inner rounding removes the conversion's own error, so that one run at 1 shows as 1.
        return min(self.cap_epsilon, math.ceil(round(steps, 6)) / _STEPS_PER_EPSILON)

    @property
    def remaining_epsilon(self) -> float:
        """The largest run that still fits, or 0 if none does."""
        if not self.charges:
            return self.cap_epsilon
        left = epsilon_for(math.sqrt(self.share_left * self.cap_mu_squared), self.delta)
        for steps in range(math.ceil(left * _STEPS_PER_EPSILON), round(MIN_EPSILON * _STEPS_PER_EPSILON) - 1, -1):
            if self.fits(steps / _STEPS_PER_EPSILON):
                return steps / _STEPS_PER_EPSILON
        return 0.0
