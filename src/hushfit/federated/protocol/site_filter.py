"""What a site has given so far in a run. It is the site's privacy filter, and trusts nothing of the coordinator's."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field

from hushfit.errors import ProtocolError
from hushfit.federated.protocol.terms import FederationTerms
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.plan import MOST_STEPS, DpSgdPlan, noise_suffices
from hushfit.system.wire import Message

Payers = Literal["all", "training", "held out"]


class QueryCost(Message):
    """A query's privacy cost: so many Poisson-sampled Gaussian sums at this noise, and what they are said to cost."""

    mu_squared: Annotated[float, Field(gt=1e-15, lt=1e4)]
    slack: Annotated[float, Field(gt=1e-200, lt=1)]
    noise_multiplier: Annotated[float, Field(gt=0, lt=1e12)]
    sampling_rate: Annotated[float, Field(ge=1e-12, le=1)] = 1.0
    steps: Annotated[int, Field(ge=1, le=MOST_STEPS)] = 1

    @classmethod
    def once(cls, allowance: PrivacyCost) -> Self:
        return cls(mu_squared=allowance.mu_squared, slack=allowance.slack, noise_multiplier=1 / allowance.mu)

    @classmethod
    def of(cls, plan: DpSgdPlan) -> Self:
        # The margin lets a site whose accountant rounds differently agree that the noise is enough.
        return cls(
            mu_squared=plan.cost.mu_squared,
            slack=plan.cost.slack,
            noise_multiplier=plan.noise_multiplier * 1.001,
            sampling_rate=plan.sampling_rate,
            steps=plan.steps,
        )

    @property
    def allowance(self) -> PrivacyCost:
        return PrivacyCost(self.mu_squared, self.slack)

    def for_part(self, share: float) -> Self:
        """The cost of a share of one of the steps, if they read every unit."""
        part = self.allowance.share(share / self.steps)
        # Not validated, since a query that has been paid for mustn't fail.
        return self.model_construct(mu_squared=part.mu_squared, slack=part.slack, noise_multiplier=1 / part.mu)


class SiteFilter(Message):
    """A site's privacy filter for one run, which refuses any query that would pass the run's charge.

    It must be on disk before anything that it counts leaves the site.

    `memory` is the task's own, and holds only what is public or noisy.
    """

    terms: FederationTerms
    spent: dict[Payers, tuple[float, float]] = Field(default_factory=dict)
    held_out_share: float | None = None
    series: tuple[QueryCost, Payers] | None = None
    steps_left: int = 0
    question: int = -1
    round: int = -1
    memory: dict[str, Any] = Field(default_factory=dict)
    finished: bool = False

    def after(self, question: int, cost: QueryCost, steps: int, payers: Payers, share: float | None) -> "SiteFilter":
        """The filter once a question has taken `steps` of its cost's steps. Raises if that would pass the run's charge.

        All answers together then cost each unit at most the terms' allowance, however the questions were chosen: a unit
        pays for those put to all and those put to its own side, and the sides are drawn once.
        """
        if self.finished or question <= self.question:
            raise ProtocolError("This site has already answered that question.")
        if payers != "all" and (share is None or self.held_out_share not in (None, share)):
            raise ProtocolError("The held-out share was changed, which would put some units on both sides.")
        spent = self.spent
        left = self.steps_left
        if self.series != (cost, payers) or left < steps:
            spent = self._paying(cost, payers)
            left = cost.steps
        if left < steps:
            raise ProtocolError("The question takes more steps than were paid for.")
        changes = {"spent": spent, "series": (cost, payers), "steps_left": left - steps, "question": question}
        return self.model_copy(update=changes | {"held_out_share": self.held_out_share or share})

    def started_over(self) -> "SiteFilter":
        """The filter for a run that begins again, in which every unit counts as having paid what the dearer side did.

        So nothing is spent twice, even if the sides are now drawn otherwise. Steps that were paid for and not taken are
        lost: the coordinator chose when to stop, and a sampled plan's cost holds only for the plan as a whole.
        """
        changes = {"spent": {"all": self._most_spent}, "held_out_share": None, "series": None, "steps_left": 0}
        return self.model_copy(update=changes)

    @property
    def share_left(self) -> float:
        """The share of the charge that no unit has spent. It follows from the coordinator's questions alone."""
        mu_squared, slack = self._most_spent
        return max(0, 1 - max(mu_squared / self.terms.mu_squared, slack / self.terms.slack))

    @property
    def _most_spent(self) -> tuple[float, float]:
        everyone, one, other = (self.spent.get(payers, (0, 0)) for payers in get_args(Payers))
        return everyone[0] + max(one[0], other[0]), everyone[1] + max(one[1], other[1])

    def _paying(self, cost: QueryCost, payers: Payers) -> dict[Payers, tuple[float, float]]:
        before = self.spent.get(payers, (0, 0))
        spent = self.spent | {payers: (before[0] + cost.mu_squared, before[1] + cost.slack)}
        everyone = spent.get("all", (0, 0))
        for side in (spent.get("training", (0, 0)), spent.get("held out", (0, 0))):
            if everyone[0] + side[0] > self.terms.mu_squared or everyone[1] + side[1] > self.terms.slack:
                raise ProtocolError("The question would cost more than this site was charged for the run.")
        if not noise_suffices(cost.allowance, cost.sampling_rate, cost.steps, cost.noise_multiplier):
            raise ProtocolError("The question asks for less noise than its cost needs.")
        return spent
