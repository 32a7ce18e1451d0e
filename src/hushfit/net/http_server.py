"""An HTTP server that no number of slow or silent callers can fill, or leave without files to open."""

import asyncio
import contextlib
import socket
import sys
import time
from typing import Any

import uvicorn

from hushfit.errors import InputError
from hushfit.net.http_connection import Connection, Limits

_OWN_FILES = 64  # For the ledger, keys, logs and modules.
_FILES_A_CONNECTION = 2  # Its request may open another, to an upstream.
_GRACE_SECONDS = 0.25
_PAUSE_SECONDS = 0.02
_TICKS_A_SWEEP = 5


class HttpServer(uvicorn.Server):
    """Uvicorn's server within `limits`. Give it sockets that listen.

    It accepts connections itself, one at a time. An event loop would accept all that are queued, whatever the limit on
    open files, and would hide each until its TLS handshake was over. When it is full, a new caller takes the place of
    the one whose deadline is nearest. A request that is being worked on is never dropped.
    """

    def __init__(self, config: uvicorn.Config, limits: Limits) -> None:
        super().__init__(config)
        self.limits = limits
        self._most = _connections_that_fit(limits.connections)
        self._open: dict[Connection, asyncio.Task[None]] = {}
        self._accepting: list[asyncio.Task[None]] = []
        self._is_crowded = False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        if self.started:
            self._accepting = [asyncio.create_task(self._accept(listener)) for listener in sockets or ()]

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_A_SWEEP == 0:
            now = time.monotonic()
            for connection in [each for each in self._open if each.wait().deadline <= now]:
                connection.drop()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for task in self._accepting:
            task.cancel()
        await asyncio.gather(*self._accepting, return_exceptions=True)
        for handshaking in self._open.keys() - self.server_state.connections:
            handshaking.drop()
        await super().shutdown(sockets)

    async def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        listener.listen(self.config.backlog)
        while True:
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # The caller has gone, or something else has taken every file.
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            with contextlib.ExitStack() as unless_attended:
                unless_attended.enter_context(accepted)
                await self._make_room()
                unless_attended.pop_all()
            connection = Connection(
                accepted,
                self.limits,
                lambda: self._is_crowded,
                config=self.config,
                server_state=self.server_state,
                app_state=self.lifespan.state,
            )
            self._open[connection] = asyncio.create_task(self._attend(connection, accepted))

    async def _make_room(self) -> None:
        while len(self._open) >= self._most:
            # Without some grace, a burst of prompt callers would push each other out.
            latest = time.monotonic() - _GRACE_SECONDS
            waits = {each: wait for each in self._open if (wait := each.wait()).since <= latest}
            self._is_crowded = not waits
            if waits:
                slowest = min(waits, key=waits.__getitem__)
                slowest.drop()
                await asyncio.wait([self._open[slowest]], timeout=_GRACE_SECONDS)
            else:
                await asyncio.wait(self._open.values(), timeout=_PAUSE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        self._is_crowded = False

    async def _attend(self, connection: Connection, accepted: socket.socket) -> None:
        tls: dict[str, Any] = {}
        if self.config.ssl:
            tls = {"ssl": self.config.ssl, "ssl_shutdown_timeout": self.limits.stall_seconds}
        with contextlib.suppress(OSError):  # Or each answer waits 40 ms for an acknowledgement.
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with contextlib.suppress(OSError):
                await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, accepted, **tls)
                await connection.lost.wait()
        finally:
            del self._open[connection]


def _connections_that_fit(wanted: int) -> int:
    """Raises the process's limit on open files as far as `wanted` needs and the system allows."""
    if sys.platform == "win32":
        return wanted
    import resource

    needed = _OWN_FILES + _FILES_A_CONNECTION * wanted
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if (most := (files - _OWN_FILES) // _FILES_A_CONNECTION) < 1:
        raise InputError(f"This process may open only {files} files, too few for a server. Raise `ulimit -n`.")
    return most
