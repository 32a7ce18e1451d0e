"""The `hushfit` command."""

import sys

import typer

from hushfit.cli.console import say
from hushfit.errors import HushfitError

# Typer's own tracebacks would print local variables, and those hold rows of the table.
app = typer.Typer(
    help="Machine learning on sensitive data: a private model, an enforced budget and a report.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    add_completion=False,
)


def main() -> None:
    try:
        app()
    except HushfitError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_status)
