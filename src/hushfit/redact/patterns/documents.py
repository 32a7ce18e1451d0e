"""Numbers with no form of their own, which only their cue gives away."""

import re
from collections.abc import Iterator

from hushfit.redact.patterns.alternatives import alternatives
from hushfit.redact.spans import Span

_CUES = {
    "PASSPORT": "passport|护照|護照|通行证",
    "DRIVING_LICENCE": "driver's license|drivers license|driver license|driver's licence|drivers licence|"
    "driver licence|driving licence|driving license|license number|licence number|驾照|驾驶证",
    "MEDICAL_RECORD": "mrn|medical record|patient id|patient number|patient no|nhs|medicare|medicaid|"
    "病历|病案|住院号|门诊号|医保",
    "ACCOUNT": "account number|account no|bank account|account id|account|acct|sort code|routing number|"
    "银行账号|银行账户|收款账号|账号|帐号",
    "ID_NUMBER": "national id|id number|id card|national insurance|ni number|nino|tax id|member id|member number|"
    "member no|membership number|subscriber id|insurance id|insurance number|policy id|policy number|policy no|"
    "身份证|身份證|保单号|会员号",
}
_LABELS = {cue.replace(" ", ""): label for label, cues in _CUES.items() for cue in cues.split("|")}
# A cue's words may be joined as in snake_case or camelCase.
_ANY_CUE = alternatives("|".join(_CUES.values()).split("|"), space="[ _-]?")
_JOINT = re.compile("[ _-]")
_ANNOUNCED = re.compile(
    rf"""({_ANY_CUE})(?:[\s:=#."'_号號码碼是为卡]|number|num|no|id|is|was|[后末尾前][四六八468]位){{0,8}}+"""
    r"((?:[a-z]{1,5}[ -]?)??[0-9][a-z0-9]{0,24}(?:-[a-z0-9]{1,12}| [0-9]{2,8}\b){0,5})"
)
_FIVE_DIGITS = re.compile(r"[0-9](?:[ a-z-]{0,3}[0-9]){4}")
# "Account" alone is as often followed by a sum.
_BARE_ACCOUNT = re.compile(r"[a-z]{0,3}[0-9][0-9 -]{5,}+(?!\.[0-9])")
_YEAR_OR_DATE = re.compile(r"(?:[a-z]+ )?(?:19|20)\d\d(?:-\d\d-\d\d)?")


def find_documents(text: str, outline: str) -> Iterator[Span]:
    has_five_digits = "00000" in outline.lower().replace("a", "") and _FIVE_DIGITS.search(text)
    if not (has_five_digits or "位" in text):
        return
    for match in _ANNOUNCED.finditer(text):
        if match[1] == "account" and not _BARE_ACCOUNT.match(text, match.start(2)):
            continue
        is_long = sum(map(str.isdecimal, match[2])) >= 5 and not _YEAR_OR_DATE.fullmatch(match[2])
        if is_long or "位" in match[0]:
            yield Span(*match.span(2), _LABELS[_JOINT.sub("", match[1])])
