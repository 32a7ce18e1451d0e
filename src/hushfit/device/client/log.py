"""The log that a device's owner reads: consent, predictions and uploads. It holds no value of any record."""

import csv
import datetime
import io
import itertools
from typing import Any

from hushfit.device.client.host import Storage, load, named, save
from hushfit.device.client.wording import log_line
from hushfit.io.formulas import without_formula

PREFIX = "log-"
_PAGE = 100  # Entries in one file, so that adding one costs the same however long the log is.
MOST_ENTRIES = 50_000
_COLUMNS = ("time", "kind", "text", "task", "round", "record", "prediction", "probability", "model", "reason")


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def append(storage: Storage, kind: str, **facts: Any) -> None:
    """Adds an entry. A row of refusals has each only once, since a device asks again and again."""
    pages = named(storage, PREFIX)
    number = int(pages[-1].removeprefix(PREFIX)) if pages else 0
    page = _page(storage, pages[-1]) if pages else []
    entry = {"time": now(), "kind": kind, **facts}
    refusals = itertools.takewhile(lambda each: each.get("kind") == "refusal", reversed(page))
    if any(each | {"time": entry["time"]} == entry for each in refusals):
        return
    if not 0 < len(page) < _PAGE:
        number, page = number + 1, []
    save(storage, f"{PREFIX}{number:08}", entries=[*page, entry])
    for name in pages[: -(MOST_ENTRIES // _PAGE) - 1]:
        storage.remove(name)


def entries(storage: Storage) -> list[dict[str, Any]]:
    """Oldest first, each with its `text` in every language."""
    return [entry | {"text": log_line(entry)} for name in named(storage, PREFIX) for entry in _page(storage, name)]


def as_csv(log: list[dict[str, Any]], language: str) -> str:
    """With a byte order mark, without which Excel misreads Chinese."""
    lines = io.StringIO()
    writer = csv.writer(lines)
    writer.writerow(_COLUMNS)
    for entry in log:
        cells = map((entry | {"text": entry["text"][language]}).get, _COLUMNS)
        writer.writerow(without_formula(cell) if isinstance(cell, str) else cell for cell in cells)
    return "\ufeff" + lines.getvalue()


def _page(storage: Storage, name: str) -> list[dict[str, Any]]:
    page = load(storage, name, entries=list)
    return [entry for entry in page["entries"] if isinstance(entry, dict)] if page else []
