"""Names in Latin script: a model's verdict on each word, joined into whole names."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from hushfit.redact.cues import label_of_field
from hushfit.redact.names import guesses
from hushfit.redact.names.casing import Reading, may_hold_a_name, read
from hushfit.redact.names.context import acts_as_person, is_introduced
from hushfit.redact.names.identifiers import Question, home_folders, is_code, questions, without_extension
from hushfit.redact.names.lexicon import GIVEN_NAMES, LETTER, NEVER_NAMES, PARTICLES, Lexicon
from hushfit.redact.names.tagger import KINDS, PERSON, Answers, Tagger
from hushfit.redact.names.things import is_thing, without_opener
from hushfit.redact.spans import Span

_LATIN = re.compile(f"{LETTER}{{2}}")
_JOINT = re.compile(r" {0,2}|[-'’._]| & |(?<=\b\w)\. ")
_REPORTED = KINDS[1:4]
_LEAST_CHANCE = 0.4
_LEAST_FOR_ORGANISATION = 0.8
# Passages are taken this many at a time, which bounds the memory that their tokens need.
_GROUP = 2048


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
        found: dict[str, list[Span]] = {}
        for start in range(0, len(texts), _GROUP):
            found.update(_find(texts[start : start + _GROUP], self.load()))
        return [list(found.get(text, ())) for text in passages]


def _find(texts: list[str], tagger: Tagger) -> Iterator[tuple[str, list[Span]]]:
    """Gathers all that the model must read for these texts, so that it reads each sentence once, in full batches."""
    lexicon = Lexicon(tagger.knows)
    readings = [read(text, lexicon) for text in texts]
    asked = [list(questions(reading.text, reading.coded, lexicon)) for reading in readings]
    sentences = [question.words for own in asked for question in own]
    for reading in readings:
        if may_hold_a_name(reading.shown, lexicon):
            sentences.append(reading.shown)
        sentences += guesses.sentences_to_read(reading)
    answers = tagger.many(sentences)
    for reading, own in zip(readings, asked, strict=True):
        people = [*home_folders(reading.text, lexicon), *(q.span for q in own if _is_confirmed(q, answers))]
        yield reading.text, _merged(people, list(_names_in_prose(reading, answers, lexicon)))


def _is_confirmed(question: Question, answers: Answers) -> bool:
    return bool(answers[tuple(question.words)][: question.asked, PERSON].min() >= question.least)


def _merged(people: list[Span], others: list[Span]) -> list[Span]:
    """Sorted spans, in which those that overlap are one. It is a person if any of them is."""
    merged: list[Span] = []
    for span in sorted(people + others):
        if merged and span.start < merged[-1].end:
            last = merged[-1]
            merged[-1] = Span(last.start, max(last.end, span.end), "PERSON" if span.label == "PERSON" else last.label)
        else:
            merged.append(span)
    return merged


def _names_in_prose(reading: Reading, answers: Answers, lexicon: Lexicon) -> Iterator[Span]:
    text, tokens, shown = reading.text, reading.tokens, reading.shown
    labels: list[str | None] = [None] * len(tokens)
    if may_hold_a_name(shown, lexicon):
        rows = zip(tokens, shown, answers[tuple(shown)], strict=True)
        labels = [_label(token[0], word, chances) for token, word, chances in rows]
    for index, token in enumerate(tokens):
        if shown[index].istitle() and _is_cued(text, token, lexicon):
            labels[index] = "PERSON"
    for index in guesses.confirmed(reading, answers):
        labels[index] = "PERSON"
    _complete_people(reading, labels, lexicon)
    for whole in _spans(text, tokens, labels):
        span = without_extension(text, without_opener(text, whole))
        if not (
            is_thing(text, span, lexicon) or _is_in_code(text, span) or is_code(text[span.start : span.end], lexicon)
        ):
            yield span


def _is_cued(text: str, token: re.Match[str], lexicon: Lexicon) -> bool:
    """Whether a capitalised word is a person whatever the model says, as in "Mr Django" and "Hope said"."""
    if token[0].lower() in GIVEN_NAMES and token[0].istitle():
        return is_introduced(text, token.start()) or acts_as_person(text, token.end())
    return lexicon.is_uncommon(token[0]) and is_introduced(text, token.start())


def _is_in_code(text: str, span: Span) -> bool:
    """Whether a span is part of a code such as HbA1c. A name before digits, as in Okafor1962, is still a name."""
    inside = text[span.start : span.end]
    if span.label == "ORGANISATION" and "_" in inside and label_of_field(inside) == "SECRET":  # DB_PASSWORD
        return True
    mixed = re.search(r"[0-9]", text[max(0, span.start - 1) : span.end + 1])
    return bool(mixed) and inside.isalnum() and not re.search(r"[^\W\d][^\W\dA-Z]{2}|[A-Z]{4}", inside)


def _label(typed: str, shown: str, chances: np.ndarray) -> str | None:
    if not (typed.isalnum() or _LATIN.match(typed)) or typed.lower() in NEVER_NAMES:
        return None
    named = chances[1:4]
    label = _REPORTED[named.argmax()]
    if label == "ORGANISATION":
        # Any strange word passes for a company, above all one that we capitalised.
        return label if named.sum() >= _LEAST_FOR_ORGANISATION and not (typed.islower() and shown != typed) else None
    return label if named.sum() >= _LEAST_CHANCE else None


def _complete_people(reading: Reading, labels: list[str | None], lexicon: Lexicon) -> None:
    """Extends each person over neighbouring initials, particles and capitalised words that aren't ordinary ones."""
    text, tokens, shown = reading.text, reading.tokens, reading.shown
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
        if initial or word in PARTICLES or (word[0].isupper() and lexicon.is_uncommon(word)):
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
