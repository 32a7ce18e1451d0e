"""How text is written at a place inside JSON, markup, a table or a URL."""

import html
import json
import re
from collections.abc import Callable
from typing import Self
from urllib.parse import quote

from hushfit.redact.spans import Span

Quoting = tuple[str, ...]
"""The formats that enclose a place, from the outermost in. Each is a key of `_ESCAPES`."""

NUMBER = "number"
SQL_NUMBER = "sql number"

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#39;"})
_HL7 = str.maketrans({"\\": "\\E\\", "|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\"})
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")


def _json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


_ESCAPES: dict[str, Callable[[str], str]] = {
    "json": _json,
    "python": lambda text: _json(text).replace("'", "\\'"),
    NUMBER: lambda text: text if _JSON_NUMBER.fullmatch(text) else f'"{_json(text)}"',
    "xml": lambda text: text.translate(_ENTITIES),
    "xml text": lambda text: html.escape(text, quote=False),
    "cdata": lambda text: text.replace("]]>", "]]]]><![CDATA[>"),
    "csv": lambda text: text.replace('"', '""'),
    "sql": lambda text: text.replace("'", "''"),
    SQL_NUMBER: lambda text: text if text.isdecimal() else "'" + text.replace("'", "''") + "'",
    "markdown": lambda text: text.replace("|", "\\|"),
    "url": lambda text: quote(text, safe="[]", errors="surrogatepass"),
    "hl7": lambda text: text.translate(_HL7),
}


class QuotedSpan(Span):
    """A span inside a structure. It equals the plain span, and also knows its decoded text and its quoting."""

    value: str
    quoting: Quoting
    key = 0
    """If it lies in a key of an object, which key that is, counted from 1."""

    def holding(self, value: str, quoting: Quoting) -> Self:
        self.value, self.quoting = value, quoting
        return self


def quoting_of(span: Span) -> Quoting:
    """The formats that enclose a span that a `Redactor` found. Prose has none."""
    return span.quoting if isinstance(span, QuotedSpan) else ()


def placeholder_of(span: Span) -> str:
    """The label in brackets. In a key it also has the key's number, or two keys could become one."""
    return f"[{span.label}_{span.key}]" if isinstance(span, QuotedSpan) and span.key > 1 else f"[{span.label}]"


def value_of(span: Span, text: str) -> str:
    """What a span that a `Redactor` found in `text` says, with its escapes decoded."""
    return span.value if isinstance(span, QuotedSpan) else text[span.start : span.end]


def escaped(text: str, quoting: Quoting) -> str:
    """A placeholder or a value, written so that the formats around it stay valid."""
    for name in reversed(quoting):
        text = _ESCAPES[name](text)
    return text
