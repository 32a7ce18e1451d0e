"""CSV, TSV and Markdown tables, in which a header cues its column and a row's first cell may cue the second."""

import re

from hushfit.redact.structure.keys import could_be_name, label_if_key, label_of
from hushfit.redact.structure.protocols import Host
from hushfit.redact.structure.source import Source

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
_NOT_A_HEADING = re.compile(r"[0-9]{3}|@|[={}<>\\]|: *\w|^\s*[-+]?[0-9][^a-zA-Z]*$")
_SENTENCE_END = re.compile(r"[?!。？！]|\. ")
_LONGEST_LOOSE_HEADER = 200


def _cells(text: str, delimiter: str, position: int = 0) -> list[re.Match[str]]:
    cells = []
    while cell := _CELLS[delimiter].match(text, position):
        cells.append(cell)
        if not text.startswith(delimiter, cell.end()):
            break
        position = cell.end() + 1
    return cells


def header_of(text: str) -> tuple[str, list[re.Match[str]], list[str | None]] | None:
    """If a line is a table's header: its delimiter, its cells and their labels."""
    if "@" in text or "{" in text or not _DELIMITER.search(text):
        return None
    delimiter = max(_DELIMITERS, key=text.count)
    is_tight = _TIGHT.match(text)
    if not is_tight and (len(text) > _LONGEST_LOOSE_HEADER or _SENTENCE_END.search(text)):
        return None
    if not is_tight and any(part.strip(' "\r\n\ufeff').count(" ") > 3 for part in text.split(delimiter)):
        return None  # Most prose ends here, before its cells are read.
    cells = _cells(text, delimiter, text.startswith("\ufeff"))
    names = [cell[0].strip(' "') for cell in cells]
    if sum(map(bool, names)) < 1 + (delimiter != "|") or any(n.count(" ") > (12 if is_tight else 3) for n in names):
        return None
    is_data = [_NOT_A_HEADING.search(name) is not None for name in names]
    if 2 * sum(is_data) >= sum(map(bool, names)):
        return None
    labels = [None if data else label_of(name) for name, data in zip(names, is_data, strict=True)]
    return (delimiter, cells, labels) if any(labels) or (is_tight and not any(is_data)) else None


def begin_table(reader: Host, line: Source, position: int) -> int:
    """Opens a table if the line starts one, and returns how far the line has been read."""
    text = line.text
    header = None if text.lstrip().startswith(("{", "[", "<")) or reader.unfinished else header_of(text)
    if header:
        delimiter, cells, labels = header
        is_sure = any(labels) and (len(cells) > 2 or all(labels))
        for cell, label in zip(cells, labels, strict=True):
            is_key = label or (is_sure and not could_be_name(cell[0]))
            if is_key and cell[0].isascii() and not _SENTENCE_END.search(cell[0]):
                reader.view.spare(line, *cell.span())
        reader.view.add(line.cut(position, len(text)))
        reader.open = Table(reader, delimiter, labels, is_loose=not _TIGHT.match(text))
        return len(text)
    if text.lstrip(" ").startswith("|"):
        reader.open = Table(reader, "|", [])
    elif quoted := _QUOTED_START.match(text):
        reader.open = Table(reader, quoted[1], [])
    return position


class Table:
    """Reads rows until a line isn't one."""

    def __init__(self, reader: Host, delimiter: str, labels: list[str | None], is_loose: bool = False) -> None:
        self._reader = reader
        self._delimiter = delimiter
        self._labels = labels
        self._is_loose = is_loose
        self._column = 0
        self._beside: str | None = None
        self._quoted: Host | None = None  # Reads a quoted cell that runs over several lines.
        self._follows_gap = False

    def continues(self, text: str) -> bool:
        if self._quoted:
            return True
        self._column, self._beside = 0, None
        if not text.strip() or (text.startswith("#") and self._delimiter not in text):
            # Rows may go on after blank lines and comments, which lie in no column.
            self._column, self._follows_gap = len(self._labels) + 2, True
            return self._delimiter != "|" and any(self._labels)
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
