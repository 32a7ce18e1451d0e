"""`hushfit device serve`."""

from pathlib import Path
from typing import Annotated, TypedDict

import typer

from hushfit.cli.parameters import option
from hushfit.errors import InputError
from hushfit.system.extras import require
from hushfit.system.files import check_new_file
from hushfit.system.option_groups import Option
from hushfit.system.terminal import say


class _ServerOptions(TypedDict, total=False):
    host: Annotated[str, Option("HOST", "Default: 127.0.0.1. Beyond loopback it needs TLS.")]
    port: Annotated[int, Option("N", "Default: 8000. 0 picks a free one.")]
    tls_cert: Annotated[Path, Option("FILE", "The certificate chain, as PEM.")]
    tls_key: Annotated[Path, Option("FILE", "Its private key, as PEM.")]
    behind_tls_proxy: Annotated[bool, Option(None, "A proxy in front provides TLS.", False)]


def serve(
    task_file: Annotated[Path, typer.Argument(metavar="TASK", help="The file that `device init` wrote.")],
    out: Annotated[Path | None, option("--out", "DIR", "Write the app there for any web host instead.")] = None,
    runtime: Annotated[
        Path | None, option("--runtime", "DIR", "A folder with Pyodide and NumPy. Default: download them once.")
    ] = None,
    poll_seconds: Annotated[float, option("--poll-seconds", "N", "How often an open app looks for a round.")] = 30,
    *,
    options: _ServerOptions,
) -> None:
    """Serve a task's web app to phones, or write it as static files."""
    from hushfit.device.app.bundle import build_bundle
    from hushfit.device.app.site import build_site, check_servable
    from hushfit.device.task import Task

    if not out:
        require("Serving the app", "uvicorn", extra="device")
    task = Task.read(task_file)
    check_servable(task, poll_seconds)
    if out:
        if any(value is not None and value is not False for value in options.values()):
            raise InputError("--out writes files and serves nothing. Leave out --host, --port and the TLS options.")
        check_new_file(out)
        build_site(task, build_bundle(runtime), poll_seconds).write(out)
        say(f"Wrote the app to {out}. Serve it by HTTPS, from an origin that holds nothing else.")
        return

    from hushfit.device.app.server import site_server
    from hushfit.net.listening import Listening

    listening = Listening(**options)
    listening.require_tls("Phones run the app only from an https:// address.")
    with listening.listen() as listener:
        server = site_server(build_site(task, build_bundle(runtime), poll_seconds), listening)
        say(f"Serving the app at {listening.url(listener)}/ (add #token=TOKEN for each person). Ctrl-C stops it.")
        server.run([listener])


COMMANDS = (serve,)
