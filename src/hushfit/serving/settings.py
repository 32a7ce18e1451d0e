"""What the operator chooses."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hushfit.errors import InputError
from hushfit.net.listening import Listening
from hushfit.options import BudgetOptions, ConsentOptions, Place, ReadingOptions, UnitOptions
from hushfit.system.option_groups import fields_of, members_of

_TableFields: Any = fields_of(BudgetOptions, UnitOptions, ConsentOptions, ReadingOptions)
_FOR_CHAT = (
    "chat_key_env",
    "index",
    "no_names",
    "no_reply_names",
    "chat_pass",
    "chat_labels",
    "chat_allow",
    "chat_rules",
    "restore_from",
    "restore_in_tool",
)


@dataclass(frozen=True, kw_only=True)
class Settings(_TableFields):
    """The options of `hushfit serve`. See docs/guides/serving.md."""

    run: Path | None = None
    identity: Place | None = None
    mapping: Place | None = None
    detail: str = "coarse"
    threshold: float | None = None
    encrypted: bool = False

    host: str = "127.0.0.1"
    port: int = 8000
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_tls_proxy: bool = False

    rate_limit: int = 6000
    max_rows: int = 1000
    max_body_bytes: int = 1 << 20
    log_days: float = 30

    data: Place | None = field(default=None, repr=False)  # A URL may hold a password.
    stats_epsilon: float = 0.5
    delta: float | None = None
    schema: Path | None = None

    chat_upstream: str | None = None
    chat_key_env: str | None = None
    index: Path | None = None
    no_names: bool = False
    no_reply_names: bool = False
    chat_pass: list[str] | None = None
    chat_labels: list[str] | None = None
    chat_allow: list[str] | None = None
    chat_rules: Path | None = None
    restore_from: list[str] | None = None
    restore_in_tool: list[str] | None = None

    def listening(self) -> Listening:
        return Listening(self.host, self.port, self.tls_cert, self.tls_key, self.behind_tls_proxy)

    def __post_init__(self) -> None:
        if not self.scopes:
            raise InputError("There is nothing to serve. Give a RUN, --data FILE or --chat-upstream URL.")
        if self.detail not in ("label", "coarse", "exact"):
            raise InputError("--detail is label, coarse or exact.")
        if self.encrypted and (self.run is None or self.detail != "exact"):
            raise InputError(
                "--encrypted needs a RUN and --detail exact. The server can't coarsen scores that it can't see, "
                "and a caller can work out the weights from them."
            )
        if self.threshold is not None and (self.run is None or self.encrypted):
            raise InputError(
                "--threshold needs a RUN, and can't go with --encrypted, whose scores the server can't see."
            )
        if self.mapping is not None and (self.run is None or self.encrypted):
            raise InputError("--mapping needs a RUN, and can't go with --encrypted, whose rows the server can't see.")
        if min(self.rate_limit, self.max_rows, self.max_body_bytes) < 1:
            raise InputError("--rate-limit, --max-rows and --max-body-bytes must each be at least 1.")
        if not 0 <= self.log_days < math.inf:
            raise InputError("--log-days is a number of days, or 0 to keep no log.")
        self.listening()
        if self.data is None and (self.budget or self.unit or self.delta or self.schema or self.distinct):
            raise InputError("--budget, --unit, --delta, --schema and --distinct are for statistics. Add --data FILE.")
        if self.data is None and any(getattr(self, name) is not None for name in members_of(ReadingOptions)):
            raise InputError(
                "--table, --query, --encoding, --separator, --header-line and --sheet are for statistics. "
                "Add --data FILE."
            )
        if self.chat_upstream is None and (given := [name for name in _FOR_CHAT if getattr(self, name)]):
            raise InputError(f"--{given[0].replace('_', '-')} is for chat. Add --chat-upstream URL.")

    @property
    def scopes(self) -> list[str]:
        served = {"predict": self.run, "stats": self.data, "chat": self.chat_upstream}
        return [scope for scope, source in served.items() if source is not None]
