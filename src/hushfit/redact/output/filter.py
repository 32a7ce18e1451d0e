"""The output filter."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hushfit.redact import Redactor
from hushfit.redact.output.index import RecordIndex
from hushfit.redact.output.meaning import THRESHOLD, MeaningWatch
from hushfit.redact.output.stream import Blocker, Watch
from hushfit.redact.output.verbatim import VerbatimWatch
from hushfit.redact.spans import Span


class Filtered(NamedTuple):
    text: str
    spans: list[Span]


class FilterStream:
    def __init__(self, watches: list[Watch], redactor: Redactor) -> None:
        self._blocker, self._masker = Blocker(watches) if watches else None, redactor.stream()

    def feed(self, chunk: str) -> str:
        return self._masker.feed(self._blocker.feed(chunk) if self._blocker else chunk)

    def close(self) -> str:
        return self._masker.feed(self._blocker.close() if self._blocker else "") + self._masker.close()


class OutputFilter:
    def __init__(
        self, index: RecordIndex | None = None, *, redactor: Redactor | None = None, threshold: float = THRESHOLD
    ) -> None:
        self._index, self._threshold, self._redactor = index, threshold, redactor or Redactor()

    def filter(self, text: str) -> Filtered:
        spans = [span for watch in self._watches() for span in watch.feed(text) + watch.close()]
        return Filtered("".join(self.filter_tokens([text])), sorted([*spans, *self._redactor.find(text)]))

    def stream(self) -> FilterStream:
        return FilterStream(self._watches(), self._redactor)

    def filter_tokens(self, tokens: Iterable[str]) -> Iterator[str]:
        stream = self.stream()
        yield from filter(None, map(stream.feed, tokens))
        yield from filter(None, [stream.close()])

    def _watches(self) -> list[Watch]:
        watches: list[Watch] = [VerbatimWatch(self._index.passages)] if self._index else []
        if self._index and self._index.meanings:
            watches.append(MeaningWatch(self._index.meanings, self._threshold))
        return watches
