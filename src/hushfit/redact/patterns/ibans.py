"""International bank account numbers."""

import re
from collections.abc import Iterator
from string import ascii_letters

from hushfit.redact.sieve import Needs
from hushfit.redact.spans import Span

_COUNTRIES = {
    15: "no",
    16: "be",
    18: "dk fi fo gl nl",
    19: "mk si",
    20: "at ba ee kz lt lu xk",
    21: "ch hr li lv",
    22: "bg bh cr de gb ge ie me rs va",
    23: "ae gi il iq",
    24: "ad cz es md pk ro sa se sk tn vg",
    25: "pt",
    26: "is tr",
    27: "fr gr it mc mr sm",
    28: "al az by cy do gt hu lb pl sv",
    29: "br eg ps qa ua",
    30: "jo kw mu",
    31: "mt sc",
}
_BODIES = {
    country: re.compile(rf"(?:[ -]?[a-z0-9]){{{length - 4}}}")
    for length, countries in _COUNTRIES.items()
    for country in countries.split()
}
_CHECK_DIGITS = re.compile(r"[0-9](?<=[a-z][a-z][0-9])[0-9]")
_ANY_BODY = re.compile(r"[a-z0-9]{11,30}|(?: (?=[a-z]{0,3}[0-9]|[a-z]{4} [0-9])[a-z0-9]{1,4}\b){3,8}")


NEEDS = Needs([f"{letter}0" for letter in ascii_letters + "é"])


def find_ibans(_: str, text: str) -> Iterator[Span]:
    for match in _CHECK_DIGITS.finditer(text):
        start = match.start() - 2
        shape = _BODIES.get(text[start : start + 2])
        body = shape.match(text, match.end()) if shape else None
        if not (body and _check_holds(body[0] + text[start : match.end()])):
            body = _ANY_BODY.match(text, match.end()) if "iban" in text[max(0, start - 24) : start] else None
        if body:
            yield Span(start, body.end(), "IBAN")


def _check_holds(rotated: str) -> bool:
    return int("".join(str(int(character, 36)) for character in rotated if character.isalnum())) % 97 == 1
