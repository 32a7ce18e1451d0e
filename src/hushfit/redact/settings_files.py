"""Quoting the placeholders in a YAML or TOML file, where a bare `[EMAIL]` would be a list or an error.

Only a file's name tells these formats from a form such as "Last name: Price", which must get no quotes.
"""

import re
from collections.abc import Callable, Iterable, Iterator

MARK = "\0"
"""Stands before each placeholder in the lines given. No text file holds it."""

_STRING = r""""(?:[^"\\]|\\.)*+"|'[^']*+'"""
_YAML_LINE = re.compile(
    rf"(?P<lead>[\s\ufeff]*+(?:[-?] +)*+)(?:(?P<key>{_STRING}|[^\s\"'#\[{{](?:(?! #).)*?):(?:\s+|$))?"
    r"(?:[&!]\S* +)*(?P<value>(?:(?!(?<!\S)#)[^\r\n])*)"
)
_IN_FLOW = re.compile(rf"""{_STRING}|(?<!\S)#.*|(?P<bare>(?:\0\[\w+\]|:(?=\S)|[^\s,:\[\]{{}}]| ++(?![#,\]}}]))+)""")
_IN_TOML = re.compile(
    r'''(?P<long>"""|\'\'\')|#.*|"(?:[^"\\]|\\.)*+"|'[^']*+'|(?P<bare>(?:\0\[\w+\]|[\w:+-]|\.(?=\d))+)'''
)


def _quoted(value: str) -> str:
    bare = value.rstrip()
    return "'" + bare.replace("'", "''") + "'" + value[len(bare) :]


def _quoted_if_masked(token: re.Match[str]) -> str:
    return _quoted(token[0]) if MARK in (token["bare"] or "") else token[0]


def _in_flow(text: str) -> tuple[str, int]:
    """Part of a list or a mapping in brackets, and how many more brackets it opens than it closes."""
    signs = _IN_FLOW.sub("", text)
    depth = sum(map(signs.count, "[{")) - sum(map(signs.count, "]}"))
    return re.sub(rf"\s+|{_IN_FLOW.pattern}", _quoted_if_masked, text), depth


def _yaml(lines: Iterable[str]) -> Iterator[str]:
    scalar: int | None = None  # Lines that are indented more than this go on with a value.
    depth = 0
    for line in lines:
        indent = len(line) - len(line.lstrip(" "))
        if not line.strip() or (scalar is not None and indent > scalar):
            yield line
            continue
        parts = _YAML_LINE.match(line)
        assert parts is not None
        key, value, scalar = parts["key"] or "", parts["value"], None
        start, end = (0, 0) if depth > 0 else parts.span("value")
        head = parts["lead"] + _quoted(key) + line[parts.end("key") : start] if key[:1] == MARK else line[:start]
        if depth > 0 or value.startswith(("[", "{")):
            rest, opened = _in_flow(line[start:])
            line, depth = (line[:start] if depth > 0 else head) + rest, max(0, depth + opened)
        else:
            scalar = (parts.end("lead") if key else indent) if value and value[:3] != "---" else None
            line = head + (_quoted(value) if value[:1] == MARK else value) + line[end:]
        yield line


def _toml(lines: Iterable[str]) -> Iterator[str]:
    quotes = ""  # Those that will end the string of several lines that is open.
    for line in lines:
        parts, position = [], 0
        while position < len(line):
            if quotes:
                end = line.find(quotes, position)
                end, quotes = (len(line), quotes) if end < 0 else (end + 3, "")
                parts.append(line[position:end])
            elif token := _IN_TOML.search(line, position):
                end, quotes = token.end(), token["long"] or ""
                parts += line[position : token.start()], _quoted_if_masked(token)
            else:
                end = len(line)
                parts.append(line[position:])
            position = end
        yield "".join(parts)


QUOTERS: dict[str, Callable[[Iterable[str]], Iterator[str]]] = {".yaml": _yaml, ".yml": _yaml, ".toml": _toml}
"""For a file's suffix, what quotes the placeholders in its masked lines."""
