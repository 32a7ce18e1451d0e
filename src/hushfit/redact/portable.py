"""The redactor that a phone runs. It gives the same result everywhere, whichever packages are installed."""

import re
from collections.abc import Iterable, Mapping

from hushfit.redact.names.cued import cued_names
from hushfit.redact.redactor import Redactor
from hushfit.redact.spans import Span

_HAN = re.compile("[㐀-鿿]")


def portable_redactor(
    names: bool = True,
    labels: Iterable[str] | None = None,
    patterns: Mapping[str, str] | None = None,
    allow: Iterable[str] = (),
) -> Redactor:
    """A `Redactor` that finds people without the English model and rjieba, and no places or organisations."""
    english, chinese = (cued_names, _chinese_names) if names else (None, None)
    return Redactor(names, english=english, chinese=chinese, labels=labels, patterns=patterns, allow=allow)


def _chinese_names(text: str) -> list[Span]:
    if not _HAN.search(text):
        return []
    from hushfit.redact.names.chinese import people_without_rjieba  # It is slow to load.

    return people_without_rjieba(text)
