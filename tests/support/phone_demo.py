"""`make phone`'s demo as a process."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples" / "phone" / "demo.py"
RESTED = {"sleep": "8.5", "work": "day off", "exercise": "yes", "note": "A walk."}
WORN_OUT = {"sleep": "4", "work": "night shift", "exercise": "no", "note": "A headache. Ring 415-555-0142."}


def line_with(demo, words):
    for line in demo.stdout:
        if words in line:
            return line
    raise AssertionError(f"The demo ended before it said {words!r}.")


@contextlib.contextmanager
def running_demo(*options, **keywords):
    """Yields the process and its link, and ends it as Ctrl-C does."""
    with subprocess.Popen([sys.executable, DEMO, *options], stdout=subprocess.PIPE, text=True, **keywords) as demo:
        try:
            yield demo, line_with(demo, "Open ").split()[1]
        finally:
            demo.send_signal(signal.SIGINT)
            demo.wait()
