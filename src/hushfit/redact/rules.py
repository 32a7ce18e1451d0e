"""A user's own patterns, choice of labels and allow-list."""

import re
from collections.abc import Iterable, Iterator, Mapping

from hushfit.errors import InputError
from hushfit.redact.cues import cued_spans
from hushfit.redact.cues.prose import names_document
from hushfit.redact.normalise import normalise
from hushfit.redact.spans import KEEP, Detector, Span

_WORDS = re.compile(r"\w(?:[^\0]*\w)?")
_WORDY = ("ADDRESS", "PERSON", "PLACE", "ORGANISATION")
_SEPARATOR = r"(?:[\t|]|[,;](?=[!-~]))"
_CELL_END = re.compile(_SEPARATOR)
_CELL = re.compile(rf"\w(?:(?:(?!{_SEPARATOR}).)*\w)?", re.DOTALL)


def pattern_detector(patterns: Mapping[str, str | re.Pattern[str]]) -> Detector:
    """Finds each pattern in a line. Where a pattern has a group named `hide`, only that group is masked."""
    compiled = {label: compile_pattern(label, pattern) for label, pattern in patterns.items()}

    def find(line: str) -> Iterator[Span]:
        line = line.rstrip("\r\n")
        for label, pattern in compiled.items():
            group = pattern.groupindex.get("hide", 0)
            for match in pattern.finditer(line):
                yield Span(*match.span(group), label)

    return find


def compile_pattern(label: str, pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    if not re.fullmatch(r"\w+", label) or label == KEEP:
        raise InputError(f"{label!r} can't be a label. Use letters, digits and underscores, as in STAFF_ID.")
    source, flags = (pattern, 0) if isinstance(pattern, str) else (pattern.pattern, pattern.flags)

    # Patterns meet normalised text, where a full-width colon or bracket has become a plain one.
    def literal(match: re.Match[str]) -> str:
        return re.escape(normalise(match[1]).text)

    try:
        return re.compile(re.sub(r"\\\\|\\?([^\0-\x7f])", lambda m: literal(m) if m[1] else m[0], source), flags)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"The pattern for {label} isn't a regular expression: {error}. Correct it.") from None


class Selection:
    """Which of the details that are found get masked: those with one of the `labels`, unless they are allowed."""

    def __init__(self, labels: Iterable[str] | None, allow: Iterable[str], known: Iterable[str]) -> None:
        self._labels = None if labels is None else {*labels, KEEP}
        texts = {normalise(text).text for text in ([allow] if isinstance(allow, str) else allow)} - {""}
        ordered = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
        self._allowed = re.compile(ordered, re.IGNORECASE) if texts else None
        self._placeholder = re.compile(rf"\[(?:{'|'.join(map(re.escape, known))})(?:_[0-9]+)?\]")
        self.reach = max(map(len, texts), default=0)
        """How far beyond a span `hides` looks."""

    def hides(self, text: str, span: Span) -> bool:
        start, end, label = span
        if self._labels is not None and label not in self._labels:
            return False
        if self._allowed is None or label == KEEP:
            return True
        near = self._allowed.finditer(text, max(0, end - self.reach), start + self.reach)
        return not any(match.start() <= start and end <= match.end() for match in near)

    def of(self, text: str, spans: Iterable[Span]) -> list[Span]:
        """The spans to mask. A name or an address is divided where it runs over the cells of a table with no header."""
        kept = []
        for span in spans:
            if not self.hides(text, span):
                continue
            if span.label in _WORDY and _CELL_END.search(text, span.start, span.end):
                kept += [Span(*cell.span(), span.label) for cell in _CELL.finditer(text, span.start, span.end)]
            else:
                kept.append(span)
        return kept

    def without_placeholders(self, text: str) -> str:
        """The text with a NUL for each character of an earlier pass's placeholders."""
        return self._placeholder.sub(lambda match: "\0" * len(match[0]), text) if "[" in text else text

    def outside_placeholders(self, text: str, spans: Iterable[Span]) -> Iterator[Span]:
        """The spans without the placeholders of an earlier pass, which would be taken for names or passwords."""
        blanked = self.without_placeholders(text)
        for span in spans:
            if "\0" in blanked[span.start : span.end]:
                yield from (Span(*part.span(), span.label) for part in _WORDS.finditer(blanked, span.start, span.end))
            else:
                yield span

    def names_among(self, text: str, spans: Iterable[Span]) -> Iterator[Span]:
        """What a names model found, without placeholders and cues."""
        return (span for span in self.outside_placeholders(text, spans) if not names_document(text, span))

    def cued(self, label: str, value: str, certain: bool) -> list[Span]:
        """The spans to mask in the value of a field that announces `label`."""
        spans = [Span(0, len(value), str(label))] if certain else cued_spans(label, value)
        return [span for span in self.outside_placeholders(value, spans) if self.hides(value, span)]
