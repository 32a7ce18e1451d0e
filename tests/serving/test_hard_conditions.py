"""The real commands, with few files to open or a home that can't be written."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import time

import httpx
import polars as pl
import pytest

import hushfit
from hushfit.serving.api_keys import ApiKeys

from support.servers import STORED_RUN, bearer

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It has neither these limits nor these rights.")
HUSHFIT = [sys.executable, "-m", "hushfit"]


def test_silent_callers_stop_neither_health_nor_revocation(tmp_path):
    run = tmp_path / "run"
    table = pl.DataFrame({"age": [20 + n % 60 for n in range(3000)], "sick": ["yes", "no"] * 1500})
    hushfit.train(table, target="sick", epsilon=3, audit=False, out=run)
    headers = bearer(ApiKeys().create())
    command = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *HUSHFIT, "serve", run / "release", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, contextlib.ExitStack() as stack:
        stack.callback(server.terminate)
        url, port = next(filter(None, (re.search(r"(http://\S+:(\d+))", line) for line in server.stderr))).groups()
        for number in range(300):
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", int(port))))
            caller.sendall(b"GET /health HTTP/1.1\r\nHo" if number % 2 else b"")
        client = stack.enter_context(httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=30))
        assert client.post("/v1/predict", json={"row": {"age": 40}}).status_code == 200
        hushfit.revoke(run, reason="A test.")
        deadline = time.monotonic() + 30
        while client.get("/health").status_code != 503:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        server.terminate()
        assert not re.search("Too many open files|can't check|Traceback", server.stderr.read())


def in_read_only(home, *arguments):
    """Runs a command that the home's rights hold back. Root would ignore them, so it gives up that power."""
    command = [*HUSHFIT, *map(str, arguments)]
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("Root needs setpriv to be held to a folder's rights.")
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    modes = {path: path.stat().st_mode for path in (home, *home.rglob("*"))}
    try:
        for path, mode in modes.items():
            path.chmod(mode & ~0o222)
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    finally:
        for path, mode in modes.items():
            path.chmod(mode)


def is_refusal(result):
    return (result.returncode, result.stdout) == (2, "") and "Check its rights" in result.stderr


def test_a_read_only_home_gives_a_clear_error_and_keeps_its_keys(home):
    home.mkdir(exist_ok=True)
    (home / "other").touch()
    assert is_refusal(in_read_only(home, "api-key", "create"))
    assert in_read_only(home, "api-key", "list").returncode == 0
    token = ApiKeys().create()
    [key] = ApiKeys().all()
    assert is_refusal(in_read_only(home, "api-key", "create"))
    assert is_refusal(in_read_only(home, "serve", STORED_RUN, "--port", "0"))
    revoking = in_read_only(home, "api-key", "revoke", key.id)
    assert is_refusal(revoking)
    assert "still works" in revoking.stderr
    assert key.id in in_read_only(home, "api-key", "list").stdout
    assert ApiKeys().all() == [ApiKeys().find(token)]
