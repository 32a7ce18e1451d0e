"""The commands of an aggregator's operator, and the maker's tokens for enrolling with it."""

from pathlib import Path
from typing import Annotated

import typer

from hushfit.cli import console
from hushfit.cli.parameters import DryRunOption, option
from hushfit.system.extras import require

_Task = Annotated[Path, typer.Argument(metavar="TASK", help="The file that `device init` wrote.")]


def keys(
    name: Annotated[str, option("--name", "NAME", "Your organisation, as the consent screen will call it.")],
    url: Annotated[str, option("--url", "URL", "Where devices will reach you, such as https://stats.example.org.")],
    out: Annotated[Path | None, option("--out", "FILE", "A new file for the card. Default: standard output.")] = None,
) -> None:
    """Make an aggregator's keys, and print the public card that a task pins."""
    from hushfit.device.aggregator.keys import card_text, own_card
    from hushfit.system.files import create_file

    text = card_text(card := own_card(name, url))
    if out is None:
        console.out(text)
    else:
        create_file(out, f"{text}\n".encode())
    console.say(f"Send this card to the app's maker. It holds no secret. Fingerprint: {card.fingerprint}")


def tokens(
    task: _Task,
    count: Annotated[int, option("--count", "N", "How many. Default: 1.")] = 1,
    link: Annotated[str | None, option("--link", "URL", "The app's address, to make each token a link to it.")] = None,
    out: Annotated[Path | None, option("--out", "FILE", "A new file for them. Default: standard output.")] = None,
) -> None:
    """Make tokens, one a line. Each lets one device enrol, so give each person only one."""
    from hushfit.device.task import Task
    from hushfit.device.tokens import issue, link_prefix
    from hushfit.system.files import create_file

    prefix = "" if link is None else link_prefix(link)
    made = (prefix + token for token in issue(Task.read(task), count))
    if out is None:
        for token in made:
            print(token)
    else:
        create_file(out, (f"{token}\n".encode() for token in made))
        console.say(f"Wrote {out}. Whoever uses a token first has it, so keep them secret.")


def aggregate(
    task: _Task,
    budget: Annotated[str, option("--budget", "NAME", "The budget of the app's users in your own ledger.")],
    dry_run: DryRunOption = False,
    host: Annotated[str, option("--host", "HOST", "Default: 127.0.0.1. Beyond loopback it needs TLS.")] = "127.0.0.1",
    port: Annotated[int | None, option("--port", "N", "Default: that of your URL in the task, or 8000.")] = None,
    tls_cert: Annotated[Path | None, option("--tls-cert", "FILE", "The certificate chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, option("--tls-key", "FILE", "Its private key, as PEM.")] = None,
    behind_tls_proxy: Annotated[bool, option("--behind-tls-proxy", None, "A proxy in front provides TLS.")] = False,
    ca_cert: Annotated[Path | None, option("--ca-cert", "FILE", "Trust this issuer for the helper's TLS.")] = None,
) -> None:
    """Serve as one of a task's two aggregators. The first start charges its ε to your ledger."""
    require("An aggregator", "httpx", "uvicorn", extra="device")

    from hushfit.device.aggregator import server

    server.aggregate(
        task,
        budget=budget,
        dry_run=dry_run,
        host=host,
        port=port,
        tls_cert=tls_cert,
        tls_key=tls_key,
        behind_tls_proxy=behind_tls_proxy,
        ca_cert=ca_cert,
    )


COMMANDS = (keys, tokens, aggregate)
