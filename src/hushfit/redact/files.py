"""Masking a file of text or of JSON lines, a block at a time."""

import contextlib
import json
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from io import BufferedReader, UnsupportedOperation
from itertools import chain, count
from pathlib import Path
from typing import cast

from hushfit.errors import InputError
from hushfit.io.decoding import decoded, guess_encoding
from hushfit.redact.progress import Progress
from hushfit.redact.redactor import Redacted, Redactor
from hushfit.redact.settings_files import MARK, QUOTERS
from hushfit.redact.stream import Stream
from hushfit.system.paths import expanded

_BLOCK = 1 << 17
_SLOW_BLOCK = 1 << 15  # Enough sentences for a names model's batches, and few enough to show progress.


@contextlib.contextmanager
def opened(file: Path | None) -> Iterator[BufferedReader]:
    """A file's bytes. No path, or `-`, is standard input."""
    if file is None or str(file) == "-":
        yield cast(BufferedReader, sys.stdin.buffer)
        return
    try:
        source = expanded(file).open("rb")
    except OSError as error:
        raise InputError(f"Can't read {file}: {error.strerror}. Give the path of a text file.") from None
    with source:
        yield source


def read_text(source: BufferedReader, encoding: str | None, is_slow: bool = False) -> Iterator[str]:
    """Text as it arrives. Unless its encoding is named, a pipe is UTF-8, since it can't be read twice."""

    def blocks() -> Iterator[bytes]:
        return iter(lambda: source.read1(_SLOW_BLOCK if is_slow else _BLOCK), b"")

    if encoding is None and _can_rewind(source):
        start = source.tell()
        encoding = guess_encoding(iter(lambda: source.read1(_BLOCK), b""))
        source.seek(start)
    line = 1
    for text in decoded(blocks(), encoding or "utf-8"):
        if "\0" in text:  # UTF-16 read as UTF-8 would hide every match
            line += text.count("\n", 0, text.index("\0"))
            raise InputError(f"Line {line} holds a NUL, so it isn't text. For UTF-16, give --encoding utf-16-le.")
        line += text.count("\n")
        yield text


def with_progress(blocks: Iterable[str], source: BufferedReader) -> Iterator[str]:
    """The blocks of a file, with a line on standard error now and then once the work has proved long."""
    if not _can_rewind(source):  # A pipe has no size, and may wait for hours on the program that writes to it.
        yield from blocks
        return
    done = source.tell()
    progress = Progress(max(1, source.seek(0, os.SEEK_END) - done))
    source.seek(done)
    for block in blocks:
        yield block
        progress.advance(source.tell() - done)
        done = source.tell()


def _can_rewind(source: BufferedReader) -> bool:
    with contextlib.suppress(UnsupportedOperation):  # Windows calls a pipe seekable, and then loses what was read.
        return stat.S_ISREG(os.fstat(source.fileno()).st_mode)
    return source.seekable()


def redact_text(redactor: Redactor, blocks: Iterable[str], suffix: str = "") -> Iterator[str]:
    """Masks a text. The `suffix` of its file's name says whether placeholders need quotes."""
    if quoter := QUOTERS.get(suffix.lower()):
        lines = chain.from_iterable(_lines(_masked(Stream(redactor.scanner(), MARK), blocks)))
        return (line.replace(MARK, "") for line in quoter(lines))
    return _masked(redactor.stream(), blocks)


def _masked(stream: Stream, blocks: Iterable[str]) -> Iterator[str]:
    yield from map(stream.feed, blocks)
    yield stream.close()


def redact_json_lines(redactor: Redactor, blocks: Iterable[str]) -> Iterator[str]:
    """Masks the "text" of each JSON line. Other fields, which nothing masked, and blank lines are left out."""
    numbers = count(1)
    for lines in _lines(blocks):
        texts = []
        try:
            for line, number in zip(lines, numbers, strict=False):
                if record := line.removeprefix("\ufeff").strip():
                    texts.append(_text_of(record, number))
        except InputError:
            yield _json_lines(redactor.redact_many(texts))
            raise
        yield _json_lines(redactor.redact_many(texts))


def _json_lines(results: Iterable[Redacted]) -> str:
    records = ({"text": text, "spans": [span._asdict() for span in spans]} for text, spans in results)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _text_of(line: str, number: int) -> str:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or not isinstance(record.get("text"), str):
        raise InputError(f'Line {number} isn\'t a JSON object with a string "text". Correct it, or drop --jsonl.')
    return record["text"]


def _lines(blocks: Iterable[str]) -> Iterator[list[str]]:
    """For each block, the lines that end in it."""
    parts: list[str] = []
    for block in blocks:
        *ended, rest = block.split("\n")
        if ended:
            ended[0] = "".join([*parts, ended[0]])
            parts = []
            yield [line + "\n" for line in ended]
        parts.append(rest)
    yield ["".join(parts)]
