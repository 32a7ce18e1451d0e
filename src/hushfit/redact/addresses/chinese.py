"""Chinese addresses, which run from the province down to the door. The numbers at the end are found first."""

import re
from collections.abc import Iterator
from string import ascii_uppercase

from hushfit.redact.addresses.words import any_of
from hushfit.redact.sieve import Needs
from hushfit.redact.spans import KEEP, Span

_LONGEST_HEAD = 45
_NUMERALS = "0-9一二三四五六七八九十百零〇"
_NUMBER = rf"[A-Za-z]?[{_NUMERALS}]{{1,5}}(?:-\d{{1,5}}){{0,3}}"
_ESTATE = "小区|花园|家园|公寓|大厦|大廈|大楼|广场|中心|新村|社区|别墅|宿舍|园区|[苑园府城湾庭里]"
_BLOCK = "号楼|號樓|号院|单元|[栋棟幢座室]"
_NOT_A_DOOR = "(?![线線码碼]|出口|公交)"
_DOOR = re.compile(
    rf"(?:[路街道巷弄村屯段组]|胡同)[甲乙丙]? ?{_NUMBER} ?(?:[号號弄巷]{_NOT_A_DOOR}|{_BLOCK})"
    rf"|[村屯]{_NUMBER}组"
    rf"|(?:{_ESTATE})(?:[{_NUMERALS}A-Z东西南北]{{1,2}}[期区])? ?"
    rf"(?:{_NUMBER} ?(?:{_BLOCK})|[A-Z][座栋棟]|\d{{1,3}}[楼樓层]|\d{{1,3}}-\d{{1,4}}-\d{{3,4}})"
)
_DOOR_MARK = re.compile("[号號弄巷栋棟幢座室楼樓层组单区苑园]")
# How every door ends, which is much cheaper to look for.
_DOOR_END = re.compile(rf"[号號弄巷栋棟幢座室楼樓层组单-](?:(?<=[\dA-Z{_NUMERALS}].)|(?<=[\d{_NUMERALS}] .))")
_INSIDE = re.compile(
    rf"(?:[楼樓院]| ?(?:{_NUMBER}|[A-Z]) ?(?:{_BLOCK}|[号號弄楼樓层層户房期区])|[之附-]\d{{1,4}}号?"
    rf"|(?:(?![的是在到和与或找见等请])[A-Z一-鿿]){{2,10}}?(?:{_ESTATE})(?=[{_NUMERALS}A-Z]|[^一-鿿]|$)"
    r"|(?:(?<=[元楼栋幢座层])\d{3,4}|[A-Z]\d{1,4})(?!\d)){0,10}"
)
_BACKWARD_HEAD = re.compile("(?:[0-9A-Za-z一-鿿]| (?=[省市区县镇道]))*")
_LEAD_IN = re.compile(
    r".*(?:地址[是为]?|住址[是为]?|位于|寄[往至给]?|[送发搬迁][往至]|前往|改[成为]|[在到是住去的从于])"
)
_PROVINCE = re.compile(rf"(?:中国)?{any_of('provinces_zh')}(?:省|(?:壮族|回族|维吾尔)?自治区)? ?$")
_CITY = re.compile(
    rf"{any_of('cities_zh')}(?![东西南北中]?(?:路|街|大道))(?:市|特别行政区)?"
    r"|(?<=省)[一-鿿]{2,9}?自治州|(?![省区])[一-鿿]{2}(?<![超城夜])市(?![场民])"
)
_COUNTY = re.compile("[一-鿿]{2}[县縣]")
_STREET_AFTER_CITY = re.compile(
    r"(?:(?![的是在到和与有了])[一-鿿]){2,5}?[区县](?:(?![的是在到与有了])[一-鿿]){2,10}(?:[路街巷村]|大道|胡同|小区)"
)
_CITY_AND_STREET = re.compile(f"市({_STREET_AFTER_CITY.pattern})")
_BEFORE_MARK = f"0 {ascii_uppercase}一二三四五六七八九十百零〇"
NEEDS = Needs(
    [
        "市",
        *(before + mark for before in _BEFORE_MARK for mark in "号號弄巷栋棟幢座室楼樓层组单"),
        *(f"{before}-" for before in _BEFORE_MARK),
    ]
)


def find(text: str) -> Iterator[Span]:
    if text.isascii():
        return
    for street in _CITY_AND_STREET.finditer(text) if "市" in text else ():
        yield from _from_city_to(text, 0, street.end() - 1, street.end())
    if not (_DOOR_END.search(text) and _DOOR_MARK.search(text)):
        return
    done = 0
    while door := _DOOR.search(text, done):
        end = _reach(_INSIDE, text, door.end())
        yield from _from_city_to(text, done, door.start(), end)
        done = end


def leading_city(address: str) -> str | None:
    city = _CITY.search(address)
    if city and (city.start() == 0 or _PROVINCE.match(address, 0, city.start())):
        return city[0]
    return None


def _reach(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _from_city_to(text: str, floor: int, door: int, end: int) -> Iterator[Span]:
    """The address whose last named part ends at `door`. It starts no earlier than `floor`."""
    backward = text[max(floor, door - _LONGEST_HEAD) : door][::-1]
    start = door - _reach(_BACKWARD_HEAD, backward, 0)
    if city := _CITY.search(text, start, door + 1) or _COUNTY.search(text, start, door):
        if province := _PROVINCE.search(text, start, city.start()):
            yield Span(*province.span(), "ADDRESS")
        yield Span(*city.span(), KEEP)
        yield Span(city.end(), end, "ADDRESS")
    elif start < door:
        # The two characters before 路 or 小区 are its name, whatever they are.
        lead_in = _LEAD_IN.match(text, start, max(start, door - 2))
        yield Span(lead_in.end() if lead_in else start, end, "ADDRESS")
