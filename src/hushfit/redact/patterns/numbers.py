"""Runs of digits and separators, which the numeric kinds then judge."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hushfit.redact.cues import nearby
from hushfit.redact.sieve import Needs
from hushfit.redact.spans import Span
from hushfit.redact.windows import SPOKEN_DIGITS

_TO_DIGITS = str.maketrans(SPOKEN_DIGITS)
_NUMERALS = "".join(SPOKEN_DIGITS)
_SPOKEN = re.compile(rf"[{_NUMERALS}](?:[0-9 ,、-]{{0,2}}[{_NUMERALS}]){{2,}}")
_RUN = re.compile(r"[0-9](?=[0-9 \t()·_*./-]{6})[0-9]*+(?:[ \t()·_*-]{1,3}+[0-9]++|[./][0-9]++)*+")
_OPENING = re.compile(r"(?:\(?\+ ?\(?|\()$")
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))
_SAME_SENTENCE = re.compile(r"[^.!?。\n]{1,48}")
_HASH = re.compile(r"[0-9a-f-]{20,}")
_DATE_OR_DECIMAL = re.compile(
    r"(?:(?:19|20)\d\d([-./])[01]?\d\1[0-3]?\d|[0-3]?\d([-./])[0-3]?\d\2(?:19|20)\d\d)(?!\d)"
    r"|\d+\.\d+$|(?:19|20)\d\d ?- ?(?:19|20)\d\d$"
)
NEEDS = Needs([a + b for a in _NUMERALS for b in _NUMERALS + "0 ,、-"], digits=7)

GAP = r"[ \t.·_*-]{1,3}"
"""What may stand between the groups of a number."""
START = r"(?<![0-9])(?<![0-9]\.)"
END = r"(?![0-9]|\.[0-9])"
"""A number's edges: not inside a longer number or a decimal."""


class Number(NamedTuple):
    """A run of at least seven digits in `text`, and the kind that its context announces."""

    text: str
    start: int
    end: int
    written: str
    digits: str
    cue: str | None

    def is_date_or_decimal(self) -> bool:
        return not self.written.isdecimal() and bool(_DATE_OR_DECIMAL.match(self.written))

    def matches(self, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """Parts of the run. The pattern also sees the next two characters, for a check letter."""
        return pattern.finditer(self.text, self.start, self.end + 2)

    def is_harmless(self, start: int, end: int) -> bool:
        """Whether a part of the run is harmless. An order number or an amount may stand right beside a detail."""
        whole = start <= self.start and end >= self.end
        return (self.cue if whole else nearby.cue(self.text, start, end)) == nearby.HARMLESS

    def span(self, label: str) -> Span:
        return Span(self.start, self.end, label)


def digits_of(text: str) -> str:
    return text if text.isdecimal() else text.encode("ascii", "ignore").translate(None, _NOT_DIGITS).decode()


def find_numbers(text: str) -> Iterator[Number]:
    if not text.isascii() and _SPOKEN.search(text):
        text = _SPOKEN.sub(lambda run: re.sub("[,、]", " ", run[0].translate(_TO_DIGITS)), text)
    previous = None
    for run in _RUN.finditer(text):
        digits = digits_of(run[0])
        if len(digits) < 7:
            continue
        start, end = run.span()
        opening = text.endswith(("(", "+", "+ "), 0, start) and _OPENING.search(text, max(0, start - 4), start)
        if opening and ")" in run[0]:
            start = opening.start()
        elif opening and "+" in opening[0]:
            start = text.index("+", opening.start())
        if (text[start - 1 : start].isalpha() or text[end : end + 1].isalpha()) and _inside_hash(text, start, end):
            continue
        cue = nearby.cue(text, start, end)
        if (
            previous
            and previous.cue != nearby.HARMLESS
            and not cue
            and nearby.continues_list(text, previous.end, start)
        ):
            cue = previous.cue
        if previous and previous.cue == nearby.SSN and not cue and _SAME_SENTENCE.fullmatch(text, previous.end, start):
            cue = nearby.SSN
        previous = Number(text, start, end, text[start:end], digits, cue)
        yield previous


def _inside_hash(text: str, start: int, end: int) -> bool:
    for token in _HASH.finditer(text, max(0, start - 32), end + 32):
        if token.start() <= start and end <= token.end():
            return len(re.findall("[a-f][0-9]", token[0])) >= 3
    return False
