"""Stretches of text that a program wrote or reads, where a rare word is no sign of a name."""

import re
from collections.abc import Iterator

_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]{8,}")
_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_LEAST_PARTS = 4
_MEAN_PART = 3
_CHAIN = re.compile(r"(?P<keyword>\b(?:def|import|func|fn) )?[\w.]+(?P<call>\()?")
_ARGUMENT = re.compile(r"""$|[)"']|[\w.*]{1,40}[,=(\[]|[a-z_]\w{0,40}\)(?:[:;)]|$)|\w{1,40}[._]""")


def code_marks(text: str) -> bytearray:
    """For each character, whether it is in a random key or in the name of a function or module."""
    marks = bytearray(len(text))
    for start, end in _stretches(text):
        marks[start:end] = b"\1" * (end - start)
    return marks


def _stretches(text: str) -> Iterator[tuple[int, int]]:
    for match in _ALPHANUMERIC.finditer(text):
        parts = _PART.findall(match[0])
        # Case changes every letter or two in a key. A year or a word beside a name doesn't make it one.
        if len(parts) >= _LEAST_PARTS and len(match[0]) < _MEAN_PART * len(parts) and not match[0].islower():
            yield match.span()
    for match in _CHAIN.finditer(text):
        # Prose has "ask marisol(the tenant)" too, but a call has no space in its first argument.
        if match["keyword"] or (match["call"] and _ARGUMENT.match(text, match.end())):
            yield match.span()
