"""Patterns for long lists of words."""

import re
from collections.abc import Iterable
from itertools import groupby


def alternatives(words: Iterable[str], space: str = " ") -> str:
    """A pattern for one of `words`, the longest first, in which `space` stands for each space.

    Words that begin alike share a branch, since the engine tries branches one by one.
    """
    unique = set(words)
    branches = [
        (space if first == " " else re.escape(first)) + alternatives((word[1:] for word in group), space)
        for first, group in groupby(sorted(unique - {""}), key=lambda word: word[0])
    ]
    if not branches:
        return ""
    return "(?:" + "|".join([*branches, ""] if "" in unique else branches) + ")"


def in_any_case(words: Iterable[str]) -> str:
    """A pattern for one of some lower-case `words`, in any case.

    The first letters are spelled out, since the engine skips a branch quickly only when its case is known.
    """
    branches = (
        f"[{first}{first.upper()}](?i:{alternatives(word[1:] for word in group)})"
        for first, group in groupby(sorted(set(words)), key=lambda word: word[0])
    )
    return f"(?:{'|'.join(branches)})"
