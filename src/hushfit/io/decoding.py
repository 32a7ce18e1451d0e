"""A file's bytes as text, in an encoding that no single line decides for the others."""

import codecs
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from charset_normalizer import from_bytes

from hushfit.errors import InputError

# Unrestricted, the detector takes some UTF-8 for rarer encodings.
_ENCODINGS = {"utf_8": "utf-8", "utf_16": "utf-16", "gb18030": "gb18030", "cp1252": "cp1252"}
_REMEDY = "Save the file as UTF-8, or name its encoding with --encoding."
# Inside a word, two such bytes are accented letters, as in Größe.
_CHINESE_CHARACTER = re.compile(rb"(?<![a-z])[\x81-\xfe][\x80-\xfe](?![A-Za-z])")
_SAMPLE_BYTES = 2**20
_MARKS = {"utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)}


def decode(data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text and the name of its encoding."""
    encoding = guess_encoding(lambda: [data]) if encoding is None else encoding
    return "".join(decoded([data], encoding)), encoding


def guess_encoding(chunks: Callable[[], Iterable[bytes]]) -> str:
    """`chunks` gives the file from its start each time. The detector sees that start, and then every line has a say.

    Privacy claim: if two files that differ by one line are both accepted, their other lines read the same.
    """
    start = b""
    for chunk in chunks():
        if len(start := start + chunk[: _SAMPLE_BYTES - len(start)]) == _SAMPLE_BYTES:
            break
    # No text is too untidy to be a table, and a cell that names a character set is only a cell.
    guesses = from_bytes(start, cp_isolation=list(_ENCODINGS), threshold=100, preemptive_behaviour=False)
    names = [_ENCODINGS[name] for guess in guesses for name in guess.could_be_from_charset]
    if len(start) == _SAMPLE_BYTES:  # The sample may end inside a character, or before the first that isn't ASCII.
        names = ["utf-16"] * start.startswith(_MARKS["utf-16"]) + ["utf-8", *names, "gb18030", "cp1252"]
    votes, objections = None, []
    for name in dict.fromkeys(names):
        if not _decodes(chunks(), name):
            continue
        if name.startswith("utf"):
            return name  # these hold only when every line agrees
        votes = votes or _Votes.of(chunks())
        if (line := votes.line_against(name, start.startswith(codecs.BOM_UTF8))) is None:
            return name
        objections.append(line)
    line = objections[0] if objections else _Votes.of(chunks()).first_legacy
    raise InputError(f"Line {line} seems to be in another encoding than the rest of the file, or damaged. {_REMEDY}")


def decoded(chunks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """The text, in pieces that may end anywhere."""
    chunks, line, codec = iter(chunks), 1, encoding
    first = b""
    while len(first) < len(codecs.BOM_UTF32) and (chunk := next(chunks, b"")):
        first += chunk
    try:
        b"text".decode(encoding, errors="ignore")  # unlike a decoder, this refuses codecs such as zip
        if marks := _MARKS.get(name := codecs.lookup(encoding).name):
            codec = name + ("-be" if first.startswith(marks[1]) else "-le")
            first = first[len(marks[0]) :] if first.startswith(marks) else first
        decoder = codecs.getincrementaldecoder(codec)()
        for text in chain(map(decoder.decode, chain([first], chunks)), map(decoder.decode, [b""], [True])):
            line += text.count("\n")
            yield text
        return
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(codec, errors="replace").count("\n")
        problem = f"Line {line} isn't valid {encoding}. {_REMEDY}"
    except InputError:
        raise
    except (LookupError, ValueError):
        problem = f"{encoding!r} isn't a text encoding. Give --encoding a name such as utf-8, gbk or cp1252."
    raise _Undecodable(problem)  # outside the handler, since the codec's error holds the file's bytes


class _Undecodable(InputError):
    pass


def _decodes(chunks: Iterable[bytes], encoding: str) -> bool:
    try:
        deque(decoded(chunks, encoding), maxlen=0)
    except _Undecodable:
        return False
    return True


@dataclass
class _Votes:
    """How many of the lines that aren't ASCII speak for each encoding, and the first that does."""

    counts: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, chunks: Iterable[bytes]) -> "_Votes":
        votes = cls()
        for number, line in enumerate(_lines(chunks), 1):
            if line.isascii():
                continue
            if _valid(line, "utf-8"):
                name = "utf-8"
            else:
                name = "gb18030" if _CHINESE_CHARACTER.search(line) and _valid(line, "gb18030") else "cp1252"
                votes.firsts.setdefault(name, number)
            votes.counts[name] += 1
        return votes

    @property
    def first_legacy(self) -> int:
        return min(self.firsts.values(), default=1)

    def line_against(self, encoding: str, marked_as_utf8: bool) -> int | None:
        """A line that speaks against a legacy encoding, unless so many speak for it that no one of them matters."""
        rival = "cp1252" if encoding == "gb18030" else "gb18030"
        legacy = self.counts[encoding] + self.counts[rival]
        # Some GBK is valid UTF-8 by chance, but not most of a file.
        if self.counts["utf-8"] > (4 * legacy if legacy > 1 else 0) or marked_as_utf8:
            return self.first_legacy
        return self.firsts.get(rival) if self.counts[encoding] < self.counts[rival] + 2 else None


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).splitlines(keepends=True) or [b""]
        yield from lines
    yield rest


def _valid(line: bytes, encoding: str) -> bool:
    return line.decode(encoding, errors="ignore").encode(encoding) == line
