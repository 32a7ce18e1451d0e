"""The options of every command that works with a partner."""

from pathlib import Path
from typing import Annotated

from hushfit.cli.options import option

ListenOption = Annotated[
    str | None, option("--listen", "[HOST:]PORT", "Wait for the partner here. A port alone means this machine only.")
]
ConnectOption = Annotated[str | None, option("--connect", "HOST:PORT", "Where the partner listens.")]
PeerKeyOption = Annotated[Path, option("--peer-key", "FILE", "What the partner's `hushfit key` prints.")]
PatienceOption = Annotated[float, option("--patience", "SECONDS", "How long to wait for a silent partner.")]
