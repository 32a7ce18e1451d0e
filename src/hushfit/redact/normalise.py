"""Text in the plain form that detectors read, with a map back to the original."""

import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_DROPPED = 0x110000
_ALIKE = {"−": "-", "⁃": "-", "・": "·", "•": "·", "‧": "·", "’": "'"}
# Each code point's plain form plus one, filled in when it is first met.
_PLAIN = np.zeros(0x110000, np.uint32)
_SHORT = 128


class _Folded(dict[int, int | None]):
    """The same as a table for `str.translate`, which is quicker than NumPy on a short text."""

    def __missing__(self, code: int) -> int | None:
        plain = _plain(chr(code))
        self[code] = None if plain == _DROPPED else plain
        return self[code]


_FOLDED = _Folded()


@dataclass(slots=True)
class Normalised:
    """A normalised text. `dropped` holds, for each character removed, the offset before which it stood."""

    text: str
    dropped: list[int]

    def original(self, start: int, end: int) -> tuple[int, int]:
        """Where a non-empty part of `text` lies in the original."""
        return start + bisect_right(self.dropped, start), end + bisect_right(self.dropped, end - 1)


def code_points(text: str) -> np.ndarray:
    if text.isascii():
        return np.frombuffer(text.encode("ascii"), np.uint8)
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def normalise(text: str) -> Normalised:
    """Folds width, dashes and every script's digits, and drops invisible characters. Case and line breaks stay.

    Each character is treated by itself, so normalising a text in pieces gives the same result.
    """
    if text.isascii():
        return Normalised(text, [])
    if len(text) < _SHORT and len(folded := text.translate(_FOLDED)) == len(text):
        return Normalised(folded, [])
    codes = code_points(text)
    plain = _PLAIN.take(codes)
    if not plain.all():
        for code in set(codes[plain == 0].tolist()):
            _PLAIN[code] = _plain(chr(code)) + 1
        plain = _PLAIN.take(codes)
    plain -= 1
    gone = np.flatnonzero(plain == _DROPPED)
    if len(gone):
        plain = np.delete(plain, gone)
    return Normalised(plain.tobytes().decode("utf-32-le", "surrogatepass"), (gone - np.arange(len(gone))).tolist())


def normalise_many(texts: Sequence[str]) -> tuple[list[str], set[int]]:
    """Each text normalised, in one pass, and the indices of those that lost characters."""
    if len(texts) == 1:
        only = normalise(texts[0])
        return [only.text], {0} if only.dropped else set()
    plain = list(texts)
    wide = [index for index, text in enumerate(texts) if not text.isascii()]
    if not wide:
        return plain, set()
    joined = normalise("".join([texts[index] for index in wide]))
    text, dropped = joined.text, joined.dropped
    ends = np.cumsum([len(texts[index]) for index in wide])
    gone = np.arange(len(dropped)) + np.array(dropped, np.intp)
    cuts = (ends - gone.searchsorted(ends)).tolist()
    for index, start, end in zip(wide, [0, *cuts], cuts, strict=False):
        plain[index] = text[start:end]
    return plain, {wide[owner] for owner in ends.searchsorted(gone, "right").tolist()}


def _plain(character: str) -> int:
    category = unicodedata.category(character)
    code = ord(character)
    overlay = 0x300 <= code <= 0x36F or 0x20D0 <= code <= 0x20FF or 0xFE00 <= code <= 0xFE0F
    if category == "Cf" or overlay or character in "\u115f\u1160\u3164\uffa0" or 0xE0100 <= code <= 0xE01EF:
        return _DROPPED
    if category == "Pd":
        return ord("-")
    if (digit := unicodedata.digit(character, -1)) >= 0 and "SUPERSCRIPT" not in unicodedata.name(character):
        return ord("0") + digit
    if digit >= 0:
        return code  # a footnote mark mustn't lengthen the number before it
    folded = _ALIKE.get(character) or unicodedata.normalize("NFKC", character)
    return ord(folded) if len(folded) == 1 else code
