"""Reading a text that arrives in pieces into a view, which comes out the same wherever the text was cut."""

from hushfit.redact.structure.reader import CUT_ZONE, LONGEST_LINE, Reader, cut_of
from hushfit.redact.structure.source import Source
from hushfit.redact.structure.triggers import prose_until
from hushfit.redact.structure.view import View


class Decoder:
    """Passes prose on at once, and holds a line that has structure until it ends or is `LONGEST_LINE` long."""

    def __init__(self, view: View, asked: str | None = None) -> None:
        self.reader = Reader(view)
        self.reader.asked = asked
        self._line = ""
        self._offset = 0
        self._added = 0  # How much of the line has gone on as prose.
        self._waits = False

    @property
    def read(self) -> int:
        """How much of the text is in the view."""
        return self._offset + self._added

    def feed(self, chunk: str, last: bool) -> None:
        before = max(0, len(self._line) - 1)
        self._line += chunk
        if last:
            self._read(len(self._line))
            return
        # A carriage return at the very end may be half of a line break.
        if ended := max(self._line.rfind("\n", before), self._line.rfind("\r", before, -1)) + 1:
            self._read(ended)
        while len(self._line) > LONGEST_LINE + 1:
            self._read(cut_of(self._line, 0), goes_on=True)
        if self.reader.is_idle and not self._waits:
            end, self._waits = prose_until(self._line, self._added)
            end = min(end, LONGEST_LINE - 2 * CUT_ZONE)
            if end > self._added:
                self.reader.view.add(self._source(self._added, end))
                self._added = end

    def feed_field(self, text: str, label: str) -> None:
        """Reads a whole text as the value of a field that announces `label`."""
        self._line = text
        self.reader.value(self._source(0, len(text)), label)
        self._line, self._offset = "", len(text)

    def _source(self, start: int, end: int) -> Source:
        return Source(self._line[start:end], range(self._offset + start, self._offset + end + 1))

    def _read(self, end: int, goes_on: bool = False) -> None:
        self.reader.read(self._source(0, end), self._added, goes_on)
        self._line = self._line[end:]
        self._offset += end
        self._added, self._waits = 0, False
