"""Masked copies in the ledger: recording one, and how far an erasure request reaches into them."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import polars as pl

from hushfit.data import Dataset
from hushfit.data.screening import domain_of, home_key, pseudonyms_of
from hushfit.errors import InputError
from hushfit.io.text import fold_name
from hushfit.ledger import AccessRequest, Entry, Fingerprint, Ledger, UnchargedAccess, fingerprint, inventory_records
from hushfit.ledger.erasure.requests import matching_budgets
from hushfit.ledger.log import store
from hushfit.ledger.people.recognition import MASKING, MatchKind, recognise, remember
from hushfit.parts import Parts
from hushfit.redact.masking import Masker
from hushfit.redact.masking.pseudonyms import PseudonymKey, are_pseudonyms
from hushfit.system.paths import expanded


def record_masking(
    rows: Dataset, masked: Parts, masker: Masker, file: Path | None, unit: str | None
) -> UnchargedAccess:
    """Logs a masking as a look, with each column's action, and gives both tables the same budgets.

    Where those have paid for these people, or `budget` names one, no other budget can pay for the masked table.
    Otherwise both tables share a provisional budget, and the first run on either takes both to the one that pays.
    """
    budget = rows.scope.budget
    distinct = rows.scope.distinct
    original = fingerprint(rows.all_parts, unit)
    copy = fingerprint(masked, unit if unit in masked.header.cells.columns else None, like=original)
    # Every table has a person number 17, and such a sketch would put strangers in this budget.
    for each in (original, copy):
        each.sketches = tuple(sketch for sketch in each.sketches if sketch.view.kind != "serial unit")
    with Ledger.open() as ledger:
        ledger.compare(None if distinct else original)
        with ledger.transaction(write=False) as connection:
            named = store.account_named(connection, budget) if budget else None
            seen = None if distinct else recognise(connection, original, named=named.id if named else None)
        request = AccessRequest(
            budget=budget,
            fingerprint=original,
            action=MASKING,
            run_id=f"mask-{secrets.token_hex(5)}",
            details=_details(rows.all_parts, masker, file),
            distinct=distinct,
            erasures_seen=rows.erasures_seen,
        )
        look = ledger.record_look(request)
        with ledger.transaction(write=True) as connection:
            first = store.existing(connection, look.budget)
            accounts = [first, *store.accounts(connection, seen.charged - {first.id} if seen else ())]
            is_settled = budget is not None or not first.provisional
            remember(connection, copy, accounts, MatchKind.CHARGED if is_settled else MatchKind.LOOKED_AT)
            if is_settled and not (seen and seen.charged):
                remember(connection, original, accounts, MatchKind.CHARGED)
    return look


def _details(source: Parts, masker: Masker, file: Path | None) -> dict[str, Any]:
    """What an assessment tells of the copy, and what an erasure needs to find it and its pseudonyms."""
    domains = {name: rule.domain for name, rule in masker.rules.items() if rule.action == "pseudonym"}
    details = {
        "actions": {name: rule.action for name, rule in masker.rules.items()},
        "domains": domains,
        "of_a_copy": any(_are_pseudonyms(source, name) for name in domains),
        "key_id": masker.key and masker.key.id,
        "file": file and file.name,  # The log is shared and can't be wiped, and folders are often named after people.
    }
    return {name: value for name, value in details.items() if value}


def _are_pseudonyms(source: Parts, name: str) -> bool:
    return all(source.map(lambda part: are_pseudonyms(part[name])))


@dataclass(frozen=True)
class MaskedCopy:
    """A masked copy of a table. `file` is where it was written, if the ledger knows.

    With `blocked`, runs on it leave the erased people out.
    """

    masking: str
    day: str
    file: str | None
    blocked: bool


@dataclass(frozen=True)
class MaskedCopies:
    """The maskings of a table's budgets, oldest first, and the keys that are at hand for their pseudonyms."""

    maskings: list[Entry]
    keys: list[PseudonymKey]

    @classmethod
    def of(
        cls, ledger: Ledger, people: Fingerprint | None, budget: str | None, key: str | os.PathLike[str] | None
    ) -> Self:
        found = inventory_records.maskings(ledger)
        matched = matching_budgets(ledger, people, budget) if found else set()
        own = {entry.run_id: entry for budget_id, entry in found if budget_id in matched}
        given = [] if key is None else [PseudonymKey(expanded(key), None)]
        if given and all(entry.details.get("key_id") != given[0].id for entry in own.values()):
            raise InputError("No masked copy of this table was made with that --key. Nothing was recorded or written.")
        return cls(sorted(own.values(), key=lambda entry: entry.id), [*home_key(), *given])

    def aliases(self, ids: pl.Series) -> list[pl.Series]:
        return pseudonyms_of(ids, self.maskings, self.keys)

    def made_on(self, ids: pl.Series) -> Literal["source", "copy", "copy under another key"]:
        """Whether these IDs are a source's or a masked copy's.

        A pseudonym doesn't say which copy it came from, so any key that made one may have made these.
        """
        keys = {each.details.get("key_id") for each in self.maskings if domain_of(each, ids.name)}
        if not are_pseudonyms(ids):
            return "source"
        return "copy" if keys <= {key.id for key in home_key()} else "copy under another key"

    def reached_by(self, ids: pl.Series) -> tuple[MaskedCopy, ...]:
        """Each copy, and whether a request for these IDs finds their people in it."""
        at_hand = {key.id for key in self.keys}
        # One pseudonym can't be turned into another.
        alike = len({(each.details.get("key_id"), domain_of(each, ids.name)) for each in self.maskings}) == 1
        copies = []
        for masking in self.maskings:
            details = masking.details
            actions = {fold_name(name): action for name, action in details["actions"].items()}
            action = actions.get(fold_name(ids.name))
            if are_pseudonyms(ids):
                blocked = action == "keep" or (action == "pseudonym" and alike)
            else:
                blocked = action == "keep" or (action == "pseudonym" and details.get("key_id") in at_hand)
            copies.append(MaskedCopy(masking.run_id, masking.time[:10], details.get("file"), blocked))
        return tuple(copies)
