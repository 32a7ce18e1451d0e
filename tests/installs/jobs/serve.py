"""Serves a run, and asks it for a prediction."""

import re
import subprocess
import sys

import httpx

KEY = r"hushfit_[0-9a-f]{12}_[0-9a-f]{64}"

command = [sys.executable, "-u", "-m", "hushfit", "serve", "run", "--port", "0"]
server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
try:
    said = ""
    while not ((address := re.search(r"http://127\.0\.0\.1:\d+", said)) and (key := re.search(KEY, said))):
        said += (line := server.stdout.readline())
        assert line, said
    headers = {"Authorization": f"Bearer {key[0]}"}
    row = {"age": 90, "dose": 2, "ward": "Heart", "weight": 70}
    reply = httpx.post(f"{address[0]}/v1/predict", json={"row": row}, headers=headers, timeout=60, trust_env=False)
    assert reply.json()["predictions"][0]["prediction"] == "Yes", reply.text
finally:
    server.kill()
