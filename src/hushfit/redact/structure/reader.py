"""Reading a text line by line into a view, and handing each structure in it to the reader of its format."""

import heapq
import re
from collections.abc import Iterator

from hushfit.redact.structure import triggers
from hushfit.redact.structure.hl7 import read_segment
from hushfit.redact.structure.json_text import JsonText
from hushfit.redact.structure.markup import Markup
from hushfit.redact.structure.protocols import Format, Host
from hushfit.redact.structure.settings import read_pair
from hushfit.redact.structure.source import Source
from hushfit.redact.structure.sql import Rows, columns_before
from hushfit.redact.structure.tables import begin_table
from hushfit.redact.structure.view import View

LONGEST_LINE = 1 << 15
"""A longer line is read in parts, each of which ends within `CUT_ZONE` characters of this length."""
CUT_ZONE = 1024

_DEEPEST = 8
_IN_WORDS = ("PERSON", "ADDRESS", "SECRET", "EMAIL")
_LINE_END = re.compile(r"\r\n?|\n")
_LONG_LINE = re.compile(rf"[\r\n][^\r\n]{{{LONGEST_LINE}}}")
# The best places for a cut come first. None lies inside an escape.
_CUTS = [
    re.compile(rf"(?s).*{place}") for place in (r"""(?:["}\]],|>)""", r"[,\s]", r"[^\\](?=[\\&%])", r"[^\\&%]{16}")
]
_HOME = re.compile(r"[^\W_][\w.-]{0,31}(?: [A-Z]\w{1,20}(?=[/\\]))?(?<!\.)")
_NOBODY = re.compile(
    r"(?i)user(?:name)?|me|you|admin(?:istrator)?|root|ubuntu|runner|app|node|www|public|shared|default|guest|git|pi"
    r"|jovyan|ec2-user|vagrant|jenkins|docker|linuxbrew|deploy|test|dev"
)
_ONE_WORD = re.compile(r"""[^\s"'<\x1b][^\s\x1b]{0,63}""")
_LIST_ITEM = re.compile(r"\s*[-*] ")
_HAS_KEY = re.compile(r"\s*(?:[-*] )?[\w -]{1,40}[:：](?:\s|$)")


class Reader:
    """Reads a document, or a value within one. What it makes of a line depends only on that line and those before."""

    def __init__(self, view: View, depth: int = 0) -> None:
        self.view = view
        self.open: Format | None = None
        self.asked: str | None = None
        """The label of what the last line asked for."""
        self.parent: tuple[int, str | None] | None = None
        """The indent and label of a key whose value is on the following lines."""
        self.unfinished = False
        """Whether the line in hand goes on in the next part."""
        self._depth = depth
        self._in_list = False
        self._turns = 0

    @property
    def is_idle(self) -> bool:
        """Whether the next text is prose unless it holds a trigger."""
        return self.open is None and self.asked is None and self.parent is None

    def inner(self) -> "Reader":
        return Reader(self.view, self._depth + 1)

    def value(self, value: Source, label: str | None, inner: Host | None = None, goes_on: bool = False) -> str | None:
        """Adds a field's decoded value, which may have a structure of its own. Returns the label that it asks for."""
        mark = self.view.mark()
        is_password = (
            label == "SECRET" and getattr(label, "shape", "") == "password" and _ONE_WORD.fullmatch(value.text)
        )
        if self._depth < _DEEPEST and (inner or (not is_password and triggers.has_structure(value.text))):
            inner = inner or self.inner()
            inner.read(value, goes_on=goes_on)
            asked = inner.asked
        else:
            self.view.add(value)
            asked = triggers.question_in(value.text.rstrip().rpartition("\n")[2])
        self.view.cue(mark, label)
        return asked

    def read(self, source: Source, added: int = 0, goes_on: bool = False) -> None:
        """Reads whole lines, of which the first `added` characters are in the view already, as prose.

        If the text `goes_on`, its last line is only a part.
        """
        text = source.text
        places = _line_places(text)
        # The last line is read in any case, so a lone one needs no search.
        inline = whole = -1 if "\n" in text or "\r" in text else len(text)
        start = 0
        while start < len(text):
            if self.is_idle and not self.unfinished:
                if inline < start:
                    trigger = next(triggers.inline_triggers(text, start), None)
                    inline = trigger.start if trigger else len(text)
                while whole < start:
                    whole = next(places, len(text))
                place = min(inline, whole)
                start = max(start, text.rfind("\n", start, place) + 1, text.rfind("\r", start, place) + 1)
                if added < start:
                    self.view.add(source.cut(added, start))
                added = max(added, start)
                if start == len(text):
                    break
            ending = _LINE_END.search(text, start, start + LONGEST_LINE + 2)
            end = ending.end() if ending else len(text)
            is_cut = (ending.start() if ending else end) - start > LONGEST_LINE
            if is_cut:
                end = cut_of(text, start)
            starts_line = not self.unfinished
            self.unfinished = is_cut or (goes_on and not ending)
            self._read_line(source.cut(start, end), added - start, starts_line)
            start = added = end

    def _read_line(self, line: Source, position: int, starts_line: bool) -> None:
        text = line.text
        if starts_line and self.open and not self.open.continues(text):
            self.open = None
        if not text.strip() and self.open is None:
            self.view.add(line.cut(position, len(text)))
            if self._in_list:
                self.asked, self._in_list = None, False
            return
        mark = self.view.mark()
        asked, inherited, is_item = self._expected(text)
        if starts_line and self.open is None:
            position = begin_table(self, line, position)
            if self.open is None and triggers.JSON_LINE.match(text):
                self.open = JsonText(self, asked)
        is_prose = self.open is None
        self._read_rest(line, position, inherited)
        if is_prose and self.open is None:
            lead = _LIST_ITEM.match(text) or (None if is_item else triggers.SPEAKER.match(text))
            is_all = self.view.cue(mark, asked, lead.end() if lead else 0)
            # A column of values goes on under its label for as long as each line is one.
            self._in_list = is_all and not lead and self._in_list
            if self._in_list:
                self.asked = asked
            elif self.parent is None and not self.unfinished:
                alone = triggers.lone_label(text) if starts_line and text[-1] in "\r\n" else None
                self.asked, self._in_list = alone or triggers.question_in(text), alone is not None
                # "One moment" doesn't answer a question for a number, so that stands for another two turns.
                is_open = lead and not self.asked and asked and asked not in _IN_WORDS
                if is_open and self._turns < 2 and not any(map(str.isdecimal, text[lead.end() :] if lead else "")):
                    self.asked, self._turns = asked, self._turns + 1
                else:
                    self._turns = 0

    def _expected(self, text: str) -> tuple[str | None, str | None, bool]:
        """What earlier lines say of this one: its label, the label that its keys inherit, and whether it is nested."""
        asked, self.asked = self.asked, None
        if self.parent is None:
            return asked, None, False
        indent, label = self.parent
        has_key = _HAS_KEY.match(text)
        if len(text) - len(text.lstrip(" \t")) > indent or _LIST_ITEM.match(text):
            return None if has_key else label, label, True
        self.parent = None
        return None if has_key else label, None, False

    def _read_rest(self, line: Source, position: int, inherited: str | None) -> None:
        text = line.text
        floor = 0
        while position < len(text):
            if self.open:
                floor = position = self.open.read(line, position)
                continue
            trigger = next(triggers.inline_triggers(text, position, floor, inherited), None)
            start = trigger.start if trigger else len(text)
            self.view.add(line.cut(position, start))
            position = start
            if trigger is None:
                break
            if trigger.key:
                floor = position = read_pair(self, line, start, trigger.key)
            elif trigger.kind in ("json", "fragment"):
                self.open = JsonText(self)
            elif trigger.kind == "markup":
                self.open = Markup(self)
            elif trigger.kind == "colour":
                self.view.syntax("")  # A terminal shows nothing for it.
                position = text.index("m", start) + 1
            elif trigger.kind == "sql":
                position = start + 1 + text.startswith(" ", start + 1)
                self.view.add(line.cut(start, position))
                labels = columns_before(text, position)
                self.open = Rows(self, labels) if labels else None
            elif trigger.kind == "hl7":
                floor = position = read_segment(self, line, start)
            elif trigger.kind == "home":
                position = self._read_home(line, start)
            else:
                escape = triggers.LOOSE_ESCAPE.match(text, start)
                assert escape is not None
                position = escape.end()
                self.view.add(line.cut(start, position).decoded(trigger.kind))

    def _read_home(self, line: Source, slash: int) -> int:
        """Reads the name of a home folder, which is its owner's."""
        self.view.add(line.cut(slash, slash + 1))
        owner = _HOME.match(line.text, slash + 1)
        if not owner or _NOBODY.fullmatch(owner[0]):
            return slash + 1
        mark = self.view.mark()
        self.view.add(line.cut(*owner.span()))
        self.view.cue(mark, "PERSON", certain=True)
        return owner.end()


def _line_places(text: str) -> Iterator[int]:
    """The starts of the lines that need reading though they may hold no inline trigger, in order."""
    long = (line.start() for line in _LONG_LINE.finditer(f"\n{text}")) if len(text) > LONGEST_LINE else ()
    yield from heapq.merge(long, triggers.line_triggers(text), triggers.question_triggers(text))


def cut_of(text: str, start: int) -> int:
    """Where the part of a long line that begins at `start` ends."""
    end = start + LONGEST_LINE
    return next((cut.end() for pattern in _CUTS if (cut := pattern.match(text, end - CUT_ZONE, end))), end)
