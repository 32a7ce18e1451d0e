"""Bank cards of 12 to 19 digits."""

import re
from collections.abc import Iterator

from hushfit.redact.cues import nearby
from hushfit.redact.patterns.numbers import END, GAP, START, Number, digits_of
from hushfit.redact.spans import Span

# A lookahead, so that every group is tried as the first.
_SHAPE = re.compile(rf"{START}(?=(\d{{13,19}}|\d{{4}}{GAP}\d{{6}}{GAP}\d{{4,5}}|\d{{4}}(?:{GAP}\d{{4}}){{3}})(?!\d))")
_LAST_GROUP = re.compile(rf"{GAP}\d{{1,3}}{END}")
_FRACTION = re.compile(r"\.\d")
_ISSUER = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5\d|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|35\d{14}|6\d{15,18}|9[45]\d{14,17}"
    r"|(?:1800|2131)\d{11}"
)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")


def find_cards(number: Number) -> Iterator[Span]:
    digits = number.digits
    if len(digits) < 12:
        return
    announced = number.cue == nearby.CARD and len(digits) <= 25
    if (announced or (number.cue != nearby.HARMLESS and _is_card(digits))) and not number.is_date_or_decimal():
        yield number.span("CARD")
        return
    for match in number.matches(_SHAPE):
        start, end = match.span(1)
        last = _LAST_GROUP.match(number.text, end)
        if last and _is_card(digits_of(match[1] + last[0])):
            end = last.end()
        elif not _is_card(digits_of(match[1])) or _FRACTION.match(number.text, end):
            continue
        if not number.is_harmless(start, end):
            yield Span(start, end, "CARD")


def _is_card(digits: str) -> bool:
    """A known issuer's prefix and length, and the Luhn check."""
    if not _ISSUER.fullmatch(digits):
        return False
    codes = digits.encode()
    return (sum(codes[::-2] + codes[-2::-2].translate(_DOUBLED)) - ord("0") * len(codes)) % 10 == 0
