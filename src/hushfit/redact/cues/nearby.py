"""What the words beside a number say it is. All text here is folded."""

import re

from hushfit.redact.alternatives import alternatives
from hushfit.redact.cues.numbers import CURRENCIES, UNIT
from hushfit.redact.cues.table import ascii_words, is_han, phrases, words

PHONE = "PHONE"
CARD = "CARD"
RESIDENT_ID = "RESIDENT_ID"
SSN = "SSN"
HARMLESS = "HARMLESS"

_KINDS = {word: str(cue) for word, cue in phrases("near").items()}
_TOKEN = re.compile(f"[a-z]+|{alternatives(filter(is_han, _KINDS))}")
# This reads backwards from the number.
_CLAUSE_START = re.compile(r"[0-9。!?;\s](?:(?<!\s)|\.(?!(?:on|hp|rn|let|bom)\b))")
_HARMLESS = re.compile(
    f"(?:(?<![a-z]){alternatives(filter(str.isascii, words('harmless')))}"
    f"|{alternatives(filter(is_han, words('harmless')))})"
    r"""(?:[ _:=#."'编号码为是约达]|number|num|no|id|is|was|of|code){0,6}$"""
)
# A search is slow, so it is made only in a clause that holds one of these.
_HARMLESS_HINTS = {
    word.partition("_")[0] + end for word in words("harmless") for end in ("", "number", "num", "no", "id", "code")
}
_OTHER_SUBJECT_HINTS = {"were", "was", "are", "of", "hit", "reached", "to", "date"}
# These count only where nothing announces the number: 万 is a surname too, and 身份证编号 is an identity number.
_COUNTED = re.compile(r"[万亿人次个条吨米件](?![人们]|先生|女士|小姐|经理|老师|总)")
_SERIAL = re.compile(r"编号[ :为是]{0,2}$")
_PHONE_AFTER = re.compile(r"[ (-]{1,2}(?:office|fax|mobile|cell|home|work|phone|tel)\b")
# A nearer word takes the number from a cue, but doesn't clear one that has a detail's form.
_OTHER_SUBJECT = re.compile(
    r"(?:(?:sales|shipments|prices?|costs?|bills?|profits?|volumes?) (?:were|was|are|of|hit|reached|(?:rose|fell) to)"
    r"|(?<![a-z])date|销量|销售额|[产货数流]量|日期|[话资]费|费用|[售单]价|价格)(?:[ :=为是约达]|about){0,4}$"
)
# The end of a field's name in camelCase, such as mobileNumber= or "userPhone":.
_FIELD = re.compile(
    r"""(phone|mobile|fax|(?<!ho)tel(?=n)|cell(?=n)|contact|(?<!dis)card|ssn)(?:number|num|no)?\d?["']? ?[:=][ "']*$"""
)
_LIST = re.compile(r"\s*(?:[,、/;]|,? ?or|,? ?and|或者?|和)\s*")


def cue(text: str, start: int, end: int) -> str | None:
    """The kind that the nearest telling word in the number's clause announces."""
    before = text[max(0, start - 48) : start]
    if clause := _CLAUSE_START.search(before[::-1]):
        before = before[len(before) - clause.start() :]
    is_ascii = before.isascii()
    clause_words = _TOKEN.findall(before) if not is_ascii else ascii_words(before)
    announced = None
    for word in clause_words:
        if word in _KINDS and not (announced and word in ("号码", "號碼")):
            announced = _KINDS[word]
    if not announced and (":" in before or "=" in before) and (field := _FIELD.search(before)):
        announced = _KINDS[field[1]]
    if announced and not (is_ascii and _OTHER_SUBJECT_HINTS.isdisjoint(clause_words)) and _OTHER_SUBJECT.search(before):
        announced = None
    if before.endswith(CURRENCIES) or UNIT.match(text, end):
        return HARMLESS
    if not (is_ascii and _HARMLESS_HINTS.isdisjoint(clause_words)) and _HARMLESS.search(
        before, max(0, len(before) - 28)
    ):
        return HARMLESS
    if not announced and (("编号" in before and _SERIAL.search(before)) or _COUNTED.match(text, end)):
        return HARMLESS
    return announced or (PHONE if _PHONE_AFTER.match(text, end) else None)


def continues_list(text: str, previous_end: int, start: int) -> bool:
    return bool(_LIST.fullmatch(text, previous_end, start))
