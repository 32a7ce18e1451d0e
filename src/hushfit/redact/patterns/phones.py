"""Phone numbers: mainland, international, and other countries' national forms."""

import re
from collections.abc import Iterator

import phonenumbers

from hushfit.redact.cues import nearby
from hushfit.redact.patterns.numbers import END, GAP, START, Number, digits_of
from hushfit.redact.spans import Span

_MOBILE = rf"1[3-9]\d(?:(?:{GAP})?\d{{4}}(?:{GAP})?\d{{4}}|\d{GAP}\d{{3}}{GAP}\d{{4}}|\d{GAP}\d{{4}}{GAP}\d{{3}})"
# Forms that need no cue, even amid other numbers.
_DISTINCTIVE = re.compile(
    # After "1." a mobile number is an item in a list. Only "0." or a longer whole part makes it a decimal.
    rf"(?<!\d)(?:(?<!0\.)(?<!\d\d\.)(?:(?:\+|00)?86[ -]?)?{_MOBILE}{END}"
    rf"|{START}(?:(?:\+?1|001)[ .-]?)?"
    rf"(?:\(\d{{3}}\) ?\d{{3}}[ .-]?|(?<!\d-)\d{{3}}(?:-\d{{3}}-|\.\d{{3}}\.))\d{{4}}{END}(?!-\d)"
    rf"|{START}(?:\(0\d{{2,3}}\) ?|0(?:10|2\d|[3-9]\d\d)[ -])[2-9]\d{{2,3}}[ -]?\d{{4}}{END})"
)
# Forms that need no cue when they are the whole run.
_NATIONAL = re.compile(
    r"0[1-9]\d{0,3}(?:[ /-]{1,3}\d{2,8}){1,4}|0[1-9](?:\.\d\d){4}|\(\d{2,5}\) ?\d{3,5}[ -]\d{3,4}"
    r"|[2-9]\d\d [2-9]\d\d[ -]\d{4}|[48]00-\d{3,4}-\d{3,4}"
)
_MOBILE_DIGITS = re.compile(r"(?:86)?1[3-9]\d{9}")
_EXTENSION = re.compile(r" ?(?:x|ext\.? ?|转|分机)\d{1,5}(?!\d)")
_TRAILER = re.compile(r"(?: \d\d?(?:/\d)?)?")
_MILLISECONDS = re.compile(r"1\d{12}")
_LISTED = re.compile(r"(?<![0-9])\d{7,12}(?![0-9])|\d{2,4}(?:[ -]\d{3,4}){2}(?![0-9])")
_TWO_NUMBERS = re.compile(r"\d{7,}[ /]\d{7,}")
_GROUP = re.compile(r"\d+")


def find_phones(number: Number) -> Iterator[Span]:
    distinctive = number.matches(_DISTINCTIVE) if len(number.digits) >= 10 else ()
    parts = [match.span() for match in distinctive if not number.is_harmless(*match.span())]
    # A figure or two may follow a complete number, as in "24 hours a day".
    complete = parts and parts[0][0] == number.start and _TRAILER.fullmatch(number.text, parts[0][1], number.end)
    if not complete:
        end = _international_end(number) or (number.end if _is_whole_phone(number) else 0)
        if end and not number.is_harmless(number.start, end):
            parts = [(number.start, end), *(part for part in parts if part[1] > end)]
        elif number.cue == nearby.PHONE and not number.is_date_or_decimal():
            # Too long for one number, so several share the cue.
            listed = [match.span() for match in _LISTED.finditer(number.text, number.start, number.end)]
            parts = sorted(parts + [(a, b) for a, b in listed if all(b <= c or d <= a for c, d in parts)])
    for start, end in parts:
        yield _with_extension(number.text, start, end)


def _is_whole_phone(number: Number) -> bool:
    digits = number.digits
    written = number.written
    if number.is_date_or_decimal() or _MILLISECONDS.fullmatch(written):
        return False
    if number.cue == nearby.PHONE:
        return not _TWO_NUMBERS.fullmatch(written) and len(digits) <= (15 if written.isdecimal() else 17)
    if _MOBILE_DIGITS.fullmatch(digits) and "." not in written and "/" not in written:
        return True
    if written.isdecimal():
        trunk = written.startswith("0") and 11 <= len(digits) <= 12
        return trunk and (_is_valid(digits, "CN") or _is_valid(digits, "GB"))
    return (8 if written.startswith("(") else 9) <= len(digits) <= 12 and bool(_NATIONAL.fullmatch(written))


def _international_end(number: Number) -> int:
    """Where a number with a country code ends, or 0. Other figures may follow it in the same run."""
    written = number.written
    plus = "+" in written[:2]
    if not (plus or written.startswith("00")) or (
        number.is_date_or_decimal() or re.fullmatch(r"\+\d+\.\d{1,6}", written)
    ):
        return 0
    if plus and 9 <= len(number.digits) <= 13:
        return number.end
    for group in reversed(list(_GROUP.finditer(written[:28]))):
        digits = digits_of(written[: group.end()]).removeprefix("00")
        if 7 <= len(digits) <= 15 and _is_valid(f"+{digits}", None):
            return number.start + group.end()
    return number.end if plus and 9 <= len(number.digits) <= 15 else 0


def _is_valid(text: str, region: str | None) -> bool:
    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(text, region))
    except phonenumbers.NumberParseException:
        return False


def _with_extension(text: str, start: int, end: int) -> Span:
    extension = _EXTENSION.match(text, end)
    return Span(start, extension.end() if extension else end, "PHONE")
