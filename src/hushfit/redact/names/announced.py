"""Chinese names that the words beside them give away, even where the name is an ordinary word too."""

import re

from hushfit.redact.names.chinese_words import LISTS, NEVER_NAMES, letters
from hushfit.redact.spans import Span

_HAN = "㐀-鿿\uffff"
_USUAL = letters("plain_surnames", "common_surnames")
_COMPOUND = "|".join(LISTS["compound_surnames"])
_NAME = re.compile(f"(?:{_COMPOUND}|[{_USUAL}{letters('rare_surnames')}])[{_HAN}]{{1,2}}")
_NOT_NAMES = (*"族人者员的省市县", *LISTS["titles"])
# A label or an introduction, and then a name by itself.
_INTRODUCED = re.compile(
    f"(?:人[:：] ?|姓名[:： 是为]? ?|户名[:： 是为]? ?|我叫|名叫|名字[是叫])"
    f"((?:{_COMPOUND}|[{_USUAL}])[{_HAN}]{{1,2}}(?<![了的吧吗呢啊来去]))(?![{_HAN}])"
)
# A record gives the sex or the ethnic group straight after the name.
_RECORD = re.compile(f"[,，:：(（ \t|/;；、] ?(?:性别[:： ]?)?(?:[男女]性?|[{_HAN}]{{1,3}}族)(?![{_HAN}])")
_LAST_WORD = re.compile(f"(?:(?<![{_HAN}])|(?<=[人者告名]))[{_HAN}]{{2,4}}(?= ?\\Z)")


def announced_names(text: str) -> list[Span]:
    """The names in a text of simplified characters that follow an introduction or head a record."""
    found = [match.span(1) for match in _INTRODUCED.finditer(text)]
    if "男" in text or "女" in text or "族" in text:
        for record in _RECORD.finditer(text):
            for start in range(max(0, record.start() - 4), record.start() - 1):
                word = _LAST_WORD.match(text, start, record.start())
                if word and _NAME.fullmatch(word[0]):
                    found.append(word.span())
                    break
    return [Span(start, end, "PERSON") for start, end in found if _is_name(text[start:end])]


def _is_name(word: str) -> bool:
    return word not in NEVER_NAMES and not word.endswith(_NOT_NAMES)
