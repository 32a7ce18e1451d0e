"""Numbers with no form of their own, which only their cue gives away."""

import re
from collections.abc import Iterator

from hushfit.redact.spans import Span

_CUES = {
    "PASSPORT": "passport|护照|護照|通行证",
    "DRIVING_LICENCE": "driver's license|drivers license|driver license|driver's licence|drivers licence|"
    "driver licence|driving licence|driving license|license number|licence number|驾照|驾驶证",
    "MEDICAL_RECORD": "mrn|medical record|patient id|patient number|nhs|medicare|病历|病案|住院号|门诊号|医保",
    "ACCOUNT": "account number|account no|bank account|acct|银行账号|银行账户|收款账号|账号|帐号",
    "ID_NUMBER": "national id|id number|id card|national insurance|tax id|身份证|身份證",
}
_LABELS = {cue: label for label, cues in _CUES.items() for cue in cues.split("|")}
_ANNOUNCED = re.compile(
    rf"""({"|".join(_LABELS)})(?:[\s:=#."'_号號码碼是为卡]|number|num|no|is|was){{0,8}}+"""
    r"((?:[a-z]{1,5}[ -]?)??[0-9][a-z0-9]{0,24}(?:-[a-z0-9]{1,12}| [0-9]{2,8}\b){0,5})"
)
_FIVE_DIGITS = re.compile(r"[0-9](?:[ a-z-]{0,3}[0-9]){4}")
_YEAR_OR_DATE = re.compile(r"(?:[a-z]+ )?(?:19|20)\d\d(?:-\d\d-\d\d)?")


def find_documents(text: str) -> Iterator[Span]:
    if not _FIVE_DIGITS.search(text):
        return
    for match in _ANNOUNCED.finditer(text):
        if sum(map(str.isdecimal, match[2])) >= 5 and not _YEAR_OR_DATE.fullmatch(match[2]):
            yield Span(*match.span(2), _LABELS[match[1]])
