"""Adding up the costs of releases that read different cohorts of people."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class Cohorts(BaseModel):
    """The cohorts that a release read. `register_id` is a random name for the register that keeps them disjoint."""

    model_config = ConfigDict(frozen=True, extra="forbid", from_attributes=True)

    register_id: str
    names: Annotated[tuple[str, ...], Field(min_length=1)]


def most_for_anyone(amounts: Iterable[tuple[float, Cohorts | None]]) -> float:
    """The largest total that one unit can have paid, of amounts that add under composition (μ², or slack).

    It assumes that a unit is in at most one cohort of each register, and that a release with cohorts read nobody
    else. An amount without cohorts counts for everybody, and different registers may hold the same people.
    """
    for_all = 0.0
    registers: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for amount, cohorts in amounts:
        if cohorts is None:
            for_all += amount
            continue
        for name in set(cohorts.names):
            registers[cohorts.register_id][name] += amount
    return for_all + sum(max(totals.values()) for totals in registers.values())
