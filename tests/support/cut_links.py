"""Two organisations as two threads, each with a home of its own, over links that a test can cut."""

import contextlib
import os
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from hushfit.errors import PeerError
from hushfit.multiparty import partner
from hushfit.net.channel import Channel
from hushfit.system import home

from support.split_tables import budgets


class Killed(BaseException):
    """Stands for the end of a process."""


class Organisations:
    """`sent` has all that each side has sent. `fault(side, number)` may return "lost", "unanswered" or "killed"."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.fault = lambda side, number: None
        self.sent = {"a": [], "b": []}
        self._own = threading.local()
        self._calls = queue.Queue()
        environment = SimpleNamespace(get=lambda name, *rest: self._variable(name, *rest))
        monkeypatch.setattr(home, "os", SimpleNamespace(**vars(os) | {"environ": environment}))
        monkeypatch.setattr(partner, "_meet", self._meet)
        for side in "ab":
            (folder / f"{side}.pem").write_text(self.by(side, partner.own_key).to_pem())

    def home(self, side):
        return self.folder / f"home-{side}"

    def _variable(self, name, *rest):
        side = getattr(self._own, "side", None)
        return str(self.home(side)) if side and name == "HUSHFIT_HOME" else os.environ.get(name, *rest)

    def by(self, side, work, *arguments):
        self._own.side = side
        try:
            return work(*arguments)
        finally:
            self._own.side = None

    def both(self, work):
        """What `work(side)` returns or raises on each side."""
        self._calls = queue.Queue()
        with ThreadPoolExecutor(2) as threads:
            futures = [threads.submit(self.by, side, work, side) for side in "ab"]
            return [future.exception() or future.result() for future in futures]

    def options(self, side, patience=20):
        way = {"listen": 1, "connect": None} if side == "a" else {"listen": None, "connect": "127.0.0.1:1"}
        return {**way, "peer_key": self.folder / ("b.pem" if side == "a" else "a.pem"), "patience": patience}

    def books(self):
        return [self.by(side, budgets) for side in "ab"]

    def journals(self, side="*"):
        return sorted(self.folder.glob(f"home-{side}/journals/*/*"))

    def _meet(self, listen, connect, key, patience):
        if listen:
            end, other = socket.socketpair()
            self._calls.put(other)
        else:
            try:
                end = self._calls.get(timeout=patience)
            except queue.Empty:
                raise PeerError("Nobody came.") from None
        return _Link(self, self._own.side, end, patience, key)


class _Link(Channel):
    def __init__(self, organisations, side, end, patience, key):
        super().__init__(end, "the partner", patience, key)
        self._organisations, self._side = organisations, side

    def send(self, message):
        self._pass(message)
        super().send(message)

    def exchange(self, message, most):
        self._pass(message)
        return super().exchange(message, most)

    def _pass(self, message):
        sent = self._organisations.sent[self._side]
        fault = self._organisations.fault(self._side, len(sent))
        sent.append(message)
        if fault in ("unanswered", "killed"):
            # The partner gets this side's message, and its own is lost on the way.
            with contextlib.suppress(PeerError):
                super().send(message)
                self.patience = 1
                self.receive(1 << 30)
        if fault:
            self.close()
            raise Killed if fault == "killed" else PeerError("The link was cut.")
