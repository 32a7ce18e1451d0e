"""Passwords and short codes, which only their cue gives away."""

import re
from collections.abc import Iterator

from hushfit.redact.spans import Span

_PASSWORD = re.compile(
    r"""(?:pass(?:word|wd|code|phrase)|pwd|密码|密碼|口令)(?P<sign>["']? ?[:=] ?| is:? | was | ?[是为]:? ?| ?)"""
    r"""(?:"(?P<double>[^"\n]{1,64})"|'(?P<single>[^'\n]{1,64})'|(?P<bare>[!-~]{4,64}))"""
)
_CODE = re.compile(
    r"(?:(?<![a-z])(?:cv[vc]2?|pin|otp|(?:security|verification|one[ _-]?time|login)[ _-]?code)"
    r"|验证码|驗證碼|校验码|安全码)"
    r"""(?:[ :=#"'_码是为]|number|code|is|was){0,6}+([0-9]{3,8})(?![0-9]|[.,-][0-9])"""
)
_NOT_A_WORD = re.compile(r"[0-9@]")


def find_secrets(text: str) -> Iterator[Span]:
    if "pass" in text or "pwd" in text or "密" in text or "口令" in text:
        for match in _PASSWORD.finditer(text):
            if not match["bare"]:
                if match["sign"]:
                    yield Span(*match.span("double" if match["double"] else "single"), "SECRET")
                continue
            value = match["bare"].rstrip(".,;")
            # "The password is wrong" gives none away, but after a colon any word may be one.
            stated = match["sign"].strip("\"' ") not in ("", "is", "was") or _NOT_A_WORD.search(value)
            if stated and value not in ("", "[secret]"):
                yield Span(match.start("bare"), match.start("bare") + len(value), "SECRET")
    if "cv" in text or "pin" in text or "otp" in text or "code" in text or "码" in text or "碼" in text:
        for match in _CODE.finditer(text):
            yield Span(*match.span(1), "SECRET")
