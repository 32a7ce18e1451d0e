"""IP addresses. Loopback, unspecified and netmask addresses name nobody, and stay."""

import ipaddress
import re
from collections.abc import Iterator

from hushfit.redact.sieve import Needs
from hushfit.redact.spans import Span

_V4 = re.compile(r"[0-9](?<![0-9]{2})(?<![0-9]\.[0-9])[0-9]{0,2}(?:\.[0-9]{1,3}){3}(?![0-9]|\.[0-9])")
_VERSION = re.compile(
    r"(?:\b(?:v|ver\.?|version|release|build|firmware|section|chrome/)|版本号?|==)(?:[ :=\"为是]|is)*$"
)
_V6 = re.compile(r"(?<![0-9a-z])(?:[0-9a-f]{1,4}|(?=::))(?::[0-9a-f]{0,4}){2,8}(?:(?:\.[0-9]{1,3}){3})?(?![0-9a-z])")


V4_NEEDS = Needs([".0"])
V6_NEEDS = Needs(["::", *(f":{digit}" for digit in "0abcdefABCDEF")])


def find_ipv4(_: str, text: str) -> Iterator[Span]:
    if text.count(".") < 3:
        return
    for match in _V4.finditer(text):
        parts = [int(part) for part in match[0].split(".")]
        named = max(parts) < 256 and parts[0] not in (0, 127, 255)
        if named and not _VERSION.search(text, max(0, match.start() - 16), match.start()):
            yield Span(*match.span(), "IP_ADDRESS")


def find_ipv6(_: str, text: str) -> Iterator[Span]:
    if "::" not in text and text.count(":") < 7:
        return
    for match in _V6.finditer(text):
        written = match[0] if match[0].endswith("::") else match[0].rstrip(":")
        # Code such as a::b and x[1::2] is a valid address too, so ask for one full group with a digit.
        is_slice = text.endswith("[", 0, match.start()) and re.fullmatch(r"(?!2[0-9]{3})\d*::\d*", written)
        if is_slice or not re.search(r"(?![a-f]{4})[0-9a-f]{4}|ffff:", written):
            continue
        for candidate in (written, written.rpartition(":")[0]):  # the second is for a trailing port
            try:
                ipaddress.IPv6Address(candidate)
            except ValueError:
                continue
            yield Span(match.start(), match.start() + len(candidate), "IP_ADDRESS")
            break
