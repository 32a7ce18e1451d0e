"""A Python process whose standard error is a terminal, and what it used."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import NamedTuple

PATIENCE = 900


class Failed(Exception):
    pass


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    gb: float
    silent_seconds: float


class Process:
    def __init__(self, arguments, folder, environment):
        self.arguments, self.said, self.status = arguments, b"", None
        self._output = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        screen, terminal = pty.openpty()
        self._start = self._last_said = time.perf_counter()
        self._silent = 0.0
        self._ready = None
        self._process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=terminal,
            start_new_session=True,
        )
        os.close(terminal)
        threading.Thread(target=self._listen, args=[screen], daemon=True).start()
        self._reaper = threading.Thread(target=self._reap, daemon=True)
        self._reaper.start()

    def _listen(self, screen):
        with contextlib.suppress(OSError):  # That is how a terminal ends.
            while chunk := os.read(screen, 1 << 16):
                now = time.perf_counter()
                self._silent, self._last_said = max(self._silent, now - self._last_said), now
                self.said += chunk
        os.close(screen)

    def _reap(self):
        _, status, self._usage = os.wait4(self._process.pid, 0)
        self._end = time.perf_counter()
        self.status = self._process.returncode = os.waitstatus_to_exitcode(status)

    @property
    def printed(self):
        return os.pread(self._output.fileno(), 1 << 16, 0).decode().strip()

    def until(self, words):
        while words.encode() not in self.said:
            if self.status is not None or time.perf_counter() - self._start > PATIENCE:
                raise self._failure(f"never said {words!r}")
            time.sleep(0.01)
        self._ready = time.perf_counter(), self._silent
        return self

    def wait(self, status=0):
        self._reaper.join(PATIENCE)
        if self.status != status:
            raise self._failure(f"ended with {self.status}")
        return self

    def stop(self):
        for how in (signal.SIGINT, signal.SIGKILL):
            if self.status is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._process.pid, how)
                self._reaper.join(20)

    def usage(self, until_ready=False):
        end, silent = self._ready if until_ready else (self._end, max(self._silent, self._end - self._last_said))
        used = self._usage
        return Usage(end - self._start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e9, silent)

    def _failure(self, what):
        return Failed(f"{' '.join(self.arguments)[-300:]} {what}:\n{self.said[-1200:].decode(errors='replace')}")
