"""Finding the rows of a table whose people a partner holds too."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import polars as pl
from pydantic import ValidationError

from hushfit.errors import InputError
from hushfit.io.channel import PATIENCE
from hushfit.io.run_folder import check_new_file, create_file
from hushfit.io.table import ReadOptions, read_table
from hushfit.io.terminal import say
from hushfit.io.writing import form_of, table_bytes
from hushfit.multiparty.psi import MOST_IDS, IdRules, Reveal, keys_of, overlap
from hushfit.workflows.erasure import without_erased
from hushfit.workflows.partner import partner_channel, record_meeting


@dataclass(frozen=True)
class Intersection:
    """Exact, and for the operator alone. What this side didn't learn is None.

    `ids` counts this side's distinct usable IDs, `unusable_rows` the rows that have none, and `duplicate_rows` those
    that repeat an earlier row's. `table` holds every row whose ID is shared, as text, in the table's order.
    """

    rows: int
    ids: int
    unusable_rows: int
    duplicate_rows: int
    partner_ids: int
    shared: int | None
    shared_rows: int | None
    out: str | None
    table: pl.DataFrame | None = field(repr=False, compare=False)


def psi(
    data: Any,
    ids: str | Sequence[str],
    *,
    peer_key: str | os.PathLike[str],
    listen: str | int | None = None,
    connect: str | None = None,
    out: str | os.PathLike[str] | None = None,
    size_only: bool = False,
    learner: Literal["both", "me", "partner"] | str = "both",
    kinds: Sequence[str] = (),
    region: str | None = None,
    match_case: bool = False,
    ignore_zeros: bool = False,
    ignore_punctuation: bool = False,
    max_partner_ids: int | None = None,
    patience: float = PATIENCE,
    budget: str | None = None,
    distinct: bool = False,
    **reading: Any,
) -> Intersection:
    """Compares the ID in the columns `ids` with a partner's. Erased people are left out, and the ledger logs a look.

    Privacy claim: that of `hushfit.multiparty.psi.overlap`. Only distinct usable IDs enter it, so the partner doesn't
    learn how many rows are blank or repeated. The result is exact, and outside every ε.
    """
    names = [ids] if isinstance(ids, str) else list(ids)
    reveal = _reveal(size_only, learner, is_first=connect is None)
    rules = _rules(
        kinds=tuple(kinds) or ("text",) * len(names),
        region=region and region.upper(),
        match_case=match_case,
        ignore_zeros=ignore_zeros,
        ignore_punctuation=ignore_punctuation,
    )
    if max_partner_ids is not None and max_partner_ids < 1:
        raise InputError("--max-partner-ids is the most IDs that the partner may bring: 1 or more.")
    target = None if out is None else result_file(Path(out).expanduser(), size_only or learner == "partner")
    table = without_erased(read_table(data, ReadOptions(**reading), expected_columns=names), budget, distinct)
    id_cells = pl.DataFrame({str(place): table.cells[table.column(name)] for place, name in enumerate(names)})
    keys = keys_of(id_cells.get_columns(), rules)
    usable = usable_keys(keys, id_cells)
    for note in table.notes:
        say(note)

    with partner_channel(listen, connect, peer_key, patience) as (channel, is_first):
        record_meeting(table, channel, "psi", budget, distinct, learner="size" if size_only else learner)
        found = overlap(channel, is_first, usable.to_list(), reveal, rules, max_partner_ids)

    shared = None
    if found.indices is not None:
        shared = table.cells.filter(keys.is_in(usable.gather(found.indices).implode()))
        if target is not None:
            create_file(target, table_bytes(shared, form_of(target)))
    return Intersection(
        rows=len(keys),
        ids=len(usable),
        unusable_rows=keys.null_count(),
        duplicate_rows=keys.count() - len(usable),
        partner_ids=found.partner_size,
        shared=found.size,
        shared_rows=None if shared is None else shared.height,
        out=None if target is None else str(target),
        table=shared,
    )


def _reveal(size_only: bool, learner: str, is_first: bool) -> Reveal:
    if learner not in ("both", "me", "partner"):
        raise InputError("--learner says who learns the shared people: both, me or partner.")
    if learner == "both":
        return "size" if size_only else "both"
    if size_only:
        raise InputError("With --size-only nobody learns the shared people. Leave out that or --learner.")
    return "first" if (learner == "me") == is_first else "second"


def _rules(**options: Any) -> IdRules:
    try:
        return IdRules(**options)
    except ValidationError:
        raise InputError("--kind is text, phone or email, and --region is a country's two letters, as in US.") from None


def result_file(path: Path, learns_no_rows: bool) -> Path:
    """Checked early, so that the partner doesn't learn a result that this side then loses."""
    if learns_no_rows:
        raise InputError("With --size-only or --learner partner, this side learns no rows to write. Leave out --out.")
    form_of(path)
    check_new_file(path)
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Can't write {path}: {folder} isn't a folder that you may write in. Choose another --out.")
    return path


def usable_keys(keys: pl.Series, id_cells: pl.DataFrame) -> pl.Series:
    """The distinct keys. What the operator should know before the partner is met is said here."""
    usable = keys.drop_nulls().unique()
    if not 0 < len(usable) <= MOST_IDS:
        raise InputError(
            f"The table has {len(usable):,} usable IDs, and needs from 1 to {MOST_IDS:,}. Check --id and --kind. IDs "
            "that a spreadsheet has rounded, as in 1.1E+17, are unusable: export them again as text."
        )
    if keys.has_nulls():
        say(f"Rows whose ID is blank, rounded or unreadable match nothing: {keys.null_count():,} of {len(keys):,}.")
    if merged := id_cells.filter(keys.is_not_null()).n_unique() - len(usable):
        say(f"Spellings taken as the same ID as another: {merged:,}. If letter case tells IDs apart, use --match-case.")
    return usable
