"""Names in Chinese: a character tagger's finds, less clinical terms, and those that a record's form gives away."""

import re

import numpy as np

from hushfit.redact.names.announced import announced_names
from hushfit.redact.names.characters import CLASSES, character_tagger
from hushfit.redact.names.chinese_words import LISTS, NEVER_NAMES, letters
from hushfit.redact.names.clinical import chinese_terms
from hushfit.redact.names.segments import segmenter
from hushfit.redact.spans import Span

_HAN = re.compile("[一-鿿]")
# Added to the log odds of each class. A missed person costs more than a missed place or a masked word.
_LEANING = np.array([0, 1.4, -0.3, -0.3], np.float32)
_RUN = re.compile(rb"[^\0]+")
# Names in other scripts are the English model's. Characters past U+FFFF are read as U+FFFF.
_NAME = re.compile("[㐀-鿿](?: [㐀-鿿](?![㐀-鿿])|[㐀-鿿\uffff·]*[㐀-鿿\uffff])?")
_USUAL_SURNAMES = letters("plain_surnames", "common_surnames")
_SURNAMES = _USUAL_SURNAMES + letters("rare_surnames")
_PHONETIC_RUN = re.compile(f"[{letters('phonetic')}那力买提木合]{{3,}}")
_PHONETIC = frozenset(letters("phonetic") + "·")
_BEGINNINGS = (*_SURNAMES, *LISTS["compound_surnames"], *"小老阿")
_ORDINARY = frozenset(LISTS["ordinary"] + LISTS["descriptions"])
_POINTERS = tuple("这那哪每几两")
_COURTESIES = ("先生", "女士", "同志", "小姐")
_GIVEN_NAME = re.compile("(?:(?![的和与及等是老大小姓某位])[一-鿿])+")
_TITLES = frozenset(LISTS["titles"])


class ChineseNames:
    """Finds people, places and organisations in simplified or traditional characters."""

    def load(self) -> None:
        segmenter()
        character_tagger()

    def __call__(self, text: str) -> list[Span]:
        if not _HAN.search(text):
            return []
        tagger = character_tagger()
        text, rows = tagger.alphabet.read(text)
        return _all_names(
            text, [span for span in _spans(text, tagger.scores(text, rows)) if _is_plausible(text, *span)]
        )


def people_without_rjieba(text: str) -> list[Span]:
    """People alone, for a phone. The tagger is less sure without words, so a find must also look like a name."""
    if not _HAN.search(text):
        return []
    tagger = character_tagger()
    text, rows = tagger.alphabet.read(text)
    found = _spans(text, tagger.scores_without_words(rows))
    return _all_names(text, [span for span in found if span.label == "PERSON" and _looks_like_name(text, *span)])


def _all_names(text: str, tagged: list[Span]) -> list[Span]:
    if tagged:
        foreign = (match.span() for match in _PHONETIC_RUN.finditer(text) if _is_foreign(match[0]))
        for start, end in chinese_terms(text, foreign):
            tagged = [span for span in tagged if not (start <= span.start and span.end <= end)]
    return announced_names(text) + tagged


def _looks_like_name(text: str, start: int, end: int, label: str) -> bool:
    if end - start == 1:
        return text[start] in _SURNAMES and text[end : end + 2] in _TITLES
    name = text[start:end]
    is_shaped = name.startswith(_BEGINNINGS) or 2 * sum(each in _PHONETIC for each in name) >= len(name)
    return is_shaped and name not in _ORDINARY and _is_plausible(text, start, end, label)


def _spans(text: str, scores: np.ndarray) -> list[Span]:
    """Each run of tagged characters, under the class that most of them have."""
    classes = (scores + _LEANING).argmax(1).astype(np.uint8).tobytes()
    spans = []
    for run in _RUN.finditer(classes):
        for name in _NAME.finditer(text, *run.span()):
            start, end = name.span()
            label = CLASSES[max((1, 2, 3), key=classes[start:end].count)]
            if label == "PERSON":
                end = _before_title(text, start, end)
            spans.append(Span(start, end, label))
    return spans


def _is_plausible(text: str, start: int, end: int, label: str) -> bool:
    # After words such as "this", 张 counts sheets and cards.
    if end - start < 3 and text[start] == "张" and text.endswith(_POINTERS, 0, start):
        return False
    if end - start == 1:
        ends_a_word = start > 0 and len(segmenter()(text[start - 1 : end], False)) == 1
        return label == "PERSON" and text[start] in _SURNAMES and (text[end : end + 2] in _TITLES or not ends_a_word)
    return text[start:end] not in NEVER_NAMES


def _before_title(text: str, start: int, end: int) -> int:
    """Where a name ends. If a title follows closely, the name runs up to it, even over a given name of plain words."""
    if end - start > 2 and text[end - 2 : end] in _TITLES:
        return end - 2
    stops = range(end, start + 4) if text[start] in _SURNAMES else ()
    stop = next((stop for stop in stops if text[stop : stop + 2] in _COURTESIES), end)
    return stop if _GIVEN_NAME.fullmatch(text, end, stop) else end


def _is_foreign(run: str) -> bool:
    """Whether a phonetic run is foreign. Three characters that start with a usual surname are likelier a name."""
    return len(run) > 3 or run[0] not in _USUAL_SURNAMES
