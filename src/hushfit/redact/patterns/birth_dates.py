"""Dates that the text calls a date of birth."""

import re
from collections.abc import Iterator

from hushfit.redact.spans import Span

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_HAN_DATE = r"\d{4} ?年 ?\d\d? ?月(?: ?\d\d? ?[日号])?"
_DATE = (
    rf"(\d{{1,4}}[-./]\d\d?[-./]\d{{1,4}}|\d{{8}}|{_HAN_DATE}|{_MONTH} {_DAY},? \d{{4}}"
    rf"|{_DAY}(?: of)?[ -]{_MONTH},?[ -]\d{{4}}"
    rf"|(?:19|20)\d\d[-./][01]?\d|[01]?\d/(?:19|20)\d\d|{_MONTH},? \d{{4}})(?!\d)"
)
_ANNOUNCED = re.compile(
    r"(?:\bborn|birth(?:day|[ _]?date)?|dob|d\.o\.b|出生(?:日期|年月日?)?|生日|(?<![发产])生于)"
    rf"""(?:[\s:=,."'(-]|on|is|was|the|[是为于]){{0,8}}{_DATE}"""
)
_FOLLOWED = re.compile(rf"({_HAN_DATE}) ?(?:出生|生(?![效产成活意]))")


def find_birth_dates(text: str) -> Iterator[Span]:
    if not ("born" in text or "birth" in text or "dob" in text or "d.o.b" in text or "生" in text):
        return
    for pattern in (_ANNOUNCED, _FOLLOWED) if "生" in text else (_ANNOUNCED,):
        for match in pattern.finditer(text):
            yield Span(*match.span(1), "BIRTH_DATE")
