"""Listening: the socket, TLS and the server's own logging."""

import logging

from hushfit.net.http_connection import Limits
from hushfit.net.http_server import HttpServer
from hushfit.redact import logs
from hushfit.serving.api_keys import ApiKeys
from hushfit.serving.app import build_app
from hushfit.serving.gate import SECONDS_TO_SEND
from hushfit.serving.settings import Settings
from hushfit.system.terminal import say


def serve(settings: Settings) -> None:
    """Serves until interrupted."""
    listening = settings.listening()
    listening.require_tls("Keys and rows would cross the network in the clear.")
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logs.install()
    with listening.listen() as listener:
        server = configured(settings)
        keys = ApiKeys()
        if not keys.all():
            say("There was no API key, so here is one. It won't be shown again.")
            print(keys.create("first", settings.scopes), flush=True)
        address = listening.url(listener)
        say(f"Serving {', '.join(settings.scopes)} at {address} (described at /openapi.json). Ctrl-C stops it.")
        server.run([listener])


def configured(settings: Settings) -> HttpServer:
    # The gate gives a body less time than this, so that its caller hears why it was refused.
    limits = Limits(stall_seconds=SECONDS_TO_SEND + 5)
    return settings.listening().server(build_app(settings), limits, timeout_graceful_shutdown=10)
