"""A token-classification model, asked about whole words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from hushfit.errors import InputError
from hushfit.redact.names.models import load_model

KINDS = ("O", "PERSON", "PLACE", "ORGANISATION", "OTHER")
PERSON = KINDS.index("PERSON")
Answers = Mapping[tuple[str, ...], np.ndarray]
"""For each sentence, the probability of each of KINDS at the first piece of each word."""

_KIND_OF_LABEL = {
    "O": "O",
    **dict.fromkeys(("PER", "PERSON", "NAME", "GIVENNAME", "SURNAME", "FIRSTNAME", "LASTNAME"), "PERSON"),
    **dict.fromkeys(("LOC", "LOCATION", "GPE", "FAC", "CITY", "STREET"), "PLACE"),
    **dict.fromkeys(("ORG", "ORGANIZATION", "ORGANISATION", "COMPANY"), "ORGANISATION"),
}
_WINDOW = 256
_OVERLAP = 64


class Tagger:
    """A token-classification model that gives each word's chance of naming a person, place or organisation.

    It keeps nothing between calls, so threads may share it, and its speed tells no caller what another has sent.
    """

    def __init__(self, model: str) -> None:
        self._tokenizer, labels, self._read, longest = load_model(model)
        kinds = [_KIND_OF_LABEL.get(label.upper().rpartition("-")[2], "OTHER") for label in labels]
        if "PERSON" not in kinds:
            raise InputError(f"The model {model!r} has no label for people. Name a model that has, or pass --no-names.")
        self._label_to_kind = np.array([[kind == column for column in KINDS] for kind in kinds], dtype=np.float32)
        framed = self._tokenizer.encode(["a"], is_pretokenized=True)
        inner = [position for position, word in enumerate(framed.word_ids) if word is not None]
        self._opening, self._closing = framed.ids[: inner[0]], framed.ids[inner[-1] + 1 :]
        self._room = min(_WINDOW, longest) - len(self._opening) - len(self._closing)

    def pieces(self, word: str) -> list[int]:
        """The word's pieces, as indexes into the model's vocabulary."""
        # A lone surrogate would be refused.
        word = word if word.isascii() else word.encode(errors="replace").decode()
        return list(self._tokenizer.encode([word], is_pretokenized=True, add_special_tokens=False).ids)

    def knows(self, word: str) -> bool:
        """Whether the word, in this case, is one piece of the model's vocabulary."""
        return len(self.pieces(word)) == 1

    def many(self, sentences: Iterable[Sequence[str]]) -> Answers:
        """Reads each of the sentences once. No answer depends on the other sentences."""
        distinct = dict.fromkeys(map(tuple, sentences))
        pieces = {word: self.pieces(word) for word in {word for sentence in distinct for word in sentence}}
        cut = {
            sentence: list(self._windows([piece for word in sentence for piece in pieces[word]]))
            for sentence in distinct
        }
        read = iter(self._read([window for windows in cut.values() for window, _ in windows]))
        chances = {}
        for sentence, windows in cut.items():
            of_words = np.zeros((len(sentence), len(KINDS)), np.float32)
            if windows:
                of_pieces = np.concatenate([next(read)[decided] for _, decided in windows]) @ self._label_to_kind
                lengths = np.array([len(pieces[word]) for word in sentence])
                of_words[lengths > 0] = of_pieces[(lengths.cumsum() - lengths)[lengths > 0]]
            chances[sentence] = of_words
        return chances

    def _windows(self, pieces: list[int]) -> Iterator[tuple[list[int], slice]]:
        """Overlapping windows, each with the positions for which it shows more context than its neighbours do."""
        margin = min(_OVERLAP, self._room // 2) // 2
        done = 0
        while done < len(pieces):
            start = max(0, done - margin)
            end = start + self._room
            stop = len(pieces) if end >= len(pieces) else end - margin
            shift = len(self._opening) - start
            yield self._opening + pieces[start:end] + self._closing, slice(done + shift, stop + shift)
            done = stop
