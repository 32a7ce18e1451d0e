"""`aggregate`: one operator's whole job, from reading the task's terms to serving it."""

import contextlib
import functools
from pathlib import Path
from urllib.parse import urlsplit

from hushfit.device import calls
from hushfit.device.aggregator.account import Account
from hushfit.device.aggregator.keys import Identity
from hushfit.device.aggregator.rounds import Rounds
from hushfit.device.aggregator.routes import Routes
from hushfit.device.aggregator.service import Service
from hushfit.device.aggregator.store import Store
from hushfit.device.messages import HELPER, LEADER
from hushfit.device.task import Aggregator, Task
from hushfit.net.http_connection import Limits
from hushfit.net.listening import Listening
from hushfit.options import Place
from hushfit.system.home import writing_in_home
from hushfit.system.signing import PublicKey
from hushfit.system.terminal import aligned, say

_PORT = 8000
_LIMITS = Limits(connections=4096, stall_seconds=30)


def aggregate(
    task: Task | Place,
    *,
    budget: str,
    dry_run: bool = False,
    host: str = "127.0.0.1",
    port: int | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    behind_tls_proxy: bool = False,
    ca_cert: Path | None = None,
) -> None:
    """Serves as one of the task's aggregators until interrupted. The first start charges the task's ε to `budget`."""
    task = Task.read(task)
    identity = Identity.of(task)
    if port is None:
        port = urlsplit(task.aggregators[identity.role].url).port or _PORT
    listening = Listening(host, port, tls_cert, tls_key, behind_tls_proxy)
    listening.require_tls("Anyone on the network would see which devices upload, and browsers would refuse to.")
    say("\n".join(terms(task, identity.role)))
    account = Account(task, identity.role, budget)
    say(account.quote())
    with contextlib.ExitStack() as stack:
        helper = calls.Link(task, HELPER, calls.LEADER, identity.signing_key, ca_cert)
        stack.callback(helper.close)
        # All that can be wrong with the options shows before the charge.
        listening.server(_nothing, _LIMITS)
        if dry_run:
            say("This was a dry run, so nothing was charged.")
            return
        store = stack.enter_context(contextlib.closing(Store(store_path(task))))
        listener = stack.enter_context(listening.listen())
        routes = Routes(Service(Rounds(task, identity, store, account), helper if identity.role == LEADER else None))
        server = listening.server(routes, _LIMITS, lifespan="on", interface="asgi3", timeout_graceful_shutdown=5)
        routes.stop = functools.partial(setattr, server, "should_exit", True)
        say(f"Aggregating at {listening.url(listener)}. Ctrl-C stops it, and the same command goes on from there.")
        server.run([listener])
    if routes.failure:
        raise routes.failure


def store_path(task: Task) -> Path:
    with writing_in_home("aggregator") as folder:
        return folder / f"{task.digest.hex()[:32]}.db"


def terms(task: Task, role: int) -> list[str]:
    """What an operator agrees to, as lines of text."""
    own, other = task.aggregators[role], task.aggregators[1 - role]
    noise = "each device adds its own" if task.noise == "local" else "each aggregator adds all that ε calls for"
    return aligned(
        [
            ("Task", f"{task.title['en']}, by {task.maker}"),
            ("Purpose", task.purpose["en"]),
            ("Digest", task.digest.hex()),
            ("Guarantee", f"ε = {task.epsilon:g} and δ = {task.delta:g} for each device, in {len(task.rounds)} rounds"),
            ("Noise", noise),
            ("You", f"{own.name}, the {'leader' if role == LEADER else 'helper'}, {_card(own)}"),
            ("The other", f"{other.name}, {_card(other)}"),
            ("Receipts", f"a run names yours by the key {own.signing_key[:16]}"),
            ("Trainer", f"the key {PublicKey(task.trainer_key).fingerprint}"),
        ]
    )


def _card(aggregator: Aggregator) -> str:
    return f"at {aggregator.url}, with the fingerprint {aggregator.fingerprint}"


async def _nothing(scope: object, receive: object, send: object) -> None:
    """An app for a server that is only configured, to check its certificate."""
