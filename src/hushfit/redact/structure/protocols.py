"""What the reader of a document and the readers of its formats need of each other."""

from typing import Protocol

from hushfit.redact.structure.source import Source
from hushfit.redact.structure.view import View


class Format(Protocol):
    """A structure that may run over several lines. It sets its host's `open` to None when it ends."""

    def continues(self, text: str) -> bool:
        """Whether a new line still belongs to it."""

    def read(self, line: Source, position: int) -> int:
        """Adds the line from `position` on to the view, and returns where it stopped."""


class Host(Protocol):
    """A `reader.Reader`, which says what each of these means."""

    view: View
    open: Format | None
    asked: str | None
    parent: tuple[int, str | None] | None
    unfinished: bool

    def inner(self) -> "Host": ...

    def read(self, source: Source, added: int = 0, goes_on: bool = False) -> None: ...

    def value(
        self, value: Source, label: str | None, inner: "Host | None" = None, goes_on: bool = False
    ) -> str | None: ...
