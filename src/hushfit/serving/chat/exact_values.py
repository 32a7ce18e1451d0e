"""Finding values just as they were written, where a `Memory` passes over them.

A restored value comes back in the history with no cue beside it, however short or odd it is, and joined to whatever the
model wrote next to its placeholder. `is_recognisable` keeps restoring within what `ExactValues` finds again.
"""

import re

from hushfit.redact.spans import Span
from hushfit.redact.structure.quoting import QuotedSpan, escaped
from hushfit.serving.chat.surroundings import Surroundings

_HEAD = 3
_DISTINCTIVE = 6
# Where a word or a number runs on. An escape's last letter is part of neither.
_JOINT = re.compile(
    r"(?<=[A-Za-z0-9])(?<!\\[nrt])(?<!\\u[0-9a-fA-F]{4})[A-Za-z0-9]|(?<=[0-9])[.,][0-9]|(?<=[0-9][.,])[0-9]"
)


def is_recognisable(before: str, value: str, after: str) -> bool:
    """Whether a value can be told from chance between these texts."""
    return len(value) >= _DISTINCTIVE or _stands_alone(before + value + after, len(before), len(before) + len(value))


def _stands_alone(text: str, start: int, end: int) -> bool:
    return not (_JOINT.match(text, start) or _JOINT.match(text, end))


class ExactValues:
    """Values that are looked for just as they were written, or as JSON writes them."""

    def __init__(self) -> None:
        self._values: dict[str, tuple[str, str]] = {}
        self._lengths: dict[str, set[int]] = {}  # By the first characters.
        self._head_sizes: set[int] = set()

    def add(self, value: str, label: str) -> None:
        for written in (value, escaped(value, ("json",))) if value else ():
            self._values.setdefault(written, (value, label))
            self._lengths.setdefault(written[:_HEAD], set()).add(len(written))
            self._head_sizes.add(min(len(written), _HEAD))

    def find(self, text: str, by_the_model: bool, by_the_user: bool = False) -> list[Span]:
        """Short or joined values match by chance, so they count only where the proxy may have put them.

        A short secret also counts where the user says it again. In a document or a table, what is around a chance match
        could give it away.
        """
        found: list[Span] = []
        around, read = Surroundings(is_json=False), 0
        for start, end in sorted(self._places(text)):
            value, label = self._values[text[start:end]]
            is_long, is_alone = end - start >= _DISTINCTIVE, _stands_alone(text, start, end)
            is_repeated = by_the_user and label == "SECRET" and end - start >= _HEAD
            if (is_long or is_alone) if by_the_model else (is_alone and (is_long or is_repeated)):
                around.read(text[read:start])
                read = start
                found.append(QuotedSpan(start, end, label).holding(value, around.quoting))
        return found

    def _places(self, text: str) -> set[tuple[int, int]]:
        return {
            (start, start + length)
            for size in self._head_sizes
            for start in range(len(text) - size + 1)
            for length in self._lengths.get(text[start : start + size], ())
            if start + length <= len(text) and text[start : start + length] in self._values
        }
