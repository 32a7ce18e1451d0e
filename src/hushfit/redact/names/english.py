"""Names in Latin script: a model's verdict on each word, joined into whole names."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from hushfit.redact.names.clinical import is_english_term
from hushfit.redact.names.tagger import KINDS, Tagger
from hushfit.redact.names.words import words
from hushfit.redact.spans import Span

_LETTER = "[A-Za-zÀ-ÖØ-öø-ɏ\u0300-\u036fΆ-ӿḀ-ỿ]"
_LATIN = re.compile(f"{_LETTER}{{2}}")
_TOKEN = re.compile(rf"{_LETTER}+|\d+|[^\s一-鿿]")
# Links and emails say nothing about how the writer uses capitals.
_MACHINE_TEXT = re.compile(r"(?<![!-~])(?=[!-~]{0,80}(?:://|www\.|\w@\w))[!-~]+")
_TITLES = frozenset(words("english", "titles"))
_ABBREVIATIONS = frozenset(words("english", "abbreviations"))
_NEVER_NAMES = _TITLES | _ABBREVIATIONS
_PARTICLES = frozenset(words("english", "particles"))
_INTRODUCTION = re.compile(r"(?i:\b(?:name is|name's|name:|named|call me|dear|hi|hello|hey),?)\s{1,8}$")
_JOINT = re.compile(r" {0,2}|[-'’.]| & |(?<=\b\w)\. ")
_RECORD_NAME = re.compile(r"\b(([A-Z][A-Z'-]{1,24}), ?([A-Z]{2,20})(?: [A-Z])?)\b")
_LEAST_FOR_RECORD = 0.8
_REPORTED = KINDS[1:4]
_LEAST_CHANCE = 0.4
_LEAST_FOR_ORGANISATION = 0.8


class EnglishNames:
    """Finds people, places and organisations with a token-classification model, given by hub name or folder."""

    def __init__(self, model: str = "dslim/bert-base-NER") -> None:
        self.model = model
        self._tagger: Tagger | None = None

    def load(self) -> Tagger:
        if self._tagger is None:
            self._tagger = Tagger(self.model)
        return self._tagger

    def __call__(self, text: str) -> list[Span]:
        return self.many([text])[0]

    def many(self, passages: Sequence[str]) -> list[list[Span]]:
        """The names in each passage, which are those that a call for it alone would give."""
        texts = [text for text in dict.fromkeys(passages) if _LATIN.search(text)]
        if not texts:
            return [[] for _ in passages]
        tagger = self.load()
        tokens = [list(_TOKEN.finditer(text)) for text in texts]
        shown = [_usual_case(text, [t[0] for t in own], tagger) for text, own in zip(texts, tokens, strict=True)]
        found = {
            text: _names(text, *rest, tagger)
            for text, *rest in zip(texts, tokens, shown, tagger.many(shown), strict=True)
        }
        return [list(found.get(text, ())) for text in passages]


def _names(text: str, tokens: list[re.Match[str]], shown: list[str], chances: np.ndarray, tagger: Tagger) -> list[Span]:
    labels = [_label(token[0], word, row) for token, word, row in zip(tokens, shown, chances, strict=True)]
    for index, token in enumerate(tokens):
        if shown[index].istitle() and _is_introduced(text, tokens, index) and _is_uncommon(token[0], tagger):
            labels[index] = "PERSON"
    _complete_people(text, tokens, shown, labels, tagger)
    spans = [s for s in _spans(text, tokens, labels) if not (is_english_term(text, s) or _is_in_code(text, s))]
    return spans + [Span(*match.span(1), "PERSON") for match in _record_names(text, tagger)]


def _is_in_code(text: str, span: Span) -> bool:
    """Whether a span is part of a code such as HbA1c. A name before digits, as in Okafor1962, is still a name."""
    inside = text[span.start : span.end]
    mixed = re.search(r"[0-9]", text[max(0, span.start - 1) : span.end + 1])
    return bool(mixed) and inside.isalnum() and not re.search(r"[^\W\d][^\W\dA-Z]{2}|[A-Z]{4}", inside)


def _record_names(text: str, tagger: Tagger) -> Iterator[re.Match[str]]:
    """Names as records write them: SMITH, MARY J."""
    for match in _RECORD_NAME.finditer(text):
        family = match[2].title()
        given = match[3].title()
        if {family.lower(), given.lower()} & _NEVER_NAMES or is_english_term(text, Span(*match.span(2), "PERSON")):
            continue
        if tagger.many([[given, family, "called", "."]])[0][:2, KINDS.index("PERSON")].min() >= _LEAST_FOR_RECORD:
            yield match


def _usual_case(text: str, typed: list[str], tagger: Tagger) -> list[str]:
    """The words in their usual case, for names typed without capitals or all in them, as the model leans on it."""
    prose = _MACHINE_TEXT.sub("", text)
    caseless = prose.isupper() or prose[1:].islower()
    capitals = [False, *(word.isupper() and len(word) > 1 for word in typed), False]
    shown = []
    for index, word in enumerate(typed):
        shouted = capitals[index + 1] and (capitals[index] or capitals[index + 2])
        if not (word.islower() or shouted) or word.lower() in _ABBREVIATIONS:
            shown.append(word)
        elif len(word) < 3 or tagger.knows(word.lower()):
            shown.append(word.lower())
        else:
            shown.append(word.title() if caseless or shouted or tagger.knows(word.title()) else word)
    return shown


def _label(typed: str, shown: str, chances: np.ndarray) -> str | None:
    if not (typed.isalnum() or _LATIN.match(typed)) or typed.lower() in _NEVER_NAMES:
        return None
    named = chances[1:4]
    label = _REPORTED[named.argmax()]
    if label == "ORGANISATION":
        # Any strange word passes for a company, above all one that we capitalised.
        return label if named.sum() >= _LEAST_FOR_ORGANISATION and not (typed.islower() and shown != typed) else None
    return label if named.sum() >= _LEAST_CHANCE else None


def _is_uncommon(word: str, tagger: Tagger) -> bool:
    return word.lower() not in _NEVER_NAMES and not tagger.knows(word.lower())


def _is_introduced(text: str, tokens: list[re.Match[str]], index: int) -> bool:
    before = [token[0].lower() for token in tokens[max(0, index - 2) : index] if token[0] != "."]
    start = tokens[index].start()
    return bool(before and before[-1] in _TITLES - {"miss", "ms"}) or bool(
        _INTRODUCTION.search(text, max(0, start - 20), start)
    )


def _complete_people(
    text: str, tokens: list[re.Match[str]], shown: list[str], labels: list[str | None], tagger: Tagger
) -> None:
    """Extends each person over neighbouring initials, particles and capitalised words that aren't ordinary ones."""
    lettered = [index for index, word in enumerate(shown) if word[0].isalpha()]
    pairs = list(pairwise(lettered))
    for known, other in [*pairs, *((right, left) for left, right in reversed(pairs))]:
        if labels[known] != "PERSON" or labels[other]:
            continue
        left, right = sorted((known, other))
        gap = text[tokens[left].end() : tokens[right].start()]
        if gap not in (" ", "  ", "-") and not (gap == ". " and len(shown[left]) == 1):
            continue
        word = shown[other]
        initial = len(word) == 1 and (text.startswith(".", tokens[other].end()) or word.isupper()) and word != "I"
        if initial or word in _PARTICLES or (word[0].isupper() and _is_uncommon(word, tagger)):
            labels[other] = "PERSON"


def _spans(text: str, tokens: list[re.Match[str]], labels: list[str | None]) -> Iterator[Span]:
    open_span: Span | None = None
    for token, label in zip(tokens, labels, strict=True):
        if label is None:
            continue
        if open_span and open_span.label == label and _JOINT.fullmatch(text, open_span.end, token.start()):
            open_span = open_span._replace(end=token.end())
            continue
        if open_span:
            yield open_span
        open_span = Span(*token.span(), label)
    if open_span:
        yield open_span
