"""Finding the details in many texts at once, with one call to each detector."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from hushfit.redact.mentions import may_recur
from hushfit.redact.normalise import normalise_many
from hushfit.redact.rules import Selection
from hushfit.redact.scanner import TILE, DetectorLayer, Scanner
from hushfit.redact.spans import KEEP, Span
from hushfit.redact.structure.triggers import with_structure
from hushfit.redact.windows import around_clues, around_clues_many

# The characters that are worked on together. Their arrays fit in a processor's cache.
_GROUP = 1 << 17


def find_in_many(
    layers: Sequence[DetectorLayer], selection: Selection, texts: Sequence[str], label: str | None
) -> list[list[Span]]:
    """What a `Scanner` of its own would give for each text."""
    found: list[list[Span]] = []
    for group in _groups(texts):
        results: list[list[Span]] = [[] for _ in group]
        rest = _find_in_prose(layers[0], selection, group, label, results) if len(layers) == 1 else range(len(group))
        scanned = _scan(layers, lambda: Scanner(layers, selection), [group[index] for index in rest], label)
        for index, spans in zip(rest, scanned, strict=True):
            results[index] = spans
        found += results
    return found


def _groups(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    start = size = 0
    for index, length in enumerate(map(len, texts)):
        size += length + 16
        if size > _GROUP and index > start:
            yield texts[start:index]
            start, size = index, length
    yield texts[start:]


def _find_in_prose(
    layer: DetectorLayer, selection: Selection, texts: Sequence[str], label: str | None, results: list[list[Span]]
) -> Sequence[int]:
    """Fills in `results` for short texts with no structure and no second mention, and returns the other indices."""
    plain, rest = normalise_many(texts)
    rest |= with_structure(texts)
    if max(map(len, texts), default=0) > TILE:
        rest.update(index for index, text in enumerate(texts) if len(text) > TILE)
    for index in rest:
        plain[index] = ""
    claims: defaultdict[int, list[Span]] = defaultdict(list)
    if windows := around_clues_many(plain):
        passages = [plain[index][start:end] for index, start, end in windows]
        for (index, left, _), spans in zip(windows, layer.detect(passages), strict=True):
            if spans:
                claims[index] += [Span(left + start, left + end, kind) for start, end, kind in spans] if left else spans
    for index, text in enumerate(plain) if label else ():
        if label and (value := text.strip()):
            left = text.index(value)
            claims[index] += [Span(left + a, left + b, kind) for a, b, kind in selection.cued(label, value, False)]
    for index, spans in claims.items():
        text, covered, kept = plain[index], 0, results[index]
        for span in sorted(spans, key=lambda span: (span.start, -span.end)) if len(spans) > 1 else spans:
            start, end, kind = span
            if end > max(start, covered) and kind != KEEP:
                kept.append(span if start >= covered else Span(covered, end, kind))
                covered = end
                if may_recur(text[start:end], kind, text[end:]):
                    rest.add(index)
    return sorted(rest)


def _windows(layer: DetectorLayer, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
    if layer.divide is not around_clues or not texts:
        return [layer.divide(text)[0] for text in texts]
    windows: list[list[tuple[int, int]]] = [[] for _ in texts]
    for index, start, end in around_clues_many(texts):
        windows[index].append((start, end))
    return windows


def _scan(
    layers: Sequence[DetectorLayer], scanner: Callable[[], Scanner], texts: Sequence[str], label: str | None
) -> list[list[Span]]:
    if len(texts) <= 1:  # One may be longer than a group.
        return [scanner().feed(text, True, label) for text in texts]
    scanners = [scanner() for _ in texts]
    for each, text in zip(scanners, texts, strict=True):
        each.read(text, True, label)
    for index, layer in enumerate(layers):
        windows = _windows(layer, [each.text(index) for each in scanners])
        passages = [each.passages(index, known) for each, known in zip(scanners, windows, strict=True)]
        joined = [passage for some in passages for passage in some]
        found = iter(layer.detect(joined) if joined else ())
        for each, some in zip(scanners, passages, strict=True):
            each.accept(index, [next(found) for _ in some])
    # One at a time, so that only one memory is in use.
    scanners.reverse()
    return [scanners.pop().settle() for _ in texts]
