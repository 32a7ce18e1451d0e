r"""Letting the index's layers read \u5f20 as the character, while the answer stays as it was written."""

import re

from hushfit.redact.output.stream import Watch
from hushfit.redact.spans import Span
from hushfit.redact.structure.source import UNICODE_ESCAPE, Source

_ESCAPES = re.compile(f"(?:{UNICODE_ESCAPE})+")
# The first half of a surrogate pair waits for the second.
_BEGUN = re.compile(r"(?:\\u[dD][89abAB][0-9a-fA-F]{2})?(?:\\(?:u[0-9a-fA-F]{0,3})?)?\Z")


class Unescaped:
    """A watch that reads the decoded text, and reports places in the original.

    The decoded view isn't used whole, since it normalises the marks at which the index ends a sentence.
    """

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._held = ""
        self._base = 0
        self._places = [0]  # Of each decoded character from `_base` on, and of the end.

    @property
    def settled(self) -> int:
        return self._places[0]

    def feed(self, chunk: str, last: bool) -> list[Span]:
        text = self._held + chunk
        begun = None if last else _BEGUN.search(text, max(0, len(text) - 11))
        end = begun.start() if begun else len(text)
        self._held = text[end:]
        offset = self._places.pop()
        source = Source(text[:end], range(offset, offset + end + 1))
        parts, done = [], 0
        for run in _ESCAPES.finditer(source.text):
            parts += [source.cut(done, run.start()), source.cut(*run.span()).decoded("json")]
            done = run.end()
        parts.append(source.cut(done, end))
        self._places += [*(place for part in parts for place in part.offsets[:-1]), offset + end]
        found = [
            Span(self._places[start - self._base], self._places[stop - self._base], label)
            for start, stop, label in self._watch.feed("".join(part.text for part in parts), last)
        ]
        del self._places[: self._watch.settled - self._base]
        self._base = self._watch.settled
        return found
