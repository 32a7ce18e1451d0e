"""The command that writes a task for devices."""

from pathlib import Path
from typing import Annotated

import typer

from hushfit.cli import console
from hushfit.cli.parameters import JsonOption, option
from hushfit.option_names import shell_word
from hushfit.options import DeviceTaskOptions, Target
from hushfit.system.terminal import say


def init(
    schema: Annotated[Path, typer.Argument(metavar="SCHEMA", help="Each column's bounds, bins, categories or words.")],
    *,
    target: Target,
    out: Annotated[Path, option("--out", "FILE", "A new file for the task.")],
    aggregator: Annotated[
        list[Path] | None, option("--aggregator", "FILE", "A card from `device keys`. Give two, the leader's first.")
    ] = None,
    options: DeviceTaskOptions,
    as_json: JsonOption = False,
) -> None:
    """Write the public task that phones, aggregators and the trainer follow, and show its consent text."""
    from hushfit import device
    from hushfit.device.client.wording import consent_text

    task = device.init(schema, target, aggregators=aggregator or (), out=out, **options)
    consent = consent_text(task)
    if as_json:
        console.print_json(
            {"task": str(out), "digest": task.digest.hex(), "rounds": len(task.rounds), "consent": consent}
        )
        return
    console.out(
        "\n\n".join([consent["title"], *(f"{each['heading']}\n{each['text']}" for each in consent["sections"])])
    )
    path = shell_word(str(out))
    say(f"\nWrote {path}, with the digest {task.digest.hex()}. People will be asked to agree to the text above.")
    for each in task.aggregators:
        say(f"Confirm with {each.name} that their card's fingerprint is {each.fingerprint}.")
    say(f"Send them the file. Each then runs `hushfit device aggregate {path} --budget NAME`.")


COMMANDS = (init,)
