"""A training record that a model has dealt out over the fields of a JSON answer, each too short to match."""

import json
import re

from hushfit.redact.output.filter import OutputFilter
from hushfit.redact.output.stream import BLOCKED, BLOCKING

_SCALAR = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[-0-9][-+.0-9eE]*')


def without_records(text: str, output_filter: OutputFilter) -> str:
    """Blocks the fields that are close to a record when read together, with their keys or without.

    All else stays as it was written, and valid JSON stays valid.
    """
    if not output_filter.has_index:
        return text
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return text
    scalars = list(_SCALAR.finditer(text))
    blocked = set()
    for read in ([each for each in scalars if not each[2]], scalars):
        pieces = [json.loads(each[1]) if each[1] else each[0] for each in read]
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
