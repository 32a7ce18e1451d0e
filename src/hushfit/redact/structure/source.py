"""A stretch of text that knows where each of its characters was written, and the escapes that it can undo."""

import html
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from hushfit.redact.structure.quoting import Quoting

UNICODE_ESCAPE = r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}"
ENTITY = r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,15});"
_TRAILING = "%[89abAB][0-9a-fA-F]"
PERCENT = (
    rf"%(?:[0-7][0-9a-fA-F]|[cdCD][0-9a-fA-F]{_TRAILING}|[eE][0-9a-fA-F](?:{_TRAILING}){{2}}"
    rf"|[fF][0-4](?:{_TRAILING}){{3}})"
)
_HL7 = {"F": "|", "S": "^", "T": "&", "R": "~", "E": "\\", ".br": "\n"}


def _backslashed(escape: str) -> str:
    if escape[1] in "xU":
        return chr(int(escape[2:], 16))
    return "'" if escape[1] == "'" else str(json.loads(f'"{escape}"'))


def _hl7(escape: str) -> str:
    return _HL7.get(escape[1:-1]) or bytes.fromhex(escape[2:-1]).decode(errors="replace")[0]


_JSON = rf'\\["\\/bfnrt]|{UNICODE_ESCAPE}'
# For each format, its escapes and the one character that each stands for.
_ESCAPES: dict[str, tuple[re.Pattern[str], Callable[[str], str]]] = {
    "json": (re.compile(_JSON), _backslashed),
    "python": (re.compile(rf"{_JSON}|\\'|\\x[0-9a-fA-F]{{2}}|\\U000[0-9a-fA-F]{{5}}"), _backslashed),
    "xml": (re.compile(ENTITY), html.unescape),
    "xml text": (re.compile(ENTITY), html.unescape),
    "csv": (re.compile('""'), lambda escape: '"'),
    "sql": (re.compile(r"''|\\['n]"), lambda escape: "\n" if escape[1] == "n" else "'"),
    "markdown": (re.compile(r"\\\|"), lambda escape: "|"),
    "url": (re.compile(rf"{PERCENT}|\+"), lambda escape: " " if escape == "+" else unquote(escape)),
    "hl7": (re.compile(r"\\(?:[FSTRE]|\.br|X(?:[0-9A-Fa-f]{2}){1,4})\\"), _hl7),
}


@dataclass(slots=True)
class Source:
    """Text, the offset in the original of each character and of the end, and the formats around it."""

    text: str
    offsets: Sequence[int]
    quoting: Quoting = ()

    def cut(self, start: int, end: int) -> "Source":
        return Source(self.text[start:end], self.offsets[start : end + 1], self.quoting)

    def inside(self, name: str) -> "Source":
        return Source(self.text, self.offsets, (*self.quoting, name))

    def decoded(self, name: str) -> "Source":
        """What the text says as a value in the format `name`."""
        text, offsets = self.text, self.offsets
        pattern, meaning = _ESCAPES[name]
        if not pattern.search(text):
            return self.inside(name)
        parts: list[str] = []
        places: list[int] = []
        done = 0
        for escape in pattern.finditer(text):
            if len(character := meaning(escape[0])) == 1:
                parts += text[done : escape.start()], character
                places += offsets[done : escape.start() + 1]
                done = escape.end()
        if done:
            text, offsets = "".join(parts) + text[done:], [*places, *offsets[done:]]
        return Source(text, offsets, (*self.quoting, name))


def unescaped(text: str, name: str) -> str:
    """What a text says as a value in the format `name`, for a caller that needs no map back."""
    return Source(text, range(len(text) + 1)).decoded(name).text
