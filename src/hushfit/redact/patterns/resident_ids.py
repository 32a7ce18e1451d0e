"""Chinese resident identity numbers, of 18 characters or the older 15 digits."""

import re
from collections.abc import Iterator

from hushfit.redact.cues import nearby
from hushfit.redact.patterns.numbers import GAP, START, Number
from hushfit.redact.spans import Span

_G = f"(?:{GAP})?"
_REGION = r"(?:1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3])"
_DAY = rf"(?:0[1-9]|1[0-2]){_G}(?:0[1-9]|[12]\d|3[01])"
_CURRENT = re.compile(rf"{START}{_REGION}\d{_G}\d{_G}\d\d{_G}(?:19|20){_G}\d\d{_G}{_DAY}{_G}\d\d{_G}\d{_G}[\dx×](?!\d)")
_OLD = re.compile(rf"{START}{_REGION}[0-49]\d[0-48]\d{_G}\d\d{_DAY}{_G}\d{{3}}(?!\d|\.\d)")
_CHECK_LETTER = re.compile(r"[ -]?[x×](?![a-z])")


def find_resident_ids(number: Number) -> Iterator[Span]:
    if len(number.digits) < 15:
        return
    if number.cue == nearby.RESIDENT_ID and len(number.digits) <= 19:
        letter = _CHECK_LETTER.match(number.text, number.end)
        yield Span(number.start, letter.end() if letter else number.end, "RESIDENT_ID")
        return
    if len(number.digits) == 16 and number.written.isdecimal():  # most cards
        return
    for match in number.matches(_CURRENT):
        if _check_holds(match[0]):
            yield Span(*match.span(), "RESIDENT_ID")
    for match in number.matches(_OLD):
        if number.cue != nearby.CARD and not number.is_harmless(*match.span()):
            yield Span(*match.span(), "RESIDENT_ID")


def _check_holds(written: str) -> bool:
    """Whether the check digit is right, by ISO 7064, MOD 11-2."""
    total = 0
    for character in re.sub(GAP, "", written):
        total = 2 * total + (int(character) if character.isdecimal() else 10)
    return total % 11 == 1
