"""The street line of an address in English text, in its English and its continental forms."""

import re
from collections.abc import Callable
from functools import cache

from hushfit.redact.addresses.words import any_case_of, any_of, words
from hushfit.redact.alternatives import alternatives
from hushfit.redact.cues.table import ascii_words
from hushfit.redact.sieve import Needs

Streets = list[tuple[int, int]]

CAPITAL = "[A-ZÀ-ÖØ-ÞĀ-žΆ-ΩА-Я]"
_LETTER = "[A-Za-zªºÀ-ÖØ-öø-ԯא-תء-يḀ-ỿ]"
_REST = rf"{_LETTER}{{0,30}}+(?>['’-]{_LETTER}{{1,30}}+(?:['’-]{_LETTER}{{1,30}}+){{0,2}}|)"
WORD = _LETTER + _REST
PROPER = CAPITAL + _REST
UNIT = (
    rf"(?:{any_case_of('units')}\.? ?#?|#)(?:\d{{1,5}}[A-Za-z]?|[A-Z]\d{{0,4}})\b|\d{{1,2}}(?:st|nd|rd|th) (?i:floor)"
)

_AFTER_FIRST_DIGIT = r"\d{0,5}+[A-Za-z]?(?:[-/]\d{1,4})?\b(?![.,:]\d|%)"
_NUMBER = rf"\d{_AFTER_FIRST_DIGIT}"
# The digit comes before the look-behind, so that a search skips from digit to digit.
_HOUSE = rf"[0-9](?<![0-9A-Za-z$£€.:/-].){_AFTER_FIRST_DIGIT}"
_PART = rf"(?:{CAPITAL}(?:\w{{0,2}}+\.|{_REST})|[0-9]{{1,3}}+(?:st|nd|rd|th))"
_NAME = rf"{_PART}(?: (?:{any_of('small_words')} ){{0,2}}{_PART}){{0,4}}"
_GLUE = (
    r"(?:the|a|an|of|on|in|to|at|by|for|from|and|or|is|are|was|per|down|up|off|with|my|our|your|\w+(?<=[^s]s)(?= [ou]))"
)
_LOWER_WORD = rf"(?!{_GLUE} |(?:min(?:ute)?|hour|mile|km|year|day|lane|way)s? )(?:{WORD}|\d{{1,3}}(?:st|nd|rd|th))"
_LOWER_NAME = rf"{_LOWER_WORD}\.?(?: {_LOWER_WORD}){{0,3}}"
_PLAIN_KIND = rf"{any_case_of('plain_street_kinds')}\b"
_KIND = rf"(?:{_PLAIN_KIND}|(?=[A-Z]){any_case_of('other_street_kinds')}\b)"
_LEADING = rf"{any_case_of('leading_street_kinds')}\.?"
_SMALL = rf"(?:{any_of('small_words')} ){{0,2}}(?:[dl]['’])?"
_BOX = r"(?i:\b(?:p\.? ?o\.? ?box|post office box|postbox|postfach)) #?\d{1,6}"
_MILITARY = (
    rf"(?i:\b(?:(?:psc|unit|cmr) \d{{1,5}},? box \d{{1,5}}|(?:uss|usns|usnv|uscgc) {WORD})"
    r"(?:[,\s]{1,3}[adf]po,? a[aep] \d{5}|(?<=\d))|\b[adf]po,? a[aep] \d{5})"
)
# Each cue's first letter comes before the test for a word's start, so that a search can skip to it.
_HOME_CUE = (
    r"[AaLlRrOo](?<!\w.)(?i:(?<=a)ddress(?: is| of [^\n]{1,60}? is)?:?"
    r"|(?:(?<=l)(?:ives?|iving|ocated)|(?<=r)esides?|(?<=o)ffice is) (?:at|on))"
)
_ERRAND_CUE = (
    r"[AaRrMmSsDd](?<!\w.)(?i:(?:(?<=m)eet (?:me|you|us)|(?<=a)rrived?) at"
    r"|(?:(?<=r)eturn|(?<=s)(?:hip|en[dt])|(?<=d)eliver|(?<=m)(?:ail|ove))(?:p?ed|d)?(?: it| this)? to)"
)
_TWO_NUMBERS = rf"{_HOUSE} (?:{_HOUSE} (?:{_NAME}|{_LOWER_NAME})|{_NAME} {_NUMBER}|{_LOWER_NAME} {_NUMBER}(?=[,\n]))"
_NOT_A_TIME = r"(?!\d+ [AP]M\b)"


def _form(triggers: list[str], pattern: str) -> tuple[Callable[[str], Streets], Needs]:
    compiled = cache(lambda: re.compile(pattern))  # Each takes milliseconds, and most texts need none.

    def find(text: str) -> Streets:
        return [street.span(street.lastindex or 0) for street in compiled().finditer(text)]

    return find, Needs(words=[max(ascii_words(trigger), key=len) for trigger in triggers])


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
    _form(["box", "postbox", "postfach", "apo", "fpo", "dpo"], rf"(?=[PpUuCcAaDdFf])(?:{_BOX}|{_MILITARY})"),
    _form(
        ["apt", "apartment", "suite", "flat"],
        rf"{_HOUSE} (?:{_NAME}(?: {_NUMBER}\.?)?|{_LOWER_NAME} {_NUMBER}\.?)"
        r"(?=[,\s>]{1,4}(?i:apt|apartment|suite|flat)\.? #?\d)",
    ),
    _form(["corner"], rf"corner of ((?:\d{{1,6}} )?(?:ul\. )?{_NAME}(?: {_NUMBER}\.?)? and (?:\d{{1,6}} )?{_NAME})"),
    _form(
        ["address", "live", "lives", "living", "reside", "resides", "located", "office"],
        rf"{_HOME_CUE}\s{{1,8}}{_NOT_A_TIME}({_TWO_NUMBERS}|{_HOUSE} {_NAME})",
    ),
    _form(
        words("errands"),
        rf"{_ERRAND_CUE} {_NOT_A_TIME}(?=\d+ (?:\d+ )?{CAPITAL})({_TWO_NUMBERS})",
    ),
]
_ENDINGS = (*(ending for ending in words("street_endings") if len(ending) > 2), "út", " u")
# This reads backwards from a number, which is much quicker than looking behind for each ending.
_ENDING_MARK = re.compile(rf" (?<=[0-9] )\.?{alternatives(ending[::-1] for ending in _ENDINGS)}")
_ENDING_NAME = re.compile(
    rf"\b(?:{_HOUSE} {WORD}(?: {WORD}){{0,2}}(?<!tie)|{PROPER}(?<!tie)|{CAPITAL}\w{{4,20}}tie"
    rf"|{_NAME} {any_case_of('street_endings')})\.?$"
)
_UNIT_INITIALS = "".join({unit[0] + unit[0].upper() for unit in words("units")})
_DOOR = re.compile(_NUMBER)
_BEFORE = re.compile(rf"(?=[0-9#{_UNIT_INITIALS}])(?:(?:{UNIT}),?\s|{_HOUSE} ){{1,2}}$")
# How every match of _BEFORE ends, which is much cheaper to look for.
_BEFORE_END = re.compile(r"[\dA-Zr](?:(?<=\d)[a-z])?,?\s$")


def with_numbers(text: str, streets: Streets) -> Streets:
    """The street lines in order, each with the numbers and units before it. They may overlap."""
    return sorted([(start and _first_number(text, start), end) for start, end in set(streets)])


def _named_by_ending(text: str) -> Streets:
    found = []
    for mark in _ENDING_MARK.finditer(text[::-1]):
        gap = len(text) - mark.start() - 1
        door = _DOOR.match(text, gap + 1)
        if door and (name := _ENDING_NAME.search(text, max(0, gap - 60), gap)):
            found.append((name.start(), door.end()))
    return found


FORMS = [*_FORMS, (_named_by_ending, Needs([" 0"]))]
"""Each form of a street line, and what a passage needs for it."""


def _first_number(text: str, start: int) -> int:
    before = _BEFORE_END.search(text, max(0, start - 5), start) and _BEFORE.search(text, max(0, start - 30), start)
    return before.start() if before else start
