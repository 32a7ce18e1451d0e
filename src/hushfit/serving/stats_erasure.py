"""Keeping a served table in step with erasure requests, without a refusal that depends on its rows."""

from dataclasses import replace

from hushfit.errors import PolicyError
from hushfit.io.table import Table
from hushfit.ledger import Ledger, fingerprint, store
from hushfit.ledger.chain import EVENT
from hushfit.ledger.life_cycle_marks import HashedRows
from hushfit.ledger.life_cycle_requests import check_key, standing_requests, tied_budgets


class ErasureWatch:
    """Where `without_erased` would refuse a table for matching another data set's request, this drops the rows."""

    def __init__(self, table: Table, budget: str | None, distinct: bool) -> None:
        self._people = None if distinct else fingerprint(table, None)
        self._budget, self._distinct = budget, distinct
        self._applied: set[str] = set()
        self._wipes: dict[int, int] = {}
        self.follow(budget)

    def follow(self, budget: str | None) -> None:
        """Watches this budget too, and any that has come to know the table."""
        with Ledger.open() as ledger:
            tied = tied_budgets(ledger, self._people, budget)
            self._wipes |= _count_wipes(ledger, tied - set(self._wipes))

    def apply_new(self, table: Table) -> Table | None:
        """The table less the rows that new requests match, or None if there is no new request."""
        self.follow(self._budget)
        standing = [each for each in standing_requests() if each.budget_id in self._wipes or not self._distinct]
        with Ledger.open() as ledger:
            # A wipe forgets requests that this watch may not have seen.
            if _count_wipes(ledger, set(self._wipes)) != self._wipes:
                raise PolicyError("The data set was wiped after this server read it. Stop the server.")
        new = {text: each.marks for each in standing if (text := each.marks.to_json()) not in self._applied}
        if not new:
            return None
        rows = HashedRows(table)
        check_key(standing, set(self._wipes), rows.key_id)
        kept = table.cells.filter(~rows.matching(new.values()))
        self._applied |= set(new)
        return replace(table, cells=kept)


def _count_wipes(ledger: Ledger, budgets: set[int]) -> dict[int, int]:
    with ledger.transaction(write=False) as connection:
        return {
            account.id: sum((each.kind, each.action) == (EVENT, "wipe") for each in store.history(connection, account))
            for account in store.accounts(connection, budgets)
            if account.id in budgets
        }
