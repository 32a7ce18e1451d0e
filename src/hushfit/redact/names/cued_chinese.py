"""Chinese names, found without rjieba."""

from hushfit.redact.names.announced import announced_names
from hushfit.redact.spans import Span


def cued_chinese_names(text: str) -> list[Span]:
    return announced_names(text)
