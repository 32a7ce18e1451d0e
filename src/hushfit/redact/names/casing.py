"""A passage as the model is shown it. The model leans on capitals, so words that may be names are given one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hushfit.redact.names.context import expects_person
from hushfit.redact.names.lexicon import (
    ABBREVIATIONS,
    FAMILY_NAMES,
    GIVEN_NAMES,
    LETTER,
    NEVER_NAMES,
    PARTICLES,
    WORDS_AND_NAMES,
    Lexicon,
    listed,
)
from hushfit.redact.names.machine_text import code_marks

_HEX = (
    r"(?<![^\W_])(?=[a-f]{0,7}\d)(?=\d{0,7}[a-f-])[0-9a-f]{8}"
    r"(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{0,120})(?![^\W_])"
)
_TOKEN = re.compile(rf"(?P<hex>{_HEX})|\d+|{LETTER}+|[^\s一-鿿]")
# In a line with a time stamp one number stands for all, so that a log becomes the same few sentences.
_TIME = re.compile(r"\d:\d\d:\d\d")
_NUMBER = "12"
# Links and emails say nothing about how the writer uses capitals.
_MACHINE_TEXT = re.compile(r"(?<![!-~])(?=[!-~]{0,80}(?:://|www\.|\w@\w))[!-~]+")
_LONGEST_NAME = 4
_AUXILIARIES = ("will", "may")
_COMMON_OPENINGS = listed("common_openings")


class Reading(NamedTuple):
    """A passage's tokens, the word that the model is shown for each, and the runs that may be names in the wrong case.

    `coded` marks the characters of keys and function calls.
    """

    text: str
    tokens: list[re.Match[str]]
    shown: list[str]
    guesses: list[range]
    coded: bytearray


def read(text: str, lexicon: Lexicon) -> Reading:
    tokens = list(_TOKEN.finditer(text))
    logged = bool(_TIME.search(text))
    typed = [_NUMBER if token["hex"] or (logged and token[0].isdecimal()) else token[0] for token in tokens]
    shown = _usual_case(text, typed, lexicon)
    coded = code_marks(text)
    for index, token in enumerate(tokens):
        if coded[token.start()] and typed[index].islower() and not lexicon.is_proper(typed[index]):
            shown[index] = typed[index]
    runs = (run for run in _possible_names(text, tokens, lexicon) if not coded[tokens[run[-1]].start()])
    return Reading(
        text, tokens, shown, [run for run in runs if not all(shown[index].istitle() for index in run)], coded
    )


def may_hold_a_name(shown: list[str], lexicon: Lexicon) -> bool:
    """False if every word is an ordinary one, with no capital but those that English demands."""
    words = [word for word in shown if word[0].isalpha()]
    if words and words[0].lower() in _COMMON_OPENINGS:
        del words[0]
    return any(
        lexicon.is_strange(word) if word.islower() else word != "I" and word.lower() not in NEVER_NAMES
        for word in words
    )


def _usual_case(text: str, typed: list[str], lexicon: Lexicon) -> list[str]:
    """The words in their usual case, for names typed without capitals or all in them."""
    prose = _MACHINE_TEXT.sub("", text)
    caseless = prose.isupper() or prose[1:].islower()
    capitals = [False, *(word.isupper() and len(word) > 1 for word in typed), False]
    shown = []
    for index, word in enumerate(typed):
        shouted = capitals[index + 1] and (capitals[index] or capitals[index + 2])
        if not (word.islower() or shouted) or word.lower() in ABBREVIATIONS:
            shown.append(word)
        elif len(word) < 3 or lexicon.knows(word.lower()):
            shown.append(word.lower())
        else:
            shown.append(word.title() if caseless or shouted or lexicon.knows(word.title()) else word)
    return shown


def _possible_names(text: str, tokens: list[re.Match[str]], lexicon: Lexicon) -> Iterator[range]:
    """Runs of words that could be a full name, and single words that stand where a person is expected."""
    for run in _runs(text, tokens, lexicon):
        words = {index: tokens[index][0].lower() for index in run if tokens[index][0][0].isalpha()}
        strange = [index for index, word in words.items() if lexicon.is_strange(word)]
        firsts = [
            index
            for index, word in words.items()
            if index in strange or word in GIVEN_NAMES or _is_prefix(text, tokens[index])
        ]
        lasts = [index for index, word in words.items() if index in strange or word in FAMILY_NAMES]
        if not firsts:
            continue
        first, last = firsts[0], max(firsts[:1] + lasts)
        if last - first >= 2 * _LONGEST_NAME:
            continue
        expected = expects_person(text, tokens[first].start(), tokens[last].end())
        if words[first] in _AUXILIARIES and not expected:
            first = next((index for index in firsts[1:] if index <= last), first)
        shouted = tokens[first][0].isupper() and words[first] not in _AUXILIARIES
        if (first < last and (strange or shouted or expected)) or (strange and expected):
            yield range(first, last + 1)


def _is_prefix(text: str, token: re.Match[str]) -> bool:
    return token[0].lower() in ("o", "d") and text.startswith(("'", "’"), token.end())


def _runs(text: str, tokens: list[re.Match[str]], lexicon: Lexicon) -> Iterator[range]:
    """Runs of words that can be part of a name, with the hyphens and apostrophes between them."""
    first = last = -1
    for index, token in enumerate(tokens):
        word = token[0].lower()
        if token["hex"] or not (
            lexicon.is_strange(word) or word in WORDS_AND_NAMES or word in PARTICLES or _is_prefix(text, token)
        ):
            continue
        if first < 0 or text[tokens[last].end() : token.start()] not in (" ", "-", "'", "’"):
            if first >= 0:
                yield range(first, last + 1)
            first = index
        last = index
    if first >= 0:
        yield range(first, last + 1)
