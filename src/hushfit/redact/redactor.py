"""Finding and masking personal details in text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypedDict, Unpack

from hushfit.errors import InputError
from hushfit.redact import windows
from hushfit.redact.memory import Memory
from hushfit.redact.patterns import PATTERN_LABELS, find_patterns
from hushfit.redact.rules import allow_pattern, pattern_detector
from hushfit.redact.scanner import TILE, DetectorLayer, Scanner, scan_short
from hushfit.redact.spans import KEEP, Detector, Span
from hushfit.redact.stream import Stream, placeholders

LABELS = (*PATTERN_LABELS, "ADDRESS", "PERSON", "PLACE", "ORGANISATION")
_WORDS = re.compile(r"\w(?:[^\0]*\w)?")


class Redacted(NamedTuple):
    """A masked text, and what was masked in it.

    Attributes:
        text: The text, with a placeholder such as `[PHONE]` for each detail.
        spans: The details, as offsets into the original.
    """

    text: str
    spans: list[Span]


class RedactorOptions(TypedDict, total=False):
    """The keywords of `Redactor`, for the functions that make one."""

    english: str | Detector | None
    chinese: Detector | None
    patterns: Mapping[str, str | re.Pattern[str]] | None
    allow: Iterable[str]
    labels: Iterable[str] | None


class Redactor:
    """Finds and masks personal details in English and Chinese text.

    Args:
        names: Whether to find people, places and organisations too. English ones need the `transformers` extra.
        english: Replaces the English names model: a Hugging Face name, a folder, or a function from a text to its
            spans.
        chinese: Replaces the Chinese names model, with a function from a text to its spans.
        patterns: Your own labels and their regular expressions, which are matched line by line.
        allow: Texts that may stay. A detail that lies wholly inside one isn't masked.
        labels: The only kinds to mask, such as "PHONE". By default, all.

    Raises:
        InputError: A label or a pattern is invalid, or the names model can't be loaded.

    Guarantee:
        None: it is best effort, can miss details, and carries no ε.

    Example:
        >>> redactor = hushfit.redact.Redactor(names=False, patterns={"STAFF_ID": "E[0-9]{6}"})
        >>> redactor.redact("Ring E104233 on 415-555-0142").text
        'Ring [STAFF_ID] on [PHONE]'
    """

    def __init__(
        self,
        names: bool = True,
        *,
        english: str | Detector | None = None,
        chinese: Detector | None = None,
        patterns: Mapping[str, str | re.Pattern[str]] | None = None,
        allow: Iterable[str] = (),
        labels: Iterable[str] | None = None,
    ) -> None:
        self._allowed = allow_pattern(allow)
        self._labels = None if labels is None else set(labels)
        if self._labels is not None:
            if unknown := self._labels - {*LABELS, *(patterns or ())}:
                raise InputError(f"Unknown labels: {', '.join(sorted(unknown))}. Choose from {', '.join(LABELS)}.")
            if "ADDRESS" in self._labels:
                self._labels.add(KEEP)
        detectors: list[Detector] = [find_patterns]
        if self._labels is None or "ADDRESS" in self._labels:
            from hushfit.redact.addresses import find_addresses  # Its patterns are slow to compile.

            detectors.append(find_addresses)
        self._layers = [DetectorLayer(windows.around_clues, self._combined(*detectors))]
        if patterns:
            self._layers.append(DetectorLayer(windows.lines, self._combined(pattern_detector(patterns))))
        if names:
            detect = _sparing_placeholders(self._combined(*_models(english, chinese)), (*LABELS, *(patterns or ())))
            self._layers.append(DetectorLayer(windows.sentences, detect, yields=True))
        elif english is not None or chinese is not None:
            raise InputError("A names model was given, but names are switched off. Drop one of the two options.")

    def find(self, text: str, *, field: str | None = None, memory: Memory | None = None) -> list[Span]:
        """Finds the personal details in a text, and masks nothing.

        Args:
            text: The text.

        Returns:
            Sorted, disjoint spans, in code points of `text`.
        """
        if len(self._layers) == 1 and len(text) <= TILE:
            return scan_short(self._layers[0].detect, text)
        return self.scanner().feed(text, last=True)

    def redact(self, text: str, *, field: str | None = None, memory: Memory | None = None) -> Redacted:
        """Replaces each personal detail in a text by its label.

        Args:
            text: The text.

        Returns:
            The masked text, and the spans that were masked.
        """
        spans = self.find(text)
        return Redacted(placeholders(text, spans) if spans else text, spans)

    def find_many(self, texts: Iterable[str], field: str | None = None) -> list[list[Span]]:
        """What `find` gives for each text."""
        return [self.find(text, field=field) for text in texts]

    def redact_many(self, texts: Iterable[str], field: str | None = None) -> list[Redacted]:
        """What `redact` gives for each text."""
        return [self.redact(text, field=field) for text in texts]

    def stream(self, *, memory: Memory | None = None) -> Stream:
        """Starts masking one text that arrives in pieces.

        Returns:
            A new `Stream`.
        """
        return Stream(self.scanner())

    def scanner(self, *, memory: Memory | None = None) -> Scanner:
        """Starts finding the details in one text that arrives in pieces.

        Returns:
            A new scanner, whose `feed` gives spans and masks nothing.
        """
        return Scanner(self._layers)

    def _combined(self, *detectors: Detector) -> Detector:
        def detect(passage: str) -> list[Span]:
            spans: list[Span] = []
            for detector in detectors:
                spans += detector(passage)
            if self._labels is not None:
                spans = [span for span in spans if span.label in self._labels]
            if spans and self._allowed:
                for match in self._allowed.finditer(passage):
                    spans = [s for s in spans if s.label == KEEP or s.start < match.start() or s.end > match.end()]
            return spans

        return detect


def redact(text: str, *, names: bool = True, **options: Unpack[RedactorOptions]) -> Redacted:
    """Masks the personal details in one text. For many texts, make one `Redactor` instead.

    Args:
        text: The text.
        names: Whether to find people, places and organisations too.
        **options: The fields of `RedactorOptions`, which are the other parameters of `Redactor`.

    Returns:
        The masked text, and the spans that were masked.

    Raises:
        InputError: As for `Redactor`.

    Guarantee:
        None: it is best effort, can miss details, and carries no ε.

    Example:
        >>> hushfit.redact.redact("Write to ann@example.org", names=False).text
        'Write to [EMAIL]'
    """
    return Redactor(names, **options).redact(text)


def _sparing_placeholders(detector: Detector, labels: Iterable[str]) -> Detector:
    """A detector that skips the placeholders of an earlier pass, which models take for names."""
    placeholder = re.compile(rf"\[(?:{'|'.join(map(re.escape, labels))})\]")

    def detect(passage: str) -> Iterator[Span]:
        blanked = placeholder.sub(lambda match: "\0" * len(match[0]), passage)
        for span in detector(passage):
            if "\0" in blanked[span.start : span.end]:
                yield from (Span(*part.span(), span.label) for part in _WORDS.finditer(blanked, span.start, span.end))
            else:
                yield span

    return detect


def _models(english: str | Detector | None, chinese: Detector | None) -> tuple[Detector, Detector]:
    from hushfit.redact.names import ChineseNames, EnglishNames

    if chinese is not None and not callable(chinese):
        raise InputError("`chinese` must be a detector: a function from a text to its spans.")
    if not callable(english):
        model = EnglishNames() if english is None else EnglishNames(str(english))
        model.load()
        english = model
    return english, chinese or ChineseNames()
