"""Names in Latin script."""

import re
from collections.abc import Iterator

from hushfit.redact.names.tagger import KINDS, Tagger
from hushfit.redact.spans import Span

_LETTERS = "A-Za-zÀ-ÖØ-öø-ɏΆ-ӿḀ-ỿ"
_LATIN = re.compile("[A-Za-z]{2}")
_TOKEN = re.compile(rf"[{_LETTERS}]+|\d+|[^\s一-鿿]")


class EnglishNames:
    """Finds people, places and organisations with a token-classification model, given by hub name or folder."""

    def __init__(self, model: str = "dslim/bert-base-NER") -> None:
        self.model = model
        self._tagger: Tagger | None = None

    def load(self) -> Tagger:
        if self._tagger is None:
            self._tagger = Tagger(self.model)
        return self._tagger

    def __call__(self, text: str) -> Iterator[Span]:
        if not _LATIN.search(text):
            return
        tokens = list(_TOKEN.finditer(text))
        for token, chances in zip(tokens, self.load()([token[0] for token in tokens]), strict=True):
            if 0 < (kind := int(chances.argmax())) < 4:
                yield Span(*token.span(), KINDS[kind])
