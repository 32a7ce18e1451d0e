"""Cutting records and streams into sentences, by the same rule."""

import re

LONGEST_SENTENCE = 300
"""In characters. A longer sentence is cut there, which caps what the meaning layer holds back."""

# A full stop ends nothing inside a number, or after an initial or a title.
_END = re.compile(
    r"[。！？\n]|[!?]\s|(?<!\b[a-z])(?<!\b(?:dr|mr|ms|st))(?<!\bmrs)(?<!\bprof)\.[\"'”’)]?\s", re.IGNORECASE
)


def finished_sentences(text: str) -> tuple[list[str], str]:
    """The sentences that no further text could change, and the rest. Together they are the text."""
    found: list[str] = []
    start = 0
    while True:
        ahead = text[start : start + LONGEST_SENTENCE]
        if end := _END.search(ahead):
            ahead = ahead[: end.end()]
        elif len(ahead) < LONGEST_SENTENCE:
            return found, ahead
        found.append(ahead)
        start += len(ahead)


def sentences(text: str) -> list[str]:
    found, rest = finished_sentences(text)
    return [*found, rest]
