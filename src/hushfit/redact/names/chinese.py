"""Names in Chinese."""

import re
from collections.abc import Iterator

from hushfit.redact.spans import Span

_HAN = re.compile("[一-鿿]")
_LABELS = {"nr": "PERSON", "nrfg": "PERSON", "nrt": "PERSON", "ns": "PLACE", "nt": "ORGANISATION"}


class ChineseNames:
    def load(self) -> None:
        import rjieba  # noqa: F401

    def __call__(self, text: str) -> Iterator[Span]:
        if not _HAN.search(text):
            return
        import rjieba

        start = 0
        for word, tag in rjieba.tag(text):
            if tag in _LABELS:
                yield Span(start, start + len(word), _LABELS[tag])
            start += len(word)
