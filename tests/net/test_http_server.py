"""Slow, silent and oversized callers, against a real server on loopback."""

import asyncio
import contextlib
import http.client
import socket
import ssl
import threading
import time

import pytest
import uvicorn

from hushfit.net.certificates import Authority, client_context, server_context
from hushfit.net.http_connection import Limits
from hushfit.net.http_server import HttpServer

from support.damaged_messages import SCALE
from support.mutations import mutations
from support.servers import running

GET = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 99999\r\n\r\n"
CHUNKED = b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
QUICK = {"head_seconds": 0.6, "stall_seconds": 0.6}
NEVER = {"head_seconds": 600, "stall_seconds": 600}
RELEASED = threading.Event()  # Work on /held lasts until this is set.


async def app(scope, receive, send):
    size = 0
    while scope["path"] != "/refuse":
        message = await receive()
        size += len(message.get("body", b""))
        if not message.get("more_body"):
            break
    if scope["path"] == "/slow":
        await asyncio.sleep(1.2)
    while scope["path"] == "/held" and not RELEASED.is_set():
        await asyncio.sleep(0.01)
    await send({"type": "http.response.start", "status": 200, "headers": []})
    for _ in range(512 if scope["path"] == "/large" else 0):
        await send({"type": "http.response.body", "body": bytes(1 << 16), "more_body": True})
    await send({"type": "http.response.body", "body": str(size).encode()})


class Served:
    def __init__(self, server, port, tls, stack):
        self.server, self.port, self.tls, self._stack = server, port, tls, stack

    def connect(self, sent=b"", handshake=True):
        caller = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        if self.tls and handshake:
            caller = self.tls.wrap_socket(caller, server_hostname="127.0.0.1")
        self._stack.enter_context(caller).sendall(sent)
        return caller

    def until_empty(self):
        deadline = time.monotonic() + 30
        for is_awaited in (bool, lambda held: not held):
            while not is_awaited(self.server._open):
                assert time.monotonic() < deadline
                time.sleep(0.01)


@pytest.fixture(params=["plain uvloop", "tls uvloop", "tls asyncio"])
def serve(request, tmp_path):
    """`serve` runs on uvloop, and the hub on asyncio's own loop."""
    kind, loop = request.param.split()

    def start(**limits):
        config = uvicorn.Config(app, lifespan="off", log_config=None, ws="none", loop=loop, timeout_keep_alive=600)
        config.load()
        authority = Authority.create()
        if kind == "tls":
            (tmp_path / "identity").write_text(authority.issue_server("127.0.0.1"))
            config.ssl = server_context(tmp_path / "identity")
        server = HttpServer(config, Limits(**limits))
        port = int(stack.enter_context(running(server)).rpartition(":")[2])
        return Served(server, port, config.ssl and client_context(authority.certificate), stack)

    RELEASED.clear()
    with contextlib.ExitStack() as stack:
        yield start
        RELEASED.set()


def answer(caller):
    response = http.client.HTTPResponse(caller)
    response.begin()
    return response.status, response.read()


def read_to_end(caller):
    received = bytearray()
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while chunk := caller.recv(1 << 20):
            received += chunk
    return received


def test_callers_that_stop_at_any_point_are_dropped(serve, caplog):
    served = serve(**QUICK)
    unread = b"GET /large HTTP/1.1\r\n\r\n"
    starts = [b"", GET[:-2], POST, CHUNKED + b"5\r\nab", GET + GET[:9], POST.replace(b"/ ", b"/refuse ", 1)]
    # Uvicorn closes this one twice.
    starts.append(b"POST /refuse HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\nx\r\n")
    callers = [served.connect(handshake=False), *map(served.connect, [*starts, unread, unread * 3])]
    answer(rested := served.connect(GET))
    rested.sendall(b"\r\n")  # This stops uvicorn's own timer, and starts no request.
    served.until_empty()
    assert all(len(read_to_end(each)) < 512 << 16 for each in callers)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\nA: ", POST])
def test_a_trickle_earns_no_time(serve, start):
    caller = serve(**QUICK).connect(start)
    with pytest.raises(OSError):
        for _ in range(600):
            caller.sendall(b"a")
            time.sleep(0.05)


def test_slow_work_and_a_steady_upload_outlast_the_deadlines(serve):
    served = serve(head_seconds=1, stall_seconds=1)
    waiting = served.connect(b"GET /slow HTTP/1.1\r\n\r\n" * 2)
    uploading = served.connect(CHUNKED)
    for _ in range(18):
        uploading.sendall(b"4000\r\n" + bytes(0x4000) + b"\r\n")
        time.sleep(0.1)
    uploading.sendall(b"0\r\n\r\n")
    assert answer(uploading) == (200, b"%d" % (18 * 0x4000))
    waiting.sendall(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")
    assert read_to_end(waiting).count(b"200 OK") == 3


def test_a_head_has_a_limit_and_a_body_has_none_here(serve):
    served = serve(**NEVER)

    def head(size):
        return b"GET / HTTP/1.1\r\nA: ".ljust(size - 4, b"a") + b"\r\n\r\n"

    caller = served.connect()
    for _ in range(3):
        caller.sendall(head(Limits.head_bytes))
        assert answer(caller) == (200, b"0")
    caller.sendall(POST + bytes(99999))
    assert answer(caller) == (200, b"99999")
    for large in (head(Limits.head_bytes + 1), head(32 << 20), b"GET /" + b"a" * 99999, GET[:-2] + b"A: b\r\n" * 9999):
        assert answer(served.connect(large))[0] == 431
    for endless in (CHUNKED + b"0\r\nA: " + b"a" * 99999, b"GET /held HTTP/1.1\r\n\r\n" * 999):
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            assert not read_to_end(served.connect(endless))


@pytest.mark.parametrize("start", [None, POST, GET, b"GET /large HTTP/1.1\r\n\r\n"])
def test_a_full_server_lets_a_prompt_caller_in_and_finishes_its_work(serve, start):
    served = serve(connections=4, **NEVER)
    working = served.connect(b"GET /held HTTP/1.1\r\n\r\n" if start is None else b"")
    for _ in range(6):
        served.connect(start or b"", handshake=start is not None)
    assert answer(served.connect(GET)) == (200, b"0")
    assert len(served.server._open) <= 4
    if start is None:
        RELEASED.set()
        assert answer(working) == (200, b"0")


def test_damaged_requests_end_their_connection_alone(serve, caplog):
    served = serve(**QUICK)
    upgrade = b"GET http://a:80/%41?b HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"
    sample = GET + CHUNKED + b"3\r\nabc\r\n0\r\nA: b\r\n\r\n" + POST.replace(b"99999", b"2") + b"ab" + upgrade
    for content in mutations(sample, 8 * SCALE):
        with served.connect(content + b"\0\r\n\r\n") as caller:
            caller.settimeout(0.01)
            with contextlib.suppress(TimeoutError):
                read_to_end(caller)
    assert answer(served.connect(GET)) == (200, b"0")
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
