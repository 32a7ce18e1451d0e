"""Dates in any spelling. They are read a part at a time, since no list of formats is complete."""

import re
from collections.abc import Iterator

from hushfit.redact.cues.table import HAN, WORD, words

_N = "[0-9〇零一二三四五六七八九十廿卅]"
HAN_DATE = (
    rf"(?:民[国國] ?)?{_N}{{2,4}} ?年(?: ?(?:{_N}{{1,2}}|[正腊冬]) ?月(?: ?初?{_N}{{1,3}}(?: ?[日号號])?)?)?"
    rf"|(?:{_N}{{1,2}}|[正腊冬]) ?月 ?初?{_N}{{1,3}}(?: ?[日号號])?"
)
_PART = re.compile(rf"(?P<han>{HAN_DATE})|(?P<digits>[0-9]+)|{WORD.pattern}|[{HAN}]")
_JOINT = re.compile(r"[ ,./'°_\\-]{0,3}")
_TIME_OR_SUM = re.compile(r":\d\d|%|,\d{3}(?!\d)| ?(?:kg|g|lbs?|cm|weeks|years|[ap]m)\b")
_ROMAN = {"i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii"}
# d is a day or a month in figures, y a year, m a month's name, w a number in words and c a date without separators.
_FULL = re.compile(r"d[dr][dy]|ydd|dm[dy]|md[dy]|ymd|[dw]{1,2}m(?:[yd]|w+)|mw{1,2}[yd]|md?w{2,}|w{4,}|c")
_PARTIAL = re.compile(r"[dw]{1,2}m|m[dy]|mw+|ym|yd|dy|dd|y|w{2,}")


def find_dates(folded: str, start: int, limit: int) -> Iterator[tuple[int, int, bool]]:
    """Where each date that starts before `limit` lies, and whether it has a day, a month and a year."""
    run: list[tuple[str, int, int]] = []
    last = start
    for part in _PART.finditer(folded, start, limit + 80):
        kind = _kind(part)
        if run and not (kind and _JOINT.fullmatch(folded, last, part.start())):
            yield from _dates_in(run, folded, limit)
            run = []
        if not run and part.start() >= limit:
            return
        last = part.end()
        if part["han"]:
            yield *part.span(), "月" in part[0]
        elif kind and kind != "-":
            run.append((kind, *part.span()))
    yield from _dates_in(run, folded, limit)


def _kind(part: re.Match[str]) -> str:
    word = part[0]
    if part["digits"]:
        if len(word) <= 2:
            return "" if _TIME_OR_SUM.match(part.string, part.end()) else "d"
        if len(word) == 4:
            return "y" if "1850" < word < "2100" else ""
        return "c" if len(word) in (6, 7, 8, 12, 14) else "d" if len(word) == 3 and word < "130" else ""
    if word in words("months"):
        return "m"
    if word == "and" and not part.string.endswith(("thousand ", "hundred "), 0, part.start()):
        return ""
    if word in words("numerals"):
        return "w"
    return "-" if word in words("date_joints") else "r" if word in _ROMAN else ""


def _dates_in(run: list[tuple[str, int, int]], folded: str, limit: int) -> Iterator[tuple[int, int, bool]]:
    kinds = "".join(kind for kind, _, _ in run)
    date = _FULL.search(kinds) or _PARTIAL.search(kinds)
    if date and run[date.start()][1] < limit:
        start, end = run[date.start()][1], run[date.end() - 1][2]
        if folded[end : end + 2] in ("st", "nd", "rd", "th"):
            end += 2
        yield start, end, date.re is _FULL
