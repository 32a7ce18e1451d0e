"""A small convolutional network that tags each character of Chinese text, run with NumPy.

scripts/chinese_names fits its weights. characters.NOTICE credits the data that they come from.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np

from hushfit.redact.names.segments import word_codes
from hushfit.redact.normalise import code_points

CLASSES = ("O", "PERSON", "PLACE", "ORGANISATION")
# Each layer reads a character and the two that are this far from it.
DILATIONS = (1, 2, 4, 1)
_LAST_CODE = 0xFFFF


class Alphabet:
    """The characters that the network knows, numbered from 1, and the simplified forms of traditional ones."""

    def __init__(self, known: np.ndarray, traditional: np.ndarray, simplified: np.ndarray) -> None:
        self._rows = np.zeros(_LAST_CODE + 1, np.intp)
        self._rows[known] = np.arange(1, len(known) + 1)
        self._simplified = np.arange(_LAST_CODE + 1, dtype=np.uint16)
        self._simplified[traditional] = simplified
        # rjieba can't take half of a surrogate pair.
        self._simplified[0xD800:0xE000] = _LAST_CODE

    def read(self, text: str) -> tuple[str, np.ndarray]:
        """The text in simplified characters, which rjieba's dictionary holds, and each character's number."""
        codes = self._simplified.take(code_points(text), mode="clip")
        return codes.tobytes().decode("utf-16-le"), self._rows.take(codes)


class CharacterTagger:
    """Gives each character's log odds of being in each of `CLASSES`, from the characters and words around it."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self.alphabet = Alphabet(weights["known"], weights["traditional"], weights["simplified"])
        self._characters = weights["characters"] * weights["scales"].astype(np.float32)
        self._listed, self._guessed = weights["words"].astype(np.float32)
        self._kernels = [weights[f"kernel{layer}"].astype(np.float32) for layer in range(len(DILATIONS))]
        self._biases = [weights[f"bias{layer}"].astype(np.float32) for layer in range(len(DILATIONS))]

    def scores(self, simplified: str, rows: np.ndarray) -> np.ndarray:
        """A row for each character and a column for each class, given what `alphabet.read` returns."""
        listed, guessed = word_codes(simplified)
        state = self._characters.take(rows, 0)
        state += self._listed.take(listed, 0)
        state += self._guessed.take(guessed, 0)
        return self._through_layers(state)

    def scores_without_words(self, rows: np.ndarray) -> np.ndarray:
        """Rougher `scores`, which need no rjieba. Double precision keeps a platform's rounding out of the verdicts."""
        return self._through_layers(self._characters.take(rows, 0).astype(np.float64))

    def _through_layers(self, state: np.ndarray) -> np.ndarray:
        for layer in range(len(DILATIONS) - 1):
            change = self._convolve(layer, state)
            state += np.maximum(change, 0, out=change)
        return self._convolve(-1, state)

    def _convolve(self, layer: int, state: np.ndarray) -> np.ndarray:
        step = DILATIONS[layer]
        read = state @ self._kernels[layer]
        before, here, after = read[0], read[1], read[2]
        here[step:] += before[:-step]
        here[:-step] += after[step:]
        here += self._biases[layer]
        return here


@cache
def character_tagger() -> CharacterTagger:
    with files(__package__).joinpath("characters.npz").open("rb") as file, np.load(file) as weights:
        return CharacterTagger(weights)
