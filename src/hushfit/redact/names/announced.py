"""Chinese names that the words beside them give away, even where the name is an ordinary word too."""

import re

from hushfit.redact.names.chinese_words import LISTS, NEVER_NAMES, letters
from hushfit.redact.spans import Span

_HAN = "㐀-鿿\uffff"
_USUAL = letters("plain_surnames", "common_surnames")
_COMPOUND = "|".join(LISTS["compound_surnames"])
_NAME = re.compile(f"(?:{_COMPOUND}|[{_USUAL}{letters('rare_surnames')}])(?:[{_HAN}]{{1,2}}| [{_HAN}](?<![男女]))")
_NOT_NAMES = (*"族人者员的省市县装舍犬猫", *LISTS["titles"])
_NAMING = "[姓户]名[:： 是为]? ?|我叫|名叫|名字[是叫]"
# A label or an introduction, and then a name by itself. Before a phone number, the label needs no colon.
_INTRODUCED = re.compile(
    f"(?:人[:：] ?|人 ?(?=..[^0-9]?[0-9]{{7}})|{_NAMING})"
    f"((?:{_COMPOUND}|[{_USUAL}]|(?<![人:： ])[{letters('rare_surnames')}])"
    f"[{_HAN}]{{1,2}}(?<![了的吧吗呢啊来去]))(?![{_HAN}])"
)
# A record gives the sex or the ethnic group straight after the name. Its other details say less.
_RECORD = re.compile(
    "[,，:：(（ \t|/;；、] ?"
    f"(?:(?:性别[:： ]?)?(?:[男女]性?|[{_HAN}]{{1,3}}族)(?![{_HAN}])"
    r"|(?P<weak>\d\d岁|\d{4}年(?:\d\d?月)?出?生|(?:中共)?党员|(?:本科|大专|中专|研究生)学历|现任))"
)
# Before both, even a word such as 白领 is a name.
_FULL_RECORD = re.compile(f"[,，] ?[男女][,，] ?[{_HAN}]{{1,3}}族")
_ANY_SURNAME = f"(?:{_COMPOUND}|[{_USUAL}{letters('rare_surnames')}])"
_GIVEN = f"(?:(?![的了吧吗呢啊和与及等是在不很已也都某老位姓])[{_HAN}]){{1,2}}?"
_ROLES, _KIN = "|".join(LISTS["roles"]), "|".join(LISTS["kin"])
_ENDS = f"(?![{_HAN}])"
_LABELLED = re.compile(f"(?:{_ROLES}|{_KIN})[:：] ?({_ANY_SURNAME}{_GIVEN}){_ENDS}")
# Without a colon, what follows may describe the person instead, as in 父亲高血压.
_BESIDE = re.compile(
    f"(?:{_ROLES}) ?({_ANY_SURNAME}{_GIVEN})(?:{_ENDS}|(?=查房|签[名字]|表示|指示|介绍|认为|说))"
    f"|(?:(?<![{_HAN}])|(?<=[其者]))(?:{_KIN}) ?((?:{_COMPOUND}|[{_USUAL}]){_GIVEN})(?:{_ENDS}|(?=陪同|签[名字]))"
)
_ADDRESSED = re.compile(f"(?:(?<![{_HAN}])|(?<=[请致给和与是的]))((?:{_COMPOUND}|[{_USUAL}]){_GIVEN})(?=先生|女士)")
_DESCRIPTIONS = tuple(LISTS["descriptions"])
_AILMENTS = tuple("病症压炎癌烧热痛肿疸糖脂风障哭来去")
_WORD_START = re.compile(f"(?<![{_HAN}])|(?<=[人者告名])")


def announced_names(text: str) -> list[Span]:
    """The names in a text of simplified characters that follow an introduction or head a record."""
    found = [match.span(1) for match in _INTRODUCED.finditer(text)]
    found += [match.span(1) for match in _LABELLED.finditer(text)]
    for match in _BESIDE.finditer(text):
        name = match[1] or match[2]
        if not name.startswith(_DESCRIPTIONS) and not name.endswith(_AILMENTS):
            found.append(match.span(match.lastindex or 0))
    if "先生" in text or "女士" in text:
        found += [match.span(1) for match in _ADDRESSED.finditer(text) if match[1] not in _DESCRIPTIONS]
    for record in _RECORD.finditer(text):
        end = record.start() - text.endswith(" ", 0, record.start())
        shortest = 3 if record["weak"] else 2
        for start in range(max(0, end - 4), end - shortest + 1):
            if _WORD_START.match(text, start) and _NAME.fullmatch(text, start, end):
                found.append((start, end))
                break
    return [Span(start, end, "PERSON") for start, end in found if _is_name(text, start, end)]


def _is_name(text: str, start: int, end: int) -> bool:
    word = text[start:end]
    is_possible = word not in NEVER_NAMES or bool(_FULL_RECORD.match(text, end))
    return is_possible and not word.endswith(_NOT_NAMES)
