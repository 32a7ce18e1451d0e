"""What the `hushfit budget` commands share: their arguments, and how they print."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hushfit.cli.console import out, print_json, print_table

if TYPE_CHECKING:
    from hushfit.ledger import BudgetStatus, Ledger

Name = Annotated[str, typer.Argument(help="The budget's name.")]
AnyName = Annotated[str | None, typer.Argument(help="The budget's name. By default, all budgets.")]


def open_ledger() -> "Ledger":
    from hushfit.ledger import Ledger

    return Ledger.open()


def print_status(budget: "BudgetStatus", as_json: bool) -> None:
    if as_json:
        print_json(asdict(budget))
    else:
        print_table([*summary(budget).items(), *_team_lines(budget)])
        if budget.cohorts:
            out("\nThe spend above is the worst cohort's.")
            print_table([["Cohort", "Spent ε", "Largest ε that fits", "Runs"], *_cohort_lines(budget)])


def summary(budget: "BudgetStatus") -> dict[str, str]:
    note = " (BROKEN LOG)" if budget.fault else " (provisional)" if budget.provisional else ""
    return {
        "Budget": budget.name,
        "Cap ε": f"{budget.cap_epsilon:g}{note}" + (" (extended)" if budget.allowances[1:] else ""),
        "δ": f"{budget.delta:g}",
        "Unit": budget.unit or "(not yet fixed)",
        "Spent ε": f"{budget.spent_epsilon:g}",
        "Largest ε that fits": f"{budget.remaining_epsilon:.15g}",
        "Runs": str(budget.runs),
        "Looks": str(budget.looks),
    }


def _cohort_lines(budget: "BudgetStatus") -> list[list[str]]:
    return [
        [each.name or "(a new one)", f"{each.spent_epsilon:g}", f"{each.remaining_epsilon:.15g}", str(each.runs)]
        for each in filter(None, [*budget.cohorts, budget.new_cohort])
    ]


def _team_lines(budget: "BudgetStatus") -> list[tuple[str, str]]:
    lines = []
    if budget.allowances[1:]:
        lines.append(("Guarantee", "The cap and δ are the sums over these allowances. A run must fit within one."))
        for number, each in enumerate(budget.allowances, 1):
            origin = f"; added by {each.approver}: {each.reason}" if each.reason else ""
            terms = f"ε = {each.cap_epsilon:g} at δ = {each.delta:g}, spent {each.spent_epsilon:g}"
            lines.append((f"Allowance {number}", terms + origin))
    if budget.owners:
        lines.append(("Owners", ", ".join(budget.owners)))
    if budget.approval_above is not None:
        lines.append(("Approval above ε", f"{budget.approval_above:g}"))
    if budget.reserve:
        lines.append(("Reserve", f"{100 * budget.reserve:g}%"))
    return lines


def pairs(details: dict[str, Any], distinct: bool, cohorts: Sequence[str] = ()) -> str:
    given = ((key, value) for key, value in details.items() if value is not None)
    named = [*given, *(("cohort", name) for name in cohorts)]
    return ", ".join([*(f"{key}={value}" for key, value in named), *["declared distinct"] * distinct])
