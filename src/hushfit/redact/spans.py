"""What a detector finds."""

from collections.abc import Callable, Iterable
from typing import NamedTuple


class Span(NamedTuple):
    """Code points from `start` up to `end`."""

    start: int
    end: int
    label: str


Detector = Callable[[str], Iterable[Span]]
"""Reads one passage of normalised text, and depends on nothing else. Its spans may overlap."""

KEEP = "KEEP"
"""Marks text that stays though a names model finds it, such as the city to which an address is generalised."""
