"""A line that shows that a command is still at work, wherever it has nothing else to show on a terminal."""

import contextlib
import io
import os
import stat
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from hushfit.system.posix import IS_POSIX

_SILENCE = 2.0  # seconds
_TICK = 0.5
_LEAST_CPU = 0.05  # of a core. With less, the command is waiting for a person, a partner or a request.


class BusyLine:
    """Draws itself on a terminal's empty last line, and makes way for all that is written through `writing`."""

    def __init__(self, terminal: int) -> None:
        self._terminal = terminal
        self._lock = threading.RLock()  # A signal's handler may print too.
        self._width = 0
        self._is_free = True
        self._since = time.monotonic()

    @contextlib.contextmanager
    def writing(self, content: bytes) -> Iterator[None]:
        with self._lock:
            self._draw("")
            self._is_free = content.endswith(b"\n") if content else self._is_free
            yield
            self._since = time.monotonic()

    def tick(self, now: float, is_busy: bool) -> None:
        with self._lock:
            if not is_busy:
                self._since = now
            is_due = is_busy and self._is_free and now - self._since >= _SILENCE
            self._draw(f"Working... {now - self._since:.0f} s" if is_due else "")

    def _draw(self, text: str) -> None:
        if (text or self._width) and _is_in_front(self._terminal):
            with contextlib.suppress(OSError):
                os.write(self._terminal, f"\r{text:{self._width}}\r".encode())
        self._width = len(text)


class _Output(io.FileIO):
    def __init__(self, descriptor: int, line: BusyLine) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._line = line

    def write(self, content: Any) -> int:
        with self._line.writing(bytes(content[-1:])):
            return super().write(content)


@contextlib.contextmanager
def showing_when_busy() -> Iterator[None]:
    """For the whole of a command. It does nothing where a pager, or the like, may be writing to the terminal."""
    if not (IS_POSIX and os.isatty(2) and sys.stdout and not stat.S_ISFIFO(os.fstat(1).st_mode)):
        yield
        return
    line = BusyLine(2)
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)).isatty():
            buffer = io.BufferedWriter(_Output(stream.fileno(), line))
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True))
    ended = threading.Event()

    def watch() -> None:
        used = time.process_time()
        while not ended.wait(_TICK):
            before, used = used, time.process_time()
            line.tick(time.monotonic(), is_busy=used - before > _LEAST_CPU * _TICK)
        line.tick(time.monotonic(), is_busy=False)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join(_TICK)


def _is_in_front(terminal: int) -> bool:
    """A job in the background would write over its shell's prompt."""
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:  # The terminal is no shell's of ours.
        return True
