"""The street line of an address in English text, in its English and its continental forms."""

import re
from collections.abc import Iterator
from itertools import groupby

from hushfit.redact.addresses.words import any_of, words

CAPITAL = "[A-ZÀ-ÖØ-ÞĀ-žΆ-ΩА-Я]"
_REST = r"(?:[^\W\d_一-鿿]|['’-](?=[^\W\d]))"
WORD = rf"[^\W\d_一-鿿]{_REST}{{0,30}}+"
PROPER = rf"{CAPITAL}{_REST}{{0,30}}+"
UNIT = (
    rf"(?:(?i:{any_of('units')})\.? ?#?|#)(?:\d{{1,5}}[A-Za-z]?|[A-Z]\d{{0,4}})\b|\d{{1,2}}(?:st|nd|rd|th) (?i:floor)"
)

_AFTER_FIRST_DIGIT = r"\d{0,5}+[A-Za-z]?(?:[-/]\d{1,4})?\b(?![.,:]\d|%)"
_NUMBER = rf"\d{_AFTER_FIRST_DIGIT}"
# The digit comes before the look-behind, so that a search skips from digit to digit.
_HOUSE = rf"\d(?<![0-9A-Za-z$£€.:/-]\d){_AFTER_FIRST_DIGIT}"
_PART = rf"(?:{CAPITAL}\w{{0,2}}\.|{PROPER}|\d{{1,3}}(?:st|nd|rd|th))"
_NAME = rf"{_PART}(?: (?:{any_of('small_words')} ){{0,2}}{_PART}){{0,4}}"
_GLUE = (
    r"(?:the|a|an|of|on|in|to|at|by|for|from|and|or|is|are|was|per|down|up|off|with|my|our|your|\w+(?<=[^s]s)(?= [ou]))"
)
_LOWER_WORD = rf"(?!{_GLUE} |(?:min(?:ute)?|hour|mile|km|year|day|lane|way)s? )(?:{WORD}|\d{{1,3}}(?:st|nd|rd|th))"
_LOWER_NAME = rf"{_LOWER_WORD}\.?(?: {_LOWER_WORD}){{0,3}}"
_PLAIN_KIND = rf"(?i:{any_of('plain_street_kinds')})\b"
_KIND = rf"(?:{_PLAIN_KIND}|(?=[A-Z])(?i:{any_of('other_street_kinds')})\b)"
_LEADING = rf"(?i:{any_of('leading_street_kinds')})\.?"
_SMALL = rf"(?:{any_of('small_words')} ){{0,2}}(?:[dl]['’])?"
_BOX = r"(?i:\b(?:p\.? ?o\.? ?box|post office box|postbox|postfach)) #?\d{1,6}"
_MILITARY = (
    rf"(?i:\b(?:(?:psc|unit|cmr) \d{{1,5}},? box \d{{1,5}}|(?:uss|usns|usnv|uscgc) {WORD})"
    r"(?:[,\s]{1,3}[adf]po,? a[aep] \d{5}|(?<=\d))|\b[adf]po,? a[aep] \d{5})"
)
_HOME_CUE = r"(?i:\b(?:address(?: is| of [^\n]{1,60}? is)?:?|(?:lives?|living|resides?|located|office is) (?:at|on)))"
_ERRAND_CUE = (
    r"(?i:\b(?:(?:meet (?:me|you|us)|arrived?) at"
    r"|(?:return|ship|deliver|sen[dt]|mail|move)(?:p?ed|d)?(?: it| this)? to))"
)
_TWO_NUMBERS = rf"{_HOUSE} (?:{_HOUSE} (?:{_NAME}|{_LOWER_NAME})|{_NAME} {_NUMBER}|{_LOWER_NAME} {_NUMBER}(?=[,\n]))"
_NOT_A_TIME = r"(?!\d+ [AP]M\b)"


def _form(triggers: list[str], pattern: str) -> tuple[frozenset[bytes], re.Pattern[str]]:
    return frozenset(_words_of(" ".join(triggers))), re.compile(pattern)


_FOLD = bytes(ord(chr(byte).lower()) if chr(byte).isalpha() and byte < 128 else 32 for byte in range(256))


def _words_of(text: str) -> list[bytes]:
    return text.encode("ascii", "ignore").translate(_FOLD).split()


# A form is tried only on a passage that holds one of its trigger words. Its group, if it has one, is the street.
_FORMS = [
    _form(
        words("plain_street_kinds") + words("other_street_kinds"),
        rf"{_HOUSE},? (?:{_NAME} {_KIND}|{_LOWER_NAME} {_PLAIN_KIND}|Broadway)"
        r"(?:(?<![a-z]{4})\.(?=,| [a-z#]| Apt| Suite))?"
        r"(?: (?:[NS][EW]?|[EW]|North|South|East|West)\b(?! [A-Z][a-z]+,))?",
    ),
    _form(
        words("leading_street_kinds"),
        rf"{_HOUSE},? (?:(?!via ){_LEADING} {_SMALL}{_NAME}|rue {_SMALL}{WORD}(?: {PROPER})?)(?: {_NUMBER})?"
        rf"|\b(?=[A-Z]|ul\.|r[uú][ae] ){_LEADING} {_SMALL}(?:{_NAME},?|{_LOWER_NAME}) {_NUMBER}",
    ),
    _form(["box", "postbox", "postfach", "apo", "fpo", "dpo"], rf"{_BOX}|{_MILITARY}"),
    _form(
        ["apt", "apartment", "suite", "flat"],
        rf"{_HOUSE} (?:{_NAME}(?: {_NUMBER}\.?)?|{_LOWER_NAME} {_NUMBER}\.?)"
        r"(?=[,\s>]{1,4}(?i:apt|apartment|suite|flat)\.? #?\d)",
    ),
    _form(["corner"], rf"(?<=corner of )(?:\d{{1,6}} )?(?:ul\. )?{_NAME}(?: {_NUMBER}\.?)? and (?:\d{{1,6}} )?{_NAME}"),
    _form(
        ["address", "live", "lives", "living", "reside", "resides", "located", "office"],
        rf"(?=[AaLlRrOo]){_HOME_CUE}\s{{1,8}}{_NOT_A_TIME}({_TWO_NUMBERS}|{_HOUSE} {_NAME})",
    ),
    _form(
        words("errands"),
        rf"(?=[AaRrMmSsDd]){_ERRAND_CUE} {_NOT_A_TIME}(?=\d+ (?:\d+ )?{CAPITAL})({_TWO_NUMBERS})",
    ),
]
_TRIGGERS = frozenset[bytes]().union(*(triggers for triggers, _ in _FORMS))
_ENDINGS = (*(ending for ending in words("street_endings") if len(ending) > 2), "út", " u")
# A look-behind has one width, so there is one for each length of ending.
_BY_LENGTH = ["|".join(endings) for _, endings in groupby(sorted(_ENDINGS, key=len), len)]
_ENDING_MARK = re.compile(
    r" (?=\d)(?<=[^\W\d] |\. )(?:" + "|".join(rf"(?<=(?:{ends}) )|(?<=(?:{ends})\. )" for ends in _BY_LENGTH) + ")"
)
_ENDING_NAME = re.compile(
    rf"(?:{_HOUSE} {WORD}(?: {WORD}){{0,2}}(?<!tie)|\b{PROPER}(?<!tie)|\b{CAPITAL}\w{{4,20}}tie"
    rf"|\b{_NAME} (?i:{any_of('street_endings')}))\.?$"
)
_DOOR = re.compile(_NUMBER)
_BEFORE = re.compile(rf"(?:(?:{UNIT}),?\s|{_HOUSE} ){{1,2}}$")
# How every match of _BEFORE ends, which is much cheaper to look for.
_BEFORE_END = re.compile(r"[\dA-Zr](?:(?<=\d)[a-z])?,?\s$")
_DIGIT = re.compile("[0-9]")


def find_streets(text: str) -> list[tuple[int, int]]:
    """Where each street line starts and ends, with the numbers and units before it. They may overlap."""
    ascii_words = _words_of(text)
    if not (ascii_words and _DIGIT.search(text)):
        return []
    found = list(_named_by_ending(text))
    if present := _TRIGGERS.intersection(ascii_words):
        for triggers, pattern in _FORMS:
            if not triggers.isdisjoint(present):
                found += [street.span(street.lastindex or 0) for street in pattern.finditer(text)]
    return found and sorted((_first_number(text, start), end) for start, end in found)


def _named_by_ending(text: str) -> Iterator[tuple[int, int]]:
    for gap in _ENDING_MARK.finditer(text):
        door = _DOOR.match(text, gap.end())
        if door and (name := _ENDING_NAME.search(text, max(0, gap.start() - 60), gap.start())):
            yield name.start(), door.end()


def _first_number(text: str, start: int) -> int:
    before = _BEFORE_END.search(text, max(0, start - 5), start) and _BEFORE.search(text, max(0, start - 30), start)
    return before.start() if before else start
