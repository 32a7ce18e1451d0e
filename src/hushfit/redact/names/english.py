"""Names in Latin script: a model's verdict on each word, joined into whole names."""

import re
from collections.abc import Iterator

from hushfit.redact.names.tagger import KINDS, Tagger
from hushfit.redact.names.words import words
from hushfit.redact.spans import Span

_LETTER = "[A-Za-zÀ-ÖØ-öø-ɏ\u0300-\u036fΆ-ӿḀ-ỿ]"
_LATIN = re.compile(f"{_LETTER}{{2}}")
_TOKEN = re.compile(rf"{_LETTER}+|\d+|[^\s一-鿿]")
# Links and emails are the patterns' job, and a model finds names in their parts.
_MACHINE_TEXT = re.compile(r"(?<![!-~])(?=[!-~]{0,80}(?:://|www\.|\w@\w))[!-~]+")
_TITLES = frozenset(words("english", "titles"))
_PARTICLES = frozenset(words("english", "particles"))
_INTRODUCTION = re.compile(r"(?i:\b(?:name is|name's|name:|named|call me|dear))\s{1,8}$")
_JOINT = re.compile(r" {0,2}|[-'’.]| & |(?<=\b\w)\. ")
_REPORTED = KINDS[1:4]
_LEAST_CHANCE = 0.4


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
        if not _LATIN.search(text):
            return []
        tagger = self.load()
        tokens = list(_TOKEN.finditer(text))
        prose = _MACHINE_TEXT.sub("", text)
        caseless = prose.isupper() or prose[1:].islower()
        shown = [_usual_case(token[0], tagger, caseless) for token in tokens]
        chances = tagger(shown)[:, 1:4]
        labels = [_REPORTED[row.argmax()] if row.sum() >= _LEAST_CHANCE else None for row in chances]
        for index, token in enumerate(tokens):
            if not token[0].isalnum() and not _LATIN.match(token[0]) or token[0].lower() in _TITLES:
                labels[index] = None
            elif shown[index].istitle() and _is_introduced(text, tokens, index):
                labels[index] = "PERSON"
        _complete_people(text, tokens, shown, labels, tagger)
        return list(_spans(text, tokens, labels))


def _usual_case(word: str, tagger: Tagger, caseless: bool) -> str:
    """The model leans on capitals, so names typed without them, or all in them, get their usual form back."""
    if not (word.islower() or word.isupper()) or len(word) < 3:
        return word.lower() if caseless and len(word) == 2 else word
    if word.isupper() and not caseless and (len(word) < 4 or tagger.knows(word)):
        return word
    if tagger.knows(word.lower()):
        return word.lower()
    return word.title() if caseless or word.isupper() or tagger.knows(word.title()) else word


def _is_introduced(text: str, tokens: list[re.Match[str]], index: int) -> bool:
    before = [token[0].lower() for token in tokens[max(0, index - 2) : index] if token[0] != "."]
    start = tokens[index].start()
    return bool(before and before[-1] in _TITLES - {"miss", "dr", "ms"}) or bool(
        _INTRODUCTION.search(text, max(0, start - 20), start)
    )


def _complete_people(
    text: str, tokens: list[re.Match[str]], shown: list[str], labels: list[str | None], tagger: Tagger
) -> None:
    """Extends each person over neighbouring initials, particles and capitalised words that aren't ordinary ones."""
    lettered = [index for index, word in enumerate(shown) if word[0].isalpha()]
    pairs = list(zip(lettered, lettered[1:], strict=False))
    for known, other in [*pairs, *((right, left) for left, right in reversed(pairs))]:
        if labels[known] != "PERSON" or labels[other] or shown[other].lower() in _TITLES:
            continue
        left, right = sorted((known, other))
        gap = text[tokens[left].end() : tokens[right].start()]
        if gap not in (" ", "  ", "-") and not (gap == ". " and len(shown[left]) == 1):
            continue
        word = shown[other]
        initial = len(word) == 1 and (text.startswith(".", tokens[other].end()) or word.isupper()) and word != "I"
        if initial or (word in _PARTICLES and word != "ten") or (word[0].isupper() and not tagger.knows(word.lower())):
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
