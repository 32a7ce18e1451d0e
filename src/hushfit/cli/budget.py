"""`hushfit budget`: create budgets, and see what has been spent."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len

from hushfit.cli.console import out, plain, print_json, say

if TYPE_CHECKING:
    from hushfit.ledger import BudgetStatus, Entry, Ledger

app = typer.Typer(help="Create privacy budgets, and see what has been spent.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The budget's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def create(
    name: Name,
    epsilon: Annotated[float, typer.Option(help="The cap on all runs together. It can't be changed later.")],
    delta: Annotated[float, typer.Option(help="The δ of the cap, and of every run.")] = 1e-6,
    unit: Annotated[
        str | None, typer.Option(help="'row', or the column that identifies a person. By default, the first run's.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Register a budget, for runs to name with --budget."""
    with _open_ledger() as ledger:
        _print_status(ledger.create(name, epsilon, delta, unit), as_json)


@app.command("list")
def list_budgets(as_json: AsJson = False) -> None:
    """List every budget."""
    with _open_ledger() as ledger:
        budgets = ledger.budgets()
    if as_json:
        print_json([asdict(budget) for budget in budgets])
    elif budgets:
        described = [_describe(budget) for budget in budgets]
        _print_columns([list(described[0]), *(list(fields.values()) for fields in described)])
    else:
        say("No budgets yet. The first run on a table registers one, and so does `hushfit budget create`.")


@app.command()
def show(name: Name, as_json: AsJson = False) -> None:
    """Show a budget's cap, its spend, and the largest run that still fits."""
    with _open_ledger() as ledger:
        _print_status(ledger.status(name), as_json)


@app.command()
def log(name: Name, as_json: AsJson = False) -> None:
    """List a budget's charges and uncharged looks, oldest first."""
    with _open_ledger() as ledger:
        entries = ledger.history(name)
    if as_json:
        print_json([asdict(entry) for entry in entries])
    elif entries:
        _print_columns([["Time", "Action", "Run", "Charged ε", "Total ε", "Details"], *map(_log_line, entries)])
    else:
        say("Nothing has used this budget yet.")


def _open_ledger() -> "Ledger":
    from hushfit.ledger import Ledger

    return Ledger.open()


def _print_status(budget: "BudgetStatus", as_json: bool) -> None:
    if as_json:
        print_json(asdict(budget))
    else:
        _print_columns(list(_describe(budget).items()))


def _describe(budget: "BudgetStatus") -> dict[str, str]:
    return {
        "Budget": budget.name,
        "Cap ε": f"{budget.cap_epsilon:g}" + (" (provisional)" if budget.provisional else ""),
        "δ": f"{budget.delta:g}",
        "Unit": budget.unit or "(not yet fixed)",
        "Spent ε": f"{budget.spent_epsilon:g}",
        "Largest ε that fits": f"{budget.remaining_epsilon:.15g}",
        "Runs": str(budget.runs),
        "Looks": str(budget.looks),
    }


def _log_line(entry: "Entry") -> list[str]:
    details = [f"{key}={value}" for key, value in entry.details.items()]
    if entry.distinct:
        details.append("declared distinct")
    charged = f"{entry.epsilon:g}" if entry.mu_squared else "none"
    return [entry.time, entry.action, entry.run_id, charged, f"{entry.spent_epsilon:g}", ", ".join(details)]


def _print_columns(rows: Sequence[Sequence[str]]) -> None:
    """One line a row, never wrapped or cut, so that a name can be copied or searched for."""
    cells = [[plain(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        out("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip())
