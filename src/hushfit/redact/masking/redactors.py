"""The redactors that masking uses. Each is made once in a process, and its threads may share it."""

import functools
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from hushfit.redact.spans import Detector

if TYPE_CHECKING:
    from hushfit.redact import Redactor

_LOCK = threading.RLock()


def shared_redactor(names: bool, labels: tuple[str, ...] | None = None) -> "Redactor":
    with _LOCK:
        return _redactor(names, labels)


@functools.cache
def _redactor(names: bool, labels: tuple[str, ...] | None) -> "Redactor":
    from hushfit.redact import Redactor  # Its patterns are slow to compile, and many policies need none.

    return Redactor(names, english=_english_names() if names else None, labels=labels)


@functools.cache
def _english_names() -> Detector:
    from hushfit.redact.names import EnglishNames

    model = EnglishNames()
    model.load()
    return model


def batches(texts: Iterable[str], characters: int) -> Iterator[list[str]]:
    """The texts in order, in lists of about so many characters."""
    batch: list[str] = []
    size = 0
    for text in texts:
        batch.append(text)
        size += len(text)
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
