"""Serving the app's static files. The server takes nothing in, sets no cookie, and keeps no log of visitors."""

import gzip
from collections.abc import Awaitable, Callable
from typing import Any

from hushfit.device.app.site import PAGE, Site, content_type
from hushfit.net.http_connection import Limits
from hushfit.net.http_server import HttpServer
from hushfit.net.listening import Listening

_Message = dict[str, Any]


class _Files:
    def __init__(self, site: Site) -> None:
        self._site = site
        texts = {name: content for name, content in site.files.items() if not name.endswith((".bin", ".png"))}
        self._gzipped = {name: gzip.compress(content, 6, mtime=0) for name, content in texts.items()}

    async def __call__(self, scope: _Message, _: object, send: Callable[[_Message], Awaitable[None]]) -> None:
        name = scope["path"].removeprefix("/") or PAGE
        headers = self._site.headers | {"Content-Type": "text/plain"}
        if scope["method"] not in ("GET", "HEAD"):
            status, body, headers["Allow"] = 405, b"This server only gives out the app's files.\n", "GET, HEAD"
        elif name not in self._site.files:
            status, body = 404, b"The app has no such file.\n"
        else:
            status, body, headers["Content-Type"] = 200, self._site.files[name], content_type(name)
            if name in self._gzipped and b"gzip" in dict(scope["headers"]).get(b"accept-encoding", b""):
                body, headers["Content-Encoding"] = self._gzipped[name], "gzip"
        headers["Content-Length"] = str(len(body))
        listed = [(header.lower().encode(), value.encode()) for header, value in headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": listed})
        # In pieces, or each slow phone would hold a copy of a whole file in the server's memory.
        for start in range(0, len(body), 1 << 16):
            await send({"type": "http.response.body", "body": body[start : start + (1 << 16)], "more_body": True})
        await send({"type": "http.response.body"})


def site_server(site: Site, listening: Listening) -> HttpServer:
    return listening.server(_Files(site), Limits(), lifespan="off", timeout_graceful_shutdown=2)
