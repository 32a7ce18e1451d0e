"""Meeting the other organisation of a two-party job."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from typing import Any

from hushfit.errors import BudgetError, InputError, PolicyError, VerificationError
from hushfit.io import channel as channels
from hushfit.io.address import Address
from hushfit.io.channel import PATIENCE, Channel
from hushfit.io.signing import PublicKey, own_key
from hushfit.io.table import Table
from hushfit.io.terminal import say
from hushfit.ledger import Ledger, Request, fingerprint

_PARTNER = "the partner"
_LONGEST_PATIENCE = 7 * 86400
# An error's own text may depend on the data, so the partner hears only one of these.
_REASONS = {
    (BudgetError, PolicyError): "its limits or its policy don't allow this job. Ask its operator.",
    (VerificationError,): "a message from this side failed a check. Ask its operator.",
    (BaseException,): "it can't go on. Ask its operator.",
}


@contextlib.contextmanager
def partner_channel(
    listen: str | int | None, connect: str | None, peer_key: str | os.PathLike[str], patience: float = PATIENCE
) -> Iterator[tuple[Channel, bool]]:
    """A channel to the holder of the key in the file `peer_key`, and whether this side is first: the listener is."""
    if (listen is None) == (connect is None):
        raise InputError("One side gives --listen [HOST:]PORT, and the other --connect HOST:PORT. Give one of them.")
    if not 0 < patience <= _LONGEST_PATIENCE:
        raise InputError(f"--patience is a number of seconds above 0, and at most {_LONGEST_PATIENCE:,}.")
    key = PublicKey.read(peer_key)
    if key == own_key():
        raise InputError(
            f"{peer_key} is this side's own key. --peer-key takes what the partner's `hushfit key` prints."
        )
    if connect is None:
        with channels.listening(Address.to_listen_on(str(listen)), [key], _PARTNER, patience) as arrivals:
            channel = next(arrivals)
    else:
        channel = channels.connect(Address.parse(connect), key, _PARTNER, patience)
    with channel:
        try:
            yield channel, connect is None
        except BaseException as error:
            channel.refuse(next(reason for kinds, reason in _REASONS.items() if isinstance(error, kinds)))
            raise


def record_meeting(
    table: Table, channel: Channel, action: str, budget: str | None, distinct: bool, **details: str
) -> None:
    logged = {"partner": channel.key and channel.key.fingerprint, **details}
    record_disclosure(table, action, f"partner-{secrets.token_hex(5)}", logged, budget, distinct)


def record_disclosure(
    table: Table, action: str, run_id: str, logged: dict[str, Any], budget: str | None, distinct: bool
) -> None:
    """Logs, as a look, that someone else learns something exact of these people."""
    sketched = fingerprint(table, None)
    with Ledger.open() as ledger:
        unit = ledger.unit_for_look(sketched, budget, distinct)
        look = ledger.record_look(Request(1, None, unit, budget, sketched, action, run_id, logged, distinct))
    for notice in look.notices:
        say(notice)
