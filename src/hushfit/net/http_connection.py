"""One HTTP connection, with the deadlines and the limit on a request's head that uvicorn lacks."""

import asyncio
import contextlib
import math
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

_PROGRESS_BYTES = 1 << 14
_MOST_PIPELINED = 128


@dataclass(frozen=True)
class Limits:
    """What callers may take of a server.

    `head_seconds` is for a request's line and headers, with the TLS handshake before the first. `stall_seconds` is for
    each 16 KiB of a body, and for a caller to read more of an answer, so a large transfer may take as long as it needs.
    """

    connections: int = 1024
    head_bytes: int = 1 << 15
    head_seconds: float = 10
    stall_seconds: float = 60


@dataclass(frozen=True, order=True)
class Wait:
    """The server's wait for a caller, on the monotonic clock."""

    deadline: float
    since: float

    @classmethod
    def of(cls, seconds: float) -> "Wait":
        now = time.monotonic()
        return cls(now + seconds, now)


_NO_WAIT = Wait(math.inf, math.inf)


class Connection(HttpToolsProtocol):
    """Uvicorn's protocol, which also notes what the server is waiting for. It sets no timers of its own."""

    def __init__(self, accepted: socket.socket, limits: Limits, is_crowded: Callable[[], bool], **uvicorn: Any) -> None:
        super().__init__(**uvicorn)
        self.lost = asyncio.Event()
        self._socket = accepted
        self._limits = limits
        self._is_crowded = is_crowded
        self._sending = Wait.of(limits.head_seconds)
        self._reading = _NO_WAIT
        self._answering: RequestResponseCycle | None = None
        self._is_idle = self._is_in_head = self._is_in_body = self._is_refused = False
        self._head_bytes = self._body_bytes = self._unread_bytes = 0

    def wait(self) -> Wait:
        """The wait that ends first. While the server is the one at work, it never ends."""
        if self.transport is None or self.lost.is_set():
            return self._sending
        try:
            unread = self.transport.get_write_buffer_size()
        except AttributeError:  # asyncio's TLS transport forgets its connection once it is closed twice.
            return Wait(0, 0)
        if not unread:
            self._reading = _NO_WAIT
        elif unread < self._unread_bytes or self._reading is _NO_WAIT:
            self._reading = Wait.of(self._limits.stall_seconds)
        self._unread_bytes = unread
        is_held_up = unread or self.pipeline or (self.flow.read_paused and not self.cycle.response_complete)
        if is_held_up and self._sending is not _NO_WAIT:
            self._sending = Wait.of(self._limits.stall_seconds)
        return min(self._sending, self._reading)

    def drop(self) -> None:
        """Ends the connection at once. Closing it would wait for the caller to read what is left."""
        if self.transport is not None:
            self.transport.abort()
        # This also reaches a handshake, and a transport that has forgotten its connection.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self._is_idle = False
            self._sending = Wait.of(self._limits.head_seconds)
        # The parser keeps a header or a trailer of any size, so it gets no more at once than could still fit.
        while data and not (self._is_refused or self.transport.is_closing()):
            room = self._limits.head_bytes - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            super().data_received(piece)
            if self._head_bytes >= self._limits.head_bytes:
                self._refuse_head()
            elif len(self.pipeline) > _MOST_PIPELINED:
                self.drop()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_in_head = True
        if self._is_idle:
            self._rest_if_done()

    def on_headers_complete(self) -> None:
        if self._is_crowded():  # Uvicorn then says so in its answer, and makes room.
            self.headers.append((b"connection", b"close"))
        super().on_headers_complete()
        if not self.pipeline:
            self._answering = self.cycle
        self._is_in_head, self._is_in_body = False, True
        self._head_bytes = self._body_bytes = 0
        self._sending = Wait.of(self._limits.stall_seconds)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        self._body_bytes += len(body)
        # The rest of a body that was refused earns no more time.
        if self._body_bytes >= _PROGRESS_BYTES and not self.cycle.response_complete:
            self._body_bytes = 0
            self._sending = Wait.of(self._limits.stall_seconds)
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._is_in_body = False
        self._head_bytes = 0
        self._sending = _NO_WAIT
        self._rest_if_done()

    def on_response_complete(self) -> None:
        self._answering = self.pipeline[-1][0] if self.pipeline else None
        super().on_response_complete()
        self._rest_if_done()

    def resume_writing(self) -> None:
        self._reading = _NO_WAIT
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set()
        if self._answering is not None:  # Uvicorn tells only the last of several pipelined requests.
            self._answering.disconnected = True
            self._answering.message_event.set()
        super().connection_lost(exc)

    def _rest_if_done(self) -> None:
        if self._is_in_body or (self._answering is not None and not self.transport.is_closing()):
            return
        self._is_idle = not self._is_in_head
        # Uvicorn closes an idle connection first, but TLS may then still have an answer to send.
        idle_seconds = self.timeout_keep_alive + self._limits.stall_seconds
        self._sending = Wait.of(idle_seconds if self._is_idle else self._limits.head_seconds)

    def _refuse_head(self) -> None:
        """Answers 431, and discards what follows. Closing on unread bytes would lose the answer."""
        if self._is_in_body or self._answering is not None:
            self.drop()
            return
        self._is_refused = True
        status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        text = f"A request's line and headers have at most {self._limits.head_bytes:,} bytes.\n"
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: text/plain\r\nconnection: close\r\n"
        self.transport.write(f"{head}content-length: {len(text)}\r\n\r\n{text}".encode())
        if self.transport.can_write_eof():
            self.transport.write_eof()
