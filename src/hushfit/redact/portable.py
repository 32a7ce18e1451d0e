"""The redactor that a phone runs. It gives the same result everywhere, whichever packages are installed."""

import re
from collections.abc import Iterable, Mapping
from functools import partial

from hushfit.redact.memory import Memory
from hushfit.redact.names.cued import cued_names
from hushfit.redact.redactor import Redactor
from hushfit.redact.spans import Span

_HAN = re.compile("[㐀-鿿]")
# A line break between digits, with any spaces and one dash or point.
_BREAK = re.compile(r"(?<=[\d)])[ \t]{0,8}([-.]?)[ \t]{0,8}(?:\r\n|[\n\r\u2028])[ \t]{0,8}([-.]?)(?=[\d(])")
_NUMBERS = ("PHONE", "CARD", "IBAN", "SSN", "RESIDENT_ID")


class _NoteRedactor(Redactor):
    """Also finds a number that runs over a line's end, as one that is typed or pasted on a narrow screen may."""

    def find(self, text: str, *, field: str | None = None, memory: Memory | None = None) -> list[Span]:
        return self._with_broken_numbers(text, super().find(text, field=field, memory=memory))

    def find_many(self, texts: Iterable[str], field: str | None = None) -> list[list[Span]]:
        return [self.find(text, field=field) for text in texts]

    def _with_broken_numbers(self, text: str, spans: list[Span]) -> list[Span]:
        if not (breaks := list(_BREAK.finditer(text))):
            return spans
        # A break stands for a separator, or falls inside a group of digits.
        for gap in (" ", "-", ""):
            places: list[int] = []
            joined, done = "", 0
            for each in breaks:
                separator = each[1] or each[2] or gap
                joined += text[done : each.start()] + separator
                places += range(done, each.start() + len(separator))
                done = each.end()
            places += range(done, len(text))
            for start, end, label in super().find(joined + text[done:]):
                span = Span(places[start], places[end - 1] + 1, label)
                if label in _NUMBERS and _BREAK.search(text, span.start, span.end):
                    spans.append(span)
        merged: list[Span] = []
        for span in sorted(spans):
            if merged and span.start < merged[-1].end:
                merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end), merged[-1].label)
            else:
                merged.append(span)
        return merged


def portable_redactor(
    names: bool = True, patterns: Mapping[str, str] | None = None, words: Iterable[str] = ()
) -> Redactor:
    """A `Redactor` that finds people without the English model and rjieba, and no places or organisations.

    `words` are ordinary ones, in which no English name is guessed.
    """
    if not names:
        return _NoteRedactor(False, patterns=patterns)
    english = partial(cued_names, spared=frozenset(re.findall(r"[\w'’-]+", " ".join(words).lower())))
    return _NoteRedactor(english=english, chinese=_chinese_names, patterns=patterns)


def _chinese_names(text: str) -> list[Span]:
    if not _HAN.search(text):
        return []
    from hushfit.redact.names.chinese import people_without_rjieba  # It is slow to load.

    return people_without_rjieba(text)
