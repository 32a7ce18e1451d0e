"""The folder in which a service writes how each of its runs ended."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hushfit.errors import InputError
from hushfit.federated.site_runs import RunRecord
from hushfit.runs.folder import Destination
from hushfit.runs.log import now
from hushfit.system.paths import expanded

MOST_BYTES = 1 << 30
_LEAST_BYTES = 1 << 20  # A run also leaves a filter, a key and entries in the ledger.
OUTCOME = "job.json"
OWN_QUALITY = "own-quality.json"
_QUALITY_BYTES = 4096


def quality_file(figures: Mapping[str, Any] | None) -> dict[str, bytes]:
    """A model's exact quality as a file. Its size is always the same, so a disk that fills up tells nothing of it."""
    text = json.dumps(figures, indent=2)
    if figures is None or len(text) >= _QUALITY_BYTES:
        text = json.dumps({"format": 1, "metrics": None}, indent=2)
    return {OWN_QUALITY: f"{text.ljust(_QUALITY_BYTES - 1)}\n".encode()}


class Outcomes:
    """A folder for each run, under the run's ID. Its form is fixed, so a coordinator chooses no path."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = expanded(path).absolute()
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Can't make the folder {self.path}: {error.strerror}. Choose another --out.") from None

    def has(self, run: str) -> bool:
        return (self.path / run / OUTCOME).exists()

    def is_full(self) -> bool:
        """The coordinator can learn this, so the exact figures have no part in it."""
        folders = (outcome.parent for outcome in self.path.glob(f"*/{OUTCOME}"))
        counted = ({*folder.rglob("*")} - {folder / OWN_QUALITY} for folder in folders)
        sizes = (sum(file.lstat().st_size for file in files) for files in counted)
        return sum(max(size, _LEAST_BYTES) for size in sizes) >= MOST_BYTES

    def check_room(self, run: str) -> None:
        """Raises `InputError` unless a new run's result could be written, so that none is paid for in vain."""
        if self.is_full():
            raise InputError(f"{self.path} holds 1 GiB or 1,024 results. Move some away, and jobs are taken again.")
        with Destination(self.path / run):
            pass

    def write(self, record: RunRecord, outcome: str, files: Mapping[str, bytes]) -> Path:
        terms = record.tab.terms
        job = terms.job
        about = job.model_dump(include={"kind", "purpose", "target"}) | {"job": job.digest.hex()} if job else {}
        said = {"format": 1, "run": record.run, **about, "epsilon": terms.epsilon, "delta": terms.delta}
        text = json.dumps(said | {"outcome": outcome, "ended": now()}, indent=2)
        with Destination(self.path / record.run) as destination:
            return destination.publish_files({**files, OUTCOME: f"{text}\n".encode()}, paid=True)
