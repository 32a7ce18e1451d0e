"""Addresses in English text: a street line, then units, the city, and what follows the city."""

import re
from collections.abc import Iterator
from functools import cache

from hushfit.redact.addresses.streets import PROPER, UNIT, WORD, Streets, with_numbers
from hushfit.redact.addresses.words import any_case_of, any_of
from hushfit.redact.spans import KEEP, Span

_GAP = r"[,\s>]{1,6}+"
_POSTCODE = (
    r"(?:\d{5}(?:-\d{4})?|(?<=[A-Z]{2} )\d{4}|(?i:[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d))"
    r"\b(?![-.]?\d| \d{3})"
)
_REGION = (
    rf"(?:{any_case_of('countries')}(?<!\b[Uu][Ss])|{any_case_of('states')}"
    rf"|(?:US|{any_of('state_codes')})(?=[,.\n]| [a-z]|$)"
    r"|[A-Z]{2,3}(?=[,\s]{1,3}(?:\d{4}|[A-Z]\d[A-Z])))\b"
)
_TOWN = rf"(?:(?:St|Ft|Mt)\. )?{PROPER}(?: (?:(?:upon|on|de|la|am|del) )?{PROPER}){{0,2}}?"
_ANY_TOWN = rf"{WORD}(?: {WORD}){{0,2}}?"
_KNOWN_CITY = rf"{any_case_of('cities')}\b(?! {PROPER}\b(?<![A-Z]{{2}})(?<! I))"
_UNITS = re.compile(rf"(?:\.?{_GAP}(?:{UNIT})){{0,4}}")
_DISTRICT = rf"(?:{_TOWN}[,\n]\s{{0,2}})??"
_COUNTRY_NOTE = r"(?: \(\w{1,12}\))?"
# A KEEP span shields its text from the names models, so a city needs evidence: a region, a postcode or a known name.
_LOCALITIES = [
    rf"\.?(?:{_GAP}| in )(?:{pattern})"
    for pattern in (
        rf"(?P<city>{_TOWN})(?:{_GAP}{_REGION}{_COUNTRY_NOTE}){{1,2}}(?:{_GAP}{_POSTCODE})?(?:{_GAP}{_REGION})?",
        rf"{_DISTRICT}(?P<city>{_KNOWN_CITY})(?:{_GAP}{_REGION})?{_GAP}{_POSTCODE}(?:{_GAP}{_REGION})?",
        rf"(?P<city>{_TOWN})(?:[,\n][,\s>]{{0,5}}{_ANY_TOWN}){{0,2}}{_GAP}{_POSTCODE}(?:{_GAP}{_REGION})?",
        rf"(?P<city>{_ANY_TOWN})[,\n][,\s>]{{0,5}}(?:(?:{_REGION}|[a-z]{{2}}\b){_GAP}){{1,2}}{_POSTCODE}",
        rf"(?:\d{{4,5}}(?: [A-Z]{{2}})?) (?P<city>{_KNOWN_CITY}|{PROPER})(?:{_GAP}{_REGION})?",
        rf"{_DISTRICT}(?P<city>{_KNOWN_CITY})",
        _POSTCODE,
    )
]
_CITY_FIELD = rf"(?:^|[,\n] *)({_KNOWN_CITY}(?= *(?:[,\n]|$)| [A-Z]{{1,2}}[\d ])|{_TOWN}(?=, [A-Z]{{2}} \d{{5}}))"
# These patterns take many milliseconds to compile, and most texts need none.
_compiled = cache(re.compile)


def find(text: str, lines: Streets) -> Iterator[Span]:
    """The addresses around some street lines."""
    streets = _joined(with_numbers(text, lines))
    for index, (start, street_end) in enumerate(streets):
        units = _UNITS.match(text, street_end)
        end = units.end() if units else street_end
        limit = streets[index + 1][0] if index + 1 < len(streets) else len(text)
        yield Span(start, end, "ADDRESS")
        for pattern in _LOCALITIES if limit - end > 2 else ():
            if locality := _compiled(pattern).match(text, end, limit):
                yield from _around_city(text, locality)
                break


def known_city(address: str) -> str | None:
    """A field of the address that is a well-known city, or that a state and a ZIP code follow."""
    field = _compiled(_CITY_FIELD).search(address)
    return field[1] if field else None


def _joined(streets: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in streets:
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


_CONTENT = re.compile(r"(?!in )\b\w(?:.*[\w)])?", re.DOTALL)


def _around_city(text: str, locality: re.Match[str]) -> Iterator[Span]:
    stretches = [locality.span()]
    if "city" in locality.re.groupindex:
        yield Span(*locality.span("city"), KEEP)
        stretches = [(locality.start(), locality.start("city")), (locality.end("city"), locality.end())]
    for start, end in stretches:
        if content := _CONTENT.search(text, start, end):
            yield Span(*content.span(), "ADDRESS")
