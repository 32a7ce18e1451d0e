"""Requests a second of `hushfit serve` on Adult, beside a bare FastAPI route, and whether its rate limit is exact.

Each server is one process, and the load generator shares the machine. Every request is one row of the test set.
"""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import public_tables
import uvloop

import hushfit
from hushfit.serving.api_keys import ApiKeys

TARGET, CONNECTIONS, LIMIT = 500, 50, 1000
BARE = """
import sys, fastapi, uvicorn
app = fastapi.FastAPI()
@app.post("/v1/predict")
async def predict(request: fastapi.Request):
    return {"predictions": [{"prediction": str(len(await request.json()))}]}
uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
"""


@contextlib.contextmanager
def server(*arguments):
    """Runs Python with these arguments and then a free port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, *arguments, str(port)]) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield process.pid, port
        finally:
            process.terminate()


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def load(port, token, rows):
    """Each row's status, body and latency. Plain sockets, since an HTTP library would cost more than the server."""
    head = f"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
    pending, replies = enumerate(rows), [None] * len(rows)

    async def connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for index, row in pending:
            body, start = json.dumps({"row": row}), time.perf_counter()
            writer.write(f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            reply = await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
            replies[index] = int(headers.split()[1]), reply, time.perf_counter() - start
        writer.close()

    await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))
    return replies


def measure(name, pid, port, token, rows):
    uvloop.run(load(port, token, rows[:CONNECTIONS]))
    cpu, start = cpu_seconds(pid), time.perf_counter()
    statuses, bodies, latencies = zip(*uvloop.run(load(port, token, rows)), strict=True)
    rate, cpu = len(rows) / (time.perf_counter() - start), (cpu_seconds(pid) - cpu) / len(rows)
    median, tail = np.percentile(latencies, [50, 99]) * 1000
    errors = sum(status != 200 for status in statuses)
    print(f"| {name} | {rate:,.0f} | {median:.0f} | {tail:.0f} | {cpu * 1000:.2f} | {errors} |")
    return rate, errors, bodies


def main():
    arguments = public_tables.parser(__doc__)
    arguments.add_argument("--requests", type=int, default=16_000)
    options = arguments.parse_args()
    case = public_tables.adult(options.data, 0)
    table = case.test.drop(columns=case.target).head(options.requests)
    rows = json.loads(table.to_json(orient="records"))
    with public_tables.scratch_ledger() as folder:
        run = hushfit.train(case.train, target=case.target, epsilon=1, audit=False, out=folder / "run")
        ample, limited = ApiKeys().create(rate_limit=10**9), ApiKeys().create(rate_limit=LIMIT)
        print("| Server | Requests/s | Median ms | 99% ms | CPU ms a request | Errors |\n|---|---|---|---|---|---|")
        with server("-c", BARE) as (pid, port):
            measure("Bare FastAPI route", pid, port, ample, rows)
        with server("-m", "hushfit", "serve", str(folder / "run"), "--port") as (pid, port):
            rate, errors, bodies = measure("hushfit serve", pid, port, ample, rows)
            statuses = Counter(status for status, _, _ in uvloop.run(load(port, limited, rows[:1] * 3 * LIMIT)))
        served = [json.loads(body).get("predictions", [{}])[0].get("prediction") for body in bodies]
        differing = int((run.predict(table)["prediction"] != served).sum())
    print(f"\n{differing} of {len(rows):,} answers differ from `hushfit predict`.")
    print(f"Of {3 * LIMIT:,} requests under a limit of {LIMIT:,}: {statuses[200]:,} passed, {statuses[429]:,} got 429.")
    met = rate >= TARGET and not errors and not differing and statuses == {200: LIMIT, 429: 2 * LIMIT}
    print(f"Target ({TARGET} requests/s, no errors, limits exact): {'met' if met else 'MISSED'}")
    sys.exit(not met)


if __name__ == "__main__":
    main()
