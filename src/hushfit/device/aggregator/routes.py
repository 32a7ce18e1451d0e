"""An aggregator's HTTP interface. It is plain ASGI, since a framework would cost more than an upload's proof."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from hushfit.device import calls, messages
from hushfit.device.aggregator.bodies import Bodies
from hushfit.device.aggregator.service import Service
from hushfit.device.messages import ENROL, MODEL, ROUND, UPLOAD, WITHDRAW, Refusal

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Mapping[str, Any]], Awaitable[None]]

_LETTER_BYTES = 1 << 10  # All of a letter but its shares.
_MOST_HELD_BYTES = 1 << 26
_PIECE_BYTES = 1 << 15
# Any origin may call, since a caller proves itself in the body, and never by a cookie or by its address.
_HEADERS = [
    (b"access-control-allow-origin", b"*"),
    (b"cache-control", b"no-store"),
    (b"content-type", b"application/octet-stream"),
    (b"x-content-type-options", b"nosniff"),
]
_PREFLIGHT = [
    (b"access-control-allow-methods", b"GET, POST"),
    (b"access-control-allow-headers", b"content-type"),
    (b"access-control-max-age", b"86400"),
]


class Routes:
    """The ASGI app. If a fault ends the leader's own work, it keeps that as `failure`, and calls `stop`."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._folder = messages.url("", service.rounds.task.digest, "")
        self._bodies = Bodies(_MOST_HELD_BYTES)
        self.failure: BaseException | None = None
        self.stop: Callable[[], None] = lambda: None

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        headers = _HEADERS + _PREFLIGHT if scope["method"] == "OPTIONS" else _HEADERS
        reply = await self._reply(scope, receive)
        if isinstance(reply, Refusal):
            status, body = reply.status, reply.value.encode()
        elif reply:
            status, body = 200, reply
        else:
            status, body = 204, b""
        length = [(b"content-length", b"%d" % len(body))] if body else []
        await send({"type": "http.response.start", "status": status, "headers": headers + length})
        # TLS copies all that it is given, so a caller that doesn't read would otherwise hold a whole model in memory.
        for start in range(0, len(body) or 1, _PIECE_BYTES):
            end = start + _PIECE_BYTES
            await send({"type": "http.response.body", "body": body[start:end], "more_body": end < len(body)})

    async def _reply(self, scope: Mapping[str, Any], receive: Receive) -> bytes | Refusal | None:
        rounds = self._service.rounds
        # A proxy may leave the path of the pinned URL in front.
        _, is_ours, resource = scope["path"].rpartition(self._folder)
        method = scope["method"]
        if method == "OPTIONS":
            return None
        if not is_ours:
            return Refusal.UNKNOWN_TASK
        if method == "GET" and resource == ROUND:
            question = rounds.taking_uploads()
            return question.signed if question else None
        if method == "GET" and resource == MODEL:
            return rounds.model
        limits = {
            ENROL: _LETTER_BYTES,
            WITHDRAW: _LETTER_BYTES,
            UPLOAD: _LETTER_BYTES + rounds.largest_upload,
            calls.TRAINER: calls.MOST_BYTES,
            calls.LEADER: calls.MOST_BYTES,
        }
        if method != "POST" or resource not in limits:
            return Refusal.MALFORMED
        declared = next((value for name, value in scope["headers"] if name == b"content-length"), b"0")
        if int(declared) > limits[resource]:
            return Refusal.TOO_LARGE
        return await self._post(resource, limits[resource], receive)

    async def _post(self, resource: str, limit: int, receive: Receive) -> bytes | Refusal | None:
        with self._bodies.new() as body:
            has_more = True
            while has_more:
                message = await receive()
                if message["type"] != "http.request":
                    return Refusal.MALFORMED
                has_more = message["more_body"]
                self._bodies.add(body, message["body"], is_last=not has_more)
                if body.is_dropped:
                    return Refusal.BUSY
                if len(body.content) > limit:
                    return Refusal.TOO_LARGE
            if resource in (calls.TRAINER, calls.LEADER):
                return await self._service.answer(resource, bytes(body.content))
            return await self._service.receive(resource, bytes(body.content))

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        leading = asyncio.create_task(self._service.lead())
        leading.add_done_callback(self._stop_if_failed)
        await send({"type": "lifespan.startup.complete"})
        await receive()
        leading.cancel()
        await asyncio.gather(leading, return_exceptions=True)
        await send({"type": "lifespan.shutdown.complete"})

    def _stop_if_failed(self, leading: "asyncio.Task[None]") -> None:
        if not leading.cancelled() and (failure := leading.exception()):
            self.failure = failure
            self.stop()
