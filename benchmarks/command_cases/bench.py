"""What a case works with: a folder, a home for each party, and steps that are timed."""

import itertools
import os
import shlex
import shutil
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from command_cases.process import Process

# Runs a Python form. A user has the frames already, so their loading is timed apart.
_PYTHON = """
import gc, sys, time
def frame(path):
    start = time.perf_counter(), time.process_time()
    import pandas
    loaded = pandas.read_csv(path)
    with open(sys.argv[2], "a") as log:
        print(time.perf_counter() - start[0], time.process_time() - start[1], file=log)
    return loaded
import hushfit
exec(sys.argv[1])
gc.freeze()  # Clearing up after pandas at the exit is no part of the call.
"""


class Case(NamedTuple):
    run: Callable
    commands: list[str]
    size: int
    of: str


CASES: dict[str, Case] = {}


def case(commands, size=0, of="rows"):
    """Registers a case. It fails unless it times each of these comma-separated commands."""

    def register(run):
        CASES[run.__name__.replace("_", "-")] = Case(run, commands.split(", "), size, of)
        return run

    return register


def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def address():
    return f"127.0.0.1:{port()}"


class Shared:
    """What all cases share: the inputs, and compiled modules, since pip compiles what it installs."""

    def __init__(self, folder, runtime):
        self.folder, self.runtime = folder, runtime and runtime.resolve()
        self._made = set()
        kept = {name: value for name, value in os.environ.items() if not name.startswith("HUSHFIT_")}
        kept.pop("PYTHONDONTWRITEBYTECODE", None)
        self.environment = kept | {"TERM": "xterm", "HUSHFIT_DEBUG": "1", "HUSHFIT_HOME": str(folder / "home")}
        compiling = "import compileall, hushfit; compileall.compile_dir(hushfit.__path__[0], quiet=2)"
        Process(["-c", compiling], folder, self.environment).wait()

    def made(self, recipe, *arguments):
        """The folder that a function of inputs.py fills."""
        folder = self.folder / "-".join(map(str, (recipe, *arguments)))
        if folder not in self._made:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            program = [str(Path(__file__).with_name("inputs.py")), recipe, *map(str, arguments)]
            Process(program, folder, self.environment | {"HUSHFIT_HOME": str(folder / "home-me")}).wait()
            self._made.add(folder)
        return folder


class Bench:
    """One pass through a case. In the Python pass, a step with no Python form runs as a command, and has no line."""

    def __init__(self, shared, size, python):
        self.shared, self.size, self.python = shared, size, python
        self.folder = Path(tempfile.mkdtemp(dir=shared.folder))
        self.environment = dict(shared.environment)
        self.lines, self.commands, self.has_python = {}, set(), False
        self._started, self._timed = [], []

    def need(self, recipe, *arguments):
        shutil.copytree(self.shared.made(recipe, *arguments), self.folder, dirs_exist_ok=True)

    def write(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")

    def introduce(self, *parties):
        for party in parties:
            self.write(f"{party}.pem", self.do("key", by=party) + "\n")

    def behind(self, command, by="me"):
        """Starts a command that isn't timed."""
        return self._start(["-m", "hushfit", *shlex.split(command)], by)

    def do(self, command, by="me", status=0):
        """Runs a command that isn't timed, and gives what it printed."""
        return self.behind(command, by).wait(status).printed

    def start(self, command, python=None, *, note="", by="me", until_ready=False):
        """Starts a timed step."""
        words = command.split()
        names = (" ".join(words[:length]) for length in (3, 2, 1))
        known = set(itertools.chain.from_iterable(each.commands for each in CASES.values()))
        name = next(name for name in names if name in known)
        self.commands.add(name)
        self.has_python |= python is not None
        loading = Path(f"{self.folder}-loading-{len(self._started)}")
        loading.touch()
        as_python = self.python and python is not None
        process = self._start(["-c", _PYTHON, python, str(loading)], by) if as_python else self.behind(command, by)
        if as_python or not self.python:
            self._timed.append((f"{name}, {note}" if note else name, process, until_ready, loading))
        return process

    def time(self, command, python=None, **options):
        """Times a step to its end, and gives what it printed."""
        return self.start(command, python, **options).wait().printed

    def serve(self, command, ready, python=None, *, note="", by="me"):
        """Times a server until it says that it is ready, and stops it."""
        note = f"{note}, until ready".removeprefix(", ")
        self.start(command, python, note=note, by=by, until_ready=True).until(ready).stop()

    def _start(self, arguments, by):
        home = {"HUSHFIT_HOME": str(self.folder / f"home-{by}")}
        self._started.append(process := Process(arguments, self.folder, self.environment | home))
        return process

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for process in reversed(self._started):
            process.stop()
        for name, process, until_ready, loading in [] if failure else self._timed:
            usage, spent = process.usage(until_ready), [float(each) for each in loading.read_text().split()]
            seconds, cpu_seconds = sum(spent[::2]), sum(spent[1::2])
            self.lines[name] = usage._replace(
                seconds=usage.seconds - seconds, cpu_seconds=usage.cpu_seconds - cpu_seconds
            )
        shutil.rmtree(self.folder)
