"""Codes that mix letters and digits: National Insurance and Medicare numbers, number plates and UK postcodes."""

import re
from collections.abc import Iterator
from string import ascii_uppercase

from hushfit.redact.sieve import Needs
from hushfit.redact.spans import Span

_PROVINCES = "京津沪渝冀豫云辽黑湘皖鲁新苏浙赣鄂桂甘晋蒙陕吉闽贵粤青藏川宁琼"
_FORMS = re.compile(
    r"(?<![A-Za-z0-9])(?:(?P<ID_NUMBER>[A-CEGHJ-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D])"
    r"|(?P<MEDICAL_RECORD>[1-9][A-Z][A-Z\d]\d-?[A-Z][A-Z\d]\d-?[A-Z]{2}\d\d)"
    # Sizes and ordinals, as in "M2 8GB", look like a postcode's second half.
    r"|(?P<ADDRESS>[A-PR-UWYZ][A-HK-Y]?\d[A-Z\d]? \d(?![GT]B|ST|[NR]D|TH)[ABD-HJLNP-UW-Z]{2}))(?![A-Za-z0-9])"
    rf"|(?P<PLATE>[{_PROVINCES}][A-Z][ ·-]?"
    r"(?=[A-Z]{0,3}\d)[A-HJ-NP-Z\d]{4,5}[A-HJ-NP-Z\d挂学警港澳])(?![A-Za-z0-9])"
)
# A search for the forms is slow, as none starts with a rare character.
_HINT = re.compile(rf"[0-9{_PROVINCES}](?:[A-Z]| [A-D]\b)")
NEEDS = Needs(
    [*(f"0{letter}" for letter in ascii_uppercase), *(a + b for a in _PROVINCES for b in ascii_uppercase)], digits=6
)


def find_codes(text: str, folded: str) -> Iterator[Span]:
    if _HINT.search(text):
        for match in _FORMS.finditer(text):
            yield Span(*match.span(), str(match.lastgroup))
