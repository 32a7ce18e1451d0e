"""What rjieba makes of each character: the part of speech of its word, and its place in that word."""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from hushfit.redact.names.chinese_words import LISTS

# Tags that aren't listed count as the longest listed tag that they start with, or else as the first.
_TAGS = "x n nr nrt nrfg ns nt nz v vn a d m q r p c u f t i l j b ordinary".split()  # noqa: SIM905
_ORDINARY = frozenset(LISTS["ordinary"])
# Alone; first and last of two; first, inner and last of three; and the same of more.
_PLACES = 9
CODES = len(_TAGS) * _PLACES


@cache
def segmenter() -> Callable[[str, bool], list[tuple[str, str]]]:
    import rjieba

    return rjieba.tag


def word_codes(text: str) -> np.ndarray:
    """Two rows with a code for each character: by the dictionary alone, and with unknown words guessed."""
    tag = segmenter()
    codes = [
        _codes("ordinary" if word in _ORDINARY else kind, len(word))
        for word, kind in tag(text, False) + tag(text, True)
    ]
    return np.frombuffer(b"".join(codes), np.uint8).reshape(2, len(text))


@lru_cache(maxsize=1024)
def _codes(tag: str, length: int) -> bytes:
    kind = _TAGS.index(max((known for known in _TAGS if tag.startswith(known)), key=len, default="x"))
    places = {1: [0], 2: [1, 2], 3: [3, 4, 5]}.get(length) or [6, *[7] * (length - 2), 8]
    return bytes(kind * _PLACES + place for place in places)
