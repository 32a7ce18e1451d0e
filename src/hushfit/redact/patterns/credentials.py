"""Credentials that their form or their place gives away, with no cue before them."""

import re
from collections.abc import Iterator
from string import ascii_uppercase

from hushfit.redact.cues.secrets import is_code, is_key, is_stand_in
from hushfit.redact.cues.values import header_secrets
from hushfit.redact.sieve import Needs
from hushfit.redact.spans import Span

# People leave signs such as @ and # unescaped in a password, so it runs to the last @ before the host.
_IN_URL = re.compile(
    r"://([^\s:/@\"'<>]{0,64})(?::(?!\d{1,5}[/?#])([^\s\"<>]{1,128}?))?@(?=[\w\[\]{}$.:%-]{1,255}+(?![@#!&*+=^~]))"
)
_IN_DSN = re.compile(r":(?:(?<=\w:)([^\s:@]{3,64})@(?:tcp|unix)\(|(?<=thin:)\w{1,32}/([^\s@]{3,64})@)")
_QUOTED = r"""(?:"([^"\n]{1,128})"|'([^'\n]{1,128})'|([^\s"'-][^\s"']{2,127}))"""
_ARGUMENTS = r"\b[^\n|;]{0,120}?"
_COMMAND = re.compile(
    rf"(?:(?:mysql|mariadb)[a-z]{{0,8}}{_ARGUMENTS} -p|redis-cli{_ARGUMENTS} -a |(?:sqlcmd|bcp){_ARGUMENTS} -P ?"
    rf"|(?:sshpass|(?:docker|az|podman) login|mongo[a-z]{{0,8}}){_ARGUMENTS} -p ?"
    r"|htpasswd -[A-Za-z]{0,4}b[A-Za-z]{0,4} \S+ \S+ |-pass(?:in|out)? pass:"
    # A .netrc file
    r"|(?:machine\s+\S+|default)\s+login\s+(?!(?:and|or)\s)\S+\s+password\s+"
    r"|machine\s+\S+\.\w+\s+password\s+"
    rf"|(?i:identified by) |--(?:pass|auth)[ =]){_QUOTED}"
)
_USER_FLAG = re.compile(r""" (?:-u ?|--(?:proxy-)?user[ =])["']?[\w.@+-]{1,64}:(?!\d{1,5}\s)([^\s"']{3,128})""")
_PIPED = re.compile(
    r"""echo (?:-n )?["']?(?:\w{1,32}:)?([^\s"'|]{3,128})["']? ?\| ?(?:(?:sudo )?chpasswd|sudo -S|passwd)"""
)
_HEADER = re.compile(r"""(?:authori[sz]ation|cookie)["']? ?[:=] ?["']?([^\n"']{6,})""")
_BASIC = re.compile(r"Basic ([A-Za-z0-9+/]{12,}={0,2})(?![\w-])")
_AFTER_KEY = re.compile(r"""(?i:key(?<!public.key)(?: is)?)["']? ?[:=, ] ?["'`]?([A-Za-z0-9_-]{16,}+)(?![./:]\w)""")
_SIGNED = re.compile(r"(?<![^?&\n])(?:key|sig|signature|x-amz-signature|auth)=([\w%+/=.-]{16,})")
_PREFIXED = re.compile(
    r"(?<![A-Za-z0-9_-])(?:eyJ[\w-]{8,}+(?:\.[\w-]*+){1,3}(?<!\.)"
    r"|(?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|hf_|npm_"
    r"|pypi-|dop_v1_|shp(?:at|ss)_|gsk_|AIza|GOCSPX-|ya29\.|hvs\.|SG\.[\w-]{16,32}\.)[\w-]{16,}+"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b|LTAI[A-Za-z0-9]{12,20}\b)",
    re.ASCII,
)
_LONG_TOKEN = re.compile(r"(?<![\w.+/-])[\w.-]{256,}+(?![+/])", re.ASCII)
_STRIDE = 128
_WEBHOOK = re.compile(r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{20,})")
_KEY_BLOCK = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])*+(?:[A-Z][\w-]+: .*\s+){0,3}"
    r"((?:(?:\s|\\[rn]){0,16}+(?:[A-Za-z0-9+/=]{16,}+|[A-Za-z0-9+/=]++(?=(?:\s|\\[rn])+(?:-----|=))))++)"
)
# A key is longer than a passage may be, so its later lines must be known by their width, which is 64 or 70.
_KEY_LINE = re.compile(r"(?<![\w+/=])(?:[A-Za-z0-9+/]{62}(?:[A-Za-z0-9+/]{6})?[A-Za-z0-9+/=]{2})(?![\w+/=])")
_LAST_LINES = re.compile(r"(?:(?<![\w+/=])[A-Za-z0-9+/=]{1,76}\s{1,16}){1,2}(?=-----END [A-Z0-9 ]{0,24}PRIVATE KEY)")
_PUBLIC = re.compile(r"-----(?:BEGIN|END) (?![A-Z0-9 ]{0,24}PRIVATE)")
_KEY_CHARACTERS = bytes(chr(byte).isalnum() or chr(byte) in "_-.+/=" for byte in range(256))
_UNBROKEN = b"\1" * 16


URL_NEEDS = Needs(["@"])
_MIXED = [f"0{letter}" for letter in ascii_uppercase]
KEY_NEEDS = Needs(["yJ", "Iz", "IA", "AI", "_", "a0", "s.", "G.", *(f"{end}-" for end in "abeikprstX"), *_MIXED])
PRIVATE_KEY_NEEDS = Needs(["--", *_MIXED])
_COMMAND_WORDS = (
    "mysql mysqldump mysqladmin mariadb sshpass login mongo mongosh mongodump mongorestore redis sqlcmd bcp identified "
    "pass auth curl wget authorization authorisation cookie basic key sig signature hooks webhooks "
    "machine echo htpasswd openssl"
)
COMMAND_NEEDS = Needs(words=_COMMAND_WORDS.split())


def find_in_urls(text: str, _: str) -> Iterator[Span]:
    """The passwords in URLs and connection strings."""
    if "@" not in text or ":" not in text:
        return
    for url in _IN_URL.finditer(text):
        if url[2] and not is_stand_in(url[2]):
            yield Span(*url.span(2), "SECRET")
        elif not url[2] and len(url[1]) >= 20 and is_key(url[1]):
            yield Span(*url.span(1), "SECRET")
    for source in _IN_DSN.finditer(text):
        if not is_stand_in(source[1] or source[2]):
            yield Span(*source.span(source.lastindex or 0), "SECRET")


def find_in_commands(text: str, folded: str) -> Iterator[Span]:
    """The credentials in command lines, HTTP headers and signed links."""
    for pattern, passage in (*((each, text) for each in (_COMMAND, _USER_FLAG, _PIPED, _WEBHOOK)), (_SIGNED, folded)):
        for match in pattern.finditer(passage):
            start, end = match.span(match.lastindex or 0)
            is_prose = match[0].lower().startswith("identified") and match.lastindex == 3
            if not (is_prose or is_stand_in(text[start:end])):
                yield Span(start, end, "SECRET")
    for header in _HEADER.finditer(folded):
        start, end = header.span(1)
        for first, last in header_secrets(text[start:end], header[1]):
            yield Span(start + first, start + last, "SECRET")
    # "Key" has many meanings, so its value must look random.
    for key in _AFTER_KEY.finditer(text):
        if len(re.findall("[a-z][A-Z0-9]|[0-9][A-Z]", key[1])) >= len(key[1]) / 5 and not key[1].islower():
            yield Span(*key.span(1), "SECRET")
    for basic in _BASIC.finditer(text):
        if is_key(basic[1]) and not is_code(basic[1]):
            yield Span(*basic.span(1), "SECRET")


def find_keys(text: str, _: str) -> Iterator[Span]:
    """Web tokens, and the keys that start with their issuer's prefix."""
    if _UNBROKEN not in text.encode("ascii", "replace").translate(_KEY_CHARACTERS):
        return
    for token in _LONG_TOKEN.finditer(text) if len(text) >= 2 * _STRIDE else ():
        if re.search("[0-9][A-Z]", token[0]) and len(re.findall("[a-z][A-Z]", token[0])) > len(token[0]) / 20:
            # A token can outrun the passage in which it starts, so the next passage must find a start in it too.
            end = token.start() + len(token[0].rstrip("."))
            yield from (Span(start, end, "SECRET") for start in range(token.start(), end, _STRIDE))
    for key in _PREFIXED.finditer(text):
        # Names such as hf_hub_download_timeout and sk-learn-classification have a prefix too.
        if key[0].startswith("eyJ") or key[0].isupper() or (is_key(key[0]) and re.search("[A-Za-z0-9]{10}", key[0])):
            yield Span(*key.span(), "SECRET")


def find_private_keys(text: str, _: str) -> Iterator[Span]:
    if "PRIVATE KEY" in text:
        for block in _KEY_BLOCK.finditer(text):
            yield Span(*block.span(1), "SECRET")
        for last in _LAST_LINES.finditer(text):
            yield Span(last.start(), last.start() + len(last[0].rstrip()), "SECRET")
    elif len(text) < 3 * 64 or _PUBLIC.search(text):
        return
    if 4 * _UNBROKEN in text.encode("ascii", "replace").translate(_KEY_CHARACTERS):
        lines = [line for line in _KEY_LINE.finditer(text) if not re.fullmatch("[0-9A-Fa-f]+", line[0])]
        if len(lines) >= 3 and re.search("[0-9][A-Z]", text):
            yield from (Span(*line.span(), "SECRET") for line in lines)
