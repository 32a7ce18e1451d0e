"""A task with both of its aggregators, as real processes on loopback. The current home is the maker's."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

from hushfit.device import tokens
from hushfit.device.aggregator.keys import own_card
from hushfit.device.collector import HttpCollector
from hushfit.system.signing import own_key

from support.devices import make_task
from support.ports import free_ports

BUDGET = "app-users"
PLAIN = ("-m", "hushfit")


def operator_home(folder, role):
    """Makes an operator's home the current one."""
    return mock.patch.dict(os.environ, HUSHFIT_HOME=str(Path(folder, f"aggregator-{role}")), HUSHFIT_LEDGER="")


def pinned_task(folder, make=make_task, scheme="http", **changes):
    """A task of this home's, which pins two new operators under `folder`."""
    cards = []
    for role, (name, port) in enumerate(zip(("Leader", "Helper"), free_ports(2), strict=True)):
        with operator_home(folder, role):
            cards.append(own_card(name, f"{scheme}://127.0.0.1:{port}"))
    return make(aggregators=tuple(cards), trainer_key=own_key().hex, **changes)


class Site:
    """`programs` are the arguments that make Python each aggregator's `hushfit`, and `options` are more of its own."""

    def __init__(self, folder, task, programs=(PLAIN, PLAIN), options=()):
        self.folder = Path(folder)
        self.task = task
        self.task_file = self.folder / "task.json"
        self.task_file.write_bytes(task.to_json())
        self.programs = list(programs)
        self.options = options
        self.processes = {}

    def tokens(self, count):
        return list(tokens.issue(self.task, count))

    def collector(self, **options):
        """By default, a round closes at its first verified upload."""
        rule = {} if options.keys() & {"seconds", "uploads"} else {"uploads": 1}
        return HttpCollector(self.task, **{"progress": False, "patience": 60} | rule | options)

    def log(self, role):
        return self._log_file(role).read_text(encoding="utf-8")

    def start(self, *roles):
        earlier = {}
        for role in roles:
            command = [sys.executable, *self.programs[role], "device", "aggregate", self.task_file, "--budget", BUDGET]
            with operator_home(self.folder, role), self._log_file(role).open("ab") as log:
                earlier[role] = self.log(role).count("Aggregating at")
                self.processes[role] = subprocess.Popen([*command, *self.options], stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        for role in roles:
            while self.log(role).count("Aggregating at") == earlier[role]:
                assert self.processes[role].poll() is None and time.monotonic() < deadline, self.log(role)
                time.sleep(0.02)

    def kill(self, role):
        process = self.processes.pop(role)
        process.kill()
        process.wait()

    def restart(self, role):
        self.kill(role)
        self.start(role)

    def __enter__(self):
        with contextlib.ExitStack() as unless_started:
            unless_started.push(self)
            self.start(0, 1)
            unless_started.pop_all()
        return self

    def __exit__(self, *exception):
        for role in list(self.processes):
            self.kill(role)

    def _log_file(self, role):
        return self.folder / f"aggregator-{role}.log"


def running_task(folder, make=make_task, **changes):
    """A `Site` for a `with` block. `make` gets `aggregators`, `trainer_key` and the `changes`, and gives the task."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    return Site(folder, pinned_task(folder, make, **changes))
