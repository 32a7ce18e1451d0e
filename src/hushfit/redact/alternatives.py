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
