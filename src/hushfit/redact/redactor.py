"""Finding and masking personal details in text."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypedDict, Unpack

from hushfit.errors import InputError
from hushfit.redact import windows
from hushfit.redact.batch import find_in_many
from hushfit.redact.memory import Memory
from hushfit.redact.patterns import PATTERN_LABELS, find_patterns
from hushfit.redact.rules import Selection, pattern_detector
from hushfit.redact.scanner import DetectorLayer, Scanner
from hushfit.redact.spans import Detector, Span
from hushfit.redact.stream import Stream, placeholders
from hushfit.redact.structure.keys import label_of
from hushfit.redact.structure.view import Reading

LABELS = (*PATTERN_LABELS, "ADDRESS", "PERSON", "PLACE", "ORGANISATION")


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
        known = (*LABELS, *(patterns or ()))
        labels = None if labels is None else set(labels)
        if unknown := (labels or set()) - set(known):
            raise InputError(f"Unknown labels: {', '.join(sorted(unknown))}. Choose from {', '.join(LABELS)}.")
        self._selection = Selection(labels, allow, known)
        detectors: list[Detector] = [find_patterns]
        if labels is None or "ADDRESS" in labels:
            from hushfit.redact.addresses import find_addresses  # Its patterns are slow to compile.

            detectors.append(find_addresses)
        self._layers = [self._layer(windows.around_clues, Reading.VALUES, *detectors)]
        if patterns:
            self._layers.append(self._layer(windows.lines, Reading.WRITTEN, pattern_detector(patterns)))
        if names:
            self._layers.append(self._layer(windows.sentences, Reading.PROSE, *_models(english, chinese)))
        elif english is not None or chinese is not None:
            raise InputError("A names model was given, but names are switched off. Drop one of the two options.")

    def find(self, text: str, *, field: str | None = None, memory: Memory | None = None) -> list[Span]:
        """Finds the personal details in a text, and masks nothing.

        Args:
            text: The text.
            field: The name of the column or key that holds the text, such as "dob". It cues the text.
            memory: What the conversation has given away so far. It learns what is found here.

        Returns:
            Sorted, disjoint spans, in code points of `text`. None of them cuts an escape or covers syntax.
        """
        label = label_of(field) if field else None
        if memory is None:
            return find_in_many(self._layers, self._selection, [text], label)[0]
        return self.scanner(memory=memory).feed(text, True, label)

    def redact(self, text: str, *, field: str | None = None, memory: Memory | None = None) -> Redacted:
        """Replaces each personal detail in a text by its label.

        Args:
            text: The text.
            field: The name of the column or key that holds the text, such as "dob". It cues the text.
            memory: What the conversation has given away so far. It learns what is found here.

        Returns:
            The masked text, and the spans that were masked.
        """
        return _redacted(text, self.find(text, field=field, memory=memory))

    def find_many(self, texts: Iterable[str], field: str | None = None) -> list[list[Span]]:
        """Finds the personal details in many separate texts, much faster than a call for each.

        Args:
            texts: The texts.
            field: The name of the column or key that holds them, such as "dob". It cues every text.

        Returns:
            For each text, what `find` gives for it alone.

        Raises:
            InputError: `texts` is a single text, or holds something that isn't one.
        """
        return find_in_many(self._layers, self._selection, _listed(texts), label_of(field or ""))

    def redact_many(self, texts: Iterable[str], field: str | None = None) -> list[Redacted]:
        """Masks many separate texts, much faster than a call for each.

        Args:
            texts: The texts.
            field: The name of the column or key that holds them, such as "dob". It cues every text.

        Returns:
            For each text, what `redact` gives for it alone.

        Raises:
            InputError: As for `find_many`.
        """
        texts = _listed(texts)
        return list(map(_redacted, texts, self.find_many(texts, field)))

    def stream(self, *, memory: Memory | None = None) -> Stream:
        """Starts masking one text that arrives in pieces.

        Args:
            memory: What the conversation has given away so far. It learns what is found here.

        Returns:
            A new `Stream`.
        """
        return Stream(self.scanner(memory=memory))

    def scanner(self, *, memory: Memory | None = None) -> Scanner:
        """Starts finding the details in one text that arrives in pieces.

        Args:
            memory: What the conversation has given away so far. It learns what is found here.

        Returns:
            A new scanner, whose `feed` gives spans and masks nothing.
        """
        return Scanner(self._layers, self._selection, memory)

    def _layer(self, divide: windows.Divider, reading: Reading, *detectors: Detector) -> DetectorLayer:
        selection = self._selection

        def detect(passages: list[str]) -> list[list[Span]]:
            found: list[list[Span]] = [[] for _ in passages]
            for detector in detectors:
                many = getattr(detector, "many", None)
                for index, spans in enumerate(many(passages) if many else map(detector, passages)):
                    if spans and reading == Reading.PROSE:
                        spans = selection.names_among(passages[index], spans)
                    if spans:
                        found[index] += selection.of(passages[index], spans)
            return found

        return DetectorLayer(divide, detect, reading)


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


def _redacted(text: str, spans: list[Span]) -> Redacted:
    return Redacted(placeholders(text, spans) if spans else text, spans)


def _listed(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise InputError("A batch is a list of texts, not one text. Put it in a list, or call find or redact.")
    texts = list(texts)
    if others := [kind.__name__ for kind in set(map(type, texts)) if not issubclass(kind, str)]:
        raise InputError(f"A batch holds only texts, but this one has a {others[0]}. Drop or convert such values.")
    return texts


def _models(english: str | Detector | None, chinese: Detector | None) -> tuple[Detector, Detector]:
    from hushfit.redact.names import ChineseNames, EnglishNames

    if chinese is not None and not callable(chinese):
        raise InputError("`chinese` must be a detector: a function from a text to its spans.")
    if not callable(english):
        model = EnglishNames() if english is None else EnglishNames(str(english))
        model.load()
        english = model
    return english, chinese or ChineseNames()
