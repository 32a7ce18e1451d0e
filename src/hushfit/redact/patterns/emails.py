"""Email addresses, also with [at] and [dot]."""

import re
from collections.abc import Iterator

from hushfit.redact.sieve import Needs
from hushfit.redact.spans import Span

# Han characters are left out, since Chinese puts no space around an address.
_LETTER = r"a-z0-9A-ZÀ-ÖØ-öø-ӿ"
_DOT = r"(?:\.| ?[\[(]dot[\])] ?|。(?=com|cn|net|org))"
_AT_DOMAIN = re.compile(
    rf"(?:@|%40|(?<= )@ (?=[a-z0-9.-]{{1,63}}\.(?:com|org|net|edu|cn)\b)|[\[(]at[\])] ?)"
    rf"(?:[{_LETTER}-]{{1,63}}+{_DOT}){{1,6}}(?!(?:png|jpe?g|gif|svg|webp)\b)(?:xn--[a-z0-9]{{2,24}}|[a-z]{{2,24}})"
)
_LOCAL_BACKWARDS = re.compile(rf"(?:[{_LETTER}_.%+-]|'(?=[a-zA-Z])| ?[\])]tod[\[(] ?)+")
_HAN_LOCAL_BACKWARDS = re.compile(r"[\u4e00-\u9fff]{1,4}")


NEEDS = Needs(("@", "%0", "t]", "t)", "T]", "T)"))


def find_emails(_: str, text: str) -> Iterator[Span]:
    if "@" not in text and "%40" not in text and "at]" not in text and "at)" not in text:
        return
    for match in _AT_DOMAIN.finditer(text):
        end = match.start()
        if match[0].startswith(("@ ", "[", "(")) and text[end - 1 : end] == " ":
            end -= 1
        backwards = text[max(0, end - 96) : end][::-1]
        if local := _LOCAL_BACKWARDS.match(backwards) or _HAN_LOCAL_BACKWARDS.match(backwards):
            yield Span(end - len(local[0].rstrip(".")), match.end(), "EMAIL")
