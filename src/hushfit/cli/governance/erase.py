"""`hushfit erase`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushfit.cli.console import out, print_json, say
from hushfit.cli.loading import importing
from hushfit.cli.parameters import JsonOption, option
from hushfit.errors import InputError
from hushfit.io.sql_address import shown
from hushfit.options import BudgetOptions, ClusterOptions, ReadingOptions
from hushfit.system.paths import expanded

if TYPE_CHECKING:
    from hushfit.compliance.erasure import Retraining
    from hushfit.masking.copies import MaskedCopy


def erase(
    *,
    data: Annotated[str | None, typer.Argument(metavar="DATA", help="A table that holds these people.")] = None,
    more_ids: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="[VALUE]...")] = None,
    column: Annotated[str | None, option("--column", "COL", "The column of IDs.")] = None,
    ids: Annotated[list[str] | None, option("--id", "VALUE...", "The IDs of the people to erase.")] = None,
    id_file: Annotated[
        Path | None, option("--ids", "FILE", "IDs, one a line. Keeps them out of the shell's history.")
    ] = None,
    destination: Annotated[Path | None, option("--out", "PATH", "A new file or folder, for the rest of DATA.")] = None,
    budgeting: BudgetOptions,
    key: Annotated[Path | None, option("--key", "FILE", "The key that masked copies were made with.")] = None,
    declare_clean: Annotated[
        bool, option("--declare-clean", None, "Record that DATA holds no erased person, if it was refused wrongly.")
    ] = False,
    wipe: Annotated[bool, option("--wipe", None, "Delete what is kept about --budget, apart from its spend.")] = False,
    sketches: Annotated[
        bool, option("--sketches", None, "Wipe its sketches too. A copy would then get a fresh budget.")
    ] = False,
    yes: Annotated[bool, option("--yes", None, "Wipe without asking.")] = False,
    as_json: JsonOption = False,
    reading: ReadingOptions,
    cluster: ClusterOptions,
) -> None:
    """Erase people from a table and keep them out of later runs, or wipe a data set's local state."""
    if wipe:
        budget = budgeting.get("budget")
        if budget is None or any((data, column, ids, id_file, destination)):
            raise InputError("--wipe takes --budget NAME, and no table or IDs: it wipes a whole data set.")
        _wipe(budget, sketches, yes, as_json)
        return
    if sketches:
        raise InputError("--sketches goes with --wipe.")
    with importing():
        from hushfit.compliance import erasure

    if declare_clean:
        if data is None or any((column, ids, id_file, destination)):
            raise InputError("--declare-clean takes a table, and no IDs or --out.")
        budgets = erasure.declare_clean(data, **budgeting, **reading, **cluster)
        out(f"Recorded in the log of {' and '.join(map(repr, budgets))}. It holds until the next request.")
        return
    if data is None or column is None or (more_ids and not ids):
        raise InputError("Use `hushfit erase DATA --column COL --id VALUE... --out PATH`, or `--wipe --budget NAME`.")
    people = [*(ids or ()), *(more_ids or ()), *(_read_ids(id_file, column) if id_file else ())]
    done = erasure.erase(data, column, people, out=destination, key=key, **budgeting, **reading, **cluster)
    for note in done.notes:
        say(note)
    if as_json:
        print_json({name: value for name, value in asdict(done).items() if name != "table"})
    else:
        out(f"Request {done.request} is recorded. People erased: {done.people:,}. Later runs leave them out.")
        if done.out is not None:
            out(f"Wrote {done.out}. Rows removed: {done.rows_removed:,}. Rows left: {done.rows_left:,}.")
        for retraining in done.budgets:
            _print_runs(retraining)
        _print_copies(done.masked_copies)
    if done.out is not None:
        say(f"{shown(data)} still holds them: delete it and its copies.")
    if ids:
        say("Your shell's history may hold the IDs. --ids FILE keeps them out of it.")


def _read_ids(path: Path, column: str) -> list[str]:
    """One a line. A column saved from a spreadsheet may have its header and quotes."""
    from hushfit.io.decoding import decode
    from hushfit.io.keys import PADDING
    from hushfit.io.text import fold_name

    try:
        text, _ = decode(expanded(path).read_bytes(), None)
    except OSError as error:
        raise InputError(f"Can't read the file of IDs: {error.strerror}. Give --ids a text file.") from None
    except InputError:  # --encoding is the table's.
        raise InputError(f"The encoding of {path} is in doubt. Save the file of IDs as UTF-8.") from None
    lines = filter(None, (line.strip(PADDING) for line in text.splitlines()))
    ids = [line[1:-1].replace('""', '"') if line[0] == line[-1] == '"' else line for line in lines]
    return ids[1:] if ids and fold_name(ids[0]) == fold_name(column) else ids


def _print_runs(retraining: "Retraining") -> None:
    name = retraining.budget
    largest = retraining.largest_epsilon
    if not retraining.runs:
        out(f"No model has been trained on the budget {name!r}.")
        return
    out(f"These runs of the budget {name!r} may have used their rows:")
    for run in retraining.runs:
        out(f"  {run.run}  a retrain at ε = {run.epsilon:g} {'fits' if run.retrain_fits else 'does not fit'}")
    if not retraining.all_fit:
        room = f"The largest ε that fits is {largest:.15g}." if largest else "The budget is used up."
        out(f"They can't all be retrained. {room}" if retraining.runs[1:] else room)
    elif retraining.runs[1:]:
        out("There is room to retrain them all.")


def _print_copies(copies: "tuple[MaskedCopy, ...]") -> None:
    if copies:
        out("These masked copies may still hold them. Delete each one, and mask again:")
    for copy in copies:
        reach = "runs on it leave them out" if copy.blocked else "RUNS ON IT MAY STILL READ THEM"
        out(f"  {copy.file or copy.masking}  (masked on {copy.day}; {reach})")


def _wipe(budget: str, sketches: bool, yes: bool, as_json: bool) -> None:
    from hushfit.compliance.inventories import wipe
    from hushfit.ledger import Ledger

    if not yes:
        with Ledger.open() as ledger:
            name = ledger.status(budget).name
        say(
            f"This deletes the hold-out keys, step counts, erasure hashes, cohorts and inventory facts of {name!r}"
            f"{', and its sketches' if sketches else ''}. Its runs can then be neither audited nor resumed, no run can "
            "name a cohort, and erased people are no longer blocked. It can't be undone.\nType yes to go on:"
        )
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InputError("Nothing was wiped. Answer yes, or add --yes.")
    done = wipe(budget, sketches=sketches)
    if as_json:
        print_json(asdict(done))
    else:
        out(f"Wiped {done.budget!r}. Its spend and its log remain.")
        if done.runs:
            out("\n  ".join(["Delete the folders and checkpoints of these runs:", *done.runs]))
    if done.sketches_kept:
        say("Its sketches remain, so that a surviving copy can't get a fresh budget. --sketches deletes them too.")
    else:
        say("The ledger no longer recognises this table. If a copy turns up, name this budget with --budget.")
    say("Delete the table and all its copies: nothing keeps erased people out of them now.")
