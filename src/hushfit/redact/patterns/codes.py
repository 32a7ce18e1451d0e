"""Codes that mix letters and digits: National Insurance and Medicare numbers, number plates and UK postcodes."""

import re
from collections.abc import Iterator

from hushfit.redact.spans import Span

_FORMS = re.compile(
    r"(?<![A-Za-z0-9])(?:(?P<ID_NUMBER>[A-CEGHJ-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D])"
    r"|(?P<MEDICAL_RECORD>[1-9][A-Z][A-Z\d]\d-?[A-Z][A-Z\d]\d-?[A-Z]{2}\d\d)"
    # Sizes and ordinals, as in "M2 8GB", look like a postcode's second half.
    r"|(?P<ADDRESS>[A-PR-UWYZ][A-HK-Y]?\d[A-Z\d]? \d(?![GT]B|ST|[NR]D|TH)[ABD-HJLNP-UW-Z]{2}))(?![A-Za-z0-9])"
    r"|(?P<PLATE>[京津沪渝冀豫云辽黑湘皖鲁新苏浙赣鄂桂甘晋蒙陕吉闽贵粤青藏川宁琼][A-Z][ ·-]?"
    r"(?=[A-Z]{0,3}\d)[A-HJ-NP-Z\d]{4,5}[A-HJ-NP-Z\d挂学警港澳])(?![A-Za-z0-9])"
)


def find_codes(text: str, outline: str) -> Iterator[Span]:
    # In turn: a postcode or a Medicare number, a National Insurance number, a Chinese plate.
    if "0AA" in outline or "AA000000A" in outline or ("?A" in outline and "A0" in outline and not text.isascii()):
        for match in _FORMS.finditer(text):
            yield Span(*match.span(), str(match.lastgroup))
