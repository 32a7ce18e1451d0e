"""Trains on a few devices through two aggregators, each party with a home of its own."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from hushfit.device import Device
from hushfit.device.client.pace import Pace

PEOPLE = 16
SCHEMA = '[columns]\nnote = { words = ["cough"] }\nill = { categories = ["no", "yes"] }\n'


def start(home, line):
    command = [sys.executable, "-m", "hushfit", "device", *line.split()]
    return subprocess.Popen(command, env=os.environ | {"HUSHFIT_HOME": str(Path(home).resolve())})


async def no_wait(*_, **__):
    pass


Pace.sleep = no_wait
Path("form.toml").write_text(SCHEMA)
with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
    ports = {"leader": one.getsockname()[1], "helper": other.getsockname()[1]}
for role, port in ports.items():
    assert start(role, f"keys --name {role} --url http://127.0.0.1:{port} --out {role}.json").wait() == 0
terms = "--maker Acme --purpose Testing --aggregator leader.json --aggregator helper.json --epsilon 100 --rounds 10"
assert start("maker", f"init form.toml --target ill {terms} --out coughs.json").wait() == 0
assert start("maker", f"tokens coughs.json --count {PEOPLE} --out tokens.txt").wait() == 0

devices = [Device("coughs.json", f"phone-{number}", lifetime_epsilon=100) for number in range(PEOPLE)]
for number, (device, token) in enumerate(zip(devices, Path("tokens.txt").read_text().split(), strict=True)):
    device.consent(token)
    device.add_record({"note": "a cough", "ill": "yes"} if number % 2 else {"ill": "no"})
parties = [start(role, "aggregate coughs.json --budget people") for role in ports]
try:
    while not all(device.take_part_now()["status"] == "waiting" for device in devices):
        assert all(party.poll() is None for party in parties)
        time.sleep(0.5)
    rule = f"--round-uploads {PEOPLE} --round-seconds 10"
    parties.append(trainer := start("maker", f"train coughs.json --out on-devices {rule}"))
    while trainer.poll() is None:
        for device in devices:
            device.take_part_now()
    assert trainer.returncode == 0
finally:
    for party in parties:
        party.kill()
