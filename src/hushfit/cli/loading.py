"""Starting a command quickly."""

import contextlib
import copy
import gc
from collections.abc import Iterator, Sequence

import typer
from typer.main import get_command_name
from typer.models import CommandInfo


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """For a command's heavy imports, which make many objects and no garbage. They aren't swept as they load."""
    gc.disable()
    try:
        yield
    finally:
        # This moves them to the oldest generation without a look at any.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


def only_command(app: typer.Typer, words: Sequence[str]) -> typer.Typer:
    """The app with just the command that the first words name, if they name one.

    Typer would build the options of all before it ran any.
    """
    if not words:
        return app
    narrowed = copy.copy(app)
    narrowed.registered_commands = [each for each in app.registered_commands if _name_of(each) == words[0]]
    narrowed.registered_groups = []
    for group in app.registered_groups:
        if group.name == words[0] and group.typer_instance:
            chosen = copy.copy(group)
            chosen.typer_instance = only_command(group.typer_instance, words[1:])
            narrowed.registered_groups.append(chosen)
    return narrowed if narrowed.registered_commands or narrowed.registered_groups else app


def _name_of(command: CommandInfo) -> str:
    return command.name or get_command_name(getattr(command.callback, "__name__", ""))
