"""The commands that train a model on devices, real or simulated."""

from pathlib import Path
from typing import Annotated

import typer

from hushfit.cli.parameters import DataArgument, JsonOption, NoAuditOption, RunOutOption
from hushfit.cli.tables.train import show_run
from hushfit.options import DeviceRoundOptions, DeviceSimulationOptions, Target
from hushfit.system.extras import require


def train(
    task: Annotated[Path, typer.Argument(metavar="TASK", help="The task that `device init` wrote.")],
    *,
    out: RunOutOption,
    options: DeviceRoundOptions,
    as_json: JsonOption = False,
) -> None:
    """Train the task's model on people's phones. If it is stopped, the same command goes on."""
    require("Training on devices", "httpx", extra="device")
    from hushfit import device

    show_run(device.train(task, out=out, **options), as_json)


def simulate(
    data: DataArgument,
    target: Target,
    *,
    out: RunOutOption,
    options: DeviceSimulationOptions,
    no_audit: NoAuditOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train as phones would, on this machine, with each of a table's people as a device."""
    from hushfit import device

    show_run(device.simulate(data, target, out=out, audit=not no_audit, **options), as_json)


COMMANDS = (train, simulate)
