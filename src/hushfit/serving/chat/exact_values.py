"""Finding the values that a `Memory` passes over, such as a card's three-digit code or a password full of marks.

Once the proxy has put such a value in a reply, it comes back in the history with no cue beside it.
"""

import re

from hushfit.redact.spans import Span
from hushfit.redact.structure.quoting import QuotedSpan, escaped
from hushfit.serving.chat.surroundings import Surroundings

_SHORTEST = 3
_DISTINCTIVE = 6
_REMEMBERED = re.compile(rf"[A-Za-z0-9](?:[^\w\n]{{0,3}}[A-Za-z0-9]){{{_DISTINCTIVE - 1},200}}")
_START = re.compile(r"(?<![A-Za-z0-9])(?<![0-9][.,])\S|[^\sA-Za-z0-9]")
_RUNS_ON = re.compile(r"(?<=[A-Za-z0-9])[A-Za-z0-9]|(?<=[0-9])[.,][0-9]")


class ExactValues:
    """Values that are looked for just as they were written, or as JSON writes them."""

    def __init__(self) -> None:
        self._values: dict[str, tuple[str, str]] = {}
        self._lengths: dict[str, set[int]] = {}

    def add(self, value: str, label: str) -> None:
        if len(value) >= _SHORTEST and not _REMEMBERED.fullmatch(value):
            for written in (value, escaped(value, ("json",))):
                self._values.setdefault(written, (value, label))
                self._lengths.setdefault(written[:_SHORTEST], set()).add(len(written))

    def find(self, text: str, by_the_model: bool) -> list[Span]:
        """Short values match by chance, so they count only where the proxy may have put them."""
        found: list[Span] = []
        around, read = Surroundings(is_json=False), 0
        for start in map(re.Match.start, _START.finditer(text)) if self._values else ():
            for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                end = start + length
                known = self._values.get(text[start:end]) if end <= len(text) else None
                if known and (by_the_model or length >= _DISTINCTIVE) and not _RUNS_ON.match(text, end):
                    around.read(text[read:start])
                    read = start
                    found.append(QuotedSpan(start, end, known[1]).holding(known[0], around.quoting))
        return found
