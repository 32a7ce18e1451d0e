"""JSON, and Python's way of printing dicts and lists. It reads what is there, so a record may be cut short."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hushfit.redact.structure.keys import NAMING, could_be_name, label_if_key, nested_label
from hushfit.redact.structure.protocols import Host
from hushfit.redact.structure.quoting import NUMBER
from hushfit.redact.structure.source import Source

STRING_BODIES = {quote: re.compile(rf"(?:[^{quote}\\\r\n]++|\\.)*+") for quote in "\"'"}
STRING_FORMATS = {'"': "json", "'": "python"}
_ENDS = r"(?=\s*(?:[,\]})]|$))"
_TOKEN = re.compile(
    r"""[\s\ufeff]*(?:(?P<string>[bu]?["'])|(?P<colon>:)|(?P<comma>,)|(?P<open>[{\[(])|(?P<close>[}\])])"""
    rf"|(?P<number>-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?){_ENDS}|(?P<literal>(?i:true|false|null|none)){_ENDS}"
    r"|(?P<name>[\w$]{1,64})(?=\s*:\s)|(?P<call>[\w.]{1,64}\([^()\r\n]{0,200}\)|<[^<>\r\n]{1,200}>)|(?P<end>$))"
)
_HEADERS = ("columns", "cols", "header", "headers", "fields")
_PLAIN_KEY = re.compile(r'(?P<before> *(?P<comma>,?) *")(?P<key>[^"\\\r\n]++)(?P<after>":)')
_COLON = re.compile(r"\s*(?::|$)")
_WIDEST = 1000
_SEPARATORS = str.maketrans("{}[](),", "\n" * 7)


@dataclass(slots=True)
class _Frame:
    """An open object or list."""

    bracket: str
    parent: str
    inherited: str | None
    label: str | None
    key: str = ""
    beside: str | None = None
    wants_key: bool = False
    count: int = 0
    """How many commas it has had."""
    names: list[str | None] | None = None
    """In a list that may be a table's header, the labels of its strings so far."""
    columns: Sequence[str | None] = ()
    """The labels of the table whose rows lie in it or under it."""
    is_row: bool = False

    def opened(self, bracket: str) -> "_Frame":
        frame = _Frame(bracket, self.key or self.parent, self.label, self.label, wants_key=bracket == "{")
        if bracket != "{" and not self.is_row:
            is_first_row = self.bracket == "[" and self.count == 0 and not self.columns
            frame.names = [] if is_first_row or self.key.lower() in _HEADERS else None
            frame.columns, frame.is_row = self.columns, bool(self.columns) and self.bracket == "["
            frame.enter_column()
        return frame

    def enter_column(self) -> None:
        if self.is_row:
            self.label = self.columns[self.count] if self.count < len(self.columns) else None


class JsonText:
    """Reads one value, from its first bracket to its last. It stops at the first token that doesn't belong."""

    def __init__(self, reader: Host, label: str | None = None) -> None:
        self._reader = reader
        # The outermost frame has no bracket, and lets a fragment such as "dob": "1981" be read.
        self._frames = [_Frame("", "", label, label, wants_key=True)]
        self._string: tuple[str, Host] | None = None
        self._asked: tuple[str, str] | None = None

    def continues(self, text: str) -> bool:
        return True

    def read(self, line: Source, position: int) -> int:
        text, view, frames = line.text, self._reader.view, self._frames
        if self._string:
            position = self._read_string(line, position, *self._string)
        while position < len(text) and (token := _TOKEN.match(text, position)):
            frame, kind, position = frames[-1], token.lastgroup or "", token.end()
            if kind in ("number", "call", "name"):
                view.syntax(space := text[token.start() : token.start(kind)], space)
                self._read_bare(line.cut(*token.span(kind)), kind)
            elif kind == "literal":
                view.syntax(token[0])
            else:
                view.syntax(token[0], token[0].translate(_SEPARATORS))
            if kind == "string":
                position = self._read_string(line, position, token[0][-1], None)
            elif kind == "comma":
                frame.wants_key = frame.bracket == "{"
                frame.count += 1
                frame.enter_column()
            elif kind == "open":
                frames.append(frame.opened(token[kind]))
            elif kind == "close" and len(frames) > 1:
                frames.pop()
                if frame.names and len(frame.names) == frame.count + 1 and any(frame.names):
                    frames[-1].columns = frame.names
            if frames[-1].bracket == "{" and not self._string:
                position = self._read_plain_key(line, position)
            if len(frames) == 1 and not self._string and kind != "colon" and not text.startswith(":", position):
                break
        else:
            if position >= len(text) and (len(frames) > 1 or self._string):
                return position
        self._reader.open = None
        return position

    def _read_plain_key(self, line: Source, position: int) -> int:
        """Reads a comma, a key without escapes and its colon in one step, since those are most of a record's tokens."""
        frame, view = self._frames[-1], self._reader.view
        member = _PLAIN_KEY.match(line.text, position)
        if not member or not (frame.wants_key or member["comma"]):
            return position
        frame.count += len(member["comma"])
        view.syntax(member["before"], member["before"].replace(",", "\n"))
        self._read_key(line.cut(*member.span("key")).inside("json"))
        view.syntax(member["after"], member["after"])
        return member.end()

    def _read_bare(self, value: Source, kind: str) -> None:
        frame = self._frames[-1]
        if kind == "name" and frame.wants_key:
            self._read_key(value)
        elif kind == "number":
            mark = self._reader.view.mark()
            self._reader.view.add(value.inside(NUMBER), prose=False)
            self._reader.view.cue(mark, frame.label, certain=self._is_part_of_date(frame))
        else:
            self._reader.value(value, frame.label)

    @staticmethod
    def _is_part_of_date(frame: _Frame) -> bool:
        is_part = frame.bracket in ("[", "(") or frame.key.lower() in ("day", "month", "year")
        return is_part and frame.label == "BIRTH_DATE"

    def _read_key(self, key: Source) -> None:
        frame = self._frames[-1]
        frame.key, frame.wants_key = key.text, False
        frame.label = nested_label(key.text, frame.parent, frame.inherited, frame.beside)
        self._reader.view.add(key, prose=could_be_name(key.text), key=frame.count + 1)

    def _read_string(self, line: Source, start: int, quote: str, inner: Host | None) -> int:
        reader, frame, text = self._reader, self._frames[-1], line.text
        body = STRING_BODIES[quote].match(text, start)
        assert body is not None
        end = body.end()
        is_closed = text.startswith(quote, end)
        goes_on = not is_closed and reader.unfinished and end == len(text)
        value = line.cut(start, end).decoded(STRING_FORMATS[quote])
        colon = _COLON.match(text, end + 1) if is_closed and frame.wants_key and inner is None else None
        if colon and (frame.bracket or ":" in colon[0]):
            self._read_key(value)
        else:
            if goes_on and inner is None:
                inner = reader.inner()
            self._read_value(value, inner, goes_on)
        self._string = (quote, inner) if goes_on and inner else None
        if is_closed:
            reader.view.syntax(quote, quote)
        return end + is_closed

    def _read_value(self, value: Source, inner: Host | None, goes_on: bool) -> None:
        frame = self._frames[-1]
        label = frame.label
        if frame.names is not None and len(frame.names) == frame.count < _WIDEST:
            frame.names.append(label_if_key(value.text))
        if frame.key.lower() in NAMING and (named := label_if_key(value.text)):
            frame.beside, label = named, None
        # In a list of messages, a question under one key is answered under the same key.
        if self._asked and self._asked[0] == frame.key:
            label, self._asked = label or self._asked[1], None
        if asked := self._reader.value(value, label, inner, goes_on):
            self._asked, frame.beside = (frame.key, asked), asked
