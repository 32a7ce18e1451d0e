"""A file's bytes as text, in an encoding that no single line decides for the others."""

import codecs
import re

from charset_normalizer import from_bytes

from hushfit.errors import InputError

# Unrestricted, the detector takes some UTF-8 for rarer encodings.
_ENCODINGS = {"utf_8": "utf-8", "utf_16": "utf-16", "gb18030": "gb18030", "cp1252": "cp1252"}
_REMEDY = "Save the file as UTF-8, or name its encoding with --encoding."
# Inside a word, two such bytes are accented letters, as in Größe.
_CHINESE_CHARACTER = re.compile(rb"(?<![a-z])[\x81-\xfe][\x80-\xfe](?![A-Za-z])")


def decode(data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text and the name of its encoding.

    Privacy claim: if two files that differ by one line are both accepted, their other lines read the same.
    """
    if encoding is not None:
        return _decode_as(data, encoding), encoding
    # No text is too untidy to be a table, and a cell that names a character set is only a cell.
    guesses = from_bytes(data, cp_isolation=list(_ENCODINGS), threshold=100, preemptive_behaviour=False)
    objections = []
    for name in (_ENCODINGS[name] for guess in guesses for name in guess.could_be_from_charset):
        line = _line_against(data, name)
        if line is None:
            return _decode_as(data, name), name
        objections.append(line)
    line = objections[0] if objections else next((n for n, text in _lines(data) if not _valid(text, "utf-8")), 1)
    raise InputError(f"Line {line} seems to be in another encoding than the rest of the file, or damaged. {_REMEDY}")


def _decode_as(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
        problem = f"Line {line} isn't valid {encoding}. {_REMEDY}"
    except (LookupError, ValueError):
        problem = f"{encoding!r} isn't a text encoding. Give --encoding a name such as utf-8, gbk or cp1252."
    raise InputError(problem)  # outside the handler, since the codec's error holds the file's bytes


def _line_against(data: bytes, encoding: str) -> int | None:
    """A line that speaks against a guessed encoding, unless so many speak for it that no one of them matters."""
    if encoding.startswith("utf"):
        return None  # these hold only when every line agrees
    lines = _lines(data)
    legacy = [(number, line) for number, line in lines if not _valid(line, "utf-8")]
    # Some GBK is valid UTF-8 by chance, but not most of a file.
    as_utf8 = len(lines) - len(legacy)
    if as_utf8 > (4 * len(legacy) if len(legacy) > 1 else 0) or data.startswith(codecs.BOM_UTF8):
        return legacy[0][0] if legacy else 1
    against = [
        number
        for number, line in legacy
        if bool(_CHINESE_CHARACTER.search(line) and _valid(line, "gb18030")) != (encoding == "gb18030")
    ]
    return against[0] if against and len(legacy) - len(against) < len(against) + 2 else None


def _lines(data: bytes) -> list[tuple[int, bytes]]:
    """The numbered lines whose reading depends on the encoding."""
    return [(number, line) for number, line in enumerate(data.splitlines(), 1) if not line.isascii()]


def _valid(line: bytes, encoding: str) -> bool:
    return line.decode(encoding, errors="ignore").encode(encoding) == line
