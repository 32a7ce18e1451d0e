"""A training record that a model has dealt out over the fields of a JSON answer, each too short to match."""

import re

from hushfit.redact.output.filter import OutputFilter
from hushfit.redact.output.stream import BLOCKED, BLOCKING
from hushfit.redact.structure.json_text import STRING_BODIES
from hushfit.redact.structure.source import unescaped

_SCALAR = re.compile('"(' + STRING_BODIES['"'].pattern + r')"?(\s*:)?|[-0-9][-+.0-9eE]*')


def without_records(text: str, output_filter: OutputFilter) -> str:
    """Blocks the fields that are close to a record when read together, with their keys or without.

    All else stays as it was written, and valid JSON stays valid. JSON that was cut short is read as far as it goes.
    """
    if not output_filter.has_index:
        return text
    scalars = list(_SCALAR.finditer(text))
    blocked = set()
    for read in ([each for each in scalars if not each[2]], scalars):
        pieces = [each[0] if each[1] is None else unescaped(each[1], "json") for each in read]
        close = bytearray(sum(len(piece) + 1 for piece in pieces))
        for start, end, label in output_filter.filter(" ".join(pieces)).spans:
            if label in BLOCKING:
                close[start:end] = b"\1" * (end - start)
        start = 0
        for scalar, piece in zip(read, pieces, strict=True):
            if not scalar[2] and any(close[start : start + len(piece)]):
                blocked.add(scalar.start())
            start += len(piece) + 1
    return _SCALAR.sub(lambda scalar: f'"{BLOCKED}"' if scalar.start() in blocked else scalar[0], text)
