"""What the ledger knows against building on earlier runs."""

from collections.abc import Sequence

from hushfit.errors import PolicyError
from hushfit.evidence.label import Cost
from hushfit.ledger import Ledger, Request, life_cycle
from hushfit.workflows.revocation import look_up


def check_lineage(request: Request, reused: Sequence[Cost]) -> None:
    """Refuses a revoked run, and one whose cohorts this ledger can't keep apart from the request's.

    A copied or restored ledger has the register's name without its later members, whom it would enrol again.
    """
    register = request.cohorts.cohorts.register_id if request.cohorts else None
    for cost in reused:
        standing = look_up(cost.run)
        if standing is not None and standing.reason is not None:
            raise PolicyError(
                f"This builds on run {cost.run}, which was revoked on {standing.day}: {standing.reason!r}. Start "
                "afresh, or from a run and a schema that don't build on it. Nothing was charged."
            )
        if cost.cohorts and cost.cohorts.register_id == register and standing is None:
            raise PolicyError(
                f"Run {cost.run} was charged to this budget's cohorts, but not in this copy of the ledger, which "
                "would take its people for new. Use the ledger that paid for it. Nothing was charged."
            )


def erasure_warnings(ledger: Ledger, budget: str | None, reused: Sequence[Cost]) -> list[str]:
    """Says so if people asked to be erased from `budget` after one of these runs had been trained."""
    runs = {cost.run for cost in reused}
    if budget is None or not runs or not any(runs & set(each.runs) for each in life_cycle.erasures(ledger, budget)):
        return []
    return [
        "People were erased after a run that this one builds on. A warm start or a reused schema carries their "
        "part forward, within ε. Only a fresh start leaves them out."
    ]
