"""Links to a person's page on a social site, and handles that the text announces."""

import re
from collections.abc import Iterator
from itertools import product

from hushfit.redact.cues.table import ascii_words
from hushfit.redact.sieve import Needs
from hushfit.redact.spans import Span

_LINK = re.compile(
    r"(?<![a-z0-9.-])(?:https?://)?(?:[a-z]{1,3}\.)?(?:linkedin\.com/in|(?:facebook|instagram|twitter|x|tiktok)\.com"
    r"|weibo\.com(?:/u)?|t\.me|wa\.me|zhihu\.com/people)/@?[a-z0-9_%-]+(?:\.[a-z0-9_]+)*"
)
_HANDLE = re.compile(
    r"""(?:微信号?[是为:="' ]{0,4}|qq(?:号码?|_?(?:number|no|id))?[是为:="' ]{0,4}(?=\d{5})"""
    r"""|(?<![a-z])(?:vx|wx|v信|weixin)号?["']? ?[:是][ "']{0,2}|(?:wechat|skype|telegram)_?(?:id)?["']?[:=] ?["']?"""
    r"|(?:wechat|skype|telegram)(?:(?: id| handle)?: ?| (?:id|handle) is )"
    r"|(?:twitter|instagram|telegram|handle)(?: is|:)? (?=@))(@?[a-z0-9][a-z0-9_-]{3,31})"
)
_APPS = ("weixin", "wechat", "skype", "telegram")
NEEDS = Needs(
    (" @", "信", "m/", "M/", "e/", "E/", *map("".join, (*product("qQ", "qQ"), *product("vwVW", "xX")))),
    [app + end for app in _APPS for end in ("", "id")],
)


def find_profiles(written: str, text: str) -> Iterator[Span]:
    if ".com/" in text or ".me/" in text:
        for match in _LINK.finditer(text):
            yield Span(*match.span(), "PROFILE")
    short_hint = " @" in text or "信" in text or "qq" in text or "vx" in text or "wx" in text
    if short_hint or (any(app in text for app in _APPS) and not set(NEEDS.words).isdisjoint(ascii_words(written))):
        for match in _HANDLE.finditer(text):
            yield Span(*match.span(1), "PROFILE")
