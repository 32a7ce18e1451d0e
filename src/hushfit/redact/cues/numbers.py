"""The numbers of documents, which may hold letters and be written in groups."""

import re
from collections.abc import Iterator
from functools import cache

from hushfit.redact.cues.table import words

UNIT = re.compile(
    r" ?(?:[万亿]?(?:元|美元|欧元|人民币|块钱)|%(?![0-9a-f]{2})|€|字节|毫秒"
    r"|(?:dollars|euros|pounds|yuan|usd|eur|rmb|cny|bytes|ms|ns|km|kg|rows|times|people|users|units|records)\b)"
)
"""What follows an amount."""
CURRENCIES = ("$", "¥", "€", "£")
_L = "A-Za-zΑ-ΩА-Я"
_CAPITAL = "[A-ZΑ-ΩА-Я]"
_GROUP = rf"[{_L}*]{{0,12}}+[0-9][{_L}0-9*]{{0,34}}+"
_NUMBER = re.compile(
    rf"(?<![{_L}0-9]){_GROUP}(?:(?:[-./+]| - | (?![0-9]+(?:[a-z]{{2}}|:[0-9]|/[0-9]+/| (?:year|day|time|hour)s)))"
    rf"(?:{_CAPITAL}{{1,3}}[ -])?{_GROUP}|-[{_L}]{{1,4}}\b){{0,17}}"
    rf"(?: ?\([0-9Aa]\)| (?!I |A [a-z]{{3}}|(?:OK|I[SN]|O[NRF]|AT|TO) )(?:{_CAPITAL}{{1,2}}|[b-dx])(?![\w':=]))?"
)
_PREFIX = re.compile(rf"(?<![{_L}0-9'À-ԯ])(?:(?:{_CAPITAL}{{1,6}}[ /-]){{1,3}}|[a-z]{{1,2}} |[a-z]{{1,5}}-)$")
_NOT_A_NUMBER = re.compile(
    r"(?:19|20)\d\d(?:[-/. ](?:19|20)?\d\d|[-/.]\d\d?[-/.]\d\d?(?:T.*| \d\d)?)?|\d\d?([-/.])\d\d?\1(?:19|20)\d\d"
    r"|\d\d?/(?:19|20)\d\d|\d+\.\d\d?"
)
_SPOKEN_HAN = "[零〇一幺二两三四五六七八九]"
_DIGITS = re.compile("[0-9]")


@cache
def _spoken() -> re.Pattern[str]:
    digit = f"(?:{'|'.join(sorted(words('digits')))})"
    return re.compile(rf"\b{digit}(?:[ ,-]{{1,2}}{digit}\b){{4,24}}|{_SPOKEN_HAN}{{5,24}}")


def find_numbers(text: str, folded: str, start: int, limit: int) -> Iterator[tuple[int, int, int]]:
    """Where each number that starts before `limit` lies, and how many digits it has. Dates and sums are left out."""
    for number in _NUMBER.finditer(text, start, limit + 64):
        first, end = number.span()
        if first >= limit:
            break
        if text.endswith(CURRENCIES, 0, first) or UNIT.match(folded, end) or _NOT_A_NUMBER.fullmatch(number[0]):
            continue
        prefix = _PREFIX.search(text, max(start, first - 16), first)
        if prefix and folded[prefix.start() : first - 1] not in words("fillers"):
            first = prefix.start()
        digits = len(_DIGITS.findall(number[0]))
        # In a long mixture, as on a German identity card, a letter tells as much as a digit.
        is_mixed = digits >= 2 and end - first >= 8 and text[first:end].isupper()
        yield first, end, max(digits, 6 * is_mixed)
    if (spoken := _spoken().search(folded, start, limit + 160)) and spoken.start() < limit:
        yield *spoken.span(), 7


def with_opening(text: str, start: int) -> int:
    """Where a number starts, with its plus sign."""
    return start - text.endswith("+", 0, start)
