"""The redactor that a phone runs. It gives the same result everywhere, whichever packages are installed."""

import re
from collections.abc import Iterable, Mapping
from functools import partial

from hushfit.redact.names.cued import cued_names
from hushfit.redact.redactor import Redactor
from hushfit.redact.spans import Span

_HAN = re.compile("[㐀-鿿]")


def portable_redactor(
    names: bool = True, patterns: Mapping[str, str] | None = None, words: Iterable[str] = ()
) -> Redactor:
    """A `Redactor` that finds people without the English model and rjieba, and no places or organisations.

    `words` are ordinary ones, in which no English name is guessed.
    """
    if not names:
        return Redactor(False, patterns=patterns)
    english = partial(cued_names, spared=frozenset(re.findall(r"[\w'’-]+", " ".join(words).lower())))
    return Redactor(english=english, chinese=_chinese_names, patterns=patterns)


def _chinese_names(text: str) -> list[Span]:
    if not _HAN.search(text):
        return []
    from hushfit.redact.names.chinese import people_without_rjieba  # It is slow to load.

    return people_without_rjieba(text)
