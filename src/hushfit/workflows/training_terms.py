"""What a `Training` pays for: the charge, the noisy count, and the plan that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from pydantic import TypeAdapter

from hushfit.errors import PolicyError
from hushfit.evidence.label import Cost, Stage
from hushfit.io.text import fold_name
from hushfit.ledger import Charge, Ledger, Request
from hushfit.privacy.gdp import Allowance
from hushfit.privacy.plan import Plan
from hushfit.privacy.purse import Purse
from hushfit.privacy.units import Units
from hushfit.training.team import Team
from hushfit.workflows.journal import now
from hushfit.workflows.revocation import check_not_revoked
from hushfit.workflows.torch_job import Length, count_of


@dataclass(frozen=True)
class Terms:
    """All of it is public or noisy. A resumed run gets it from the ledger, which stores these fields by name."""

    epsilon: float
    unit: str
    length: Length
    started: str
    charge: Charge
    reused: list[Cost]
    count: float
    count_declared: bool
    shares: dict[str, float]
    allowance: Allowance

    @classmethod
    def of(
        cls,
        request: Request,
        charge: Charge,
        length: Length,
        reused: Sequence[Cost],
        units: Units,
        declared_count: float | None,
        team: Team,
    ) -> Self:
        """Spends part of `charge` on the count. Of several calls for one charge, only one may ever be disclosed."""
        started, purse = now(), Purse(charge.allowance)
        count = count_of(units, declared_count, purse, team)
        allowance = purse.take_rest("training")
        return cls(
            epsilon=request.epsilon,
            unit=request.unit,
            length=length,
            started=started,
            charge=charge,
            reused=list(reused),
            count=count,
            count_declared=declared_count is not None,
            shares=dict(purse.taken),
            allowance=allowance,
        )

    @classmethod
    def recall(cls, run_id: str, team: Team) -> Self:
        def ask() -> Any:
            check_not_revoked(run_id)
            with Ledger.open() as ledger:
                return ledger.terms_of_run(run_id)

        return TypeAdapter(cls).validate_python(team.leader_does(ask))

    @property
    def stages(self) -> tuple[Stage, ...]:
        return tuple(Stage(name=name, units="all", share=share) for name, share in self.shares.items())

    def plan(self) -> Plan:
        return self.length.plan(self.allowance, self.count)

    def check_resumed_by(self, request: Request, length: Length, units: Units) -> None:
        charge = self.charge
        if not (
            (request.epsilon, request.delta or charge.delta, length) == (self.epsilon, charge.delta, self.length)
            and fold_name(str(request.budget)) == fold_name(charge.budget)
            and fold_name(request.unit) == fold_name(self.unit)
        ):
            raise PolicyError(
                f"The checkpoint's run was charged ε = {self.epsilon:g} and δ = {charge.delta:g} to {charge.budget!r}, "
                f"per {self.unit}, for {self.length}. Resume it with the same settings."
            )
        doubt = self.count if self.count_declared else 6 / charge.allowance.share(self.shares["count"] * 0.9).mu
        if abs(len(units) - self.count) > doubt:
            raise PolicyError(
                "This isn't the data set that the checkpoint's run was charged for. Resume with that one."
            )
