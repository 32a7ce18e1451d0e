"""CSV, TSV and Markdown tables, in which a header cues its column and a row's first cell may cue the second."""

import re

from hushfit.redact.structure.columns import Columns, aligned_header
from hushfit.redact.structure.keys import could_be_name, is_heading, label_if_key, label_of
from hushfit.redact.structure.protocols import Host
from hushfit.redact.structure.source import Source
from hushfit.redact.structure.sql import columns_before

_DELIMITERS = ",\t;|"
TIGHT = r"[^,;\t|\r\n]{0,64}+(?:[,;][^\s0-9]|[\t|])"
"""The start of a line whose first delimiter has no space after it, as in a file and unlike prose."""

_DELIMITER = re.compile(f"[{_DELIMITERS}]")
_TIGHT = re.compile(TIGHT)
_QUOTED_BODY = re.compile(r'(?:[^"]++|"")*+')
_CELLS = {
    delimiter: re.compile(rf' *"(?P<quoted>(?:[^"]++|"")*+)(?:" *(?=[{delimiter}\r\n]|$)|\Z)|[^{delimiter}\r\n]*')
    for delimiter in ",\t;"
} | {"|": re.compile(r' *"(?P<quoted>(?:[^"\r\n]++|"")*+)" *(?=[|\r\n]|$)|(?:\\\||[^|\r\n])*+')}
_QUOTED_START = re.compile(r'\ufeff?"(?:[^"\\]|"")*+"([,;\t])(?!\s*$)')
_INSERT = re.compile(r"\A(?i:(?:[^,\t|]* )?insert into )")
_LOWER_CASE_PAIR = re.compile(r"\b[a-z]+ [a-z]")
_RULE = re.compile(r"\s*[-+=]{3,}\s*$")
_BLOCK_SCALAR = re.compile(r"[^|]*: \|[-+]?\s*$")
_LONGEST_HEADING = 4000
_SENTENCE_END = re.compile(r"[?!。？！]|\. |[a-z]{4}\.\s*$")
_LONGEST_LOOSE_HEADER = 200


def _cells(text: str, delimiter: str, position: int = 0) -> list[re.Match[str]]:
    cells = []
    while cell := _CELLS[delimiter].match(text, position):
        cells.append(cell)
        if not text.startswith(delimiter, cell.end()):
            break
        position = cell.end() + 1
    return cells


def _is_tight(text: str) -> bool:
    return bool(_TIGHT.match(text) or _QUOTED_START.match(text))


def _ends_in_quotes(text: str, delimiter: str) -> bool:
    if text.count('"') % 2 == 0:
        return False
    last = _cells(text, delimiter, text.startswith("\ufeff"))[-1]
    return last.end("quoted") == len(text)


def header_of(text: str) -> tuple[str, list[re.Match[str]], list[str | None]] | None:
    """If a line is a table's header: its delimiter, its cells and their labels."""
    if "@" in text or "{" in text or not _DELIMITER.search(text):
        return None
    delimiter = max(_DELIMITERS, key=text.count)
    if delimiter == "|" and _BLOCK_SCALAR.match(text):
        return None
    is_tight = _is_tight(text)
    if not is_tight and (len(text) > _LONGEST_LOOSE_HEADER or _SENTENCE_END.search(text)):
        return None
    if not is_tight and any(part.strip(' "\r\n\ufeff').count(" ") > 3 for part in text.split(delimiter)):
        return None  # Most prose ends here, before its cells are read.
    cells = _cells(text, delimiter, text.startswith("\ufeff"))
    names = [cell[0].strip(' "') for cell in cells]
    if sum(map(bool, names)) < 1 + (delimiter != "|") or any(n.count(" ") > (12 if is_tight else 3) for n in names):
        return None
    is_data = [not is_heading(name) for name in names]
    if 2 * sum(is_data) >= sum(map(bool, names)):
        return None
    labels = [None if data else label_of(name) for name, data in zip(names, is_data, strict=True)]
    return (delimiter, cells, labels) if any(labels) or (is_tight and not any(is_data)) else None


def begin_table(reader: Host, line: Source, position: int) -> int:
    """Opens a table if the line starts one, and returns how far the line has been read."""
    text = line.text
    if _INSERT.search(text, 0, _LONGEST_HEADING):
        return position
    has_rows = text.endswith(("\r", "\n"))  # The last line heads nothing, however the text arrives.
    header = header_of(text) if has_rows and not text.lstrip().startswith(("{", "[", "<")) else None
    if text.startswith("COPY ") and (copied := columns_before(text, text.rfind(" FROM stdin"))):
        reader.view.add(line.cut(position, len(text)))
        reader.open = Table(reader, "\t", copied)
        return len(text)
    if header:
        delimiter, cells, labels = header
        is_sure = _is_tight(text) and any(labels) and (len(cells) > 2 or all(labels))
        for cell, label in zip(cells, labels, strict=True):
            is_key = label or (is_sure and not (could_be_name(cell[0]) or _LOWER_CASE_PAIR.search(cell[0])))
            if is_key and cell[0].isascii() and not _SENTENCE_END.search(cell[0]):
                reader.view.spare(line, *cell.span())
        reader.view.add(line.cut(position, len(text)))
        reader.open = Table(reader, delimiter, labels, is_loose=not _is_tight(text), first=text)
        return len(text)
    if has_rows and (columns := aligned_header(text)):
        for cell, label in columns:
            if label and cell[0].isascii():
                reader.view.spare(line, *cell.span())
        reader.view.add(line.cut(position, len(text)))
        reader.open = Columns(reader, columns)
        return len(text)
    if text.lstrip(" ").startswith("|"):
        reader.open = Table(reader, "|", [])
    elif quoted := _QUOTED_START.match(text):
        reader.open = Table(reader, quoted[1], [])
    return position


class Table:
    """Reads rows until a line isn't one."""

    def __init__(
        self, reader: Host, delimiter: str, labels: list[str | None], is_loose: bool = False, first: str = ""
    ) -> None:
        self._reader = reader
        self._delimiter = delimiter
        self._labels = labels
        self._is_loose = is_loose
        self._column = 0
        self._beside: str | None = None
        self._quoted: Host | None = None  # Reads a quoted cell that runs over several lines.
        self._follows_gap = False
        # A spreadsheet saves a wrapped heading with its line breaks. This is the header so far, while one is open.
        self._header = first if _ends_in_quotes(first, delimiter) else ""
        self._in_header = False

    def continues(self, text: str) -> bool:
        self._in_header = 0 < len(self._header) < _LONGEST_HEADING
        if self._in_header:
            self._header += text
            if not _ends_in_quotes(self._header, self._delimiter):
                self._labels = [label_of(cell[0]) for cell in _cells(self._header, self._delimiter)]
                self._header = ""
            return True
        if self._quoted:
            return True
        self._column, self._beside = 0, None
        if not text.strip() or (text.startswith("#") and self._delimiter not in text):
            # Rows may go on after blank lines and comments, which lie in no column.
            self._column, self._follows_gap = len(self._labels) + 2, True
            return self._delimiter != "|" and any(self._labels)
        if _RULE.match(text):
            return self._delimiter == "|"
        follows_gap, self._follows_gap = self._follows_gap, False
        if self._delimiter not in text or text.startswith('{"'):
            return text.startswith('"') and text.count('"') % 2 == 1
        is_doubtful = self._is_loose or follows_gap or (text.startswith("<") and '"' not in text)
        if is_doubtful and len(_cells(text, self._delimiter)) != len(self._labels):
            return False
        # Another header starts another table.
        header = header_of(text) if self._labels else None
        if header is None:
            return True
        labels = sum(label is not None for label in header[2])
        if not any(self._labels):
            return labels == 0
        return labels < 2 or (len(header[2]) == len(self._labels) and not follows_gap)

    def read(self, line: Source, position: int) -> int:
        text, view = line.text, self._reader.view
        if self._in_header:
            view.add(line.cut(position, len(text)))
            return len(text)
        if self._quoted:
            body = _QUOTED_BODY.match(text, position)
            assert body is not None
            position = self._read_quoted(line, *body.span())
        for cell in _cells(text, self._delimiter, position) if position < len(text) else ():
            if cell["quoted"] is None:
                content = line.cut(*cell.span())
                self._read_cell(content.decoded("markdown") if self._delimiter == "|" else content)
                position = cell.end()
            else:
                view.syntax(text[cell.start() : cell.start("quoted")])
                position = self._read_quoted(line, *cell.span("quoted"))
            end = cell.end() + text.startswith(self._delimiter, cell.end())
            self._column += end > cell.end()
            if end > position:
                view.syntax(text[position:end])
            position = end
        if position < len(text):
            view.syntax(text[position:], text[position:])
        return len(text)

    def _read_quoted(self, line: Source, start: int, end: int) -> int:
        is_open = end == len(line.text)
        if is_open and self._quoted is None:
            self._quoted = self._reader.inner()
        self._read_cell(line.cut(start, end).decoded("csv"), goes_on=is_open and self._reader.unfinished)
        if is_open:
            return end
        self._quoted = None
        self._reader.view.syntax('"')
        return end + 1

    def _read_cell(self, cell: Source, goes_on: bool = False) -> None:
        if not cell.text.strip(" -:"):
            self._reader.view.add(cell)
            return
        label = self._beside or (self._labels[self._column] if self._column < len(self._labels) else None)
        is_first = self._column <= (self._delimiter == "|") and not self._beside
        self._beside = label_if_key(cell.text) if is_first and label in (None, "PERSON") else None
        self._reader.value(cell, None if self._beside else label, self._quoted, goes_on)
