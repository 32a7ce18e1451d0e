"""The hub's process: a TLS port for the sites and a control socket for the coordinator, on one event loop."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Protocol

import uvicorn
from starlette.types import ASGIApp

from hushfit.federated.protocol.roster import RosterSite
from hushfit.federated.transport.attendant import Attendant, Mailroom
from hushfit.federated.transport.control_socket import STATUS_SOCKET, open_control_socket
from hushfit.federated.transport.deployment import HUB_KEY, HubFolder, sole_user
from hushfit.net.address import Address
from hushfit.net.certificates import server_context
from hushfit.net.http_connection import Limits
from hushfit.net.http_server import HttpServer
from hushfit.system.terminal import say

_KEEP_ALIVE_SECONDS = 120  # Twice the sites' own, so that they close an idle connection first.
_HEAD_SECONDS = 30
_STALL_SECONDS = 300
_CONNECTIONS_A_SITE = 4
Topic = Callable[[RosterSite, bytes], bytes]
"""Answers a site's own request, whether or not a coordinator is there. It raises `ValueError` for a malformed one."""


class Relay(Mailroom, Protocol):
    """What passes requests to the sites and their replies back."""

    app: ASGIApp
    """All that the sites can reach."""


@dataclass(frozen=True)
class HubState:
    """What a hub serves until its members change. It has no `folder` while the first sites are enrolling.

    `address` is where the sites look for it. `has_changed` is asked ten times a second.
    """

    address: Address
    folder: HubFolder | None
    relay: Relay
    has_changed: Callable[[], bool]


def run(path: Path, listen: str | None, current_state: Callable[[], HubState]) -> None:
    """Serves the hub in `path` until Ctrl-C or SIGTERM. Only this machine can connect, unless `listen` says otherwise.

    After a change it starts afresh, so no connection, request or site number outlives the roster that it was for.
    """
    with sole_user(path, f"A hub is already running from {path}. Use it, or stop it."):
        earlier = None
        while True:
            state = current_state()
            address = _listening_address(state.address, listen)
            server = _Server(path, state, None if address == earlier else address)
            with contextlib.ExitStack() as sockets:
                port = sockets.enter_context(address.listen("Free it, or give another --listen."))
                local = [sockets.enter_context(open_control_socket(path, STATUS_SOCKET))]
                if state.folder is not None:
                    local.append(sockets.enter_context(open_control_socket(path)))
                if listen is None and not state.address.is_loopback and address != earlier:
                    say(
                        f"Sites look for this hub at {state.address}, but without --listen only this machine can reach "
                        "it. To let them in, start it with --listen 0.0.0.0, or with one of this machine's addresses."
                    )
                asyncio.run(server.serve_all(port, local))
            if server.is_stopped:
                return
            earlier = address


def _listening_address(public: Address, listen: str | None) -> Address:
    if listen is not None:
        return Address.parse(listen, public.port)
    return public if public.is_loopback else Address("127.0.0.1", public.port)


class _Server(HttpServer):
    """The server for the sites, which also attends the coordinator's control socket."""

    def __init__(self, path: Path, state: HubState, new_address: Address | None) -> None:
        config = uvicorn.Config(
            state.relay.app,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            log_config=None,
            log_level="error",
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=2,
        )
        config.load()
        config.ssl = server_context(path / HUB_KEY)
        sites = len(state.folder.roster.sites) if state.folder else 0
        connections = Limits.connections + _CONNECTIONS_A_SITE * sites
        super().__init__(config, Limits(connections, head_seconds=_HEAD_SECONDS, stall_seconds=_STALL_SECONDS))
        self.is_stopped = False
        self._state = state
        self._new_address = new_address

    async def serve_all(self, port: socket.socket, local: Sequence[socket.socket]) -> None:
        attendant = Attendant(self._state.relay)
        with contextlib.ExitStack() as servers:
            for attend, each in zip((attendant.tell_status, attendant.attend_coordinator), local, strict=False):
                servers.enter_context(contextlib.closing(await asyncio.start_unix_server(attend, sock=each)))
            await self.serve([port])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self._new_address is not None:
            say(f"The hub is listening on {self._new_address}. Stop it with Ctrl-C.")

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._state.has_changed()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's own, doesn't raise the signal again, which would skip our cleaning up."""
        self.should_exit = self.is_stopped = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # The sites' open polls would hold up the exit.
        for connection in self._open:
            connection.drop()
        await super().shutdown(sockets)
