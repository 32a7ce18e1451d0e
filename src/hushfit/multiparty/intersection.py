"""Finding the rows of a table whose people a partner holds too."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Unpack

import polars as pl

from hushfit.data import Scope
from hushfit.errors import InputError
from hushfit.io.table import ReadOptions
from hushfit.io.writing import form_of, table_bytes
from hushfit.multiparty.own_ids import OwnIds
from hushfit.multiparty.partner import partner_channel, record_meeting, result_file
from hushfit.multiparty.psi import IdRules, Reveal, check_cap, overlap
from hushfit.options import IdRuleOptions, PartnerOptions, PsiOptions
from hushfit.system.files import create_file
from hushfit.system.option_groups import filled, takes_options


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


@takes_options()
def psi(
    data: Any,
    ids: str | Sequence[str],
    *,
    out: str | os.PathLike[str] | None = None,
    size_only: bool = False,
    learner: Literal["both", "me", "partner"] | str = "both",
    kinds: Sequence[str] = (),
    max_partner_ids: int | None = None,
    **options: Unpack[PsiOptions],
) -> Intersection:
    """Finds the rows of a table whose people a partner holds too, by private set intersection.

    People who were erased or, given `consent`, haven't consented are left out first. Nothing is spent, and the ledger
    records a look.

    Args:
        data: A path, or a pandas or Polars frame.
        ids: The column of the ID, or one for each of its parts.
        out: A new file for the shared rows.
        size_only: Both sides learn only how many IDs they share.
        learner: Who learns the shared people: "both", "me" or "partner".
        kinds: "text", "phone" or "email" for each part of the ID. By default, all are text.
        max_partner_ids: Refuse a partner who brings more IDs. By default ten times as many as this side, and at least
            100,000.
        **options: The fields of `hushfit.options.PsiOptions`, such as `peer_key`, and `listen` or `connect`.

    Returns:
        An `Intersection`, with the number of `shared` IDs and their rows as `table`. What this side doesn't learn is
        None.

    Raises:
        InputError: The table or an option can't be used.
        PolicyError: The two sides' options differ, or the partner brings too many IDs.
        PeerError: The partner can't be reached, or breaks off.
        VerificationError: The partner's messages fail a check.

    Guarantee:
        A partner who follows the protocol learns the number of distinct usable IDs and what `learner` and `size_only`
        grant it, and no more: not even how many rows are blank or repeated. That assumes that decisional Diffie-Hellman
        is hard, that AES is secure, and that SHA-2 and BLAKE2 act as random oracles. The partner chooses its IDs, and
        so may guess. The result is exact, and outside every ε.

    Example:
        >>> found = hushfit.psi("patients.csv", "patient_id", peer_key="clinic.pem", connect="clinic.example.org:9401")
    """
    names = [ids] if isinstance(ids, str) else list(ids)
    reveal = _reveal(size_only, learner, is_first=options.get("connect") is None)
    rules = IdRules.of(tuple(kinds) or ("text",) * len(names), **filled(IdRuleOptions, options))
    check_cap(max_partner_ids)
    if out is not None and (size_only or learner == "partner"):
        raise InputError("With --size-only or --learner partner, this side learns no rows to write. Leave out --out.")
    target = None if out is None else result_file(out)
    scope = Scope.of(options)
    own = OwnIds.read(data, names, rules, scope, ReadOptions.of(options))
    keys = own.keys
    usable = own.usable

    with partner_channel(**filled(PartnerOptions, options)) as (channel, is_first):
        learns = "size" if size_only else learner
        record_meeting(own.rows, channel, "psi", learner=learns)
        found = overlap(channel, is_first, usable.to_list(), reveal, rules, max_partner_ids)

    shared = None
    if found.indices is not None:
        shared = own.rows_with(usable.gather(found.indices))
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
