"""The output filter."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from hushfit.errors import InputError
from hushfit.redact.output.meaning import THRESHOLD, MeaningWatch
from hushfit.redact.output.stream import FilterStream, Watch
from hushfit.redact.output.unescaped import Unescaped
from hushfit.redact.output.verbatim import VERBATIM, VerbatimWatch
from hushfit.redact.redactor import Redacted, Redactor
from hushfit.redact.spans import Span

if TYPE_CHECKING:
    from hushfit.redact.output.index import RecordIndex


class OutputFilter:
    """Hides personal details in generated text and, given an index, whatever is close to a training record.

    Threads may share a filter, each answer with its own stream.

    Args:
        index: The training records. Without them, only personal details are hidden.
        redactor: What finds the details. By default, a `Redactor` that finds names too.
        threshold: The cosine similarity from which a sentence is blocked. Lower blocks more.

    Raises:
        InputError: `threshold` isn't between 0 and 1, or `index` isn't a `RecordIndex`.

    Guarantee:
        None: it is best effort and carries no ε. A block itself shows that similar text was in the data.

    Example:
        >>> from hushfit.redact import OutputFilter, RecordIndex, Redactor
        >>> index = RecordIndex.build(["She was admitted after a fall from her horse"], meaning=False)
        >>> guard = OutputFilter(index, redactor=Redactor(names=False))
        >>> guard.filter("Note: she was admitted after a fall from her horse.").text
        'Note: [BLOCKED].'
    """

    def __init__(
        self, index: "RecordIndex | None" = None, *, redactor: Redactor | None = None, threshold: float = THRESHOLD
    ) -> None:
        if not 0 < threshold < 1:
            raise InputError("The threshold is a cosine similarity, above 0 and below 1. Lower blocks more.")
        if index is not None and not _is_index(index):
            raise InputError("Give the filter a RecordIndex, from RecordIndex.build(texts) or RecordIndex.load(path).")
        self._index = index
        self._threshold = threshold
        self._redactor = Redactor() if redactor is None else redactor

    @property
    def has_index(self) -> bool:
        """Whether it blocks training records too."""
        return self._index is not None

    def filter(self, text: str) -> Redacted:
        """Filters one whole answer.

        Args:
            text: The answer.

        Returns:
            The filtered text, and spans for the operator: `VERBATIM`, `MEANING` or a kind of detail. They may overlap.
        """
        filtered, found = self.stream().advance(text, last=True)
        details = [span for span in found if span.label != VERBATIM]
        return Redacted(filtered, sorted([*details, *_joined(span for span in found if span.label == VERBATIM)]))

    def stream(self) -> FilterStream:
        """Starts filtering one answer that arrives in pieces.

        Returns:
            A new stream. Joined, what its `feed` and `close` return is the whole answer filtered.
        """
        watches: list[Watch] = [self._redactor.scanner()]
        if self._index is not None:
            watches.append(Unescaped(VerbatimWatch(self._index.passages)))
            if self._index.meanings is not None:
                watches.append(Unescaped(MeaningWatch(self._index.meanings, self._threshold)))
        return FilterStream(watches)

    def filter_tokens(self, tokens: Iterable[str]) -> Iterator[str]:
        """Filters one answer as it is generated. If `tokens` fails, what was held back is never released.

        Args:
            tokens: The answer's pieces, as strings.

        Yields:
            The filtered text, as soon as nothing still to come can change it.
        """
        stream = self.stream()
        yield from filter(None, map(stream.feed, tokens))
        if rest := stream.close():
            yield rest


def _is_index(index: object) -> bool:
    from hushfit.redact.output.index import RecordIndex  # A phone has no index, nor the packages that read one.

    return isinstance(index, RecordIndex)


def _joined(windows: Iterable[Span]) -> list[Span]:
    """Overlapping spans merged, since a long match is found as many short ones."""
    runs: list[Span] = []
    for span in sorted(windows):
        if runs and span.start <= runs[-1].end:
            runs[-1] = runs[-1]._replace(end=max(runs[-1].end, span.end))
        else:
            runs.append(span)
    return runs
