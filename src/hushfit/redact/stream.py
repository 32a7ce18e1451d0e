"""Masking text as it arrives."""

from collections.abc import Callable, Iterable

from hushfit.errors import InputError
from hushfit.redact.scanner import Scanner
from hushfit.redact.spans import Span
from hushfit.redact.structure.quoting import escaped, placeholder_of, quoting_of


def placeholders(
    text: str, spans: Iterable[Span], offset: int = 0, name: Callable[[Span], str] = placeholder_of, mark: str = ""
) -> str:
    """`text`, which begins at `offset`, with each of the sorted, disjoint spans replaced by its `name`, duly quoted.

    A `mark` goes before each name that has no quotes yet, so that it can be told from text that looks like it.
    """
    parts = []
    cursor = 0
    for span in spans:
        written = escaped(name(span), quoting_of(span))
        parts += [text[cursor : span.start - offset], mark if written.startswith("[") else "", written]
        cursor = span.end - offset
    return "".join([*parts, text[cursor:]])


class Stream:
    """Masks one text that arrives in pieces. `Redactor.stream` makes one.

    Joined, what `feed` and `close` return equals the redaction of the whole text, wherever it was cut.

    Example:
        >>> stream = hushfit.redact.Redactor(names=False).stream()
        >>> stream.feed("Ring 415-5") + stream.feed("55-0142 today") + stream.close()
        'Ring [PHONE] today'
    """

    def __init__(self, scanner: Scanner, mark: str = "") -> None:
        self._mark = mark
        self._scanner = scanner
        self._held = ""
        self._offset = 0
        self._closed = False

    def feed(self, chunk: str) -> str:
        """Takes the next piece of the text.

        Args:
            chunk: The piece.

        Returns:
            The masked text that nothing still to come can change. It may be empty.

        Raises:
            InputError: The stream is closed, or a detector failed earlier.
        """
        return self._release(chunk, last=False)

    def close(self) -> str:
        """Ends the text.

        Returns:
            The rest of the masked text.
        """
        return "" if self._closed else self._release("", last=True)

    def _release(self, chunk: str, last: bool) -> str:
        if self._closed:
            raise InputError("This stream is closed. Start another with Redactor.stream().")
        self._closed = True  # stays so if a detector fails, since its text would go unread
        spans = self._scanner.feed(chunk, last)
        self._closed = last
        held = self._held + chunk
        offset = self._offset
        self._offset = max(offset, self._scanner.settled, spans[-1].end if spans else 0)
        self._held = held[self._offset - offset :]
        return placeholders(held[: self._offset - offset], spans, offset, mark=self._mark)
