"""Picks out the passages of a batch in which each detector could find something, with a few passes of NumPy."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from hushfit.redact.normalise import code_points

PAD = "\n" * 8
"""Stands before and after each text of a batch, so that eight bytes can be read at any word."""
FEWEST = 12
"""For fewer passages, NumPy costs more than it saves."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_LOWER_CASE = np.uint64(0x2020202020202020)
_IS_LETTER = bytes(byte < 128 and chr(byte).isalpha() for byte in range(256))
LETTERS = bytes(byte | 32 if _IS_LETTER[byte] else 32 for byte in range(256))
"""A table that lowers ASCII letters, and makes a space of all else."""
_ENDING = itemgetter(slice(-8, None))
_ANY_ACCENTED = "é"


class Needs(NamedTuple):
    """A detector finds nothing in a passage that has none of these.

    Attributes:
        signs: One or two characters each. 0 is any digit, and é any letter that `fold` changes beyond its case.
        words: Whole words in ASCII, in any case.
        digits: A number of this many digits, if it isn't 0. Up to three spaces or signs may part each from the next.
    """

    signs: Collection[str] = ()
    words: Collection[str] = ()
    digits: int = 0


class WordIndex:
    """Finds listed words in a text. A word is known by its last eight letters, which NumPy reads as one integer."""

    def __init__(self, flags: Mapping[str, int]) -> None:
        self._by_ending: dict[bytes, int] = {}
        for word, flag in flags.items():
            ending = word[-8:].encode()
            self._by_ending[ending] = self._by_ending.get(ending, 0) | flag
        pairs = sorted((int.from_bytes(ending, "little"), flag) for ending, flag in self._by_ending.items())
        self._endings = np.array([ending for ending, _ in pairs], np.uint64)
        self._flags = np.array([flag for _, flag in pairs], np.uint16)
        self._likely = np.zeros(1 << 16, bool)
        self._likely[_hashed(self._endings)] = True

    def find(self, padded: bytes) -> tuple[np.ndarray, np.ndarray]:
        """The offset of each listed word's last letter, and its flag."""
        letter = np.frombuffer(padded.translate(_IS_LETTER), bool)
        (edges,) = (letter[1:] != letter[:-1]).nonzero()
        lasts = edges[1::2]
        eights = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
        spare = np.maximum(8 + edges[::2] - lasts, 0) << 3
        endings = (eights[lasts - 7] | _LOWER_CASE) >> spare.astype(np.uint64)
        (likely,) = self._likely.take(_hashed(endings)).nonzero()
        places = self._endings.searchsorted(endings[likely])
        is_listed = self._endings.take(places, mode="clip") == endings[likely]
        return lasts[likely[is_listed]], self._flags[places[is_listed]]

    def flags_in(self, text: str) -> int:
        """The flags of all the listed words in one short text."""
        flags = 0
        words = text.encode("ascii", "replace").translate(LETTERS).split()
        for flag in filter(None, map(self._by_ending.get, map(_ENDING, words))):
            flags |= flag
        return flags


def _hashed(endings: np.ndarray) -> np.ndarray:
    return ((endings * _MIXER) >> np.uint64(48)).astype(np.intp)


class Sieve:
    """Tests the needs of up to sixteen detectors at once."""

    def __init__(self, needs: Sequence[Needs]) -> None:
        self._needs = needs
        # A few passages are tested for words alone, since a detector's own test for a sign is as quick.
        self._untested = sum(1 << bit for bit, each in enumerate(needs) if each.signs or each.digits)

    def __call__(self, passages: Sequence[str]) -> list[list[int]]:
        """For each detector, the indices of the passages that it must read."""
        if len(passages) < FEWEST:
            chosen: list[list[int]] = [[] for _ in self._needs]
            for index, passage in enumerate(passages):
                wanted = self._untested | self._words.flags_in(passage)
                for bit, indices in enumerate(chosen):
                    if wanted >> bit & 1:
                        indices.append(index)
            return chosen
        classes, pairs = self._signs
        joined = PAD.join(["", *passages, ""])
        sizes = np.fromiter(map(len, passages), np.intp, len(passages)) + len(PAD)
        starts = sizes.cumsum() - sizes + 1
        raw = joined.encode("ascii", "replace")
        codes = code_points(joined)
        kinds = classes.take(codes, mode="clip")
        flags = pairs.take(kinds[:-1] * len(pairs) + kinds[1:])
        lasts, words = self._words.find(raw)
        flags[lasts] |= words
        met = np.bitwise_or.reduceat(flags, starts)
        (places,) = (np.frombuffer(raw, np.uint8) - np.uint8(ord("0")) < 10).nonzero()
        following = codes[places + 1]
        is_joined = (np.diff(places, append=-1) <= 4) & (
            (following < ord("A")) | (following == ord("_")) | (following == ord("·"))
        )
        (ends,) = (~is_joined[:-1]).nonzero()
        ends = np.append(ends, len(places) - 1)[: len(places)]
        lengths = np.diff(ends, prepend=-1)
        owners = starts.searchsorted(places[ends], "right") - 1
        for bit, needs in enumerate(self._needs):
            if needs.digits:
                met[owners[lengths >= needs.digits]] |= 1 << bit
        return [(met & (1 << bit)).nonzero()[0].tolist() for bit in range(len(self._needs))]

    @cached_property
    def _words(self) -> WordIndex:
        flags: dict[str, int] = {}
        for bit, needs in enumerate(self._needs):
            for word in needs.words:
                flags[word] = flags.get(word, 0) | 1 << bit
        return WordIndex(flags)

    @cached_property
    def _signs(self) -> tuple[np.ndarray, np.ndarray]:
        """A class for each character, and the detectors that each pair of classes calls for."""
        characters = sorted({character for needs in self._needs for sign in needs.signs for character in sign})
        classes = np.zeros(0x10000, np.int32)
        classes[code_points("".join(characters))] = np.arange(1, len(characters) + 1)
        classes[ord("0") : ord("9") + 1] = classes[ord("0")]
        classes[[0xAA, 0xBA]] = classes[0xC0:0x530] = classes[ord(_ANY_ACCENTED)]
        pairs = np.zeros((len(characters) + 1,) * 2, np.uint16)
        for bit, needs in enumerate(self._needs):
            for sign in needs.signs:
                pairs[tuple(classes[ord(character)] for character in sign)] |= 1 << bit
        return classes, pairs
