"""The list of all data sets, the facts that people state about each, and wiping one."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

from hushfit.errors import InputError
from hushfit.ledger import BudgetStatus, Ledger, inventory_records
from hushfit.ledger.erasure.wipe import wipe_budget
from hushfit.option_names import either
from hushfit.system.home import home
from hushfit.system.keys import has_secret, key_file
from hushfit.system.terminal import plain

MAX_TEXT_LENGTH = 500


@dataclass(frozen=True)
class DataSet:
    """One line of the inventory: a budget, with the facts stated about its data.

    `wiped` is the time of the last wipe.
    """

    name: str
    owner: str | None
    sensitive_columns: tuple[str, ...]
    recipients: tuple[str, ...]
    retain_until: str | None
    past_retention: bool
    spent_epsilon: float
    cap_epsilon: float
    runs: tuple[str, ...]
    erasures: tuple[inventory_records.Erasure, ...]
    wiped: str | None
    cohorts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Wiped:
    """The outcome of `wipe`. `runs` are those whose folders are left for the user to delete."""

    budget: str
    runs: tuple[str, ...]
    sketches_kept: bool


def inventory() -> list[DataSet]:
    """Lists every data set in the ledger, oldest first.

    People who had a provisional budget show under their real one.

    Returns:
        A `DataSet` for each budget, with its spend, runs, erasure requests and stated facts.

    Raises:
        InputError: The ledger can't be read.

    Example:
        >>> overdue = [each.name for each in hushfit.inventory() if each.past_retention]
    """
    with Ledger.open() as ledger:
        superseded = inventory_records.superseded(ledger)
        return [_data_set(ledger, status) for status in ledger.budgets() if status.name not in superseded]


def set_inventory(
    name: str,
    *,
    owner: str | None = None,
    sensitive_columns: str | Iterable[str] | None = None,
    recipients: str | Iterable[str] | None = None,
    retain_until: date | str | None = None,
) -> DataSet:
    """Records facts about a data set. What is given replaces what was there, and an empty text clears it.

    Args:
        name: The data set's budget.
        owner: Who answers for it.
        sensitive_columns: The names of its sensitive columns.
        recipients: Who receives it.
        retain_until: The last day to keep it, as a date or like "2030-12-31".

    Returns:
        The `DataSet` as it now stands.

    Raises:
        InputError: There is no such budget, no fact is given, or one is malformed.
        PolicyError: The budget has a team, and this user isn't an owner.

    Example:
        >>> hushfit.set_inventory("clinic", owner="Cardiology", retain_until="2030-12-31").owner
        'Cardiology'
    """
    changes: dict[str, Any] = {}
    if owner is not None:
        changes["owner"] = next(iter(_texts(owner)), None)
    if sensitive_columns is not None:
        changes["sensitive_columns"] = _texts(sensitive_columns)
    if recipients is not None:
        changes["recipients"] = _texts(recipients)
    if retain_until is not None:
        changes["retain_until"] = _date(retain_until)
    if not changes:
        facts = either("--owner, --sensitive, --recipient", "`owner=`, `sensitive_columns=`, `recipients=`")
        raise InputError(f"Give at least one of {facts} and --retain-until.")
    with Ledger.open() as ledger:
        inventory_records.set_facts(ledger, name, changes)
        return _data_set(ledger, ledger.status(name))


def wipe(budget: str, *, sketches: bool = False) -> Wiped:
    """Deletes a data set's hold-out keys, step counts, journals, erasure hashes, cohort register and inventory facts.

    It can't be undone. The budget's spend and its log stay.

    Args:
        budget: The budget's name.
        sketches: Whether to delete its sketches too. Without them, a surviving copy would get a fresh budget.

    Returns:
        A `Wiped`, whose `runs` are those with folders left for you to delete.

    Raises:
        InputError: There is no such budget, or a key can't be deleted.
        PolicyError: The budget has a team, and this user isn't an owner.

    Example:
        >>> hushfit.wipe("clinic").sketches_kept
        True
    """
    with Ledger.open() as ledger:
        runs = wipe_budget(ledger, budget, sketches, _delete_split_key)
        if (home() / "journals").is_dir():
            from hushfit.multiparty.resuming import delete_journals  # Slow to import, and few homes have one.

            delete_journals(runs)
        return Wiped(ledger.status(budget).name, tuple(runs), sketches_kept=not sketches)


def to_csv(data_sets: Sequence[DataSet]) -> str:
    """The inventory as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    import polars as pl  # Listing the inventory does without it.

    from hushfit.io.writing import without_formulas

    rows = [asdict(each) | {"erasures": tuple(erasure.time for erasure in each.erasures)} for each in data_sets]
    columns = (pl.Series(name, [_text(row[name]) for row in rows], pl.String) for name in DataSet.__annotations__)
    # Quoted throughout, so that a spreadsheet that splits on semicolons can't start a cell inside one.
    return pl.DataFrame(list(map(without_formulas, columns))).write_csv(quote_style="always")


def _text(value: Any) -> str:
    return plain("; ".join(value) if isinstance(value, tuple) else "" if value is None else value)


def _data_set(ledger: Ledger, status: BudgetStatus) -> DataSet:
    facts = inventory_records.facts(ledger, status.name)
    log = ledger.history(status.name)
    return DataSet(
        name=status.name,
        owner=facts.owner,
        sensitive_columns=facts.sensitive_columns,
        recipients=facts.recipients,
        retain_until=facts.retain_until.isoformat() if facts.retain_until else None,
        past_retention=facts.retain_until is not None and facts.retain_until < date.today(),
        spent_epsilon=status.spent_epsilon,
        cap_epsilon=status.cap_epsilon,
        runs=tuple(entry.run_id for entry in log if entry.kind == "charge"),
        erasures=tuple(inventory_records.erasures(ledger, status.name)),
        wiped=max((entry.time for entry in log if entry.action == "wipe"), default=None),
        cohorts=tuple(str(cohort.name) for cohort in status.cohorts),
    )


def _texts(given: str | Iterable[str]) -> tuple[str, ...]:
    texts = [str(text).strip() for text in ([given] if isinstance(given, str) else given)]
    for text in texts:
        if len(text) > MAX_TEXT_LENGTH or any(ord(mark) < 32 or 0xD800 <= ord(mark) < 0xE000 for mark in text):
            raise InputError(f"An owner, a column or a recipient is one line of at most {MAX_TEXT_LENGTH} characters.")
    return tuple(dict.fromkeys(filter(None, texts)))


def _date(given: date | str) -> date | None:
    if isinstance(given, date):
        return date(given.year, given.month, given.day)
    try:
        return date.fromisoformat(given.strip()) if given.strip() else None
    except ValueError:
        raise InputError(f"--retain-until is a date written like 2030-12-31, not {given!r}.") from None


def _delete_split_key(run_id: str) -> None:
    from hushfit.tabular.training.job import split_key_name  # Listing the inventory does without its imports.

    if has_secret(name := split_key_name(run_id)):
        path = home() / key_file(name)
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(
                f"Can't delete the key {path}: {error.strerror}. Check its rights, and wipe again."
            ) from None
