"""Real servers on loopback ports, each in a thread."""

import asyncio
import contextlib
import socket
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import httpx

from hushfit.serving.api_keys import SCOPES, ApiKeys
from hushfit.serving.server import configured
from hushfit.serving.settings import Settings

STORED_RUN = Path(__file__).parents[1] / "stored/table-run-1"
ROW = {"age": 50, "dose": 5.4, "ward": "Bone", "weight": 67.1}


def quick_ticks():
    """Uvicorn sleeps between its ticks and once as it stops, here for a tenth of the time. Deadlines stay the same."""
    hurried = vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 10)}
    return mock.patch("uvicorn.server.asyncio", SimpleNamespace(**hurried))


@contextlib.contextmanager
def running(server):
    with quick_ticks(), socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.005)
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@contextlib.contextmanager
def served(**settings):
    """A client whose key has every scope."""
    headers = bearer(ApiKeys().create(scopes=SCOPES))
    with (
        running(configured(Settings(**settings))) as url,
        httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client,
    ):
        yield client
