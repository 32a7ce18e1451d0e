"""United States social security numbers."""

import re
from collections.abc import Iterator

from hushfit.redact.cues import nearby
from hushfit.redact.patterns.numbers import END, START, Number
from hushfit.redact.spans import Span

_SHAPE = re.compile(rf"{START}(?<!\d-)(?!000|666)\d{{3}}([ -])(?!00)\d\d\1(?!0000)\d{{4}}{END}(?!-\d)")


def find_ssns(number: Number) -> Iterator[Span]:
    if number.cue == nearby.SSN and len(number.digits) == 9:
        yield number.span("SSN")
    elif len(number.digits) >= 9 and number.written.count("-") + number.written.count(" ") >= 2:
        for match in number.matches(_SHAPE):
            if (match[1] == "-" or len(number.digits) == 9) and not number.is_harmless(*match.span()):
                yield Span(*match.span(), "SSN")
