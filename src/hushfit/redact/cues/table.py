"""The cues of the TOML files beside this one, in the folded form in which they are compared."""

import re
import tomllib
import unicodedata
from functools import cache
from importlib.resources import files
from typing import Any, Self

from hushfit.redact.sieve import LETTERS

HAN = "\u3400-\u9fff"
WORD = re.compile(rf"[^\W\d_{HAN}]+")
"""A word of an alphabet. Chinese puts no space around one."""
_ACCENTED = re.compile("[\xaa\xba\xc0-\u052f]")


class Cue(str):
    """A label, such as "SECRET", that also knows the shape of the value to expect, such as "code"."""

    shape: str

    def __new__(cls, label: str, shape: str = "") -> Self:
        cue = super().__new__(cls, label)
        cue.shape = shape
        return cue


@cache
def _bare() -> str:
    """The letters up to Cyrillic in lower case and without accents, as a table for `str.translate`."""
    letters = "".join(
        unicodedata.normalize("NFKD", chr(code))[0].lower()[0] if chr(code).isalpha() else chr(code)
        for code in range(0x530)
    )
    return letters.translate(str.maketrans("ςłøđ", "σlod"))


def fold(text: str) -> str:
    """A text in lower case and without accents. Every character keeps its offset."""
    if not text.isascii() and _ACCENTED.search(text):
        text = text.translate(_bare())
    return text.lower()


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


@cache
def words(name: str) -> frozenset[str]:
    """A list of words.toml."""
    return frozenset(fold(_read("words")[name]).split())


@cache
def phrases(use: str) -> dict[str, Cue]:
    """The phrases under one key of every table, with a space between their words, and what each announces."""
    found = {}
    for kind in (*_read("documents").values(), *_read("details").values()):
        is_doubtful = use == "ambiguous" and kind["shape"] == "number"
        cue = Cue(kind["label"], "long number" if is_doubtful else kind["shape"])
        for phrase in fold(kind.get(use, "")).replace("'", " ").replace("&", " ").split(","):
            if phrase := phrase.strip():
                found[phrase] = cue
    return found


def is_han(word: str) -> bool:
    return "\u3400" <= word[:1] <= "\u9fff"


def ascii_words(text: str) -> list[str]:
    """The runs of ASCII letters in a text, in lower case. This is several times quicker than a search."""
    return text.encode("ascii", "replace").translate(LETTERS).decode().split()
