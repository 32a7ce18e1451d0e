"""People's names in Latin script, found by lists, their capitals and the words beside them, with no model."""

import math
import re
import tomllib
from collections.abc import Iterator
from importlib.resources import files

from hushfit.redact.names.clinical import is_english_term
from hushfit.redact.names.context import expects_person, expects_thing, is_introduced
from hushfit.redact.names.lexicon import LETTER, NEVER_NAMES, PARTICLES, SOFTWARE, Lexicon, is_drug, listed
from hushfit.redact.names.vocabulary import is_known, is_name, is_ordinary
from hushfit.redact.spans import Span

_WORD = re.compile(rf"(?<![\w\[]){LETTER}+(?:(?:-|['’](?![sSmdt]\b|ll\b|re\b|ve\b)){LETTER}+)*(?!\w)")
_LISTS = tomllib.loads(files(__package__).joinpath("cued.toml").read_text(encoding="utf-8"))
COMMON_GIVEN_NAMES = frozenset(_LISTS["given_names"].split())
_NOT_NAMES = (
    NEVER_NAMES
    | SOFTWARE
    | listed("common_openings", "before_people", "before_to_people", "openers", "chat", "about_medicine")
    | {*_LISTS["everyday"].split(), *_LISTS["calendar"].split()}
)
_NAMING = re.compile(r"(?i:\b(?:name is|name['’]s|mr\.?|mrs\.?|dr\.?) )$")
_COMPANY = re.compile(r"(?i:\bwith) $")
_ORDINARY_ENDINGS = ("ed", "ing", "y", "s")
_SENTENCE_START = re.compile(r"(?:\A|[.!?:\n])[\s\"“'‘(*-]{0,4}\Z")


def cued_names(text: str, spared: frozenset[str] = frozenset()) -> list[Span]:
    """Known names, unknown words with a capital, and capitalised words that stand where a person would or in a row.

    A `spared` word, in lower case, is a name only if it is a common given name or a title or greeting introduces it.
    """
    spans: list[Span] = []
    lexicon = Lexicon(is_known)
    for start, end, count in _runs(text, spared, lexicon):
        span = Span(start, end, "PERSON")
        may_be = any(_looks_like_name(text, word, lexicon) for word in _WORD.finditer(text, start, end))
        may_be = may_be or _may_be_person(text, start, end, count, spans[-1].end if spans else -math.inf)
        if is_introduced(text, start) or (may_be and not is_english_term(text, span)):
            spans.append(span)
    return spans


def _looks_like_name(text: str, match: re.Match[str], lexicon: Lexicon) -> bool:
    """Whether a word is a name by its spelling. Rose is one only where an ordinary word would have no capital."""
    word, start = match[0], match.start()
    opens = _SENTENCE_START.search(text, max(0, start - 6), start)
    if not is_name(word):
        if opens and word.endswith(_ORDINARY_ENDINGS):
            return False
        return not word.isupper() and all(map(lexicon.is_strange, re.split("['’-]", word)))
    if not is_ordinary(word):
        return True
    return word.istitle() and not opens


def _may_be_person(text: str, start: int, end: int, count: int, last: float) -> bool:
    """Whether `count` words are a name, where the last name that was found ended at `last`."""
    if expects_person(text, start, end) or not COMMON_GIVEN_NAMES.isdisjoint(re.split("[ -]", text[start:end].lower())):
        return True
    if expects_thing(text, start) or text[start:end].isupper():
        return False
    if count > 1 or _COMPANY.search(text, max(0, start - 6), start):
        return True
    if start - last == len(" and ") and text.endswith(" and ", 0, start):
        return True
    return text.startswith(("'s ", "’s "), end) and not _SENTENCE_START.search(text, max(0, start - 6), start)


def _runs(text: str, spared: frozenset[str], lexicon: Lexicon) -> Iterator[tuple[int, int, int]]:
    """Each stretch of words that could make up one name, and how many they are."""
    start = end = reach = count = 0
    for match in _WORD.finditer(text):
        word = match[0]
        # Only an initial has a full stop after it.
        joins = count > 0 and text[reach : match.start()] in ((" ", ". ", ".") if _is_initial(text, end) else (" ",))
        if joins and word in PARTICLES:
            reach = match.end()
        elif _is_candidate(text, match, spared) or (
            joins and word not in spared and _is_surname(text[start:end], word, lexicon)
        ):
            if count and not joins:
                yield start, end, count
            start, count = (start, count + 1) if joins else (match.start(), 1)
            end = reach = match.end()
    if count:
        yield start, end, count


def _is_initial(text: str, end: int) -> bool:
    return end < 2 or not text[end - 2].isalpha()


def _is_surname(before: str, word: str, lexicon: Lexicon) -> bool:
    """Whether a word in lower case goes on with a name in lower case, as in "emma okafor"."""
    return before.islower() and word not in _NOT_NAMES and word.isalpha() and lexicon.is_strange(word)


def _is_candidate(text: str, match: re.Match[str], spared: frozenset[str]) -> bool:
    word = match[0]
    if word.lower() in COMMON_GIVEN_NAMES:
        return True
    if word.lower() in _NOT_NAMES or is_drug(word):
        return False
    if word.lower() in spared and not is_introduced(text, match.start()):
        return False
    if len(word) > 3 and is_name(word) and not is_ordinary(word):
        return True
    return word[0].isupper() or bool(_NAMING.search(text, max(0, match.start() - 9), match.start()))
