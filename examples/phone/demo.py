"""A sleep diary that learns on people's phones: two aggregators, the app, a trainer and an invented crowd, on loopback.

`make phone` runs it. Each party has a scratch home, so nothing is spent from your ledger, and Ctrl-C deletes them all.
"""

import argparse
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from crowd import Crowd

from hushfit import device
from hushfit.device import tokens
from hushfit.device.aggregator.keys import card_text, own_card
from hushfit.device.app.downloads import NUMPY, PYODIDE, obtain
from hushfit.errors import HushfitError

HERE = Path(__file__).parent
# The first rounds close as soon as the crowd has answered, which gives a model. In the others the crowd stays short of
# the number that closes a round, which leaves visitors the round's whole time.
HURRIED_ROUNDS = 3


def use_home(folder):
    os.environ["HUSHFIT_HOME"] = str(folder)
    os.environ.pop("HUSHFIT_LEDGER", None)


def write_task(folder, people, epsilon):
    """Writes task.json for two new operators on free ports, and leaves the maker's home as the current one."""
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = {"leader": one.getsockname()[1], "helper": other.getsockname()[1]}
    for role, port in ports.items():
        use_home(folder / role)
        card = own_card(f"Demo {role}", f"http://127.0.0.1:{port}")
        (folder / f"{role}.json").write_text(card_text(card), encoding="utf-8")
    use_home(folder / "maker")
    cards = [folder / f"{role}.json" for role in ports]
    terms = {"labels": HERE / "labels.toml", "epsilon": epsilon, "devices": people}
    return device.init(HERE / "schema.toml", "tired", aggregators=cards, out=folder / "task.json", **terms)


class Party:
    """A `hushfit device` command in the background, with a home and a log of its own."""

    def __init__(self, folder, home, *words):
        self.name = f"`hushfit device {words[0]}`"
        self._log = folder / f"{home}-{words[0]}.log"
        command = [sys.executable, "-m", "hushfit", "device", *map(str, words)]
        variables = os.environ | {"HUSHFIT_HOME": str(folder / home), "OMP_NUM_THREADS": "1", "PYTHONUTF8": "1"}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables)

    def said(self):
        return self._log.read_text(encoding="utf-8", errors="replace")

    def check(self):
        if self.process.poll():
            raise SystemExit(f"{self.name} failed:\n{self.said()}")

    def address_after(self, words):
        while "\n" not in (rest := self.said().partition(words)[2]):
            self.check()
            time.sleep(0.05)
        return rest.split()[0]

    def stop(self):
        self.process.kill()  # All that it stored is about to be deleted.
        self.process.wait()


def run(folder, options, stack):
    def start(home, command, *words):
        party = Party(folder, home, command, folder / "task.json", *words)
        stack.callback(party.stop)
        return party

    for pinned in (PYODIDE, NUMPY):
        obtain(pinned, options.runtime)
    task = write_task(folder, options.people, options.epsilon)
    runtime = ["--runtime", options.runtime] if options.runtime else []
    app = start("maker", "serve", "--port", 0, "--poll-seconds", 3, *runtime)
    aggregators = [start(role, "aggregate", "--budget", "diarists") for role in ("leader", "helper")]
    crowd = stack.enter_context(contextlib.closing(Crowd(task, options.people)))
    for aggregator in aggregators:
        aggregator.address_after("Aggregating at")
    (token,) = tokens.issue(task, 1)
    print(f"\nOpen {app.address_after('Serving the app at')}#token={token}\n", flush=True)
    print(f"{options.people:,} invented people are joining. Ctrl-C stops the demo, and deletes what it stored.")
    print(f"By a coin's toss, {task.held_out:.0%} of phones only test the model, in the last rounds.", flush=True)
    crowd.enrol()
    enough = int(0.75 * options.people)
    rule = ["--round-seconds", options.round_seconds, "--round-uploads", enough]
    trainer = start("maker", "train", "--out", folder / "run", *rule)
    answered = -1
    while trainer.process.poll() is None:
        if (announcement := crowd.open_round()) and announcement.round > answered:
            answered = announcement.round
            is_hurried = answered < HURRIED_ROUNDS
            wait = "" if is_hurried else f" It waits {options.round_seconds:g} s for you."
            print(f"Round {answered + 1} of {len(task.rounds)} ({task.rounds[answered].name}).{wait}", flush=True)
            crowd.upload(announcement, enough + 1 if is_hurried else 0.85 * enough)
        for party in (app, *aggregators):
            party.check()
        time.sleep(0.1)
    trainer.check()
    print(f"\n{trainer.said()}\nTraining is over, and the app goes on predicting until Ctrl-C.", flush=True)
    app.process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1200, help="the size of the crowd, at least 500")
    parser.add_argument("--epsilon", type=float, default=3, help="each person's privacy limit")
    parser.add_argument("--round-seconds", type=float, default=45, help="how long a round waits for visitors")
    parser.add_argument("--runtime", type=Path, help="a folder with Pyodide and NumPy, as for `device serve`")
    options = parser.parse_args()
    if options.people < 500:
        parser.error("--people must be at least 500, or noise leaves no model")
    for stop in signal.Signals:
        if stop.name in ("SIGINT", "SIGTERM", "SIGHUP"):
            signal.signal(stop, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="hushfit-phone-") as folder, contextlib.ExitStack() as stack:
            run(Path(folder), options, stack)
    except KeyboardInterrupt:
        print("\nStopped. A browser keeps the demo's app until you clear that site's data.")
    except HushfitError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
