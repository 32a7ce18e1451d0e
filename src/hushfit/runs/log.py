"""What a job tells its user while it runs, and keeps for `run.log`."""

import contextlib
import datetime
import itertools
from collections.abc import Callable, Iterator

from hushfit.system.terminal import plain, say


def now() -> str:
    return f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H:%M:%SZ}"


class RunLog:
    """A job's messages and progress bars, shown on standard error and kept for `run.log`.

    Nothing given to `note` or `progress` may hold a cell's value or an exact statistic. `on_progress` hears of each
    step too: the bar's description, the steps done, and their total if that is known.
    """

    def __init__(self, show_progress: bool = True, silent: bool = False) -> None:
        self._show_progress = show_progress and not silent
        self._silent = silent
        self._lines: list[str] = []
        self.on_progress: Callable[[str, int, int | None], None] = lambda stage, done, total: None

    def note(self, text: str) -> None:
        self._record(text)
        if not self._silent:
            say(text)

    @contextlib.contextmanager
    def progress(self, description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
        """A bar on standard error. Call what it yields once a step, with the total if that wasn't known."""
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        self._record(description)
        console = Console(stderr=True)
        live = self._show_progress and (console.is_terminal or console.is_jupyter)
        if self._show_progress and not live:
            say(f"{description}...")
        columns = (TextColumn(description, markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
        with Progress(*columns, console=console, transient=True, disable=not live, redirect_stdout=False) as bar:
            task = bar.add_task("", total=total)
            steps = itertools.count(1)

            def advance(total: int | None = total) -> None:
                bar.update(task, advance=1, total=total)
                self.on_progress(description, next(steps), total)

            self.on_progress(description, 0, total)
            yield advance

    def text(self) -> str:
        """The log, with contact and identity numbers masked in case a path or a column's name holds one."""
        from hushfit.redact.redactor import redact

        log = "".join(f"{line}\n" for line in self._lines)
        return redact(log, names=False, labels=("EMAIL", "PHONE", "RESIDENT_ID", "CARD", "IBAN", "SSN")).text

    def _record(self, text: str) -> None:
        self._lines.append(f"{now()} {plain(text)}")
