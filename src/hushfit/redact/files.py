"""Masking a file of text or of JSON lines, a block at a time."""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator

from hushfit.errors import InputError
from hushfit.io.decoding import decode
from hushfit.redact.redactor import Redactor

_BLOCK = 1 << 17
# Up to a place where a character ends in UTF-8, UTF-16 and GB18030 alike.
_WHOLE_CHARACTERS = re.compile(rb"(?:..)*.[\0-/]", re.DOTALL)
_REMEDY = "Save the text as UTF-8, or name its encoding with --encoding."


def read_text(source: io.BufferedReader, encoding: str | None) -> Iterator[str]:
    """Text as it arrives. Unless named, the encoding is judged from a file's first block, and is UTF-8 for a pipe."""
    block = source.read1(_BLOCK)
    sample = block if source.seekable() and encoding is None else b""
    if len(sample) == _BLOCK:
        sample = whole[0] if (whole := _WHOLE_CHARACTERS.match(sample)) else b""
    encoding = decode(sample, encoding)[1] if sample else encoding or "utf-8"
    decoder, line = _decoder(encoding), 1
    while True:
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            line += block[: getattr(error, "start", 0)].count(b"\n")
            break
        if "\0" in text:  # UTF-16 read as UTF-8 would hide every match
            line += text.count("\n", 0, text.index("\0"))
            break
        yield text
        if not block:
            return
        line += text.count("\n")
        block = source.read1(_BLOCK)
    raise InputError(f"Line {line} isn't {encoding} text. {_REMEDY}")


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "a".encode(encoding)  # refuses codecs that aren't for text, such as hex
        return codecs.getincrementaldecoder(encoding)()
    except (LookupError, ValueError):
        raise InputError(f"{encoding!r} isn't a text encoding. Give --encoding a name such as utf-8 or gbk.") from None


def redact_text(redactor: Redactor, blocks: Iterable[str]) -> Iterator[str]:
    stream = redactor.stream()
    yield from map(stream.feed, blocks)
    yield stream.close()


def redact_json_lines(redactor: Redactor, blocks: Iterable[str]) -> Iterator[str]:
    """Other fields are left out, since nothing has masked them. Blank lines are skipped."""
    for number, line in enumerate(_lines(blocks), 1):
        if line := line.removeprefix("\ufeff").strip():
            text, spans = redactor.redact(_text_of(line, number))
            yield json.dumps({"text": text, "spans": [span._asdict() for span in spans]}, ensure_ascii=False) + "\n"


def _text_of(line: str, number: int) -> str:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or not isinstance(record.get("text"), str):
        raise InputError(f'Line {number} isn\'t a JSON object with a string "text". Correct it, or drop --jsonl.')
    return record["text"]


def _lines(blocks: Iterable[str]) -> Iterator[str]:
    parts: list[str] = []
    for block in blocks:
        *ended, rest = block.split("\n")
        for piece in ended:
            yield "".join([*parts, piece])
            parts = []
        parts.append(rest)
    yield "".join(parts)
