"""How a site pays for a federated run, and where it keeps its tab."""

import contextlib
import dataclasses
import hmac
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from hushfit.errors import InputError, PolicyError, ProtocolError
from hushfit.federated.site import Room
from hushfit.federated.tab import Tab
from hushfit.federated.terms import Terms
from hushfit.io.home import home
from hushfit.io.keys import secret
from hushfit.io.run_folder import replace_file
from hushfit.io.wire import Message, decode, encode
from hushfit.ledger import Ledger, Quote, Request
from hushfit.tables.checks import check_delta_suits


class _Stored(Message):
    format: Literal[1] = 1
    data: bytes
    tab: Tab


class LedgerAccount:
    """A real site's. `request` lacks only what the coordinator proposes, and `contents` identifies the data.

    Owed by the caller: only one process serves a site at a time.
    """

    def __init__(self, request: Request, units: int, contents: bytes, site: str, note: Callable[[str], None]) -> None:
        self._request, self._units, self._site, self._note = request, units, site, note
        self._data = hmac.digest(secret("federation"), contents, "sha256")

    def quote(self, run: str, epsilon: float, delta: float | None) -> Room:
        with self._ledger(run, epsilon, delta) as (ledger, request):
            quote = ledger.quote(request)
        check_delta_suits(self._units, quote.delta)
        return room_of(quote)

    def charge(self, terms: Terms) -> None:
        with self._ledger(terms.run, terms.epsilon, terms.delta) as (ledger, request):
            details = {**request.details, "sites": len(terms.nonces), "roster": terms.roster.hex()}
            charge = ledger.charge(dataclasses.replace(request, details=details), terms.allowance)
        for notice in charge.notices:
            self._note(notice)
        self._note(f"Charged ε = {terms.epsilon:g} to the budget {charge.budget!r}, for run {terms.run}.")

    def save(self, tab: Tab) -> None:
        replace_file(self._path(tab.terms.run), encode(_Stored(data=self._data, tab=tab)))

    def recall(self, run: str) -> Tab | None:
        if not (path := self._path(run)).exists():
            return None
        try:
            stored = decode(path.read_bytes(), _Stored)
        except (OSError, ProtocolError):
            raise InputError(
                f"{path} is damaged, or from a newer Hushfit, so this site can't rejoin its run."
            ) from None
        if stored.data != self._data and not stored.tab.finished:
            raise InputError(f"Run {run} was charged for other data or settings than these. Rejoin it with the same.")
        return stored.tab

    def _path(self, run: str) -> Path:
        (folder := home() / "federation").mkdir(mode=0o700, exist_ok=True)
        return folder / f"{run}-{self._site[:16]}.cbor"

    @contextlib.contextmanager
    def _ledger(self, run: str, epsilon: float, delta: float | None) -> Iterator[tuple[Ledger, Request]]:
        own = self._request.delta
        if None not in (own, delta) and own != delta:
            raise PolicyError(f"The run asks for δ = {delta:g}, and this site's is {own:g}.")
        with Ledger.open() as ledger:
            yield ledger, dataclasses.replace(self._request, run_id=run, epsilon=epsilon, delta=delta or own)


class SimulatedAccount:
    """A simulated site's. Its operator holds all the sites' data, and pays once for all of it through `pay`."""

    def __init__(self, quote: Quote, pay: Callable[[], object]) -> None:
        self._room, self._pay = room_of(quote), pay

    def quote(self, run: str, epsilon: float, delta: float | None) -> Room:
        return self._room

    def charge(self, terms: Terms) -> None:
        self._pay()

    def save(self, tab: Tab) -> None:
        pass

    def recall(self, run: str) -> Tab | None:
        return None


def room_of(quote: Quote) -> Room:
    return Room(quote.delta, quote.allowance, quote.looks)
