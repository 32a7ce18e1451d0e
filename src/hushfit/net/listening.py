"""Where an HTTP server listens, and how it comes by TLS."""

import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn

from hushfit.errors import InputError
from hushfit.net.address import Address, is_loopback
from hushfit.net.http_connection import Limits
from hushfit.net.http_server import HttpServer


@dataclass(frozen=True)
class Listening:
    """A server's options --host, --port, --tls-cert, --tls-key and --behind-tls-proxy."""

    host: str = "127.0.0.1"
    port: int = 8000
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_tls_proxy: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise InputError("--port lies between 1 and 65535, or is 0 for any free one.")
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InputError("--tls-cert and --tls-key go together. Give both.")

    def require_tls(self, otherwise: str) -> None:
        """Refuses plain HTTP beyond this machine. `otherwise` is the sentence that says what would go wrong."""
        if not (is_loopback(self.host) or self.tls_cert or self.behind_tls_proxy):
            raise InputError(
                f"{otherwise} Give --tls-cert and --tls-key, or "
                "--behind-tls-proxy if a proxy in front of this server provides TLS."
            )

    def listen(self) -> socket.socket:
        return Address(self.host, self.port).listen("Choose another --host or --port.")

    def url(self, listener: socket.socket) -> str:
        return f"{'https' if self.tls_cert else 'http'}://{Address(self.host, listener.getsockname()[1])}"

    def server(self, app: Any, limits: Limits, **options: Any) -> HttpServer:
        """A server of the ASGI app. `options` are uvicorn's."""
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,  # A path or a query string can hold anything.
            server_header=False,
            proxy_headers=False,
            ws="none",
            ssl_certfile=self.tls_cert,
            ssl_keyfile=self.tls_key,
            **options,
        )
        try:
            config.load()
        except OSError:
            raise InputError(
                "--tls-cert and --tls-key must be readable PEM files of a certificate and its key."
            ) from None
        return HttpServer(config, limits)
