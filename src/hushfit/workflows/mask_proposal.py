"""Proposing a masking policy from a table's header and values. It is a guess, for a person to review."""

import re
import unicodedata
from typing import Any

import numpy as np
import polars as pl

from hushfit.io.cells import Shape, guess_format, shapes, spellings
from hushfit.io.table import Table
from hushfit.redact import Redactor
from hushfit.redact.addresses import city_of
from hushfit.redact.masking import Policy, Rule
from hushfit.redact.masking.actions import COMPACT_DATE
from hushfit.tables.identifiers import Hint, hint_for, names_people

_SAMPLE = 2000
# English words match whole, and Chinese ones anywhere.
_TOPICS = {
    "secret": ("password|passwd|pwd|secret|token|cvv|cvc|pin", "密码|口令"),
    "device": ("ip|ipv|mac|imei|plate|vin|licen[cs]e (no|number)|wechat|qq|url|website", "车牌|微信|设备号|驾驶证|ip"),
    "email": ("e ?mail|mail", "邮箱|邮件"),
    "card": ("card|iban", "卡"),
    "phone": ("(tele)?phone|mobile|tel", "电话|手机|联系方式"),
    "address": ("address|addr|street", "住址|地址|住所|居住地"),
    "person": (
        "(doctor|physician|nurse|surgeon|manager|teacher|guardian|parent|author|contact|kin|recipient|sender)( name)?$",
        "(医生|医师|护士|联系人|负责人|经办人|监护人|收件人|收货人|家属|^姓|^名)$",
    ),
    "postcode": ("zip|zip ?code|post ?code|postal|plz", "邮编|邮政编码"),
    "birth": ("birth|birthday|birthdate|dob|born", "出生|生日"),
    "date": ("date|day|time|dt", "日期|时间"),
    "age": ("age", "年龄|岁数"),
    "place": ("lat|latitude|lon|lng|longitude", "经度|纬度"),
    "text": ("notes?|comments?|remarks?|narrative|message|text|feedback", "备注|主诉|病史|留言|评论|描述|内容"),
    "quasi": (
        "sex|gender|race|ethnicity|nationality|citizenship|marital|religion|language|education|occupation|job|"
        "profession|employer|city|town|county|district|state|province|region|country",
        "性别|民族|国籍|籍贯|婚姻|宗教|学历|职业|工作单位|城市|省份|区县|地区|^[省市区县]$",
    ),
}
_SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林高罗郑梁谢宋唐许韩邓冯曹彭曾肖田董潘袁蔡蒋余于杜叶程魏苏吕丁任卢姚沈"
    "钟姜崔谭陆范汪廖石金韦贾夏付方邹熊白孟秦邱侯江尹薛闫段雷龙黎史陶贺毛郝顾龚邵万钱严武戴莫孔向汤欧司"
)
_NAME_WORD = r"\p{Lu}[\p{Ll}'’][\p{L}'’-]*"
_NAME = rf"^(?:[{_SURNAMES}]\p{{Han}}{{1,2}}|{_NAME_WORD}[.,]?(?: \p{{Lu}}\.?)?(?: {_NAME_WORD}\.?){{1,3}})$"
_SEQUENCE = r"^(?i:[acgtun-]{20,})$|^[ACDEFGHIKLMNPQRSTVWY]{40,}$"
_SENTENCE = r"(?:\S+\s+){3}\S|\p{Han}.{9}"
_RESIDENT_ID = r"^[1-9][0-9]{5}(?:19|20)[0-9]{2}[01][0-9][0-3][0-9]{4}[0-9xX]$"

_Choice = tuple[str, dict[str, Any]]
_PHONE: _Choice = "phone numbers", {"action": "partial", "first": 3, "last": 4}
_EMAIL: _Choice = "email addresses", {"action": "pseudonym", "domain": "email"}
_PERSON_ID: _Choice = "a person's ID", {"action": "pseudonym", "domain": "person"}
_ADDRESS: _Choice = "addresses", {"action": "city", "quasi": True}
_NAMES: _Choice = "people's names", {"action": "drop"}


def propose(table: Table, unit: str | None) -> tuple[Policy, dict[str, str]]:
    """The policy, and the reason for each rule. Neither holds a cell's value, but both depend exactly on the data."""
    patterns = Redactor(names=False)
    choices = {
        cells.name: _PERSON_ID if cells.name == unit else _Column(cells, table.separator).choice(patterns)
        for cells in table.cells
    }
    ids = [name for name, choice in choices.items() if choice == _PERSON_ID]
    unit = unit or min(ids, key=lambda name: hint_for(name) is not Hint.PERSON_KEY, default=None)
    rules = {name: Rule(**settings) for name, (_, settings) in choices.items()}
    return Policy(format=1, unit=unit, columns=rules), {name: reason for name, (reason, _) in choices.items()}


class _Column:
    def __init__(self, cells: pl.Series, separator: str | None) -> None:
        self.name, self.hint = cells.name, hint_for(cells.name)
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", unicodedata.normalize("NFKC", cells.name)).lower().strip()
        self.topics = {
            topic
            for topic, (english, chinese) in _TOPICS.items()
            if re.search(rf"\b(?:{english})\b", words) or (not words.isascii() and re.search(chinese, words))
        }
        self.values = spellings(cells.unique(maintain_order=True)).drop_nulls()
        self.is_varied = 2 * len(self.values) > cells.count()
        self.sample = self.values.gather_every(len(self.values) // _SAMPLE + 1)
        self.counts = np.bincount(shapes(self.sample), minlength=len(Shape))
        self.format = guess_format(self.counts, separator=separator)

    def choice(self, patterns: Redactor) -> _Choice:
        found = self._by_name() or self._by_values() or self._key_or_text()
        if found:
            return found
        quasi = {"quasi": True} if self.topics & {"quasi", "age", "birth"} else {}
        # Every value is searched, except numbers too short to identify anyone.
        suspects = self.values.filter(~self.values.str.contains(r"^-?[0-9]{1,8}(?:[.,][0-9]+)?(?:e[+-]?[0-9]+)?$"))
        if any(map(patterns.find, suspects)):
            return "some cells hold personal details", {"action": "redact", **quasi}
        return "an outsider could know it" if quasi else "nothing personal was found", {"action": "keep", **quasi}

    def _by_name(self) -> _Choice | None:
        topics, hint, kind = self.topics, self.hint, self.format.kind
        is_long = self._mostly(r"^.{5}")  # Flags and counts, such as has_phone, are short.
        if hint is Hint.PERSON_KEY or (names_people(self.name) and (hint or self._mostly("[0-9]"))):
            return _PERSON_ID
        if "secret" in topics and self._mostly(r"^.{3}") and (self.is_varied or kind != "number"):
            return "secrets", {"action": "drop"}
        if "device" in topics and is_long and len(self.values) > 2:
            return "a device or an account", {"action": "pseudonym", "domain": "device"}
        if hint is Hint.CONTACT and is_long and not self._mostly(r"^(?i:true|false)$"):
            if "email" in topics:
                return _EMAIL
            return ("card numbers", {"action": "partial", "first": 0, "last": 4}) if "card" in topics else _PHONE
        if "phone" in topics and self._mostly(r"^\+?(?:[0-9][ ()-]*){7,}$"):
            return _PHONE
        if "postcode" in topics:
            return "postcodes", {"action": "truncate", "length": 3, "quasi": True}
        if "address" in topics and kind == "category" and (is_long or hint is Hint.DETAIL):
            return _ADDRESS
        # A column named contact or user may hold a few kinds, such as "cellular", and not people.
        could_be_names = kind == "category" and (len(self.values) >= 20 or self._mostly(r"^[\p{Lu}\p{Han}]"))
        if hint in (Hint.FULL_NAME, Hint.DETAIL) or (
            could_be_names and ("person" in topics or names_people(self.name))
        ):
            return _NAMES
        if kind == "number" and topics & {"age", "place"}:
            bands = {"width": 10, "top": 90} if "age" in topics else {"width": 0.5}
            reason = "ages" if "age" in topics else "coordinates"
            return reason, {"action": "band", **bands, "decimal": self.format.decimal, "quasi": True}
        return None

    def _by_values(self) -> _Choice | None:
        is_birth = "birth" in self.topics
        if 2 * self.counts[Shape.DATE : Shape.EMAIL].sum() > len(self.sample) or self._mostly(COMPACT_DATE, 0.9):
            to = "year" if is_birth else "month"
            return "dates", {"action": "date", "to": to, "order": self._date_order(), "quasi": True}
        if self.topics & {"birth", "date"} and self._mostly(r"(?:19|20)[0-9]{2}\D*[0-9]|[0-9]\D+(?:19|20)[0-9]{2}"):
            return "dates", {"action": "date", "to": "year", "order": self._date_order(), "quasi": True}
        if self.format.kind == "identifier":
            commonest = max((Shape.EMAIL, Shape.PHONE, Shape.ID_NUMBER), key=lambda shape: self.counts[shape])
            if commonest is Shape.ID_NUMBER:
                return _PERSON_ID if self._mostly(_RESIDENT_ID) else self._key("long numbers or IDs")
            return _EMAIL if commonest is Shape.EMAIL else _PHONE
        if self._mostly(_SEQUENCE):
            return "sequences", {"action": "truncate", "length": 10}
        if self._mostly(
            r"^[A-Z]{1,2}[0-9][A-Z0-9]? [0-9][A-Z]{2}$|^[0-9]{5}-[0-9]{4}$|^[A-Z][0-9][A-Z] [0-9][A-Z][0-9]$"
        ):
            return "postcodes", {"action": "truncate", "length": 3, "quasi": True}
        if self.format.kind != "category" or self.topics & {"quasi", "text"}:
            return None
        if self._mostly(_NAME, 0.7) and (self.is_varied or len(self.values) >= 20):
            return _NAMES
        if self._mostly(r"^[0-9]+\w? \p{Lu}.*,|[路街道巷弄村].{0,6}[0-9]+号"):
            few = self.sample.head(100)
            return _ADDRESS if 2 * sum(city_of(each) is not None for each in few) > len(few) else None
        return None

    def _key_or_text(self) -> _Choice | None:
        is_text = self.format.kind == "category"
        if self.is_varied and self.hint in (Hint.KEY, Hint.SERIAL):
            return self._key("a key")
        is_open = self.is_varied or len(self.values) > 100
        if is_text and ("text" in self.topics or (is_open and self._mostly(_SENTENCE, 0.2))):
            return "free text", {"action": "redact"}
        if is_text and self.is_varied and len(self.values) >= 20 and "quasi" not in self.topics:
            return self._key("most values occur once")
        return None

    def _key(self, reason: str) -> _Choice:
        return reason, {"action": "pseudonym", "domain": re.sub(r"[\W_]", "", self.name.casefold()) or "key"}

    def _date_order(self) -> str:
        """All of the column is asked, since few of its dates may show their order."""
        parts = self.values.str.extract_groups(r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]").struct.unnest()
        first, second = ((column.cast(pl.Int8) > 12).sum() for column in parts)
        return "mdy" if second > first else "dmy"

    def _mostly(self, pattern: str, share: float = 0.5) -> bool:
        return self.sample.str.contains(pattern).sum() > share * len(self.sample)
