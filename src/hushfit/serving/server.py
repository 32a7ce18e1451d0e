"""Listening: the socket, TLS and the server's own logging."""

import logging

import uvicorn

from hushfit.errors import InputError
from hushfit.net.address import Address
from hushfit.net.http_connection import Limits
from hushfit.net.http_server import HttpServer
from hushfit.redact import logs
from hushfit.serving.api_keys import ApiKeys
from hushfit.serving.app import build_app
from hushfit.serving.chat.upstream import is_loopback
from hushfit.serving.gate import SECONDS_TO_SEND
from hushfit.serving.settings import Settings
from hushfit.system.terminal import say


def serve(settings: Settings) -> None:
    """Serves until interrupted."""
    if not (is_loopback(settings.host) or settings.tls_cert or settings.behind_tls_proxy):
        raise InputError(
            "Keys and rows would cross the network in the clear. Give --tls-cert and --tls-key, or "
            "--behind-tls-proxy if a proxy in front of this server provides TLS."
        )
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logs.install()
    with Address(settings.host, settings.port).listen("Choose another --host or --port.") as listener:
        server = configured(settings)
        keys = ApiKeys()
        if not keys.all():
            say("There was no API key, so here is one. It won't be shown again.")
            print(keys.create("first", settings.scopes), flush=True)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        address = f"{'https' if settings.tls_cert else 'http'}://{host}:{listener.getsockname()[1]}"
        say(f"Serving {', '.join(settings.scopes)} at {address} (described at /openapi.json). Ctrl-C stops it.")
        server.run([listener])


def configured(settings: Settings) -> HttpServer:
    config = uvicorn.Config(
        build_app(settings),
        log_config=None,
        access_log=False,  # A path or a query string can hold anything.
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=10,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except OSError:
        raise InputError("--tls-cert and --tls-key must be readable PEM files of a certificate and its key.") from None
    # The gate gives a body less time than this, so that its caller hears why it was refused.
    return HttpServer(config, Limits(stall_seconds=SECONDS_TO_SEND + 5))
