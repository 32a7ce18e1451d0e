"""How a site pays for a federated run, and where it keeps its tab."""

import dataclasses
import hmac
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self

from hushfit.errors import InputError, PolicyError, ProtocolError
from hushfit.federated.deployment import sole_user
from hushfit.federated.site import Room
from hushfit.federated.tab import Tab
from hushfit.federated.terms import Terms
from hushfit.io.home import home
from hushfit.io.keys import secret
from hushfit.io.run_folder import replace_file
from hushfit.io.terminal import say
from hushfit.io.wire import Message, decode, encode
from hushfit.ledger import Ledger, Quote, Request
from hushfit.tables.checks import check_delta_suits


class _Stored(Message):
    format: Literal[1] = 1
    data: bytes
    tab: Tab


class LedgerAccount:
    """A real site's, to be used in a `with` block. `contents` identifies the data, and `site` is the site's key.

    All that depends on the rows is settled before the site connects. A coordinator that could try several δ, or
    several old runs, would learn from the refusals how many units there are, or whether one has left.
    """

    def __init__(self, request: Request, units: int, contents: bytes, site: str, abandon: bool = False) -> None:
        with Ledger.open() as ledger:
            self._delta = ledger.terms(request)[0]
        check_delta_suits(units, self._delta)
        self._request, self._site, self._abandon = request, site[:16], abandon
        self._data = hmac.digest(secret("federation"), contents, "sha256")
        self._folder = home() / "federation"

    def __enter__(self) -> Self:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        (lock := self._folder / f"{self._site}.lock").touch(0o600)
        self._claim = sole_user(lock, "This site has already joined from another process. Stop that one first.")
        self._claim.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._claim.__exit__(None, None, None)

    def quote(self, run: str, epsilon: float, delta: float | None) -> Room:
        with Ledger.open() as ledger:
            return room_of(ledger.quote(self._asking(run, epsilon, delta)))

    def charge(self, terms: Terms) -> None:
        details = {"sites": len(terms.nonces), "roster": terms.roster.hex()}
        request = dataclasses.replace(self._asking(terms.run, terms.epsilon, terms.delta), details=details)
        with Ledger.open() as ledger:
            charge = ledger.charge(request, terms.allowance)
        for notice in charge.notices:
            say(notice)
        say(f"Charged ε = {terms.epsilon:g} to the budget {charge.budget!r}, for run {terms.run}.")

    def save(self, tab: Tab) -> None:
        replace_file(self._folder / f"{tab.terms.run}-{self._site}.cbor", encode(_Stored(data=self._data, tab=tab)))

    def unfinished(self) -> Tab | None:
        for path in sorted(self._folder.glob(f"*-{self._site}.cbor")):
            if (stored := read_tab(path)).tab.finished:
                continue
            run = stored.tab.terms.run
            if self._abandon:
                self.save(stored.tab.model_copy(update={"finished": True}))
                say(f"Gave up run {run}. What it was charged stays spent.")
            elif stored.data == self._data:
                return stored.tab
            else:
                raise InputError(
                    f"Run {run} is unfinished, and was charged for other data or settings than these. Join with the "
                    "same to resume it, or add --abandon to give it up."
                )
        return None

    def _asking(self, run: str, epsilon: float, delta: float | None) -> Request:
        if delta not in (None, self._delta):
            raise PolicyError(f"The run asks for δ = {delta:g}, and this site's is {self._delta:g}.")
        return dataclasses.replace(self._request, run_id=run, epsilon=epsilon, delta=self._delta)


def read_tab(path: Path) -> _Stored:
    try:
        return decode(path.read_bytes(), _Stored)
    except (OSError, ProtocolError):
        raise InputError(f"{path} is damaged, or from a newer Hushfit. Remove it to give that run up.") from None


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

    def unfinished(self) -> Tab | None:
        return None


def room_of(quote: Quote) -> Room:
    return Room(quote.delta, quote.allowance, quote.looks)
