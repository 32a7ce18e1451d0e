"""The numbered placeholders of one request, and the values that they stand for."""

import enum
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from hushfit.redact.spans import Span
from hushfit.serving.chat.exact_values import ExactValues

LITERAL = "LITERAL"
"""The label of text that the caller wrote and that looks like a placeholder."""
_MOST_ESCAPES = 8


class Audience(enum.Enum):
    """Who gets a text of the reply."""

    READER = enum.auto()
    NAMED_TOOL = enum.auto()  # The operator vouches for it.
    OTHER = enum.auto()


class Spellings:
    """How placeholders with these labels are written, by us and by models.

    Models drop the brackets, escape them for Markdown, widen them in Chinese, and change the case or the underscore.
    Without brackets only capitals count, since `email_1` is a likely name in code.
    """

    def __init__(self, labels: Iterable[str]) -> None:
        names = sorted({label.upper() for label in labels}, key=len, reverse=True)
        gap = r"(?:\\?_|[ -])"
        loose = "|".join(re.escape(name).replace("_", gap) for name in names)
        strict = "|".join(re.escape(name).replace("_", r"\\?_") for name in names)
        inner = rf" ?(?i:(?:{LITERAL}{gap}){{0,{_MOST_ESCAPES}}}(?:{loose})){gap}?[0-9]{{1,6}} ?"
        bare = rf"(?<![A-Za-z0-9_])(?:{strict})\\?_[0-9]{{1,6}}(?![A-Za-z0-9])"
        self.any = re.compile(rf"\\\[{inner}\\\]|[\[【［]{inner}[\]】］]|{bare}")
        self.exact = re.compile(rf"\[(?:{LITERAL}_){{0,{_MOST_ESCAPES - 1}}}(?:{'|'.join(names)})_[0-9]{{1,6}}\]")
        self.longest = 2 * max(map(len, names)) + (len(LITERAL) + 2) * _MOST_ESCAPES + 16
        self._cores = [_core(name) for name in (*names, LITERAL)]

    def unfinished(self, text: str) -> int:
        """Where a placeholder that the next piece could complete or extend begins, or else the text's length."""
        for start in _BEGINNING.finditer(text, max(0, len(text) - self.longest)):
            rest = text[start.start() :]
            if _OPEN.fullmatch(rest) and self._may_begin_with(_core(rest)):
                return start.start()
        return len(text)

    def _may_begin_with(self, core: str) -> bool:
        return any(core.startswith(name) or name.startswith(core) for name in self._cores)


_BEGINNING = re.compile(r"[\\\[【［]|(?<![A-Za-z0-9_])[^\W_a-z]")
_OPEN = re.compile(r"\\|\\?[\[【［][\w\\ -]*|[^\Wa-z](?:[^\Wa-z]|\\)*")


def _core(spelling: str) -> str:
    return re.sub(r"[\W_]", "", spelling).upper()


class Placeholders:
    """One request's table. It lives as long as the request, and nothing else holds the values."""

    def __init__(self, spellings: Spellings) -> None:
        self.spellings = spellings
        self.links: dict[str, str] = {}
        """The caller's own links that hold a value, by how they went upstream."""
        self.values = ExactValues()
        self._counts: Counter[str] = Counter()
        self._by_value: dict[str, str] = {}
        self._issued: dict[str, str] = {}  # By their letters and digits.
        self._values: dict[str, str] = {}
        self._for_readers: set[str] = set()
        self._typed: set[str] = set()

    def issue(self, value: str, label: str, for_readers: bool) -> str:
        """The value's placeholder, which takes its label's next number if the value is new."""
        if value not in self._by_value:
            if label == LITERAL:
                placeholder = f"[{LITERAL}_{value[1:]}"
            else:
                self.values.add(value, label)
                self._counts[label.upper()] += 1
                placeholder = f"[{label.upper()}_{self._counts[label.upper()]}]"
            self._by_value[value] = self._issued[placeholder] = placeholder
            self._values[placeholder] = value
            # PIN1_1 and PIN_11 have one core, so a mangled form could be either.
            core = _core(placeholder)
            self._issued[core] = "" if core in self._issued else placeholder
        if for_readers:
            self._for_readers.add(self._by_value[value])
        return self._by_value[value]

    def look_alikes(self, text: str, from_a_call: bool) -> Iterator[Span]:
        """What must be escaped. A tool call that wasn't restored comes back with our own placeholders in it."""
        for match in self.spellings.exact.finditer(text):
            if not (from_a_call and match[0] in self._issued and match[0] not in self._by_value):
                yield Span(*match.span(), LITERAL)

    def note_sent(self, masked: str) -> None:
        """Notes the other spellings that the caller typed. They go upstream unchanged, and are never restored."""
        self._typed.update(each for each in self.spellings.any.findall(masked) if each not in self._issued)

    def meant_by(self, spelling: str) -> str | None:
        """The issued placeholder that a model means by this."""
        if spelling in self._typed:
            return None
        return self._issued.get(spelling) or self._issued.get(_core(spelling)) or None

    def value_of(self, placeholder: str, audience: Audience) -> str | None:
        """The value, if this audience may have it. Anyone gets a look-alike back as it was typed."""
        is_shown = audience is Audience.READER and placeholder in self._for_readers
        if is_shown or audience is Audience.NAMED_TOOL or placeholder.startswith(f"[{LITERAL}_"):
            return self._values.get(placeholder)
        return None
