"""The plausible value within a field, or within the answer to a question."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib.resources import files

from hushfit.redact.cues.dates import find_dates
from hushfit.redact.cues.numbers import find_numbers, with_opening
from hushfit.redact.cues.secrets import is_code, is_key, is_stand_in
from hushfit.redact.cues.table import HAN, WORD, fold, is_han, words
from hushfit.redact.normalise import normalise
from hushfit.redact.spans import KEEP, Span

Stretches = Iterable[tuple[int, int]]

FEWEST_DIGITS = {"number": 5, "long number": 6, "phone": 6, "card": 12}
_REACH = 200
_LEAD_IN = re.compile(
    r"(?:(?:sure|yes|yeah|yep|ok|okay|of course|certainly|hi|hello|um|uh|oh|well|好的?|嗯)(?:[,.!。] ?| ))*"
    r"(?:(?:it|that|this|mine|(?:my|the|her|his)(?: [a-z]+){1,2})(?: is|'s):? "
    r"|i am |i'm |its |i live at |我叫|我是|我姓|是)?"
)
_NAME_WORD = rf"{WORD.pattern}(?:['.-]{WORD.pattern})*\.?"
_NAME = re.compile(rf"{_NAME_WORD}(?:(?:, ?|[ \t^_+]{{1,2}}){_NAME_WORD}){{0,6}}|[{HAN}](?:[ ·]?[{HAN}]){{0,11}}")
_CAPITALISED = r"[^\W\d_a-z][^\W\d_]++(?:['-][^\W\d_]++)*+"
_FULL_NAME = re.compile(rf"{_CAPITALISED}(?:, ?| ){_CAPITALISED}(?: {_CAPITALISED})?(?![\w=:(@])")
_OTHER_NAME = re.compile(rf" \((?:née )?((?![a-z]){_NAME_WORD}(?: {_NAME_WORD})?)\)")
_HAN_THING = re.compile(
    r".*(?:公司|集团|银行|医院|大学|学校|中心|系统|服务|产品|项目|手机|电脑|套餐|测试|数据|管理|订单|[部局厂店市省县区科组表器机])$"
)
# Hebrew, Arabic, the scripts of India and Thailand, kana and Hangul have no capitals to judge a name by.
_CASELESS = re.compile(rf"(?=.*[^{HAN} ·])(?:[\u0590-\u0eff\u3040-\u30ff\uac00-\ud7a3{HAN}]{{1,12}}+[ ·]?){{1,4}}")
_NAME_END = re.compile(r"[\t\r\n\0]| \(")
_PARTICLES = {"de", "da", "di", "del", "della", "van", "von", "der", "den", "la", "le", "bin", "al", "dos", "du", "y"}
_NOT_POSTAL = re.compile(
    r"0x[0-9a-f]+|\S*(?:://|@)\S*|[0-9a-f]*[:.][0-9a-f:./]+|[\w.-]+(?:\.[a-z]+|:\d+)|localhost|[0-9a-z]{20,}", re.ASCII
)
_EMAIL = re.compile(r"(?<![\w.+'-])[\w.+'-]{1,64}(?:@[\w.-]*\w| at [\w-]+(?:(?: dot |\.)\w+)+)")
_SHORT_CODE = re.compile(r"(?<![\w.])\d(?:[ -]?\d){2,9}(?!\w|[.,-]\d)", re.ASCII)
_COMPACT = re.compile(r"[\w./ ()+*-]{1,40}|\d{1,3}(?:,\d{3}){2,5}")
_SCHEME = re.compile(r"(?:bearer|basic|token|digest|negotiate|ntlm|apikey|bot) +")
_COOKIE = re.compile(r"(?:^|; ?)(?!(?:path|domain|expires|max-age|samesite)=)[\w.-]+=([^;\s\"'\\]{6,})")
# A name may have emphasis or quotation marks around it, and an email address, a note or an emoji after it.
_UNDECORATED = re.compile(
    r"""[*_`"'~]{0,3}(?:(.{1,100}?)[*_`"'~]{0,3}"""
    r"(?: <.*| \((?![A-Z]|née ).*|[ \u2600-\u27bf\U0001f000-\U0001faff]*)$)?"
    ""
)
_UNSPACED = re.compile(r"[!-~]+")


def cued_spans(label: str, value: str) -> list[Span]:
    """Finds the detail that a field's name or a question has announced.

    Args:
        label: What `label_of_field` gave.
        value: The field's decoded value, or the answer.

    Returns:
        Sorted spans in `value`. There are none if it isn't plausible, such as "unknown" for a birth date.

    Example:
        >>> from hushfit.redact.cues import cued_spans
        >>> cued_spans("BIRTH_DATE", "Sure, it is 14MAR1981.")
        [Span(start=12, end=21, label='BIRTH_DATE')]
    """
    plain = normalise(value)
    text = plain.text.strip()
    shape = getattr(label, "shape", "") or _SHAPES.get(label, "number")
    if shape.endswith("name") and (bare := _UNDECORATED.match(text)):
        text = bare[1] or text
    if not text or is_stand_in(text):
        return []
    shift = plain.text.index(text)
    folded = fold(text)
    found = _READERS[shape](text, folded) if shape in _READERS else _numbers(text, folded, shape)
    spans = []
    done = 0
    for start, end in found:
        if (start := max(start, done)) < end:
            spans.append(Span(*plain.original(shift + start, shift + end), str(label)))
            done = end
    return spans


def _answer(folded: str) -> tuple[int, int]:
    """Where a value lies without the "Sure, it is" before it and the full stop that then follows."""
    lead_in = _LEAD_IN.match(folded)
    start = lead_in.end() if lead_in else 0
    return start, len(folded.rstrip(".!。")) if start else len(folded)


def _numbers(text: str, folded: str, shape: str) -> Stretches:
    fewest = FEWEST_DIGITS[shape]
    # A field that holds nothing else needs less evidence.
    is_alone = _COMPACT.fullmatch(text) and not re.search(r"[a-z]{2} | [a-z]{2}", text)
    if is_alone and sum(map(str.isdecimal, text)) >= (3 if shape == "number" else fewest):
        return [(0, len(text.rstrip(".")))]
    found = [(start, end) for start, end, digits in find_numbers(text, folded, 0, _REACH) if digits >= fewest]
    return sorted((with_opening(text, start), end) for start, end in found)[: None if shape == "phone" else 1]


def _date(text: str, folded: str) -> Stretches:
    if re.fullmatch(r"-?\d[\d ./:TZ+-]{0,32}(?<![.])", text):  # also a serial date, a timestamp or a lone day
        return [(0, len(text))]
    dates = list(find_dates(folded, 0, _REACH))
    return [(start, end) for start, end, _ in sorted(dates, key=lambda date: not date[2])[:1]]


def _name(text: str, folded: str) -> Stretches:
    start, end = _answer(folded)
    name = _NAME.match(text, start, end)
    if not name or (is_code(name[0]) and not name[0].istitle()) or text[name.end() : name.end() + 1] in ("(", "[", "@"):
        return []
    if is_han(name[0]):
        han = re.split("(?<=..) [已未待请]", name[0])[0]  # A remark may follow the name.
        return [] if han.startswith(("不", "我", "没", "同上")) else [(name.start(), name.start() + len(han))]
    parts = list(WORD.finditer(folded, *name.span()))
    # A name ends where a sentence goes on, but An and To are names too.
    for index, part in enumerate(parts):
        is_word = part[0] in words("not_names") and text[part.start()].islower() and len(part[0]) > 1
        if len(parts) > 1 and (is_word or (part[0] in ("i", "sorry", "why") and index == 0)):
            parts = parts[:index]
            break
    other = _OTHER_NAME.match(text, parts[-1].end()) if parts else None
    return [(start, parts[-1].end()), *([other.span(1)] if other else [])] if parts else []


def _possible_name(text: str, folded: str) -> Stretches:
    start, end = _answer(folded)
    if start:
        return _name(text, folded)
    if (cut := _NAME_END.search(text)) and _possible_name(text[: cut.start()], folded[: cut.start()]):
        return _name(text, folded)
    if _CASELESS.fullmatch(text):
        return [(0, end)]
    if not _NAME.fullmatch(text):
        return []
    if is_han(text):
        is_name = "·" in text or (2 <= len(text) <= 4 and text.startswith(_surnames()) and not _HAN_THING.match(text))
        return [(0, end)] if is_name else []
    parts = [part for part in WORD.findall(text) if part not in _PARTICLES]
    if any(len(part) > 1 and fold(part) in words("not_names") for part in parts) or re.search(r"\w\w\.\w", text):
        return []
    if len(parts) == 1:
        return [(0, end)] if text.istitle() and len(text) > 1 else []
    is_cased = all(part[0].isupper() for part in parts) and not (text.isupper() and "_" in text)
    is_lower = text.islower() and len(text.split()) in (2, 3)
    return [(0, end)] if is_lower or is_cased else []


def _full_name(text: str, folded: str) -> Stretches:
    """Two or more words with capitals, at the start of a field that more often holds an account's name."""
    name = _FULL_NAME.match(text)
    return _possible_name(name[0], fold(name[0])) if name and name[0].istitle() else []


@cache
def _surnames() -> tuple[str, ...]:
    """Read as data, since the names package needs compiled libraries."""
    lists = tomllib.loads((files("hushfit.redact") / "names" / "chinese.toml").read_text(encoding="utf-8"))
    single = "".join(lists[f"{kind}_surnames"] for kind in ("plain", "common", "rare"))
    return (*"".join(single.split()), *lists["compound_surnames"].split())


def _address(text: str, folded: str) -> Stretches:
    from hushfit.redact.addresses import find_addresses  # Its patterns are slow to compile.

    start, end = _answer(folded)
    if _NOT_POSTAL.fullmatch(folded[:_REACH]) or is_code(text) or len(text) > _REACH or not re.search(r"\w", text):
        return []
    if re.match(r"(?:i|no|sorry|why|same|not)\b", folded[start:]) and not re.search(r"\d", text):
        return []
    for first, last, label in find_addresses(text):
        if label == KEEP:  # The city stays, as it does in prose.
            sides = (
                re.compile(r"\w(?:.*\w)?", re.DOTALL).search(text, *side) for side in ((start, first), (last, end))
            )
            return [side.span() for side in sides if side]
    return [(start, end)]


def _password(text: str, folded: str) -> Stretches:
    start, end = _answer(folded)
    if start and (word := _UNSPACED.match(text, start, end)):
        return [] if word[0].lower() in words("states") else [(start, start + len(word[0].rstrip(",")))]
    parts = folded.split()
    plain = sum(part in words("states") or part in words("not_names") for part in parts)
    is_sentence = len(parts) > 2 and 2 * plain > len(parts)
    # The rest of a line of code: `password: str = None`, `password = input("Password: ")`.
    is_expression = is_code(text) or (" " in text and is_code(text.split()[0]))
    return [] if is_sentence or (is_expression and folded not in ("password", "secret", "pass")) else [(0, len(text))]


def _key(text: str, folded: str) -> Stretches:
    if text.startswith("-----BEGIN"):
        return [(0, len(text))]
    tokens = ((word.start(), word[0].rstrip(".,;")) for word in _UNSPACED.finditer(text))
    return [(start, start + len(token)) for start, token in tokens if start < _REACH and is_key(token)]


def header_secrets(text: str, folded: str) -> Stretches:
    """The credentials in an Authorization or a Cookie header."""
    if scheme := _SCHEME.match(folded):
        rest = text[scheme.end() :] if "digest" in scheme[0] else text[scheme.end() :].partition(" ")[0]
        return [] if is_stand_in(rest) or is_code(rest) else [(scheme.end(), scheme.end() + len(rest))]
    cookies = [cookie.span(1) for cookie in _COOKIE.finditer(folded) if not is_stand_in(text[slice(*cookie.span(1))])]
    return cookies or _key(text, folded)


def _matching(pattern: re.Pattern[str]) -> Callable[[str, str], Iterator[tuple[int, int]]]:
    return lambda text, folded: (match.span() for match in pattern.finditer(text, 0, _REACH))


_SHAPES = {
    "BIRTH_DATE": "date",
    "PERSON": "name",
    "ADDRESS": "address",
    "EMAIL": "email",
    "SECRET": "password",
    "PHONE": "phone",
    "CARD": "card",
}
PLATE = re.compile(
    r"(?<![A-Za-z0-9])(?:(?=[A-Z -]{0,7}\d)(?=[\d -]{0,5}[A-Z])(?=[A-Z\d -]{5})[A-Z\d]{1,8}(?:[ -][A-Z\d]{1,4}){0,2}"
    r"|[a-z]{2}\d\d ?[a-z]{3})(?![A-Za-z0-9])"
)
POSTCODE = re.compile(
    r"(?<![A-Za-z0-9])(?:(?i:[a-z]{1,2}\d[a-z\d]? ?\d[a-z]{2}|[a-z]\d[a-z] ?\d[a-z]\d)|[A-Z]\d[\dW] ?[A-Z\d]{4}"
    r"|\d{4} ?[A-Z]{2}|\d{2,5}-\d{3,4}|\d{3} \d\d|\d{4,6})(?![A-Za-z0-9])"
)
PATTERNS = {"code": _SHORT_CODE, "plate": PLATE, "postcode": POSTCODE, "email": _EMAIL}
_READERS: dict[str, Callable[[str, str], Stretches]] = {
    "date": _date,
    "name": _name,
    "possible name": _possible_name,
    "full name": _full_name,
    "address": _address,
    "password": _password,
    "key": _key,
    "header": header_secrets,
    **{shape: _matching(pattern) for shape, pattern in PATTERNS.items()},
}
