"""Finding the details in whole texts, many at once, with one call to each detector."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hushfit.redact.claims import Claims
from hushfit.redact.mentions import Values, may_recur
from hushfit.redact.normalise import normalise_many
from hushfit.redact.rules import Selection
from hushfit.redact.scanner import BLOCK, TILE, DetectorLayer, Scanner, tiles_of
from hushfit.redact.spans import KEEP, Span
from hushfit.redact.structure.reader import Reader
from hushfit.redact.structure.source import Source
from hushfit.redact.structure.triggers import with_structure
from hushfit.redact.structure.view import Reading, View
from hushfit.redact.windows import windows_of_many

# The quick test for a second mention reads the rest of the text for each value.
_MOST_REREAD = 8192


def find_in_many(
    layers: Sequence[DetectorLayer], selection: Selection, texts: Sequence[str], label: str | None
) -> list[list[Span]]:
    """What a `Scanner` of its own would give for each text."""
    found: list[list[Span]] = []
    for group in _groups(texts) if len(texts) > 1 else [texts]:
        if len(group) == 1 and len(group[0]) > TILE:
            found.append(Scanner(layers, selection).feed(group[0], True, label))
        else:
            found += _find_in_group(layers, selection, group, label)
    return found


def _groups(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    """Runs of texts that fill a block. A longer text is a group by itself."""
    start = size = 0
    for index, length in enumerate(map(len, texts)):
        size += length + 16
        if size > BLOCK and index > start:
            yield texts[start:index]
            start, size = index, length
    yield texts[start:]


def _find_in_group(
    layers: Sequence[DetectorLayer], selection: Selection, texts: Sequence[str], label: str | None
) -> list[list[Span]]:
    # Prose needs no view, since every reading of it is its normalised text, at the same offsets.
    plain, shortened = normalise_many(texts)
    viewed = range(len(texts)) if label else shortened | with_structure(texts)
    views = {index: _view_of(texts[index], selection, label) for index in viewed}
    readings = {index: view.take() for index, view in views.items()}

    claimed: defaultdict[int, list[Span]] = defaultdict(list)
    yielding: defaultdict[int, list[Span]] = defaultdict(list)
    for layer in layers:
        for index, reading in readings.items():
            plain[index] = reading[layer.reading]
        for index, span in _detected(layer, plain):
            (yielding if layer.reading == Reading.PROSE else claimed)[index].append(span)
    for index, view in views.items():
        claimed[index] += view.claims

    found: list[list[Span]] = [[] for _ in texts]
    for index in claimed.keys() | yielding.keys():
        reading = readings.get(index) or (plain[index],) * 3
        spans = None if index in yielding else _disjoint(claimed[index], reading[Reading.VALUES])
        if spans is None:
            view = views.get(index) or _view_of(texts[index], selection, None, is_prose=True)
            found[index] = _settled(Claims(view, selection, Values(), reading), claimed[index], yielding[index])
        else:
            found[index] = _located(views[index], spans) if index in views else spans
    return found


def _view_of(text: str, selection: Selection, label: str | None, is_prose: bool = False) -> View:
    view, source = View(selection.cued), Source(text, range(len(text) + 1))
    if is_prose:
        view.add(source)
    elif label:
        Reader(view).value(source, label)
    else:
        Reader(view).read(source)
    return view


def _detected(layer: DetectorLayer, texts: Sequence[str]) -> Sequence[tuple[int, Span]]:
    """A layer's spans, each after the index of its text."""
    owners, tiles, passages = [], [], []
    for index, start, end in windows_of_many(layer.divide, texts):
        for tile in tiles_of(start, end, start) if end > TILE else ((start, end, start, end),):
            owners.append(index)
            tiles.append(tile)
            passages.append(texts[index][tile[0] : tile[1]])
    return [(owners[tile], span) for tile, span in layer.find(passages, tiles)] if tiles else ()


def _disjoint(spans: list[Span], text: str) -> list[Span] | None:
    """What `Claims` makes of spans in order of rank, or None if a value may be mentioned again."""
    if len(spans) > 1:
        if len(spans) * len(text) > _MOST_REREAD:
            return None
        spans = sorted(spans, key=lambda span: (span[0], -span[1]))
    kept, covered = [], 0
    for span in spans:
        start, end, label = span
        if end > covered and label != KEEP:
            if may_recur(text[start:end], label, text[end:]):
                return None
            kept.append(span if start >= covered else Span(covered, end, label))
            covered = end
    return kept


def _located(view: View, spans: list[Span]) -> list[Span]:
    located: list[Span] = []
    for span in spans:
        for part in view.locate(span):
            if not located or part.start >= located[-1].end:
                located.append(part)
    return located


def _settled(claims: Claims, claimed: list[Span], yielding: list[Span]) -> list[Span]:
    for span in claimed:
        claims.add(span, 0)  # They come in order of rank.
    for span in yielding:
        claims.add_yielding(span)
    length = len(claims.texts[0])
    return claims.settle(length, length, last=True)[0]
