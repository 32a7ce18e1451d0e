"""The values that cues announce in running text."""

import re
from bisect import bisect_left
from functools import cache

from hushfit.redact.alternatives import alternatives
from hushfit.redact.cues.dates import HAN_DATE, find_dates
from hushfit.redact.cues.nearby import continues_list
from hushfit.redact.cues.numbers import find_numbers, with_opening
from hushfit.redact.cues.secrets import find_key, find_password
from hushfit.redact.cues.table import HAN, WORD, Cue, ascii_words, fold, is_han, phrases, words
from hushfit.redact.cues.values import FEWEST_DIGITS, PATTERNS
from hushfit.redact.sieve import Needs
from hushfit.redact.spans import Span

_REACH = 72
_MOST_OTHER_WORDS = 4
_SPACE = "[ _.'&/-]{0,2}"
_SEPARATORS = re.compile("[ _.'&/-]")
_CUES = {phrase.replace(" ", ""): cue for use in ("ambiguous", "cues") for phrase, cue in phrases(use).items()}
_AMBIGUOUS = phrases("ambiguous")
_COMMON = words("common")
_GLUED = ("", "no", "nr", "number", "nummer")
_HINT = re.compile(
    r"\([^()]{0,40}\)|\[[^\[\]]{0,40}\]|</?\w{1,12}>|&nbsp;|\.{2,}|\b(?:no|nr|num|n)\.|'s\b"
    r"|^,[a-z ']{1,40},(?= is| was)"
)
_GAP_WORD = re.compile(rf"{WORD.pattern}|[{HAN}]")
_BREAK = re.compile(r"[.!?](?:\s|$)|[。;\n]|\d{3}")
_LAST_DIGITS = re.compile(
    r"[后後末尾前][四六八468]位[ :是为為]{0,3}([0-9]{3,8}x?)|(?:ending|ends) (?:in|with) ([0-9]{4})\b"
)
_GLUED_PASSWORD = re.compile("password(?![a-z])")
_SAID_AFTER = re.compile(r"(?: is (?:my|her|his|the) | ?\(|是[我他她]的?| ?)$")
_NUMBER_NEXT = re.compile(r"[^\n,]{0,16}[0-9]{3}")
_STATED = re.compile(r".* is:? [(+]?")
_SETTING = re.compile(r"""["']? ?[:=] ?["']?(?![0-9]{1,5}\b|fail|true|false)\S{5}""")
_LABELLED = re.compile(r" ?[:=#]| (?:number|no|nr)\b")
_PREVIOUS = re.compile(r"(\w+)(?:'s)?[ _.-]$")
# "b." is short for "born" after a name, and numbers a list's item at the start of a line.
_BORN = re.compile(r"(?:\(|[\w,;)] )b\. ?")
_BORN_AFTER = re.compile(rf"({HAN_DATE}) ?(?:出生|生(?![效产產成活意长長物态命日]))")


def _rarity(word: str) -> int:
    """A guess at how seldom a word is met."""
    if word in _COMMON:
        return 1
    return 0 if len(word) < 4 and word != "id" and word in words("fillers") else 2 * len(word)


def _by_trigger() -> dict[str, list[str]]:
    """The phrases in ASCII, each under its most telling word and under its spelling as one word."""
    found: dict[str, list[str]] = {}
    for phrase in filter(str.isascii, (*phrases("cues"), *_AMBIGUOUS)):
        parts = re.findall("[a-z]+", phrase)
        telling = max(parts, key=_rarity)
        joined = "".join(parts)
        for trigger in {telling, *(joined + end for end in (_GLUED if len(joined) > 2 else ("",)))}:
            found.setdefault(trigger, []).append(phrase)
    return found


_PHRASES = _by_trigger()
_TRIGGERS = frozenset(_PHRASES)
NEEDS = Needs(
    [
        "é",
        "b.",
        *(f"{before}生" for before in "月日号號0 一二三四五六七八九十"),
        *(phrase[-2:] for phrase in phrases("cues") if is_han(phrase)),
    ],
    _TRIGGERS,
)


@cache
def _pattern(trigger: str) -> re.Pattern[str]:
    """The cues with a trigger word, or with "" those in other scripts. One pattern for all would be slow."""
    if trigger:
        return re.compile(f"({alternatives(_PHRASES[trigger], _SPACE)})(?:{'|'.join(_GLUED)})(?![a-z])")
    return re.compile(f"({alternatives((phrase for phrase in phrases('cues') if not phrase.isascii()), _SPACE)})")


def find_cued(text: str, folded: str) -> list[Span]:
    """The values after the cues in a passage."""
    found = []
    triggers = _TRIGGERS.intersection(ascii_words(folded))
    for trigger in triggers | {"password"} if "password" in folded and _GLUED_PASSWORD.search(folded) else triggers:
        found += _cues_in(text, folded, _pattern(trigger))
    spans = [
        Span(start, end, "BIRTH_DATE")
        for born in (_BORN.finditer(text) if "b." in text else ())
        for start, end, is_full in find_dates(folded, born.end(), born.end() + 1)
        if is_full
    ]
    if not folded.isascii():
        found += _cues_in(text, folded, _pattern(""))
        if "生" in folded and "年" in folded:
            spans += [Span(*date.span(1), "BIRTH_DATE") for date in _BORN_AFTER.finditer(folded) if "月" in date[1]]
    if not found:
        return spans
    found.sort(key=lambda cue: (cue[0], -cue[1]))
    sure = [*(start for start, _, _, is_ambiguous in found if not is_ambiguous), len(text)]
    done = 0
    for start, end, cue, is_ambiguous in found:
        if end <= done:
            continue
        done = end
        # A number belongs to the nearest cue.
        later = sure[bisect_left(sure, end)]
        limit = end + 8 if is_ambiguous and cue.shape == "date" else end + _REACH
        if cue.shape in FEWEST_DIGITS:
            stretches = _numbers(text, folded, end, min(limit, later + 1), cue.shape, is_ambiguous)
        elif cue.shape == "date":
            stretches = _date_after(folded, end, limit) or _date_before(folded, start)
        elif cue.shape == "password":
            stretches = find_password(text, folded, start, end)
        elif cue.shape == "key":
            stretches = find_key(text, folded, end)
        else:
            value = PATTERNS[cue.shape].search(text, end, limit)
            stretches = [value.span()] if value and _other_words(folded, end, value.start()) == 0 else []
        spans += [Span(first, last, str(cue)) for first, last in stretches]
    return spans


def names_document(text: str, span: Span) -> bool:
    """Whether what a model took for a name is only the cue before a number, such as PESEL."""
    key = _SEPARATORS.sub("", fold(text[span.start : span.end]))
    if key not in _CUES or not _NUMBER_NEXT.match(text, span.end):
        return False
    # Kela and Nie are people too.
    return span.label == "ORGANISATION" or (key not in _AMBIGUOUS and text.startswith(" number", span.end))


def _cues_in(text: str, folded: str, pattern: re.Pattern[str]) -> list[tuple[int, int, Cue, bool]]:
    found = []
    for match in pattern.finditer(folded):
        start, end = match.span(1)
        key = _SEPARATORS.sub("", match[1])
        cue = _CUES[key]
        before = folded[start - 1 : start]
        if is_han(key):
            if key[0] == "生" and before and before in "发發产產诞誕学學先医醫卫":  # 发生于 is "happened on"
                continue
        elif before.isalpha() and not is_han(before) and cue.shape != "password":
            continue
        is_ambiguous = key in _AMBIGUOUS
        if is_ambiguous and not _is_meant(text, start, end, cue):
            continue
        found.append((start, match.end(), cue, is_ambiguous))
    return found


def _is_meant(text: str, start: int, end: int, cue: Cue) -> bool:
    """Whether a word such as "sin" or "AM" stands for its document here."""
    word = text[start:end]
    if cue.shape == "date":
        return True
    if cue.shape == "password":  # not "PASS: test_one", nor "pass: 12"
        return bool(_SETTING.match(text, end)) and not text.startswith("PASS:", start)
    if not (word.isupper() or _LABELLED.match(text, end) or text.endswith(("my ", "My "), 0, start)):
        return False
    previous = _PREVIOUS.search(text, max(0, start - 16), start) if word.lower() in ("am", "id") else None
    return not previous or previous[1].lower() in words("people")  # not "9 AM", nor "order ID"


def _other_words(folded: str, start: int, end: int) -> int:
    """How many words between a cue and a value are more than filler. It is many if the cue can't reach that far."""
    gap = folded[start:end]
    if len(gap) < 2 or gap in (" is ", ": "):
        return 0
    gap = _HINT.sub(" ", gap).lstrip(".")
    count = 0.0
    for word in _GAP_WORD.findall(gap):
        if word in words("other_subjects") or word in words("harmless"):
            return 99
        if is_han(word):
            count += 0.5 * (word not in words("han_fillers"))
        else:
            count += word not in words("fillers")
    if not gap.isascii() and _han_subjects().search(gap):
        return 99
    # Only filler crosses a break, as in "Your passport number? It is".
    if (cut := _BREAK.search(gap)) and (count or cut[0][0] not in "?\n" or gap.count("\n") > 2):
        return 99
    return int(count + 0.5)


@cache
def _han_subjects() -> re.Pattern[str]:
    return re.compile(alternatives(filter(is_han, words("other_subjects") | words("harmless"))))


def _numbers(text: str, folded: str, start: int, limit: int, shape: str, is_ambiguous: bool) -> list[tuple[int, int]]:
    last = _LAST_DIGITS.search(folded, start, start + 24)
    if last and _other_words(folded, start, last.start()) == 0:
        return [last.span(last.lastindex or 0)]
    found: list[tuple[int, int]] = []
    for first, end, digits in find_numbers(text, folded, start, limit):
        if digits < FEWEST_DIGITS[shape]:
            continue
        if found:
            if not continues_list(folded, found[-1][1], first):
                break
        else:
            # The farther a number is from its cue, the longer it must be.
            most = _MOST_OTHER_WORDS if digits >= 6 and shape == "number" else int(digits >= 8 and not is_ambiguous)
            if digits >= 7 and shape == "phone" and _STATED.fullmatch(folded, start, first):
                most = _MOST_OTHER_WORDS
            is_count = shape == "phone" and folded.startswith(" of ", start)  # "our number of users"
            if is_count or _other_words(folded, start, first) > most:
                break
        found.append((with_opening(text, first), end))
    return found


def _date_after(folded: str, start: int, limit: int) -> list[tuple[int, int]]:
    for first, end, is_full in find_dates(folded, start, limit):
        date = folded[first:end]
        if re.fullmatch(r"\d{4}(?: ?年)?", date):
            # A year alone is left in prose, as `mask` leaves it, unless a form's label asks for it.
            most = 0 if folded[start:first].strip() in (":", "=") else -1
        elif date.isdecimal():
            most = 0 if is_full else -1
        elif is_full:
            most = _MOST_OTHER_WORDS
        else:
            has_month = not words("months").isdisjoint(WORD.findall(date))
            most = 1 if has_month else 0 if re.search(r"\d", date) else -1
        if _other_words(folded, start, first) <= most:
            return [(first, end)]
    return []


def _date_before(folded: str, cue: int) -> list[tuple[int, int]]:
    """A date that its cue follows, as in German and Chinese."""
    said = _SAID_AFTER.search(folded, max(0, cue - 12), cue)
    if not said or (not said[0].strip() and not folded.startswith(("geboren", "出生"), cue)):
        return []
    dates = find_dates(folded[: said.start()], max(0, said.start() - 32), said.start())
    return [(first, end) for first, end, is_full in dates if is_full and end == said.start()]
