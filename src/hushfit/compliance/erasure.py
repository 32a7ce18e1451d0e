"""Erasing people from a table, and keeping them out of every later one."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushfit.compliance.remainder import check_out, check_source, left_to_do, remove, write_remainder
from hushfit.errors import InputError
from hushfit.io import limits
from hushfit.io.cells import category_keys
from hushfit.io.sql_address import is_database
from hushfit.io.stream import stream_table
from hushfit.io.table import ReadOptions
from hushfit.io.typed import objects_text
from hushfit.ledger import Entry, Ledger, fingerprint, row_identities
from hushfit.ledger.budgets.state import BudgetState
from hushfit.ledger.erasure import requests
from hushfit.ledger.erasure.hashed_rows import HashedRows, HashedTable, Mask, among, id_hashes, key_id
from hushfit.ledger.erasure.hashes import ErasureHashes
from hushfit.ledger.erasure.requests import active_erasures, matching_budgets, record
from hushfit.ledger.erasure.tracing import Tracer
from hushfit.ledger.people.sketch import Hashes
from hushfit.masking.copies import MaskedCopies, MaskedCopy
from hushfit.option_names import either
from hushfit.options import SourceOptions
from hushfit.parts import Part, Parts, Workspace
from hushfit.parts.reading import parts_of
from hushfit.system.home import home_path
from hushfit.system.option_groups import takes_options
from hushfit.system.paths import expanded

_WITH_ITS_KEY = ", with the key that masked it as --key FILE. Until then, runs on it are refused."


@dataclass(frozen=True)
class TouchedRun:
    """A run that was charged before an erasure request, and whether training it again fits in the budget."""

    run: str
    epsilon: float
    retrain_fits: bool
    cohorts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Retraining:
    """A budget's runs before the request. Each `retrain_fits` is for that run alone, and `all_fit` for all of them."""

    budget: str
    runs: tuple[TouchedRun, ...]
    all_fit: bool
    largest_epsilon: float


@dataclass(frozen=True)
class Erased:
    """The outcome of `erase`. Its counts are exact, so it is for the operator alone.

    `table` is what is left of a frame, and `out` where a file's or a folder's remainder went. Where Hushfit
    can't write one, `ids_to_delete` has the erased IDs as the source spells them.
    """

    request: str
    people: int
    rows_removed: int
    rows_left: int
    out: str | None
    budgets: tuple[Retraining, ...]
    notes: tuple[str, ...]
    table: Any = field(default=None, repr=False, compare=False)
    masked_copies: tuple[MaskedCopy, ...] = ()
    ids_to_delete: tuple[str, ...] = field(default=(), repr=False)


@takes_options()
def erase(
    data: Any,
    column: str,
    ids: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    budget: str | None = None,
    distinct: bool = False,
    key: str | os.PathLike[str] | None = None,
    **options: Unpack[SourceOptions],
) -> Erased:
    """Records a request to erase some people, removes them from a table, and keeps them out of later jobs.

    Args:
        data: The whole table: a file, a folder, a glob, a database's URL, or a pandas or Polars frame.
        column: The column of people's IDs.
        ids: One ID or several. An ID may be given as its pseudonym in a masked copy.
        out: A new file or folder for the table without them. A frame takes none. Nor does a database or a Stata, SPSS
            or SAS file, from which you delete the rows yourself.
        budget: The budget to file the request under, besides those that know these people.
        distinct: Files it under `budget` alone, because these aren't the people that the ledger suspects.
        key: The key file that `mask` was given, if any.
        **options: The fields of `hushfit.options.SourceOptions`, such as `encoding`, `table` and `scheduler`.

    Returns:
        An `Erased`, with what is left of a frame in `table`, and the earlier runs of its `budgets`.

    Raises:
        InputError: An ID matches no row, a row has no ID, or a file changes. Nothing is then recorded or written.
        PolicyError: The budget's rules forbid it, or the ledger's hashes were made under another key.

    Guarantee:
        The ledger gets keyed hashes only. Later jobs leave out rows with these IDs, and refuse a table that seems to
        hold these people under other IDs. Models that were already trained aren't changed.

    Example:
        >>> erased = hushfit.erase("patients.csv", "patient_id", ["P00000017"], out="cleaned.csv")
        >>> erased.people
        1
    """
    if distinct and budget is None:
        raise InputError("--distinct needs --budget NAME.")
    is_frame = not (isinstance(data, str | os.PathLike) or is_database(data))
    if isinstance(data, pl.LazyFrame):
        data = data.collect()  # Once, since another run could give its rows in another order.
    target = None if out is None else expanded(out)
    check_out(data, is_frame, target)
    reading = ReadOptions.of(options)
    with Workspace(options.get("scheduler")) as workspace, ExitStack() as opened:
        stream = opened.enter_context(stream_table(data, reading, expected_columns=[column], published=False))
        check_source(stream, target)
        parts = parts_of(stream, workspace)
        if target is None:
            opened.close()  # A database's transaction needn't wait for the rest.
        id_column = parts.header.column(column)
        sketched = fingerprint(parts, id_column)
        with Ledger.open() as ledger:
            copies = MaskedCopies.of(ledger, None if distinct else sketched, budget, key)
        table = HashedTable(parts)
        picks = _rows_of(table, id_column, copies, ids)
        theirs = _held(table.only(picks), parts)
        own_ids = theirs[id_column].unique(maintain_order=True)
        people = category_keys(own_ids).n_unique()
        erasure = _erasure_hashes(table, id_column, picks, theirs, copies)
        notes = list(parts.header.notes)
        if erasure.made_on != "source":
            notes.append(
                "These IDs are pseudonyms. The unmasked table still holds these people: give the same pseudonyms to "
                "`hushfit erase` on that table"
                + (". Until then, runs on it leave them out." if erasure.made_on == "copy" else _WITH_ITS_KEY)
            )
        if target is not None:
            notes += write_remainder(stream, reading, table.only(lambda rows: ~picks(rows)), theirs, id_column, target)
        elif not is_frame:
            notes.append(left_to_do(stream, reading, id_column, theirs.height))
        try:
            with Ledger.open() as ledger:
                request, filed = record(ledger, erasure, people, sketched, budget, distinct)
        except BaseException:
            if target is not None:
                remove(target)  # It would look like a request that had been dealt with.
            raise
    if (home_path() / "scoring").is_dir():
        from hushfit.vertical.scoring.repeats import forget  # Slow to import, and few homes have scored anyone.

        notes += forget(theirs.table.cells, id_column)
    notes += _standing_approvals(account for account, _ in filed)
    if any(account.register.enrolments for account, _ in filed):
        notes.append("A keyed hash of each ID stays in its cohort's register, as in this request, until a wipe.")
    charges = [charge for _, runs in filed for charge in runs.values()]
    if (home_path() / "journals").is_dir():
        from hushfit.multiparty.resuming import erasure_notes  # Likewise.

        notes += erasure_notes({each.run_id for each in charges})
    if shared := dict.fromkeys(each.run_id for each in charges if "site" in each.details and _made_a_model(each)):
        notes.append(
            f"A federation trained these runs, so its coordinator and its other sites may hold them: "
            f"{', '.join(shared)}. Hushfit tells none of them. Ask them to retire each, without saying who asked."
        )
    # A provisional budget beside a real one is only the record of earlier looks at the same people.
    listed = [(account, runs) for account, runs in filed if not account.provisional] or filed
    return Erased(
        request=request,
        people=people,
        rows_removed=theirs.height,
        rows_left=parts.height - theirs.height,
        out=None if target is None else str(target),
        budgets=tuple(_retraining(account, runs) for account, runs in listed),
        notes=tuple(notes),
        table=_frame_without(data, theirs.positions) if is_frame else None,
        masked_copies=copies.reached_by(own_ids),
        ids_to_delete=() if is_frame or target else tuple(own_ids),
    )


@takes_options()
def declare_clean(
    data: Any, *, budget: str | None = None, distinct: bool = False, **options: Unpack[SourceOptions]
) -> list[str]:
    """Records that a table holds nobody who was erased, although it looks as if it did.

    That holds for these very rows, and until the next request. Rows with an erased ID are still left out.

    Args:
        data: The table: a file, a folder, a glob, a database's URL, or a pandas or Polars frame.
        budget: Its budget, if the ledger doesn't recognise the table.
        distinct: Declares that these aren't the people that the ledger suspects. It goes with `budget`.
        **options: The fields of `hushfit.options.SourceOptions`, such as `encoding`, `table` and `scheduler`.

    Returns:
        The names of the budgets that logged the declaration.

    Raises:
        InputError: The table can't be read, or no erasure request binds it.

    Guarantee:
        None: Hushfit takes your word for it, and logs that you gave it.

    Example:
        >>> budgets = hushfit.declare_clean("cleaned.csv", budget="clinic")
    """
    with Workspace(options.get("scheduler")) as workspace:
        with stream_table(data, ReadOptions.of(options), published=False) as stream:
            parts = parts_of(stream, workspace)
        with Ledger.open() as ledger:
            matched = matching_budgets(ledger, None if distinct else fingerprint(parts, None), budget)
            if not (binding := [each for each in active_erasures() if each.budget_id in matched]):
                raise InputError("No erasure request binds this table. If it should, name its --budget.")
            latest = list(dict.fromkeys(each.request for each in binding))[-1]
            digest = HashedTable(parts).digest()
            return requests.declare_clean(ledger, {each.budget_id for each in binding}, digest, latest)


def _standing_approvals(accounts: Iterable[BudgetState]) -> list[str]:
    """A note for a site whose service may read the table. The ledger doesn't hear when an approval is withdrawn."""
    with Ledger.open() as ledger:
        logged = [entry.details for account in accounts for entry in ledger.history(str(account.name))]
    if not any("for_approval" in details or "standing_approval" in details for details in logged):
        return []
    return [
        "This table was approved for a federation's service: see `hushfit federate approvals DIR`. Under this ledger, "
        "its new jobs leave these people out, with no restart. A run that has begun keeps them, unless you withdraw "
        "its approval. The service reads the approved path, so put the cleaned table there, or approve it anew."
    ]


def _rows_of(table: HashedTable, column: str, copies: MaskedCopies, wanted_ids: Any) -> Callable[[HashedRows], Mask]:
    """What picks the rows whose ID, or its pseudonym in one of the copies, is wanted. No message quotes an ID."""
    is_list = isinstance(wanted_ids, Iterable) and not isinstance(wanted_ids, str | bytes)
    given = list(wanted_ids) if is_list else [wanted_ids]
    if not given:
        raise InputError(f"Name the people to erase, with {either('--id VALUE or --ids FILE', '`ids=`')}.")
    texts = objects_text(given, "The list of IDs")
    if (first := table.first_without_id(column)) is not None:
        raise InputError(
            f"Some rows have no {column!r} (the first is row {first:,} of the data), so it's unknown whose they "
            "are. Merged cells do that. Fill those in or remove them, or erase by a column that every row has. "
            "Nothing was recorded or written."
        )
    name = table.names[column]
    hashes = id_hashes(texts, name)
    wanted = hashes[category_keys(texts).is_not_null().to_numpy()]

    def spellings(rows: HashedRows) -> Hashes:
        """The hashes of the rows' IDs, and then those of their pseudonyms in each copy."""
        return rows.remembered(
            "spellings",
            lambda: np.concatenate(
                [rows.ids(column, name), *(id_hashes(each, name) for each in copies.aliases(rows.part[column]))]
            ),
        )

    is_met = np.zeros(len(given), dtype=bool)
    for met in table.map(lambda rows: np.unique((ids := spellings(rows))[among(ids, wanted)])):
        is_met |= among(hashes, met)
    if len(unmatched := np.flatnonzero(~is_met) + 1):
        places = ", ".join(map(str, unmatched[:10])) + (", ..." if len(unmatched) > 10 else "")
        which = (
            "the ID" if len(given) == 1 else f"{len(unmatched):,} of the {len(given):,} IDs (given in place {places})"
        )
        raise InputError(
            f"No row's {column!r} matches {which}. Check the spelling, the column, and that this copy of the table "
            "still holds them. Nothing was recorded or written."
        )
    return lambda rows: np.logical_or.reduce(among(spellings(rows), wanted).reshape(-1, rows.part.height))


def _held(theirs: Parts, everyone: Parts) -> Part:
    """The erased rows, which alone are held in memory."""
    if theirs.height == everyone.height:
        raise InputError(
            "That is every row of the table. Give the whole table; or, to give up a data set, delete it and use "
            "`hushfit erase --wipe`. Nothing was recorded or written."
        )
    if theirs.height > (most := min(limits.MAX_ROWS, limits.MAX_CELLS // theirs.header.cells.width)):
        raise InputError(
            f"These people have more than {most:,} rows, the limit for one request. Erase them in several. Nothing "
            "was recorded or written."
        )
    return theirs.in_memory


def _erasure_hashes(
    table: HashedTable, id_column: str, erased: Callable[[HashedRows], Mask], theirs: Part, copies: MaskedCopies
) -> ErasureHashes:
    name = table.names[id_column]
    ids = theirs[id_column].unique()
    spellings = pl.concat([ids, *copies.aliases(ids)]).drop_nulls()
    tracer = Tracer(table, id_column, erased, theirs)
    return ErasureHashes(
        key_id=key_id(),
        id_column=name,
        ids=np.unique(id_hashes(spellings, name)).tolist(),
        made_on=copies.made_on(ids),
        traces=tracer.traces(),
        sample=tracer.sample(),
        header=table.header,
        identity_sum=row_identities(theirs.table).sum(axis=0, dtype=np.uint64).tolist(),
    )


def _frame_without(frame: Any, positions: NDArray[np.int64]) -> Any:
    kept = np.ones(len(frame), dtype=bool)
    kept[positions] = False
    return frame.filter(kept) if isinstance(frame, pl.DataFrame) else frame.iloc[np.flatnonzero(kept)]


def _made_a_model(charge: Entry) -> bool:
    """A site's charges all have one action, and their details name the kind of job."""
    job = charge.details.get("kind") if charge.action == "federate" else charge.action
    return job not in ("stats", "evaluate", "psi sum")


def _retraining(account: BudgetState, runs: dict[str, Entry]) -> Retraining:
    runs = {run: each for run, each in runs.items() if _made_a_model(each)}
    # After a wipe no run can name cohorts, so a retrain would count for everybody.
    again = {run: (each.epsilon, () if account.register.is_wiped else each.cohorts) for run, each in runs.items()}
    return Retraining(
        budget=str(account.name),
        runs=tuple(
            TouchedRun(run, each.epsilon, account.all_fit([again[run]]), each.cohorts) for run, each in runs.items()
        ),
        all_fit=account.all_fit(again.values()),
        largest_epsilon=account.remaining_epsilon,
    )
