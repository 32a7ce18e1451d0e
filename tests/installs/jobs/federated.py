"""Trains across three sites through a hub, each with a ledger of its own."""

import os
import socket
import subprocess
import sys
from pathlib import Path


def start(line, home=os.environ["HUSHFIT_HOME"]):
    command = [sys.executable, "-m", "hushfit", "federate", *line.split()]
    return subprocess.Popen(command, env=os.environ | {"HUSHFIT_HOME": str(Path(home).resolve())})


SITES = ("north", "south", "west")
header, *rows = Path("rows.csv").read_text().splitlines()
with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
assert start(f"init trial --trial {' '.join(SITES)} --hub 127.0.0.1:{port}").wait() == 0
parties = [start("hub trial/hub")]
try:
    for number, site in enumerate(SITES):
        Path(f"{site}.csv").write_text("\n".join([header, *rows[number :: len(SITES)]]))
        parties.append(start(f"join trial/{site} {site}.csv --unit row --epsilon 2", home=f"{site}-home"))
    assert start("train trial/hub --target readmitted --epsilon 2 --out across-sites").wait() == 0
finally:
    for party in parties:
        party.kill()
