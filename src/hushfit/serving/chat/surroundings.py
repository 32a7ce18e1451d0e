"""Where in a reply a value would land: in a link, which a client may fetch, or in JSON, which needs escapes."""

import re

from hushfit.redact.structure.quoting import NUMBER, Quoting
from hushfit.redact.structure.source import unescaped

_ATTRIBUTES = "src|srcset|href|poster|background|style|ping|srcdoc"
# These are common variables too, so they count only if the value can name another host, or is too long to tell.
_MAYBE_ATTRIBUTES = r"""(?:action|data|content)(?=\s?=\s?["']?[^/&:\\]{0,200}(?:[/&:\\]|(?<=[^/&:\\]{200})))"""
# Each runs to the end of the text if it isn't closed. Its one group that matches is the address.
LINK = re.compile(
    rf"""\]\(\s*<([^>\n]*)
    | \]\(\s*([^\s()\\]*(?:[(\\]\S*)?)
    | \]:\s*(<[^>\n]*|[^\s<]*[:/&%\\][^\s]*)
    | (?:{_ATTRIBUTES}|{_MAYBE_ATTRIBUTES})\s{{0,8}}=\s{{0,8}}(?:"([^"]*)|'([^']*)|(?<==)([^\s>]*))
    | url\(([^)]*)
    | "((?:[a-z][a-z0-9+.-]{{0,30}}:)?\\?/\\?/[^"\n]*)
    | '((?:[a-z][a-z0-9+.-]{{0,30}}:)?//[^'\n]*)
    | ((?:(?<![a-z])[a-z][a-z0-9+.-]{{0,30}}:\\?/\\?/|//(?=[\w-]{{1,63}}\.\w)|www\.|(?<![a-z])(?:mailto|https?):
        |(?<![\w@.-])[a-z0-9][a-z0-9.-]{{0,80}}\.[a-z]{{2,12}}(?:/|\?(?=\w)))[^\s<>"`，。；！？）]*)""",
    re.IGNORECASE | re.VERBOSE,
)
_LOOK_BACK = 256
_SPACES = re.compile(r"\s{2,}")
_JSON_OUTSIDE = frozenset(" \t\r\n,:0123456789+-.eEtrufalsn")


def address_in(link: re.Match[str]) -> str:
    """A link's address, without the punctuation that prose puts after one."""
    return link[link.lastindex or 0].rstrip(".,;:!?)*'")


class Surroundings:
    """Follows a reply as the caller will see it, with the values so far put back.

    If the caller asked for JSON, links are looked for in what its escapes mean.
    """

    def __init__(self, is_json: bool) -> None:
        self._is_json = is_json
        self._unread: list[str] = []
        self._recent = ""
        self.end = ""
        """The last characters, enough for an escape."""
        self._depth = int(is_json)
        self._keyed = False  # Brackets are common in prose, so they count as JSON once a string follows.
        self._in_string = False
        self._escaped = False

    def read(self, text: str) -> str:
        self._unread.append(text)
        self.end = (self.end + text[-6:])[-6:]
        for character in text:
            if self._in_string:
                self._in_string = self._escaped or character not in '"\n'
                self._escaped = not self._escaped and character == "\\"
            elif character in "{[":
                self._depth += 1
            elif character == '"' and self._depth:
                self._in_string = self._keyed = True
            elif character not in _JSON_OUTSIDE:
                self._depth = max(0, self._depth - 1) if character in "}]" else 0
                self._keyed = self._keyed and self._depth > 0
        return text

    def open_link(self) -> str:
        """The link that the next character would continue, from its start, or else nothing."""
        text, self._unread = "".join(self._unread), []
        if self._is_json:
            text = unescaped(text, "json")
        # No amount of space may push the start of a link out of sight.
        text = _SPACES.sub(lambda run: "\n" if "\n" in run[0] else " ", self._recent + text)
        kept = max(0, len(text) - _LOOK_BACK)
        for link in LINK.finditer(text + "x"):
            if link.end() > len(text) > link.start():
                opened = text[link.start() :]
                # Only its start and its end decide where a link stops.
                is_long = len(opened) > 16 * _LOOK_BACK
                self._recent = f"{opened[:_LOOK_BACK]}({opened[-_LOOK_BACK:]}" if is_long else opened
                return self._recent
            if link.start() < kept:
                kept = max(kept, link.end())
        self._recent = text[kept:]
        return ""

    @property
    def quoting(self) -> Quoting:
        """How a value must be written here."""
        if not self._keyed:
            return ()
        return ("json",) if self._in_string else (NUMBER,)
