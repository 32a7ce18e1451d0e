"""The command that writes a task for devices."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
