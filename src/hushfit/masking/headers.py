"""What a column's name suggests. The cues say which personal detail it announces, and the topics here say the rest."""

import functools
import re
import unicodedata

from hushfit.redact.cues import label_of_field
from hushfit.redact.cues.table import fold
from hushfit.redact.cues.table import words as cue_words

# Words of an alphabet match whole, and Chinese ones anywhere.
_TOPICS = {
    "device": ("ip|ipv|mac|imei|vin|wechat|qq|url|website", "微信|设备号|ip"),
    "area": ("residence$", "住所|居住地|户籍$|户籍地|所在地|小区|门牌|楼栋"),
    "actor": ("by$|contact$|kin$|initials", "^名$"),
    "birth fact": ("weight|wt|length|height|order|rate|count|age|place|country|city|state", "重|身长|率|孕周|地"),
    "amount": (
        "amount|amt|balance|price|salary|wages?|pay|income|revenue|cost|value|total|population|count|mileage|bytes|size",
        "额|价|收入|工资|总值|人口",
    ),
    "date": (r"\w*(?<!up)(?<!candi)(?<!vali)(?<!man)date|dt|\w*dtc|\w*datum|fecha|dod|doa", "日期"),
    "time": (
        r"day|\w*time|timestamp|ts|epoch|at$|on$|when|visit|start|end|admit\w*|admission|discharged?|died|created|"
        "updated|modified|seen",
        "时间|日$",
    ),
    "age": ("age", "年龄|岁数"),
    "place": ("lat|latitude|lon|lng|longitude", "经度|纬度"),
    "text": (
        "notes?|comments?|remarks?|narrative|message|text|feedback|memo|description|desc|details|particulars|purpose|"
        "(counter ?party|payee|payer|remitter)( name)?$",
        "备注|主诉|病史|留言|评论|描述|内容|摘要|附言|用途|说明|对手方|交易对[方手]|[收付]款[人方]",
    ),
    "quasi": (
        "sex|gender|race|ethnicity|nationality|citizenship|marital|religion|language|education|occupation|job|"
        "profession|employer|city|town|county|district|state|province|region|country|village|neighbou?rhood|birthplace",
        "性别|民族|国籍|籍贯|婚姻|宗教|学历|职业|工作单位|城市|省份|区县|地区|户籍|乡镇|街道|社区|出生地|^[省市区县]$",
    ),
    "category": (
        "(type|kind|class|category|cat|status|level|grade|stage|tier|plan|segment|channel|method|mode|result|outcome|"
        "severity|priority|diagnosis|dx|disease|condition|symptom|procedure|treatment|therapy|drug|medication|medicine|"
        "vaccine|allergy|specialty|speciality|department|dept|ward|product|item|brand|make|model|colou?r|species|breed|"
        "genre|industry|sector|role|currency|browser|platform|weekday|month|season|relationship)( name| [a-z])?$",
        "(类型|类别|种类|分类|状态|等级|级别|渠道|方式|结果|诊断|疾病|症状|手术|药品|药物|科室|部门|产品|商品|品牌|颜色|行业)(名称)?$",
    ),
}
_DATE_PARTS = {
    "day": "day|dd|tag|jour|dia|día|giorno|dag|日",
    "month": "month|mon|mm|mth|monat|mois|mes|mese|maand|月|月份",
    "year": "year|yr|yy|yyyy|jahr|annee|année|ano|año|anno|jaar|年|年份",
}
_FLAG = re.compile(r"(?:is|has|was) |是否|有无")
_GLUED = re.compile(r"(?<=\w{3})(day|month|year|tag|monat|jahr)\b")
_WORD = re.compile(r"[\u3400-\u9fff]|[^\s\u3400-\u9fff]+")
_MOST_WORDS = 12
_MAY_LEAD = ("BIRTH_DATE", "ADDRESS", "PHONE", "EMAIL", "SECRET", "PLATE")


class Header:
    """A column's name, read.

    `shape` is that of the detail that the name announces, such as "date" or "phone", and `label` is its label.
    """

    def __init__(self, name: str) -> None:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", unicodedata.normalize("NFKC", name))
        self._words = spaced.lower().strip()
        self.topics = {
            topic
            for topic, (english, chinese) in _TOPICS.items()
            if re.search(rf"\b(?:{english})\b", self._words)
            or (not self._words.isascii() and re.search(chinese, self._words))
        }
        self.label = label_of_field(name) or self._leading_label()
        self.shape: str = getattr(self.label, "shape", "")

    @property
    def is_birth(self) -> bool:
        return self.label == "BIRTH_DATE" and "birth fact" not in self.topics

    @property
    def is_for_a_person(self) -> bool:
        """Whether it ends in a word for a person, as `referring_doctor` and `seen_by` do."""
        is_person = self.label == "PERSON" or fold(self._words.rpartition(" ")[2]) in cue_words("people")
        return (is_person or "actor" in self.topics) and "text" not in self.topics and not _FLAG.match(self._words)

    @functools.cached_property
    def date_part(self) -> tuple[str, str] | None:
        """For a name such as `visit_day`, the part of a date that it holds and the rest of the name."""
        words = _WORD.findall(_GLUED.sub(r" \1", self._words).removesuffix("份"))
        found = [(part, word) for part, forms in _DATE_PARTS.items() for word in words if re.fullmatch(forms, word)]
        if len(found) != 1:
            return None
        [(part, own)] = found
        return part, " ".join(word for word in words if word != own)

    def _leading_label(self) -> str | None:
        """The cue that other words follow, as in `dob_clean`. A column's values can confirm it, as a key's can't."""
        if self.topics & {"category", "amount"}:
            return None
        words = _WORD.findall(self._words)[:_MOST_WORDS]
        labels = (label_of_field(" ".join(words[:end])) for end in range(len(words) - 1, 0, -1))
        return next((label for label in labels if label in _MAY_LEAD), None)
