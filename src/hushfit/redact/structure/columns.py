"""Tables whose columns are lined up with spaces, as programs print them."""

import re

from hushfit.redact.structure.keys import is_heading, label_of
from hushfit.redact.structure.protocols import Host
from hushfit.redact.structure.source import Source

_CELL = re.compile(r"\S+(?: \S+)*")
_PROSE = re.compile(r"[:：?!。;\t|]|[.,] \w|\b(?:is|are|was|were|the|[Hh]is|[Hh]er|[Mm]y|[Yy]our|[Ww]e)\b")
_LONGEST_HEADER = 400


def aligned_header(text: str) -> list[tuple[re.Match[str], str | None]]:
    """If a line is such a table's header, and announces a detail: its cells, each with its label."""
    if len(text) > _LONGEST_HEADER or "  " not in text.strip() or _PROSE.search(text):
        return []
    cells = list(_CELL.finditer(text))
    if not all(is_heading(cell[0]) and cell[0].count(" ") < 4 for cell in cells):
        return []
    columns = [(cell, label_of(cell[0])) for cell in cells]
    return columns if any(label for _, label in columns) else []


class Columns:
    """Reads rows until a line isn't one."""

    def __init__(self, reader: Host, columns: list[tuple[re.Match[str], str | None]]) -> None:
        self._reader = reader
        self._columns = columns

    def continues(self, text: str) -> bool:
        if len(text) > 4 * _LONGEST_HEADER or sum(bool(label) for _, label in aligned_header(text)) > 1:
            return False
        return "  " in text.strip() or set(text.strip()) in ({"-"}, {"="}, {"-", " "})

    def read(self, line: Source, position: int) -> int:
        text, view = line.text, self._reader.view
        cells = list(_CELL.finditer(text, position))
        for index, cell in enumerate(cells):
            # A row with an empty cell, or with an index before it, is matched to the header by position.
            is_full = len(cells) == len(self._columns)
            _, label = self._columns[index] if is_full else max(self._columns, key=lambda c: _overlap(c[0], cell))
            view.add(line.cut(position, cell.start()))
            self._reader.value(line.cut(*cell.span()), label)
            position = cell.end()
        view.add(line.cut(position, len(text)))
        return len(text)


def _overlap(a: re.Match[str], b: re.Match[str]) -> int:
    return min(a.end(), b.end()) - max(a.start(), b.start())
