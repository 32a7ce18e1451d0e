"""The rows of SQL's INSERT, whose list of columns cues them."""

import re

from hushfit.redact.structure.keys import label_of
from hushfit.redact.structure.protocols import Host
from hushfit.redact.structure.quoting import SQL_NUMBER
from hushfit.redact.structure.source import Source

_COLUMNS = re.compile(r"""\(([\w\s,"`\[\].]+)\) ?$""")
_LONGEST_COLUMNS = 2000
_BODY = re.compile(r"(?:[^'\\]++|''|\\[^\r\n]?)*+")
_TOKEN = re.compile(r"\s*(?:(?P<quote>[NE]?')|(?P<sign>[(),])|(?P<number>[0-9]+(?=\s*[,)]))|[^\s'(),;]+|$)")


def columns_before(text: str, end: int) -> list[str | None]:
    """The labels of the list of columns that ends at `end`."""
    start = text.rfind("(", max(0, end - _LONGEST_COLUMNS), end)
    names = _COLUMNS.match(text, start, end) if start >= 0 else None
    return [label_of(name.strip(" []")) for name in names[1].split(",")] if names else []


class Rows:
    """Reads from the word VALUES to the end of the last row."""

    def __init__(self, reader: Host, labels: list[str | None]) -> None:
        self._reader = reader
        self._labels = labels
        self._column = self._depth = 0
        self._has_begun = self._in_string = False

    def continues(self, text: str) -> bool:
        return bool(text.strip())

    def read(self, line: Source, position: int) -> int:
        text, view = line.text, self._reader.view
        if not self._has_begun:
            view.add(line.cut(position, position := position + len("VALUES")), prose=False)
            self._has_begun = True
        while position < len(text):
            label = self._labels[self._column] if self._column < len(self._labels) else None
            if self._in_string:
                position = self._read_string(line, position, label)
                continue
            token = _TOKEN.match(text, position)
            if not token or (self._depth == 0 and token[0].strip() not in ("(", ",", "")):
                self._reader.open = None
                break
            position = token.end()
            if token["number"]:
                view.syntax(text[token.start() : token.start("number")])
                self._reader.value(line.cut(*token.span("number")).inside(SQL_NUMBER), label)
            elif token.lastgroup:
                view.syntax(token[0])
                self._in_string = token.lastgroup == "quote"
                self._depth += (token["sign"] == "(") - (token["sign"] == ")")
                self._column = self._column + (token["sign"] == "," and self._depth == 1) if self._depth else 0
            else:
                view.add(line.cut(*token.span()), prose=False)
        return position

    def _read_string(self, line: Source, start: int, label: str | None) -> int:
        body = _BODY.match(line.text, start)
        assert body is not None
        self._reader.value(line.cut(*body.span()).decoded("sql"), label)
        self._in_string = body.end() == len(line.text)
        if self._in_string:
            return body.end()
        self._reader.view.syntax("'")
        return body.end() + 1
