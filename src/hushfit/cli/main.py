"""The `hushfit` command."""

import atexit
import gc
import sys
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperGroup, TyperOption

import hushfit
from hushfit.cli import failures
from hushfit.cli.busy_line import showing_when_busy
from hushfit.cli.console import out
from hushfit.cli.governance import (
    advise,
    audit,
    budget,
    budget_team,
    calculate,
    erase,
    inventory,
    key,
    report,
    revoke,
    seal,
    verify,
)
from hushfit.cli.loading import only_command
from hushfit.cli.parameters import App
from hushfit.cli.partners import attest, device, enclave, encrypted, federate, psi, vertical
from hushfit.cli.redaction import mask, redact
from hushfit.cli.redaction.filter import filter_text, index
from hushfit.cli.tables import (
    api_key,
    curve,
    evaluate,
    explain,
    export,
    fake,
    inspect,
    predict,
    serve,
    stats,
    thresholds,
    train,
)
from hushfit.option_names import running_a_command
from hushfit.system.terminal import prepare_streams

# The commands in `hushfit --help`, by what they are for.
SECTIONS = {
    "The main job": ("train", "predict", "budget"),
    "Before training": ("advise", "inspect", "curve", "calculate", "stats"),
    "Evidence": ("audit", "report", "verify", "key", "seal", "unseal"),
    "After training": ("evaluate", "thresholds", "explain", "fake", "export", "serve", "api-key"),
    "Life cycle": ("recipient", "revoke", "erase", "inventory"),
    "Personal details": ("redact", "mask", "index", "filter"),
    "With other organisations": ("federate", "psi", "vertical", "encrypted", "enclave", "attest"),
    "On people's own phones": ("device",),
}


class _Commands(TyperGroup):
    def main(self, *arguments: Any, **settings: Any) -> Any:
        with running_a_command():
            return super().main(*arguments, **settings)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(ctx, args)
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), self.commands[name].get_short_help_str(200)) for name in names])


def _refuse_repeats(context: Any, arguments: list[str]) -> None:
    """Refuse several values for an option of one, here or in a subcommand. Click would keep the last."""
    command = context.command
    _, rest, given = command.make_parser(context).parse_args(list(arguments))
    for option, times in Counter(given).items():
        if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag or option.count):
            context.fail(f"{option.opts[0]} takes one value, but was given {times} times. Keep the one that you mean.")
    if isinstance(command, TyperGroup) and rest and (inner := command.get_command(context, rest[0])):
        _refuse_repeats(inner.context_class(inner, context, rest[0], **inner.context_settings), rest[1:])


# Typer's own tracebacks would print local variables, and those hold rows of the table.
app = App(
    cls=_Commands,
    help="Machine learning on sensitive data: a private model, an enforced budget and a report.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    add_completion=False,
)
for command in (
    advise.advise,
    inspect.inspect,
    curve.curve,
    failures.telling_of_run(train.train),
    predict.predict,
    failures.keeping_answer(evaluate.evaluate),
    explain.explain,
    fake.fake,
    thresholds.thresholds,
    export.export,
    audit.audit,
    report.report,
    verify.verify,
    revoke.revoke,
    revoke.recipient,
    failures.keeping_answer(stats.stats),
    redact.redact,
    serve.serve,
    calculate.calculate,
    erase.erase,
    mask.mask,
    psi.psi,
    seal.seal,
    seal.unseal,
    key.key,
):
    app.command()(command)
app.command()(index)
app.command("filter")(filter_text)
app.add_typer(api_key.app, name="api-key")
app.add_typer(attest.app, name="attest")
budget.app.add_typer(budget_team.app)
app.add_typer(budget.app, name="budget")
app.add_typer(device.app, name="device")
app.add_typer(enclave.app, name="enclave")
app.add_typer(encrypted.app, name="encrypted")
app.add_typer(federate.app, name="federate")
app.add_typer(inventory.app, name="inventory")
app.add_typer(vertical.app, name="vertical")


def _show_version(asked: bool) -> None:
    if asked:
        out(f"hushfit {hushfit.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    # Imports make many objects and no garbage. Sweeping them, as they load and at exit, slows a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    prepare_streams()
    try:
        try:
            with showing_when_busy():
                # A glob is one table, and reaches the reader whole.
                only_command(app, sys.argv[1:])(prog_name="hushfit", windows_expand_args=False)
        except SystemExit as end:
            if not end.code:
                print(end="", flush=True)
            raise
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in Polars isn't an Exception.
        sys.exit(failures.explain(error))
    finally:
        failures.drop_unwritable_output()
