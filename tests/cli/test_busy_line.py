"""A command that works in silence says so on a terminal, and leaves no trace."""

import contextlib
import os
import pty
import subprocess
import sys
import time

import pytest

from hushfit.cli.busy_line import BusyLine

PROGRAM = """
import sys, time
from hushfit.cli import busy_line
busy_line._SILENCE, busy_line._TICK, busy_line._LEAST_CPU = 0, 0.01, -1
with busy_line.showing_when_busy():
    time.sleep(0.2)
    sys.stdout.buffer.write(b"1\\n")
    sys.stdout.flush()
    print("ε", file=sys.stderr)
    time.sleep(0.05)
"""


def drawn(act):
    reader, writer = os.pipe()
    act(BusyLine(writer), time.monotonic() + 5)
    os.close(writer)
    with os.fdopen(reader, "rb") as screen:
        return screen.read()


def test_it_shows_while_busy_and_goes_when_idle():
    def act(line, later):
        line.tick(later, is_busy=True)
        line.tick(later, is_busy=False)
        line.tick(later + 1, is_busy=True)

    _, shown, _, blanks, _ = drawn(act).split(b"\r")
    assert shown.startswith(b"Working... ") and blanks == b" " * len(shown)


def test_it_leaves_an_unfinished_line_alone():
    def act(line, later):
        with line.writing(b"Fingerprint: "):
            pass
        line.tick(later, is_busy=True)

    assert drawn(act) == b""


@pytest.mark.parametrize("piped", [False, True])
def test_the_screen_ends_with_the_output_alone(piped):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-X", "utf8", "-c", PROGRAM]
    subprocess.run(command, stdout=subprocess.PIPE if piped else terminal, stderr=terminal, check=True)
    os.close(terminal)
    written = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(screen, 1 << 16):
            written += chunk
    os.close(screen)
    assert (b"Working" in written) != piped
    lines = []
    for line in written.decode().split("\n"):
        seen = ""
        for piece in line.split("\r"):
            seen = piece + seen[len(piece) :]
        lines.append(seen.rstrip())
    assert lines == ["1", "ε", ""][piped:]
