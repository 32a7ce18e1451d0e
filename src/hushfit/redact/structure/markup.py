"""XML and HTML: tags, attributes, entities, CDATA, tables and the labels of inputs."""

import re

from hushfit.redact.structure.keys import NAMING, label_if_key, label_of, nested_label
from hushfit.redact.structure.protocols import Host
from hushfit.redact.structure.source import Source

_NAME = r"[^\W\d][\w:.-]{0,63}+"
# <ann@example.org> and <Ann Lee> aren't tags.
TAG = rf"<(?:/{_NAME}\s*>|\??{_NAME}(?=\s*(?:/?>|$)|(?:\s+[a-z-]{{1,20}}){{0,3}}\s+{_NAME}\s*=)|!\[CDATA\[|!--)"
_TAG = re.compile(TAG)
TIME = r"(?:[\[(]?[0-9][0-9 :./T-]{3,24}(?:[AaPp][Mm])?[\])]? )"
_SPEAKER = re.compile(rf"(?P<time>{TIME})?<(?P<nick>[^\W\d][\w.-]{{1,31}})> (?=[^\s<])")
_ROLES = frozenset({"bot", "agent", "user", "assistant", "system", "customer", "support", "admin", "me", "you"})
_ATTRIBUTE = re.compile(
    rf"""\s*(?P<key>{_NAME})(?:\s*=\s*(?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<bare>[^\s"'<>]+?)(?=/?>|\s|$)))?"""
)
_MARGIN = re.compile(r"[\s\ufeff]*(?:<[?!][^>]*>\s*)*")
_TAG_END = re.compile(r"\s*(?:[/?]?>|$)")
_SECTIONS = {"<![CDATA[": "]]>", "<!--": "-->"}
_EMPHASIS = re.compile(r"</?(?:b|i|u|em|strong|mark|span|wbr)>")
_VOID = frozenset({"input", "br", "hr", "img", "meta", "link", "col", "area", "source", "wbr"})
_LAYOUT = frozenset({"td", "dd", "p", "div", "span", "b", "i", "u", "em", "strong", "a", "font", "input", "textarea"})
# Their `name` is a field's or a part's, not a person's.
_CONTROLS = _LAYOUT | {
    *("select", "button", "form", "meta", "param", "parameter", "property", "field", "column", "element", "attribute"),
    *("entry", "setting", "add", "string", "item", "option", "iframe", "testcase", "testsuite", "target", "bean"),
}
_CAPTIONS = _LAYOUT | NAMING | {"th", "dt"}
_DESCRIBING = NAMING | {"autocomplete", "aria-label", "placeholder", "class", "itemprop"}
_MACHINERY = _DESCRIBING - {"title", "label", "aria-label", "placeholder", "name"} | {"style", "for", "rel", "xmlns"}
_DEEPEST = 256


class Markup:
    """Reads from a tag until its element closes.

    Prose may mention a tag that never closes, so a blank line ends one that began inside a line. A tag that began a
    line reaches past a blank one for as long as what follows is markup.
    """

    def __init__(self, reader: Host) -> None:
        self._reader = reader
        self._elements: list[tuple[str, str | None]] = []
        self._tag: str | None = None  # The tag whose attributes are being read, and its label.
        self._label: str | None = None
        self._section_end: str | None = None
        self._inner: Host | None = None
        self._beside: str | None = None
        self._columns: list[str | None] = []
        self._row: list[str | None] = []
        self._has_data_cells = False
        self._is_new = True
        self._begins_line = False
        self._doubtful = 0  # How many of the elements were open at the last blank line.

    def continues(self, text: str) -> bool:
        if self._section_end:
            return True
        if not (text := text.strip()):
            self._doubtful = len(self._elements)
            return self._begins_line and bool(self._elements)
        if not self._doubtful or self._doubtful < len(self._elements) or self._tag is not None or _TAG.match(text):
            return True
        name, label = self._elements[-1]
        if label and self._inner is None and name not in _CAPTIONS:  # The element still waits for its value.
            self._doubtful -= 1
            return True
        return text.lower().endswith(tuple(f"</{element}>" for element, _ in self._elements))

    def read(self, line: Source, position: int) -> int:
        text = line.text
        if self._is_new:
            if end := self._read_speaker(line, position):
                self._reader.open = None
                return end
            self._begins_line = _MARGIN.fullmatch(text, 0, position) is not None
            self._is_new = False
        while position < len(text):
            if self._section_end:
                position = self._read_section(line, position, self._section_end)
            elif self._tag is not None:
                position = self._read_attributes(line, position, self._tag)
            elif tag := _TAG.match(text, position):
                position = self._read_tag(tag)
            elif self._elements or self._beside:
                tag = _TAG.search(text, position)
                end = tag.start() if tag else len(text)
                self._read_text(line.cut(position, end).decoded("xml text"), goes_on=not tag)
                position = end
            else:
                break
        if not (self._elements or self._section_end or self._beside) and self._tag is None:
            self._reader.open = None
        return position

    def _read_speaker(self, line: Source, position: int) -> int:
        """Reads a chat log's `<speaker>` and returns its end, or 0 if it is a tag. Only a time makes it certain."""
        view, speaker = self._reader.view, _SPEAKER.match(line.text)
        if not speaker or speaker.start("nick") != position + 1:
            return 0
        nick = speaker["nick"]
        if f"</{nick}" in line.text or nick.lower() in _CONTROLS or (not speaker["time"] and label_of(nick)):
            return 0
        view.add(line.cut(position, position + 1))
        mark = view.mark()
        view.add(line.cut(*speaker.span("nick")))
        view.cue(mark, "PERSON" if speaker["time"] and nick.lower() not in _ROLES else None, certain=True)
        return speaker.end("nick")

    def _read_tag(self, tag: re.Match[str]) -> int:
        view, written = self._reader.view, tag[0]
        name = written.strip("</?> \t\r\n").rpartition(":")[2].lower()
        self._inner = None
        if written in _SECTIONS:
            self._section_end = _SECTIONS[written]
            view.syntax(written)
        elif emphasis := _EMPHASIS.match(tag.string, tag.start()):
            view.syntax("")  # It may lie inside a word or a number.
            if written[1] == "/":
                self._close(name)
            elif name != "wbr":
                self._open(name, self._label_of_element(name, name))
            return emphasis.end()
        elif written[1] == "/":
            self._close(name)
            view.syntax(written)
        else:
            self._tag, self._label = name, self._label_of_element(name, written.lstrip("<?").rpartition(":")[2])
            view.syntax(written, f"\n{written[1:]}")
        return tag.end()

    def _label_of_element(self, name: str, written: str) -> str | None:
        parent, inherited = self._elements[-1] if self._elements else ("", None)
        if name == "table":
            self._columns, self._row = [], []
        elif name == "tr":
            self._end_row()
        elif name in ("td", "th"):
            self._row.append(None)
            self._has_data_cells |= name == "td"
            if name == "td" and len(self._row) <= len(self._columns):
                inherited = self._columns[len(self._row) - 1]
        if name in _LAYOUT:
            return inherited
        return None if name in ("th", "tr") else nested_label(written, parent, inherited, self._beside)

    def _end_row(self) -> None:
        labels = sum(label is not None for label in self._row)
        if labels > self._has_data_cells and not self._columns:
            self._columns = self._row
        self._row, self._has_data_cells, self._beside = [], False, None

    def _open(self, name: str, label: str | None) -> None:
        if len(self._elements) == _DEEPEST:
            del self._elements[0]
        self._elements.append((name, label))

    def _close(self, name: str) -> None:
        for index in reversed(range(len(self._elements))):
            if self._elements[index][0] == name:
                del self._elements[index:]
                self._doubtful = min(self._doubtful, index)
                return

    def _read_attributes(self, line: Source, position: int, tag: str) -> int:
        text, view = line.text, self._reader.view
        attributes = []
        end = position
        while attribute := _ATTRIBUTE.match(text, end):
            attributes.append(attribute)
            end = attribute.end()
        for attribute in attributes:
            if attribute["key"].lower() in _DESCRIBING and attribute.lastgroup != "key":
                self._label = label_if_key(attribute[attribute.lastgroup or 0]) or self._label
        for attribute in attributes:
            if attribute.lastgroup != "key":
                start, stop = attribute.span(attribute.lastgroup or 0)
                view.syntax(before := text[position:start], before)
                self._read_attribute(tag, attribute["key"], line.cut(start, stop).decoded("xml"))
                view.syntax(text[stop : attribute.end()])
                position = attribute.end()
        ending = _TAG_END.match(text, end)
        end = ending.end() if ending else end
        rest = text[position:end]
        view.syntax(rest, ":" if rest == ">" and not attributes and tag not in _LAYOUT else None)
        if not ending or rest.endswith(">"):
            self._tag = None
            if ending and not rest.endswith(("/>", "?>")) and tag not in _VOID:
                self._open(tag, self._label)
        return end

    def _read_attribute(self, tag: str, key: str, value: Source) -> None:
        key = key.rpartition(":")[2]
        lower = key.lower()
        if lower in _MACHINERY or (lower == "name" and (tag in _CONTROLS or label_if_key(value.text))):
            self._reader.view.add(value, prose=False)
        elif lower in ("value", "content", "extension"):
            label = self._label or (self._beside if tag in _LAYOUT else None)
            self._beside = label_if_key(value.text) if tag in NAMING else None
            self._reader.value(value, None if self._beside else label)
        else:
            self._reader.value(value, nested_label(key, tag, self._label if lower != "id" else None))

    def _read_section(self, line: Source, position: int, ending: str) -> int:
        found = line.text.find(ending, position)
        end = len(line.text) if found < 0 else found
        content = line.cut(position, end)
        self._read_text(content.inside("cdata") if ending == "]]>" else content, goes_on=found < 0)
        if found < 0:
            return end
        self._reader.view.syntax(ending)
        self._section_end = self._inner = None
        return end + len(ending)

    def _read_text(self, text: Source, goes_on: bool) -> None:
        reader = self._reader
        name, label = self._elements[-1] if self._elements else ("p", None)
        if not text.text.strip(" \t\r\n:"):
            reader.view.add(text)
            return
        if name in _CAPTIONS and label != "SECRET" and (named := label_if_key(text.text)):
            self._beside = named
            if self._row:
                self._row[-1] = named
            reader.view.add(text, prose=text.text.count(" ") > 2 or not text.text.isascii())
            return
        if name in _LAYOUT:
            label = label or self._beside
        self._beside = label_of(text.text) if name == "label" else None
        if name == "th" and " " not in text.text and text.text.isascii() and any(self._row):
            reader.view.add(text, prose=False)
            return
        if goes_on and self._inner is None:
            self._inner = reader.inner()
        reader.value(text, label, self._inner, goes_on and reader.unfinished)
