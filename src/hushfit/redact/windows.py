"""The stretches of normalised text that detectors read.

Whether a position is in a window depends only on the text near it. That is what lets a stream match the whole text.
"""

import re
import string
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from hushfit.redact.cues.table import words
from hushfit.redact.normalise import code_points
from hushfit.redact.sieve import PAD, WordIndex

Windows = tuple[list[tuple[int, int]], int]
"""Sorted, disjoint ranges, and the horizon: more text can't change a range that ends before it."""

Divider = Callable[[str], Windows]

# A window reaches five words before a clue and seven after it, but never more than _REACH characters.
# Three Han characters count as a word.
_WORD = 3
_BEFORE = 15
_AFTER = 21
_REACH = 160
_FIRST_HAN = 0x3001
_HAN = 1
_SPACE = 2
_CLUE = 4
_NUMERAL = 8
_LETTER = 16
_SIGN = 32
SPOKEN_DIGITS = dict(zip("零〇洞一幺壹二两贰三叁四肆五伍六陆七柒八捌九玖", "00011122233445566778899", strict=True))

_CLUE_CHARACTERS = "0123456789@路街巷弄道村镇乡区县号號室楼栋幢苑厦微密令"
_NUMERALS = "".join(SPOKEN_DIGITS) + "十月初"
_CLUE_WORDS = WordIndex(dict.fromkeys(words("clues"), 1))

_CLASSES = np.zeros(0x10000, np.uint8)
_CLASSES[_FIRST_HAN:0xA000] = _HAN
_CLASSES[code_points(" \t\r\n")] = _SPACE
_CLASSES[code_points(_CLUE_CHARACTERS)] |= _CLUE
_CLASSES[code_points(_NUMERALS)] |= _NUMERAL
_CLASSES[code_points(string.ascii_letters)] = _LETTER
_CLASSES[code_points(":/])")] = _SIGN
_ASCII_CLASSES = _CLASSES[:256].tobytes()

_SHORT = 400
_CLUE_RUN = re.compile(
    rf"[{_CLUE_CHARACTERS}:/\])](?:(?<=[0-9])[0-9]*|(?<=[^:/\])])|(?<=::)|(?<=[A-Za-z]/)|(?<=[\[(][Aa][Tt][\])]))"
)
_LETTERS = re.compile("[A-Za-z]+")
_ANY_NUMERAL = re.compile(f"[{_NUMERALS}]")
_STOP = re.compile(r"[ \t\r\n\u3001-\u9fff](?:(?<=[^ \t\r\n].)|(?<![ \t\r\n]))", re.DOTALL)
_LINE_END = re.compile(r"\n")
_SENTENCE_END = re.compile(
    r"[\n。!?]|\.(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|Mt|Jr|Sr|Co)\.)(?<!\b(?:Mrs|Rev|Gen|Sen)\.)(?<!Prof\.) "
)


def around_clues(text: str) -> Windows:
    """The words around each digit, at sign or telling word. No built-in pattern matches without such a clue."""
    # The last character stands for any clue still to come, since more text may finish its word.
    _, starts, ends = _reaches(PAD + text + PAD, len(PAD) + len(text) - 1)
    starts = np.maximum(starts - len(PAD), 0)
    ends = np.minimum(ends[:-1] - len(PAD), len(text))
    firsts, lasts = _merged(starts[:-1], ends)
    return list(zip(starts[firsts].tolist(), ends[lasts].tolist(), strict=True)), int(starts[-1])


def windows_of_many(divide: Divider, texts: Sequence[str]) -> list[tuple[int, int, int]]:
    """The windows of each of some whole texts, as its index, a start and an end."""
    if divide is not around_clues:
        return [(index, start, end) for index, text in enumerate(texts) for start, end in divide(text)[0]]
    if len(texts) == 1 and len(texts[0]) < _SHORT:
        return _around_clues_in_short(texts[0])
    lengths = np.fromiter(map(len, texts), np.intp, len(texts))
    limits = (lengths + len(PAD)).cumsum()
    clues, starts, ends = (part[:-1] for part in _reaches(PAD.join(["", *texts, ""]), 0))
    owners = limits.searchsorted(clues, "right")
    origins = (limits - lengths)[owners]
    starts = np.maximum(starts, origins)
    ends = np.minimum(ends, limits[owners])
    firsts, lasts = _merged(starts, ends)
    columns = owners[firsts], (starts - origins)[firsts], (ends - origins)[lasts]
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _around_clues_in_short(text: str) -> list[tuple[int, int, int]]:
    """The same windows without NumPy, which costs more to call than a short text does to read."""
    clues = [clue.span() for clue in _CLUE_RUN.finditer(text)]
    if _CLUE_WORDS.flags_in(text):
        clues += [(word.end() - 1, word.end()) for word in _LETTERS.finditer(text) if _CLUE_WORDS.flags_in(word[0])]
    if not text.isascii():
        numerals = [numeral.start() for numeral in _ANY_NUMERAL.finditer(text)]
        clues += [(third, third + 1) for first, third in zip(numerals, numerals[2:], strict=False) if third - first < 5]
    if not clues:
        return []
    marks = [stop.start() for stop in _STOP.finditer(text)]
    walked = [0, *accumulate([_WORD if text[mark] <= " " else 1 for mark in marks])]
    edges = [-1, *marks, len(text)]
    windows: list[tuple[int, int, int]] = []
    for first, stop in sorted(clues):
        here = walked[bisect_left(marks, first)]
        start = max(edges[bisect_right(walked, here - _BEFORE)] + 1, first - _REACH)
        end = min(edges[bisect_left(walked, here + _AFTER)], stop - 1 + _REACH)
        if windows and start <= windows[-1][2]:
            start = windows.pop()[1]
        windows.append((0, start, end))
    return windows


def _merged(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of some sorted ranges start a group that overlaps, and which end one."""
    apart = np.ones(len(starts) + 1, bool)
    apart[1:-1] = starts[1:] > ends[:-1]
    return apart[:-1].nonzero()[0], apart[1:].nonzero()[0]


def _reaches(padded: str, extra: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The clues of a padded text and then `extra`, and where the window of each starts and ends."""
    # Array methods, since NumPy's functions of the same names cost more than the work does on a short text.
    raw = padded.encode("ascii", "replace")
    classes = _classes(padded, raw)
    space = classes == _SPACE
    stops = (classes & _HAN).view(bool)
    stops[1:] |= space[1:] > space[:-1]
    (marks,) = stops.nonzero()
    walked = np.zeros(len(marks) + 1, np.intp)
    (space.take(marks).view(np.uint8) * np.uint8(_WORD - 1) + np.uint8(1)).cumsum(out=walked[1:], dtype=np.intp)

    clues = np.concatenate((_clues(raw, classes, padded.isascii()), (extra,)))
    here = walked[marks.searchsorted(clues)]
    edges = np.concatenate(((-1,), marks, (len(padded),)))
    starts = np.maximum(edges[walked.searchsorted(here - _BEFORE, "right")] + 1, clues - _REACH)
    return clues, starts, np.minimum(edges[walked.searchsorted(here + _AFTER)], clues + _REACH)


def _classes(padded: str, raw: bytes) -> np.ndarray:
    if padded.isascii():
        return np.frombuffer(raw.translate(_ASCII_CLASSES), np.uint8)
    codes = code_points(padded)
    is_wide = codes >= _FIRST_HAN
    if 8 * np.count_nonzero(is_wide) > len(codes):
        return _CLASSES.take(codes, mode="clip")
    # Looking up every code point is slow, and English with a few emoji doesn't need it.
    classes = np.frombuffer(raw.translate(_ASCII_CLASSES), np.uint8).copy()
    classes[is_wide] = _CLASSES.take(codes[is_wide], mode="clip")
    return classes


def _clues(raw: bytes, classes: np.ndarray, is_ascii: bool) -> np.ndarray:
    digit = classes == _CLUE
    is_clue = (classes & _CLUE) > 0
    # The inside of a number adds nothing to the window of its edges, unless it is very long.
    inside = digit[:-2] & digit[2:]
    inside[::64] = False
    is_clue[1:-1] &= ~inside

    is_clue[_CLUE_WORDS.find(raw)[0]] = True

    (signs,) = (classes == _SIGN).nonzero()
    if len(signs):
        codes = np.frombuffer(raw, np.uint8)
        sign = codes[signs]
        is_at = (codes[signs - 1] | 32 == ord("t")) & (codes[signs - 2] | 32 == ord("a"))
        is_at &= (codes[signs - 3] == ord("[")) | (codes[signs - 3] == ord("("))
        is_pair = np.where(sign == ord(":"), codes[signs - 1] == ord(":"), is_at)
        is_clue[signs[np.where(sign == ord("/"), classes[signs - 1] == _LETTER, is_pair)]] = True
    if not is_ascii:
        (numerals,) = ((classes & _NUMERAL) > 0).nonzero()
        is_clue[numerals[2:][numerals[2:] - numerals[:-2] <= 4]] = True
    return is_clue.nonzero()[0]


def lines(text: str) -> Windows:
    return _divide(text, _LINE_END)


def sentences(text: str) -> Windows:
    return _divide(text, _SENTENCE_END)


def _divide(text: str, ending: re.Pattern[str]) -> Windows:
    cuts = [0, *(match.end() for match in ending.finditer(text))]
    ranges = list(zip(cuts, [*cuts[1:], len(text)], strict=True))
    return (ranges[:-1], len(text) + 1) if cuts[-1] == len(text) else (ranges, len(text))
