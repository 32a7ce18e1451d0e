"""The masked copies that the ledger knows of, and how far an erasure request reaches into them."""

from dataclasses import dataclass, replace

import polars as pl
import sqlalchemy as sa

from hushfit.io.keys import has_secret
from hushfit.io.table import Table, fold_name
from hushfit.ledger import Entry, Ledger, fingerprint, store
from hushfit.ledger.life_cycle_marks import HashedRows, Marks, Mask
from hushfit.ledger.life_cycle_requests import tied_budgets
from hushfit.ledger.recognition import MASKING
from hushfit.ledger.schema import ties
from hushfit.redact.masking.pseudonyms import HOME_KEY, PseudonymKey, are_pseudonyms


@dataclass(frozen=True)
class MaskedCopy:
    """`file` is where it was written, if the ledger knows. With `blocked`, runs on it leave the erased people out."""

    masking: str
    day: str
    file: str | None
    blocked: bool


def maskings_of(ledger: Ledger, table: Table, id_column: str, budget: str | None, distinct: bool) -> list[Entry]:
    """The maskings of the table's budgets, oldest first."""
    with ledger.transaction(write=False) as connection:
        found = [
            (account.id, entry)
            for account in store.accounts(connection)
            for entry in store.history(connection, account)
            if entry.action == MASKING
        ]
    if not found:
        return []
    tied = tied_budgets(ledger, None if distinct else fingerprint(table, id_column), budget)
    own = {entry.run_id: entry for budget_id, entry in found if budget_id in tied}
    return sorted(own.values(), key=lambda entry: entry.id)


def maskings_and_erasures(ledger: Ledger, budget: str) -> list[Entry]:
    """Oldest first. A table that was masked before its first run has that in a provisional budget, which counts too."""
    with ledger.transaction(write=False) as connection:
        own = store.existing(connection, budget)
        tables = sa.select(ties.c.digest).where(ties.c.budget_id == own.id)
        sharing = set(connection.scalars(sa.select(ties.c.budget_id).where(ties.c.digest.in_(tables))))
        earlier = [each for each in store.accounts(connection, sharing - {own.id}) if each.provisional]
        logs = [store.history(connection, account) for account in (own, *earlier)]
    found = (entry for log in logs for entry in log if entry.action in (MASKING, "erase"))
    # A request that a later budget took over stands in both logs, and dates from the first.
    first: dict[object, Entry] = {}
    for entry in sorted(found, key=lambda entry: entry.id):
        first.setdefault(entry.details.get("request", entry.id), entry)
    return list(first.values())


def reaching_copies(marks: Marks, ids: pl.Series, maskings: list[Entry]) -> tuple[Marks, tuple[MaskedCopy, ...]]:
    """The marks, with the pseudonyms that the erased `ids` have in those copies whose key is this home's."""
    key = PseudonymKey(None, None) if has_secret(HOME_KEY) else None
    # A pseudonym can't be turned back, and doesn't say which copy it came from.
    is_source, domains, copies = not are_pseudonyms(ids), set(), []
    for masking in maskings:
        details = masking.details
        domain = _for_column(details.get("domains", {}), ids.name) if key and key.id == details.get("key_id") else None
        if domain is not None:
            domains.add(domain)
        blocked = is_source and (domain is not None or _for_column(details["actions"], ids.name) == "keep")
        copies.append(MaskedCopy(masking.run_id, masking.time[:10], details.get("file"), blocked))
    if key is None or not domains:
        return marks, tuple(copies)
    aliases = pl.concat([key.pseudonyms(ids, domain) for domain in domains]).drop_nulls().alias(ids.name)
    everyone: Mask = aliases.is_not_null().to_numpy()
    more = HashedRows(Table(aliases.to_frame())).marks(ids.name, everyone)[0].hashes
    hashes = {view: sorted({*known, *more.get(view, ())}) for view, known in marks.hashes.items()}
    return replace(marks, hashes=hashes), tuple(copies)


def _for_column(by_name: dict[str, str], column: str) -> str | None:
    return next((value for name, value in by_name.items() if fold_name(name) == fold_name(column)), None)
