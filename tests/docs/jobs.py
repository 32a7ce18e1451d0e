"""A shell command that is running."""

import contextlib
import os
import signal
import subprocess
import threading
import time

PATIENCE = 400
SKIPPED = 77  # The exit status of a page that lacks a program.


class Job:
    def __init__(self, command, folder, environment, typed=""):
        self.command, self._lines = command, ([], [])
        self._process = subprocess.Popen(
            ["bash", "-aeu", "-o", "pipefail", "-c", command],
            cwd=folder,
            env=environment,
            start_new_session=True,
            encoding="utf-8",
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
        with contextlib.suppress(BrokenPipeError), self._process.stdin as keyboard:
            keyboard.write(typed)
        pipes = zip((self._process.stdout, self._process.stderr), self._lines, strict=True)
        self._readers = [threading.Thread(target=self._read, args=pair, daemon=True) for pair in pipes]
        for reader in self._readers:
            reader.start()

    @staticmethod
    def _read(pipe, lines):
        with pipe:
            for line in pipe:
                lines.append(line)
                if len(lines) <= 30:
                    print("   ", line, end="", flush=True)

    @property
    def printed(self):
        return "".join(self._lines[0])

    @property
    def said(self):
        return "".join(self._lines[1])

    @property
    def status(self):
        """None while it runs."""
        return None if any(reader.is_alive() for reader in self._readers) else self._process.wait()

    def wait_until(self, condition, beside=()):
        """Gives up at once if a job `beside` it fails, since this one may be waiting for that one."""
        due = time.monotonic() + PATIENCE
        while not condition():
            for other in beside:
                assert other is self or not other.status, other.report()
            assert time.monotonic() < due, self.report()
            time.sleep(0.01)

    def report(self):
        return f"{self.command}\nhas status {self.status}, and said:\n{self.said[-3000:]}"

    def stop(self):
        """The fork server turns the shim's death into Ctrl-C."""
        if self.status is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGTERM)
            self.wait_until(lambda: self.status is not None)
