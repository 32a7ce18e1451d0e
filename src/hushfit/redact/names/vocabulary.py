"""Which English words are ordinary, and which are people's names, for a phone that has no model to ask.

scripts/english_names fits the sets, which hold each word's checksum. vocabulary.NOTICE credits their source.
"""

import zlib
from functools import cache
from importlib.resources import files

import numpy as np


def digest(word: str) -> int:
    return zlib.crc32(word.lower().encode())


def is_name(word: str) -> bool:
    """Whether the word, given a capital, is mostly a person's name, as Trish, Kennedy and Rose are."""
    return digest(word) in _sets()["people"]


def is_ordinary(word: str) -> bool:
    """Whether the word is common in lower case, as rose is."""
    return digest(word) in _sets()["ordinary"]


def is_known(word: str) -> bool:
    """Whether the word is ordinary, or names something other than a person, as Leeds and Christmas do."""
    return is_ordinary(word) or digest(word) in _sets()["things"]


@cache
def _sets() -> dict[str, frozenset[int]]:
    with files(__package__).joinpath("vocabulary.npz").open("rb") as file, np.load(file) as stored:
        return {name: frozenset(stored[name].tolist()) for name in stored.files}
